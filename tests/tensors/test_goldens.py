import collections
import io
import os
import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CODES, Work, bytes_of, randn

X = randn(4, 6)


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def rezip(path, edit=lambda name, data: data, compression=zipfile.ZIP_STORED):
    old = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    with zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, edit(name.rpartition("/")[2], old.read(name)))


def with_pickle(path, content):
    rezip(path, lambda name, data: content if name == "data.pkl" else data)


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=4))
    tensor = (randn(*shape).abs() * 9).to(draw(st.sampled_from(list(CODES))))
    cuts = [slice(draw(st.integers(0, n - 1)), None, draw(st.integers(1, 3))) for n in shape]
    tensor = tensor[tuple(cuts)].permute(draw(st.permutations(range(len(shape)))))
    return tensor.expand(3, *tensor.shape) if draw(st.booleans()) else tensor


@pytest.mark.usefixtures("tiny_chunks")
@settings(max_examples=150)
@given(view=views(), zipped=st.booleans(), protocol=st.sampled_from([2, 4, 5]))
def test_any_view_reads_as_torch_loads_it(tmp_path_factory, view, zipped, protocol):
    work = Work(tmp_path_factory.mktemp("work"))
    loaded = torch.load(work.golden(view).pt)
    work.golden(view, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    result = work.dump(loaded).only(rtol=0, atol=0)
    assert (result.status, result.max_abs_diff) == ("pass", 0)


@pytest.mark.usefixtures("tiny_chunks")
def test_every_chunk_of_a_file_is_read_at_its_own_offset(work):
    golden = torch.arange(600.0).view(20, 30)[3:, 2:].t()
    actual = golden.clone()
    actual[-1, -2] += 7
    (worst, *_) = work.pair(actual, golden).only(details=True).details.worst
    assert worst[:3] == ((27, 15), 576, 569)


@pytest.mark.parametrize(
    "cut", [lambda x: x.t(), lambda x: x[:, 5:9], lambda x: x[::3, ::500], lambda x: x[:, 7]]
)
def test_large_view_is_gathered_rightly(work, cut):
    view = cut(randn(1500, 2500))
    assert work.pair(view, view).only(rtol=0, atol=0).passed


@pytest.mark.parametrize(
    "saved",
    [
        torch.nn.Parameter(X),
        X.clone().requires_grad_() * 1,
        torch._neg_view(-X),
        {"out": X, "step": 3},
        [(X,)],
        collections.OrderedDict(weight=X),
        X.numpy(),
        {"out": X, "loss": np.float32(0.5)},
    ],
    ids=["parameter", "graph", "negated", "dict", "nested", "state_dict", "array", "scalars"],
)
def test_one_tensor_in_any_wrapping_is_that_tensor(work, saved):
    assert work.pair(X, saved).only().passed


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ({"left": X, "right": X}, "['left'] and ['right']"),
        ({"step": 3}, "holds no tensor"),
    ],
)
def test_anything_else_is_refused_with_a_remedy(work, saved, words):
    checkpoint = work.pair(X, saved).only()
    assert checkpoint.status == "unreadable"
    assert words in checkpoint.message
    assert "torch.save(" in checkpoint.message


def test_complex_golden_is_a_mismatch(work):
    checkpoint = work.pair(X, X.to(torch.complex64)).only()
    assert (checkpoint.status, "complex64" in checkpoint.message) == ("mismatch", True)


def test_npu_tags_are_ignored(work):
    layout = (X._typed_storage(), 0, (4, 6), (6, 1), False, collections.OrderedDict())
    work.pair(X, Calls(torch._utils._rebuild_tensor_v2, *layout, {"npu_format_/FRACTAL_NZ": True}))
    rezip(work.pt, lambda _, data: data.replace(b"\3\0\0\0cpu", b"\5\0\0\0npu:0"))
    assert work.only().passed
    rebuilds = (
        b"torch._utils\n_rebuild_tensor_v2",
        b"torch_npu.utils.storage\n_rebuild_npu_tensor",
    )
    rezip(work.pt, lambda _, data: data.replace(*rebuilds))
    assert rebuilds[1] in work.pt.read_bytes()
    assert work.only().passed


def test_compressed_big_endian_archive_is_read(work):
    changed = {"byteorder": b"big", "0": X.numpy().astype(">f4").tobytes()}
    rezip(work.pair(X, X).pt, changed.get, zipfile.ZIP_DEFLATED)
    assert work.only().passed


@pytest.mark.parametrize("array", [X.numpy(), np.asfortranarray(X), X.numpy().astype(">f4")])
def test_npy_is_read(work, array):
    np.save(work.goldens / "golden_1_x.npy", array)
    assert work.dump(X).only().passed


def test_pt_beats_bin_and_bin_beats_npy(work):
    np.save(work.goldens / "golden_1_x.npy", -X.numpy())
    (work.goldens / "golden_1_x.bin").write_bytes(bytes_of(X))
    assert work.dump(X).only().passed
    assert work.golden(-X).only().failed


class TestNoCodeIsRun:
    @pytest.mark.parametrize("zipped", [True, False])
    @pytest.mark.parametrize("beside", [X, X.to_sparse()], ids=["plain", "sparse"])
    def test_call_in_a_pickle(self, work, tmp_path, zipped, beside, monkeypatch):
        monkeypatch.setattr(torch, "load", lambda *a, **k: pytest.fail("torch was given it"))
        saved = [beside, Calls(os.mkdir, str(tmp_path / "ran"))]
        checkpoint = work.dump(X).golden(saved, _use_new_zipfile_serialization=zipped).only()
        assert "mkdir" in checkpoint.message
        assert not (tmp_path / "ran").exists()

    def test_objects_in_an_npy(self, work, tmp_path):
        np.save(work.goldens / "golden_1_x.npy", np.array([Calls(os.mkdir, str(tmp_path / "ran"))]))
        assert work.dump(X).only().status == "unreadable"
        assert not (tmp_path / "ran").exists()


class TestSparse:
    def test_torch_reads_it(self, work):
        assert work.pair(X.relu(), X.relu().to_sparse()).only().passed

    @pytest.mark.parametrize("version", ["2.9.1", "2.10.0a0+git1", "1.13.1"])
    def test_older_torch_is_not_trusted(self, work, monkeypatch, version):
        work.pair(X, X.to_sparse())
        monkeypatch.setattr(torch, "__version__", version)
        assert "2.10 or later" in work.only().message

    def test_without_torch_the_message_says_what_to_save(self, work, monkeypatch):
        work.pair(X, X.to_sparse())
        monkeypatch.setitem(sys.modules, "torch", None)
        assert "to_dense()" in work.only().message


class TestLimits:
    @pytest.mark.parametrize(
        ("content", "words"),
        [
            (pickle.dumps("x" * (5 << 20), 2), "limit of 4 MiB"),
            (b"\x80\x02N" + b"\x85" * 5000 + b".", "nested more than 100 deep"),
            (b"\x80\x02]q\x00h\x00a.", "nested more than 100 deep"),
            (b"\x80\x02N" + b"q\x00h\x00\x86" * 60 + b".", "parts, the limit"),
        ],
        ids=["large", "deep", "cycle", "doubling"],
    )
    def test_pickle(self, work, content, words):
        with_pickle(work.pair(X, X).pt, content)
        assert words in work.only().message

    def test_compressed_member(self, work, monkeypatch):
        monkeypatch.setattr("compare_accuracy.tensors.formats.archive.MAX_EXPANDED_BYTES", 1000)
        rezip(work.pair(randn(50, 50), randn(50, 50)).pt, compression=zipfile.ZIP_DEFLATED)
        assert "would expand to 10000 bytes" in work.only().message

    def test_strides_that_leave_the_storage(self, work):
        layout = (X._typed_storage(), 1, (4, 6), (6, 1), False, collections.OrderedDict())
        work.pair(X, Calls(torch._utils._rebuild_tensor_v2, *layout))
        assert "reaches byte 100 of a storage of 96" in work.only().message
