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
UNDEFINED = {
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


@pytest.mark.parametrize("name", ["right", "block"])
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


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_is_short_and_has_the_line_and_what_is_in_force(explain, name):
    report = explain(name)
    assert (report.exit_code, len(report.error) < 600, "\n" in report.error) == (2, True, False)
    assert [words for words in REFUSED[name][1] if words not in report.error] == []


def test_tile_shapes_that_compile_are_the_patch(explain):
    assert "+    pypto.set_vec_tile_shapes(TILE, " in explain("tiles").patch
    assert explain("dtypes").patch is None
