"""Sees numpy's own comparisons, whatever they are given: arrays, tensors or lists."""

import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...base.wrapping import wrap
from ...reference.tape import Ref
from ...tensors.boxes import row_major_strides
from ..tape.arrays import Arrays
from ..tape.recorder import Recorder, can_record
from .checks import Checks

_ASSERTIONS = (
    "assert_allclose assert_array_equal assert_equal assert_array_almost_equal assert_almost_equal"
)


def watch_numpy_tests(arrays: Arrays, checks: Checks) -> None:
    for module, names in ((np, "allclose array_equal"), (np.testing, _ASSERTIONS)):
        for name in names.split():
            wrap(module, name, functools.partial(_watched, arrays, checks))


def _watched(arrays: Arrays, checks: Checks, test: Any, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    recorder, is_assertion = arrays.recorder, test.__name__.startswith("assert")
    if recorder.is_paused:
        return test(*arguments, **options)
    result = failure = None
    try:
        result = recorder.unrecorded(test)(*arguments, **options)
    except AssertionError as error:
        failure = error
    sides, tolerance = [], {}
    with recorder.aside():
        given = inspect.signature(test).bind(*arguments, **options)
        given.apply_defaults()
        sides = [_tensor_of(side, arrays) for side in given.args[:2]]
        if all(map(can_record, sides)) and not any(map(recorder.is_from_kernel, sides)):
            _recognise_output(sides, recorder, checks)
        tolerance = _tolerance(given.arguments)
    outcome = failure is None if is_assertion else bool(result)
    holds = arrays.observations.of_test(
        "allclose", sides, (), tolerance, outcome, is_asserted=is_assertion
    )
    if failure and not holds:
        raise failure
    return None if is_assertion else holds


def _tolerance(given: Mapping[str, Any]) -> dict[str, float]:
    atol = 1.5 * 10.0 ** -given["decimal"] if "decimal" in given else given.get("atol", 0.0)
    return {"rtol": given.get("rtol", 0.0), "atol": atol}


def _tensor_of(side: Any, arrays: Arrays) -> Any:
    if can_record(tensor := arrays.tensor_of(side)):
        return tensor
    array = np.asarray(side)
    if array.dtype.kind not in "biuf" or not array.ndim:
        return None
    tensor = arrays.tensor_of(array)
    listed = arrays.listed_as(tensor) if isinstance(side, list) else None
    return tensor if listed is None else listed


def _recognise_output(sides: Sequence[torch.Tensor], recorder: Recorder, checks: Checks) -> None:
    """A plain array has no data flow to follow, so an output is known by its values."""
    unknown = [side for side in sides if recorder.node_of(side) is None]
    for watched, side in itertools.product(reversed(checks.watched.values()), unknown):
        if watched.is_written and watched.ref.size == side.numel():
            output = recorder.value(watched.value.id).reshape(side.shape).to(side.dtype)
            if torch.equal(side.nan_to_num(), output.nan_to_num()):
                recorder.add("aten.clone.default", [_shaped(watched.ref, side)], {}, fresh=[side])
                return


def _shaped(ref: Ref, like: torch.Tensor) -> Ref:
    return replace(ref, shape=tuple(like.shape), strides=row_major_strides(tuple(like.shape)))
