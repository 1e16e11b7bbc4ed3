"""Runs a jit kernel in this process, on our evaluator or on PyPTO's interpreter."""

from functools import cache

import pypto
import torch

from compare_accuracy.frontends.interface import Host
from compare_accuracy.frontends.pypto.hooks import Hooks

jit = pypto.frontend.jit
_launches = []


@cache
def hooks():
    return Hooks(Host(_launches.append, lambda _: None, print, has_device=False))


def launch_of(kernel, *arguments, engine="own"):
    hooks().host = hooks().host._replace(engine=engine)
    kernel(*arguments)
    return _launches.pop()


def outcome_of(kernel, *arguments, engine="own"):
    launch = launch_of(kernel, *arguments, engine=engine)
    launch.compute()
    return launch.result


def run(kernel, *arguments, engine="own"):
    """Gives the arguments as the kernel leaves them."""
    outcome = outcome_of(kernel, *arguments, engine=engine)
    assert not outcome.notes
    return [outcome.outputs.get(place, given) for place, given in enumerate(arguments)]


def assert_same(actual, expected, name=""):
    """Within a few roundings of the dtype."""
    if expected.is_floating_point() and expected.element_size() == 1:
        actual, expected = actual.float(), expected.float()
    tolerances = {"rtol": 1e-4, "atol": 1e-5} if expected.dtype == torch.float32 else {}
    torch.testing.assert_close(
        actual, expected, equal_nan=True, msg=lambda text: f"{name}: {text}", **tolerances
    )
