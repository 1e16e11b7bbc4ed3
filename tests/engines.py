"""Runs a jit kernel in this process, on our evaluator or on PyPTO's interpreter."""

from functools import cache

import pypto
import torch

from compare_accuracy.recording.engines import Launch
from compare_accuracy.recording.pypto_hooks import Pypto

jit = pypto.frontend.jit
_calls = []


@cache
def hooks():
    return Pypto(lambda *call: _calls.append(call[:3]), lambda goldens: None)


def launch_of(kernel, *arguments):
    pypto_hooks = hooks()
    kernel(*arguments)
    return Launch(pypto_hooks, *_calls.pop())


def outcome_of(kernel, *arguments, engine="own"):
    launch = launch_of(kernel, *arguments)
    launch.run(engine)
    return launch.outcome


def run(kernel, *arguments, engine="own"):
    """Gives the arguments as the kernel leaves them."""
    outcome = outcome_of(kernel, *arguments, engine=engine)
    assert not outcome.notes
    return [outcome.results.get(place, given) for place, given in enumerate(arguments)]


def assert_same(actual, expected, name=""):
    """Within a few roundings of the dtype."""
    if expected.is_floating_point() and expected.element_size() == 1:
        actual, expected = actual.float(), expected.float()
    tolerances = {"rtol": 1e-4, "atol": 1e-5} if expected.dtype == torch.float32 else {}
    torch.testing.assert_close(
        actual, expected, equal_nan=True, msg=lambda text: f"{name}: {text}", **tolerances
    )
