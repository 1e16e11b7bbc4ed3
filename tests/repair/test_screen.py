"""On how little an edit is screened: a draft of the kernel, and a part of its run."""

import pytest
from support import CAN_RUN_PYPTO
from support.recorder import edited, opened, record

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")

SCAN = """
import pypto
import torch


@pypto.frontend.jit
def scan(x: pypto.Tensor(), gates: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(1, 256)
    for b in pypto.loop(3):
        state = pypto.full([1, 256], 0.0, pypto.DT_FP32)
        for t in pypto.loop(8, unroll_list=[4, 1]):
            kept = state * 0.5
            fresh = pypto.view(x, [1, 256], [b * 8 + t, 0]) * 2.0
            extra = pypto.view(gates, [1, 256], [b * 8 + t, 0]) * 0.25
            state[:] = kept + fresh + extra
            pypto.assemble(state * 1.0, [b * 8 + t, 0], out)


torch.manual_seed(0)
x, gates, out = torch.randn(3, 8, 256), torch.randn(3, 8, 256), torch.zeros(24, 256)
gates[:, :2] = 0
scan(x.view(24, 256), gates.view(24, 256), out)
decays = 0.5 ** (torch.arange(8.0)[:, None] - torch.arange(8.0))
expected = decays.tril() @ torch.add(x, gates, alpha=0.125) * 2
torch.testing.assert_close(out, expected.view(24, 256))
"""
FAULTY = edited(SCAN, ("* 0.25", "* -0.25"))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    from compare_accuracy.explain.case import Case

    recording = opened(record({"scan": FAULTY}, tmp_path_factory.mktemp("scan"))["scan"])
    found = Case(recording, 0, recording.checks, recording.checks)
    assert found.ops
    return found


@pytest.fixture(scope="module")
def screen(case):
    from compare_accuracy.repair.rebuilding import Rebuilder
    from compare_accuracy.repair.screen import Screen

    return Screen(case, Rebuilder(case))


def test_draft_has_one_copy_of_an_unrolled_body(case, screen):
    def copies(kernel):
        return sum(op.opcode == "ADD" for op in kernel.ops) // 2

    assert (copies(case.bench.runners[0].kernel), copies(screen.kernels[0])) == (5, 1)


def test_loop_with_a_state_runs_up_to_its_first_wrong_tile(screen):
    assert list(screen.focus.iterations.values()) == [{0}, {0, 1, 2}]
