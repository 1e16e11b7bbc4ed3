import html
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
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
