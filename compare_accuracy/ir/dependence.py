"""Runs a call with other garbage, to see which results depend on it, and on which hazard."""

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ..tensors.dtypes import Array
from .arguments import Passed, held, unset_elements, written_places
from .evaluator import Evaluator, KernelError, Options
from .graph import Kernel
from .undefined import OTHERS, USUAL, ZERO, Garbage, Hazard, Undefined


def undefined_elements(
    kernel: Kernel, passed: Sequence[Passed], results: Sequence[Array], first: Undefined
) -> dict[int, Array]:
    """By argument, where it has any. `results` and `first` are of a run with the usual garbage."""
    unset, places = unset_elements(kernel, passed), written_places(kernel)
    if not (first.count or unset):
        return {}
    is_unset_whole = any(results[place].dtype.kind != "f" for place in unset.keys() - places)
    if not (
        first.may_hide
        or is_unset_whole
        or any(_has_garbage(results[p], p in unset) for p in places)
    ):
        return {}
    masks = {place: np.zeros(results[place].shape, bool) for place in places}
    has_truths = any(variable.dtype.kind == "bool" for variable in kernel.variables.values())
    for garbage in (*OTHERS, *[ZERO] * has_truths):
        others = _results(kernel, passed, unset, Undefined(garbage))
        for place, mask in masks.items():
            mask |= others is None or _differs(results[place], others[place])
    return {place: mask for place, mask in masks.items() if mask.any()}


def cause(
    kernel: Kernel,
    passed: Sequence[Passed],
    wanted: Mapping[int, Array],
    iterations: Mapping[str, Collection[int]] = {},
) -> Hazard | None:
    """The first hazard whose garbage reaches one of these elements."""
    unset = unset_elements(kernel, passed)
    clean = _results(kernel, passed, unset, Undefined(until=0), iterations)

    def reaches(garbage: Garbage) -> Callable[[int | Undefined], bool]:
        def with_first(run: int | Undefined) -> bool:
            run = Undefined(garbage, run) if isinstance(run, int) else run
            if (
                results := _results(kernel, passed, unset, run, iterations)
            ) is None or clean is None:
                return True
            return any(_differs(results[p], clean[p])[mask].any() for p, mask in wanted.items())

        return with_first

    for garbage in (USUAL, *OTHERS):
        if (shows := reaches(garbage))(whole := Undefined(garbage)):
            first = bisect.bisect_left(range(whole.count), True, lo=1, key=shows)
            shows(run := Undefined(garbage, first))
            return run.last
    return None


def _results(
    kernel: Kernel,
    passed: Sequence[Passed],
    unset: Mapping[int, Array],
    undefined: Undefined,
    iterations: Mapping[str, Collection[int]] = {},
) -> list[Array] | None:
    """None if the garbage stops the kernel."""
    arrays, written = held(kernel, passed), written_places(kernel)
    undefined.begin(kernel, {})
    for place, mask in unset.items():
        garbage = undefined.value("unset", arrays[place].dtype, kernel.arguments[place].variable)
        arrays[place] = arrays[place] if place in written else arrays[place].copy()
        arrays[place][mask] = garbage
    try:
        Evaluator(kernel).run(arrays, Options(iterations, undefined=undefined))
    except KernelError:
        return None
    return arrays


def _has_garbage(values: Array, was_unset: bool) -> bool:
    if values.dtype.kind == "f":
        return bool(np.isnan(values.max(initial=0)))
    return was_unset


def _differs(a: Array, b: Array) -> Array:
    return np.asarray((a != b) & ((a == a) | (b == b)))
