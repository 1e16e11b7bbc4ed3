import collections
import html
import json
import math
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from support import CODES, FIXTURES, call, kinds, randn

from compare_accuracy import compare_files, compare_tensors

X = randn(4, 6)
SAFE_DTYPES = [dtype for dtype in CODES if dtype is not torch.float8_e8m0fnu]
WRITERS = {
    "pt": torch.save,
    "safetensors": save_file,
    "npz": lambda tensors, path: np.savez(path, **tensors),
    "small.npz": lambda tensors, path: np.savez_compressed(path, **tensors),
}


def statuses(report):
    return {row.name: row.status for row in report.checkpoints}


@pytest.mark.parametrize("suffix", WRITERS)
def test_containers_are_compared_by_key(suffix):
    WRITERS[suffix]({"same": X, "half": X / 2, "extra": X + 1}, f"a.{suffix}")
    torch.save({"half": X, "same": X, "step": 3}, "b.pt")
    report = compare_files(f"a.{suffix}", "b.pt")
    assert statuses(report) == {"same": "pass", "half": "fail", "extra": "missing"}
    assert (report.exit_code, kinds(report["half"])) == (1, ["scale"])


@pytest.mark.parametrize("dtype", SAFE_DTYPES, ids=str)
def test_safetensors_of_each_dtype_reads_as_torch_saves_it(dtype):
    values = (X.abs() * 9).to(dtype)
    save_file({"pad": torch.ones(3, dtype=torch.int8), "x": values}, "a.safetensors", {"by": "me"})
    torch.save({"x": values}, "b.pt")
    assert compare_files("a.safetensors", "b.pt", rtol=0, atol=0)["x"].max_abs_diff == 0


def test_fortran_order_and_big_endian_members_are_read():
    np.savez("a.npz", f=np.asfortranarray(X.numpy()), b=X.numpy().astype(">f4"))
    torch.save({"f": X, "b": X}, "b.pt")
    assert compare_files("a.npz", "b.pt").passed


def test_nested_keys_are_joined_with_dots():
    torch.save({"layers": [{"w": X}, {"w": -X}]}, "a.pt")
    save_file({"layers.0.w": X, "layers.1.w": X.clone()}, "b.safetensors")
    assert compare_files("a.pt", "b.safetensors").first_failure == "layers.1.w"


def test_two_single_tensors_are_paired_and_no_log_is_written(tmp_path):
    np.save("device.npy", X.numpy())
    torch.save({"anything": X}, "want.pt")
    outcome = call("diff", "device.npy", "want.pt", "-v")
    assert (outcome.code, "relative L2 device 1.000000 0" in outcome.words) == (0, True)
    assert {path.name for path in tmp_path.iterdir()} == {"device.npy", "want.pt"}


def test_raw_file_takes_the_other_sides_type_or_the_flags():
    X.numpy().tofile("a.bin")
    torch.save(X, "b.pt")
    assert call("diff", "a.bin", "b.pt").code == 0
    outcome = call("diff", "a.bin", "a.bin")
    assert (outcome.code, "--dtype" in outcome.words) == (2, True)
    assert call("diff", "a.bin", "a.bin", "--dtype", "fp32", "--shape", "4x6").code == 0


def test_folders_are_paired_by_stem_and_a_run_with_a_folder(work):
    work.pair(X, X).pair(-X, X, "2_y")
    Path("device").mkdir()
    np.save("device/1_x.npy", X.numpy())
    assert statuses(compare_files("device", work.goldens)) == {"1_x": "pass", "2_y": "missing"}
    assert statuses(compare_files(work.run, work.goldens)) == {"1_x": "pass", "2_y": "fail"}
    assert compare_files(work.data, work.pt).exit_code == 1


@pytest.mark.parametrize(
    "header",
    [
        {"x": {"dtype": "F32", "shape": [4, 6], "data_offsets": [8, 104]}},
        {"x": {"dtype": "F32", "shape": [4, 7], "data_offsets": [0, 96]}},
        {"x": {"dtype": "F32", "shape": [4, 6], "data_offsets": [-8, 88]}},
        [],
        None,
    ],
)
def test_damaged_safetensors_is_a_clear_error(header):
    text = json.dumps(header).encode()
    length = 1 << 40 if header is None else len(text)
    Path("a.safetensors").write_bytes(struct.pack("<Q", length) + text + X.numpy().tobytes())
    torch.save({"x": X}, "b.pt")
    outcome = call("diff", "a.safetensors", "b.pt")
    assert (outcome.code, "a.safetensors" in outcome.words) == (2, True)
    assert "report this" not in outcome.words


def f4(*shape):
    return {"x": ("F4", shape, 0, math.prod(shape) // 2)}


@pytest.mark.parametrize(
    ("layout", "size", "words"),
    [
        ({"x": ("U8", [4], 4, 8), "y": ("U8", [4], 0, 4), "z": ("U8", [0], 4, 4)}, 8, None),
        ({"x": ("U8", [4], 0, 4), "y": ("U8", [4], 2, 6)}, 6, "overlaps"),
        ({"x": ("U8", [4], 0, 4), "y": ("U8", [4], 0, 4)}, 4, "overlaps"),
        ({"x": ("U8", [4], 0, 4), "y": ("U8", [0], 2, 2)}, 4, "overlaps"),
        ({"x": ("U8", [4], 0, 4), "y": ("U8", [4], 6, 10)}, 10, "gap"),
        ({"x": ("U8", [4], 2, 6)}, 6, "gap"),
        ({"x": ("U8", [4], 0, 4)}, 6, "its tensors take 4"),
        (f4(2, 4), 4, None),
        (f4(2, 3), 3, "even length"),
        (f4(3), 1, "even length"),
        ({"x": ("F4", [2, 3], 0, 2)}, 2, "even length"),
        ({"x": ("F4", [], 0, 1)}, 1, "even length"),
    ],
)
def test_safetensors_is_read_just_if_its_library_reads_it(layout, size, words):
    header = {
        key: {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        for key, (dtype, shape, *offsets) in layout.items()
    }
    text = json.dumps(header).encode()
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + bytes(range(size)))
    if words is None:
        torch.save(load_file("a.safetensors"), "b.pt")
        assert compare_files("a.safetensors", "b.pt", rtol=0, atol=0).passed
    else:
        with pytest.raises(SafetensorError):
            load_file("a.safetensors")
        outcome = call("diff", "a.safetensors", "a.safetensors")
        assert (outcome.code, words in outcome.words) == (2, True)


def test_npy_is_read_as_numpy_does_with_bytes_after_its_data_or_too_few():
    with open("a.npy", "wb") as file:
        np.save(file, X.numpy())
        np.save(file, -X.numpy())
    torch.save(torch.from_numpy(np.load("a.npy")), "b.pt")
    assert compare_files("a.npy", "b.pt").passed
    os.truncate("a.npy", os.path.getsize("a.npy") // 2 - 1)
    assert statuses(compare_files("a.npy", "b.pt")) == {"a": "unreadable"}


class Python2OrderedDict(dict):
    def __reduce__(self):
        return collections.OrderedDict, ([list(pair) for pair in self.items()],)


@pytest.mark.parametrize("zipped", [True, False])
def test_ordered_dict_saved_as_a_list_of_pairs_keeps_its_keys(zipped):
    old = Python2OrderedDict({"lin0.weight": X, "step": 3, "inner": Python2OrderedDict(bias=-X)})
    torch.save(old, "a.pth", _use_new_zipfile_serialization=zipped)
    torch.save(torch.load("a.pth"), "b.pt")
    assert statuses(compare_files("a.pth", "b.pt")) == {"lin0.weight": "pass", "inner.bias": "pass"}


def test_between_two_runs_the_first_op_that_differs_comes_first():
    edited, before = FIXTURES / "traced/rms_norm", FIXTURES / "traced/rms_norm_right"
    report = compare_files(edited, before)
    first = report.suspect_ops[0]
    assert (report.first_failure, first.opcode, first.line) == ("out", "DIVS", 20)
    assert compare_files(before, before).passed


def test_runs_of_different_inputs_are_said_to_be_so():
    runs = ("0.2.0/attention_zero_inputs", "9.1.0/attention_tail_not_clipped")
    assert "different_inputs" in kinds(compare_files(*(FIXTURES / f"pypto-{r}" for r in runs)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_ulp_counts_representable_values_across_zero(dtype):
    bits = getattr(torch, f"int{dtype.itemsize * 8}")
    actual = torch.tensor([1, 0, 40], dtype=bits).view(dtype)
    golden = torch.tensor([2, 0, 41], dtype=bits)
    golden[:2] |= torch.iinfo(bits).min
    results = [compare_tensors(actual, golden.view(dtype), ulp=n) for n in (2, 3)]
    assert [(r.status, r.max_ulp) for r in results] == [("fail", 3), ("pass", 3)]


def test_notebook_gets_a_table_with_maps_and_a_short_repr(work):
    report = work.pair(-X, X, "1_<b>").report(details=True)
    for shown in (report, report["1_<b>"]):
        assert len(repr(shown)) < 100
        page = html.unescape(shown._repr_html_())  # It is the page of a frame.
        assert all(part in page for part in ("<table", "<img", "1_&lt;b&gt;"))
        assert "1_<b>" not in page
