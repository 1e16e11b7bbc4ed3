"""Scalars, the table of ops and the check of a graph. They need no PyPTO."""

import numpy as np
import pytest

from compare_accuracy.errors import InternalError
from compare_accuracy.ir import ops
from compare_accuracy.ir.check import checked
from compare_accuracy.ir.evaluator import Evaluator, KernelError
from compare_accuracy.ir.graph import ASSIGN, VIEW, Argument, Kernel, Op, Variable
from compare_accuracy.ir.scalars import Apply, compiled
from compare_accuracy.tensors.dtypes import DTYPES

X, Y, OUT, STRAY = (Variable(number, DTYPES["fp32"], (4,), (4,)) for number in range(4))


def kernel_with(op):
    return Kernel((Argument("x", X), Argument("out", OUT)), (op, Op(ASSIGN, (Y,), (OUT,))))


@pytest.mark.parametrize(
    ("a", "b", "quotient", "remainder"),
    [(7, 2, 3, 1), (-7, 2, -3, -1), (7, -2, -3, 1), (-7, -2, 3, -1)],
)
def test_integers_divide_as_in_c(a, b, quotient, remainder):
    results = [compiled(Apply(name, ("i", b)))({"i": a}) for name in ("//", "%")]
    assert results == [quotient, remainder]


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (Op("NO_SUCH_OP", (X,), (Y,)), "not in the table"),
        (Op("EXP", (STRAY,), (Y,)), "operand that nothing makes"),
        (Op(VIEW, (X,), (Y,), offset=(0, 0)), "another rank"),
        (Op(VIEW, (X,), (Y,), offset=("i",)), "no loop's index"),
    ],
)
def test_malformed_graph_is_our_fault(op, words):
    with pytest.raises(InternalError, match=words):
        checked(kernel_with(op))


def test_sound_graph_passes_its_check_and_runs():
    x, out = np.arange(4, dtype="f4"), np.zeros(4, "f4")
    Evaluator(checked(kernel_with(Op("NEG", (X,), (Y,))))).run([x, out])
    assert out.tolist() == [0, -1, -2, -3]


@pytest.mark.parametrize(
    ("raised", "shown"), [(TypeError, InternalError), (IndexError, KernelError)]
)
def test_fault_in_an_ops_function_is_not_taken_for_the_kernels(monkeypatch, raised, shown):
    def broken(*_):
        raise raised

    monkeypatch.setitem(ops.KINDS, "NEG", ops.KINDS["NEG"]._replace(function=broken))
    with pytest.raises(shown):
        Evaluator(kernel_with(Op("NEG", (X,), (Y,)))).run([np.zeros(4, "f4"), np.zeros(4, "f4")])
