"""What a CPU would forgive and a device does not: undefined values, and PyPTO's refusals."""

import pytest
from support import CAN_RUN_PYPTO, ROOT
from support.recorder import edited, opened, record, trying

from compare_accuracy.commands.trace.report import check_recording
from compare_accuracy.compare.settings import Settings

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")
RIGHT = (ROOT / "benchmarks/kernels/rms_norm.py").read_text()
BLOCK = """
import pypto
import torch

x, out = torch.randn(16, 32), torch.zeros(16, 32)
given, result = pypto.from_torch(x, "x"), pypto.from_torch(out, "out")
with pypto.function("double", given, result):
    for _ in pypto.loop(1):
        pypto.set_vec_tile_shapes(16, 32)
        result[:] = given * 2.0
pypto.runtime._device_run_once_data_from_host(given, result)
torch.testing.assert_close(out, x * 2)
"""
STALE = """
import pypto
import torch

FACTOR = 2.0


@pypto.frontend.jit
def scale(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    out[:] = x * FACTOR


for FACTOR in (2.0, 3.0):
    x, out = torch.randn(16, 32), torch.zeros(16, 32)
    scale(x, out)
    torch.testing.assert_close(out, x * FACTOR)
"""
HALF_WRITTEN = """
import pypto
import torch


@pypto.frontend.jit
def widen(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    both = pypto.tensor([16, 64], pypto.DT_FP32)
    pypto.assemble(x, [0, 0], both)
    out[:] = both * 2.0


widen(torch.randn(16, 32), out := torch.zeros(16, 64))
assert not out.isnan().any()
"""
PIECES = """
import pypto
import torch


@pypto.frontend.jit
def join(x: pypto.Tensor([pypto.DYNAMIC, 32]), out: pypto.Tensor([pypto.DYNAMIC, 64])):
    pypto.set_vec_tile_shapes(16, 32)
    for i in pypto.loop(x.shape[0] // 16):
        both = pypto.tensor([16, 64], pypto.DT_FP32)
        left = pypto.view(x, [16, 32], [i * 16, 0], valid_shape=[(x.shape[0] - i * 16).min(16), 32])
        right = pypto.view(x, [16, 32], [i * 16, 0])
        if i >= 0:
            pypto.assemble(left * 2.0, [0, 0], both)
        pypto.assemble(right * 3.0, [0, 32], both)
        pypto.assemble(both + 1.0, [i * 16, 0], out)


def check(got, want):
    assert not got.isnan().any()
    torch.testing.assert_close(got, want)


join(x := torch.randn(32, 32), out := torch.zeros(32, 64))
check(out, torch.cat([x * 2, x * 3], 1) + 1)
"""
SHARED_WITH_OUTPUT = """
import pypto
import torch


@pypto.frontend.jit
def regroup(x: pypto.Tensor([pypto.DYNAMIC, 16]), out: pypto.Tensor([pypto.DYNAMIC, 8, 16])):
    pypto.set_vec_tile_shapes(8, 16)
    flat = pypto.tensor([x.shape[0], 16], pypto.DT_FP32)
    for i in pypto.loop(x.shape[0] // 8):
        pypto.assemble(pypto.view(x, [8, 16], [i * 8, 0]) * 2.0, [i * 8, 0], flat)
        out[:] = pypto.reshape(flat, [out.shape[0], 8, 16], inplace=True)


regroup(x := torch.randn(32, 16), out := torch.zeros(3, 8, 16))
torch.testing.assert_close(out, (x[:24] * 2).view(3, 8, 16))
"""
UNDEFINED = {
    "scratch that is larger than the output whose memory it has": (
        SHARED_WITH_OUTPUT,
        "The test passes here, but the kernel stores outside out.",
        "At i=3, it stores 0:4 of axis 0, whose length is 3.",
    ),
    "check for NaN alone": (HALF_WRITTEN, "out depends on both", "nothing has written it"),
    "whole last tile": (
        edited(RIGHT, ("(x.shape[0] - i * TILE).min(TILE)", "TILE")),
        "The test passes here, but the kernel stores outside out.",
        "At i=2, it stores 32:48 of axis 0, whose length is 40.",
    ),
    "empty output": (
        edited(RIGHT, ("torch.zeros", "torch.empty"), (" + TILE - 1) // TILE", ") // TILE")),
        "out depends on what out held before the call",
        "",
    ),
    "changed global": (STALE, "runs the binary of an earlier call", "does not compile again"),
}
REFUSED = {
    "dtypes": (
        edited(RIGHT, ("block * block", "block * pypto.cast(block, pypto.DT_FP16)")),
        ["op.py:19", "fp32 16x32 and fp16 16x32"],
    ),
    "tiles": (
        edited(RIGHT, ("set_vec_tile_shapes(TILE, WIDTH)", "set_vec_tile_shapes(TILE, 3)")),
        ["(16, 3) from op.py:15"],
    ),
}
TEXTS = {name: text for name, (text, *_) in (UNDEFINED | REFUSED).items()} | {
    "right": RIGHT,
    "long loop": edited(
        RIGHT,
        ("(x.shape[0] + TILE - 1) // TILE", "tiles"),
        ("    for i in", "    tiles = x.shape[0] + TILE - 1\n    for i in"),
        ("(x.shape[0] - i * TILE).min(TILE)", "TILE"),
        ("= 40,", "= 48,"),
    ),
    "scratch with rows to spare": edited(SHARED_WITH_OUTPUT, ("x.shape[0] // 8", "out.shape[0]")),
    "empty view": edited(PIECES, ("(x.shape[0] - i * 16).min", "(i * 16 - x.shape[0]).min")),
    "block": BLOCK,
    "wrong block": edited(BLOCK, ("given * 2.0", "given + 2.0")),
}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return record(TEXTS, tmp_path_factory.mktemp("device"))


@pytest.fixture
def explain(recordings):
    return lambda name: check_recording(
        opened(recordings[name]), Settings(), trying(lambda *_: True)
    )


@pytest.mark.parametrize("name", ["right", "block", "scratch with rows to spare"])
def test_pass_says_what_was_checked_and_for_which_chip(explain, name):
    assert explain(name).conclusion == (
        "Checked for the Ascend 910B: the outputs are right, PyPTO's passes take each kernel and "
        "nothing undefined reaches them."
    )


@pytest.mark.parametrize("name", UNDEFINED)
def test_what_is_undefined_fails_the_run(explain, name):
    report, (_, conclusion, evidence) = explain(name), UNDEFINED[name]
    assert (report.exit_code, report.blame) == (1, "kernel")
    assert conclusion in report.conclusion
    assert evidence in " ".join([report.conclusion, report.suspect_ops[0].evidence or ""])


def test_store_outside_and_block_get_their_patches(explain):
    assert "+        rows = (x.shape[0] - i * TILE).min(TILE)" in explain("whole last tile").patch
    assert "+        result[:] = given * 2.0" in explain("wrong block").patch


def test_view_that_is_always_empty_comes_before_the_read_of_what_it_left_unwritten(recordings):
    report = check_recording(opened(recordings["empty view"]), Settings(), search_seconds=0)
    first = report.suspect_ops[0]
    assert (first.source[:7], "has no element" in first.evidence) == ("left = ", True)
    assert not any("never taken" in (op.evidence or "") for op in report.suspect_ops)


def test_bound_of_a_loop_that_runs_past_the_end_is_a_suspect(recordings):
    report = check_recording(opened(recordings["long loop"]), Settings(), search_seconds=0)
    assert "tiles = x.shape[0] + TILE - 1" in [op.source for op in report.suspect_ops[:4]]


def test_garbage_that_a_check_for_nan_meets_is_named_and_gets_its_patch(explain):
    report = explain("empty view")
    assert "out depends on both" in report.conclusion
    assert "+        left = " in report.patch


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_is_short_and_has_the_line_and_what_is_in_force(explain, name):
    report = explain(name)
    assert (report.exit_code, len(report.error) < 600, "\n" in report.error) == (2, True, False)
    assert [words for words in REFUSED[name][1] if words not in report.error] == []


def test_tile_shapes_that_compile_are_the_patch(explain):
    assert "+    pypto.set_vec_tile_shapes(TILE, " in explain("tiles").patch
    assert explain("dtypes").patch is None
