"""Tells what a test puts into an argument to catch a fault: garbage as padding, a dirty output."""

import torch

from ..explain.bench import Bench, Setup
from ..explain.replayed_bench import replayed, shared_memories
from ..reference.replay import ReplayError, Variant
from ..reference.tape import Ref


def removes_a_trap(bench: Bench, setup: Setup) -> bool:
    """Whether an edit of the calling code changes only what the reference knows nothing of, in an
    output or beside real data."""
    arguments = [given for given in bench.runners[-1].call.arguments if given.ref]
    refs = [given.ref for given in arguments if given.ref]
    recorded, edited = (replayed(bench, refs, Variant(steps)) for steps in ({}, setup.steps))
    for given, ref, old, new in zip(arguments, refs, recorded, edited, strict=True):
        if (changed := _differs(old, new)).any():
            is_data = _holds_shared_data(bench, ref, old)
            if not (changed & is_data).any() and (given.after or is_data.any()):
                return True
    return False


def _holds_shared_data(bench: Bench, ref: Ref, values: torch.Tensor) -> torch.Tensor:
    """Which elements change along with the values that the reference starts from too."""
    is_data, memories = torch.zeros_like(values, dtype=torch.bool), shared_memories(bench, [ref])
    for factor, addend in ((1.5, 1), (0, 0)):  # A clamp may hide one of the two.
        others = {node: (x.double() * factor + addend).to(x.dtype) for node, x in memories.items()}
        try:
            is_data |= _differs(values, replayed(bench, [ref], Variant(memories=others))[0])
        except ReplayError:  # An index is out of range, so all may depend on it.
            return ~torch.zeros_like(is_data)
    return is_data


def _differs(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return ~torch.isclose(a.double(), b.double(), 0, 0, equal_nan=True)
