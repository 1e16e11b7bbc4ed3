"""`trace --passes` on real PyPTO, whose release 0.2.0 has a fault in a pass."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from support import CAN_RUN_PYPTO

from compare_accuracy import compare_run

pytestmark = pytest.mark.skipif(
    not CAN_RUN_PYPTO, reason="needs pypto, which is built only for Linux, and cmake and g++"
)
has_the_fault = pytest.mark.skipif(
    not CAN_RUN_PYPTO or version("pypto") != "0.2.0", reason="later releases have mended the pass"
)
SOURCE = """\
import pypto
import torch


@pypto.frontend.jit
def column_sums(
    cube: pypto.Tensor([pypto.DYNAMIC, 8, 16], pypto.DT_FP32),
    sums: pypto.Tensor([pypto.DYNAMIC, 16], pypto.DT_FP32),
):
    for block in pypto.loop((cube.shape[0] + 3) // 4):
        pypto.set_vec_tile_shapes(2, 8, 16)
        rows = (cube.shape[0] - block * 4).min(4)
        part = pypto.view(cube, [4, 8, 16], [block * 4, 0, 0], valid_shape=[rows, 8, 16]) * 0.5
        pypto.set_vec_tile_shapes({tile}, 8, 16)
        summed = pypto.sum(part, 1)
        pypto.set_vec_tile_shapes(2, 16)
        pypto.assemble(summed + {shift}, [block * 4, 0], sums)


torch.manual_seed(0)
cube, sums = torch.randn(12, 8, 16), torch.zeros(12, 16)
column_sums(cube, sums)
torch.testing.assert_close(sums, (cube * 0.5).sum(1) + 3.0, rtol=1e-4, atol=1e-4)
"""
SUM_LINE = 15


def trace(*flags, tile, shift=3.0):
    Path("test_op.py").write_text(SOURCE.format(tile=tile, shift=shift))
    command = ["-m", "compare_accuracy", "trace", "--json", "r.json", *flags, "test_op.py"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    return done.returncode, " ".join(done.stdout.split()), json.loads(Path("r.json").read_text())


def test_kernel_that_compiles_well_passes_and_leaves_no_dumps():
    code, text, report = trace("--passes", tile=4)
    assert (code, report["blame"]) == (0, None)
    assert "The compiler was checked on 1 call of column_sums" in text
    assert not list(Path("output").rglob("Pass_*"))


@has_the_fault
def test_pass_that_loses_rows_is_named_with_tile_shapes_that_avoid_it():
    assert trace(tile=3)[0] == 0
    code, text, report = trace("--passes", tile=3)
    assert (code, report["blame"], report["certainty"]) == (1, "compiler", "proven")
    assert report["suspect_ops"][0]["line"] == SUM_LINE
    assert "The tile shapes there are (3, 8, 16)" in text
    assert "The result is wrong from the pass" in text
    assert "a way round a fault of the compiler" in text
    assert "-        pypto.set_vec_tile_shapes(3, 8, 16)" in report["patch"]
    assert compare_run().patch == report["patch"]


@has_the_fault
def test_compiler_is_not_blamed_while_the_tensor_graph_is_wrong():
    code, text, report = trace("--passes", "--no-trial", tile=3, shift=0.5)
    assert (code, report["blame"]) == (1, "kernel")
    assert "the compiled graph gives another sums than the tensor graph" in text
