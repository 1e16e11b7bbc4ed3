import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Work, kinds, randn

from compare_accuracy import compare_run, load_checkpoint

X = randn(4, 6)


def padded(values, tile):
    buffer = torch.zeros(tile, dtype=values.dtype)
    buffer[tuple(map(slice, values.shape))] = values
    return buffer


@pytest.mark.usefixtures("tiny_chunks")
@settings(max_examples=80)
@given(axes=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), min_size=1, max_size=5))
def test_tail_tile_is_read_without_its_padding(tmp_path_factory, axes):
    valid, tile = [n for n, _ in axes], [n + extra for n, extra in axes]
    values = randn(*valid)
    work = Work(tmp_path_factory.mktemp("work")).dump(padded(values, tile), valid=valid)
    assert work.golden(values).only(rtol=0, atol=0).passed
    np.testing.assert_array_equal(load_checkpoint(work.data), values.numpy())


def test_padding_is_found_behind_a_long_run_of_zeros(work):
    values = torch.zeros(100, 50)
    values[-1] = 1
    values[-2, 0] = 2
    assert work.dump(padded(values, (100, 64)), valid=(100, 50)).golden(values).only().passed


class TestAmbiguousPadding:
    """Read as 6x4 or as 3x8, all its non-zero values lie in the valid 3x2."""

    VALUES = torch.tensor([[1.0, 2], [0, 0], [3, 4]])

    @pytest.fixture
    def work(self, work):
        return work.dump(padded(self.VALUES, (6, 4)), valid=(3, 2)).golden(self.VALUES)

    def test_the_golden_does_not_settle_it(self, work):
        assert work.only().status == "unreadable"
        assert "--raw-shape" in work.only().message

    def test_it_fails_if_every_layout_does(self, work):
        assert work.golden(-self.VALUES).only().status == "fail"

    @pytest.mark.parametrize(("shape", "code"), [("6x4", 0), ("3x8", 1), ("5x5", 2), ("24", 2)])
    def test_the_flag_settles_it(self, work, shape, code):
        assert work.call("--raw-shape", f"1_*={shape}").code == code

    def test_the_op_index_settles_it(self, work):
        (work.run / "verify").mkdir()
        (work.run / "verify/verify_graph_data_metainfo.csv").write_text(
            'PHASE_NAME,:opcode,:rawshape,:validshape\ntensor_graph,ADD,"[6,4]","[3,2]"\n'
        )
        assert work.only().passed


@pytest.mark.parametrize(
    "text",
    [
        "key,value\r\ndtype,7\r\nshape,4x6\r\nelement_count,24\r\n",
        "\ufeffdtype;7\nshape;4x6\n",
        'Title\n\nKEY\tVALUE\nSHAPE\t"4X6"\nDTYPE\tDT_FP32',
        "dtype , 7.0 ,\nshape , 4x6 ,\nnote,hello\n",
    ],
)
def test_csv_survives_editors_and_spreadsheets(work, text):
    work.pair(X, X).csv.write_bytes(text.encode())
    assert work.only().passed


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dtype,99\nshape,4x6", "'99'"),
        ("dtype,7", "no shape row"),
        ("dtype,7\nshape,-4x6", "'-4x6'"),
        ("dtype,7\nshape,4x6\nshape,6x4", "two different shape rows"),
        ("dtype,7\nshape,4x6\nelement_count,12", "only 12"),
        ("dtype,7\nshape," + "x".join("1" * 17), "limit is 16"),
        ("dtype,7\nshape,4x6\n" + "#" * 70_000, "limit of 64 KiB"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_csv_is_named_with_its_fault(work, text, words):
    work.pair(X, X).csv.write_text(text)
    checkpoint = work.only()
    assert checkpoint.status == "unreadable"
    assert work.csv.name in checkpoint.message
    assert words in checkpoint.message


@pytest.mark.parametrize("size", [0, 50, 100])
def test_data_of_the_wrong_size_is_unreadable(work, size):
    work.pair(X, X).data.write_bytes(bytes(size))
    assert f"has {size} bytes, but fp32 4x6 needs 96" in work.only().message


@pytest.mark.parametrize("part", ["data", "csv", "pt"])
def test_named_pipe_in_place_of_a_file_does_not_hang(work, part):
    path = getattr(work.pair(X, X), part)
    path.unlink()
    os.mkfifo(path)
    assert "not a regular file" in work.only().message


def test_lost_data_file_is_reported_and_spares_the_rest(work):
    work.pair(X, X).data.unlink()
    report = work.pair(X, X, "2_y").report()
    assert [c.status for c in report.checkpoints] == ["unreadable", "pass"]
    assert report.exit_code == 2


@pytest.mark.parametrize(("flag", "code"), [("last", 1), ("first", 1), ("1", 0), ("3", 2)])
def test_iteration_chooses_among_the_dumps_of_a_name(work, flag, code):
    work.dump(randn(4, 6, seed=1)).pair(X, X).dump(randn(4, 6, seed=2))
    assert work.call("--iteration", flag).code == code


def test_golden_of_another_iteration_is_recognised(work):
    checkpoint = work.dump(randn(2, 6)).pair(X, X).dump(randn(4, 6, seed=2)).only()
    assert kinds(checkpoint) == ["other_iteration"]
    assert "--iteration 1" in checkpoint.findings[0].text


def test_checkpoints_come_in_natural_order(work):
    names = ["1_x", "1_x_2", "1_x_10", "2_输出 a", "10_a.data", "end"]
    for name in reversed(names):
        work.pair(X, X, name)
    report = compare_run(work.path)
    assert [checkpoint.name for checkpoint in report.checkpoints] == names
    assert report.passed
