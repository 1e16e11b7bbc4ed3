"""`show`, on the recording of an RMSNorm that divides by 16 in place of 32."""

import numpy as np
import pytest
from support import FIXTURES, call

from compare_accuracy import show

RUN = FIXTURES / "traced/patched"


def test_variable_is_beside_the_references_values_at_its_own_place():
    (x,), (square,) = show("x", RUN), show("square", RUN, at={"i": 2})
    assert (square.iteration, square.relation) == ({"i": 2}, "agrees")
    np.testing.assert_array_equal(square.values, x.values[32:] ** 2)
    np.testing.assert_array_equal(square.reference, square.values)


def test_line_gives_what_its_name_does():
    (by_line,), (by_name,) = (show(name, RUN, at={"i": 1}) for name in ("rms_norm.py:20", "mean"))
    np.testing.assert_array_equal(by_line.values, by_name.values)
    np.testing.assert_allclose(by_name.values, 2 * by_name.reference, rtol=1e-5)


def test_command_prints_both_lines():
    outcome = call("show", "mean", "--at", "i=1", "-w", RUN)
    assert (outcome.code, "rms_norm.py:20" in outcome.out) == (0, True)
    assert "x.pow(2).mean(" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["average"], "mean, root"),
        (["mean", "--at", "j=1"], "The kernel has: i."),
        (["mean", "--at", "i=3"], "does not run at i=3"),
        (["mean", "--call", "2"], "--call takes 1"),
    ],
)
def test_wrong_call_says_what_there_is(arguments, words):
    outcome = call("show", *arguments, "-w", RUN)
    assert (outcome.code, words in outcome.words) == (2, True)
