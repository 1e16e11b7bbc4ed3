"""Runs an op's function: brings its operands to one shape, and rounds and cuts its results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensors.dtypes import Array
from .functions.basic import OpContext
from .graph import Op, Variable
from .memory import at_least_zero
from .numbers import held_as, nearest
from .ops import Group, kind_of
from .scalars import Action, State, compiled, compiled_all


def computation(given: OpContext) -> Action:
    op, kind = given.op, kind_of(given.op)
    function = kind.function
    assert function is not None
    if given.is_wide and not _only_looks_up(op):
        function = _widening(function)
    sources = [variable.id for variable in op.inputs]
    results = [(v.id, _rounding(given, v), compiled_all(v.valid)) for v in op.outputs]
    scalars = {
        name: compiled_all(value) if type(value) is tuple else compiled(value)  # type: ignore[arg-type]
        for name, value in op.scalars.items()
    }
    is_elementwise = Group.ELEMENTWISE in kind.group
    if any(v.dtype.kind != "float" or v.dtype.packed for v in op.outputs):
        function = _losing_nans(function)

    if is_elementwise and not scalars and _keeps_its_shape(op):
        target, rounded, _ = results[0]

        def compute_plainly(state: State) -> None:
            state[target] = rounded(function(given, *[state[source] for source in sources]))

        return compute_plainly

    def compute(state: State) -> None:
        operands = [state[source] for source in sources]
        given.update({name: value(state) for name, value in scalars.items()})
        given.shape = at_least_zero(results[0][2](state)) if results else ()
        if is_elementwise:
            pairs = zip(operands, op.inputs, strict=True)
            operands = [_to_shape(given, x, variable) for x, variable in pairs]
        values = function(given, *operands)
        values = values if isinstance(values, tuple) else (values,)
        for (target, rounded, valid), result in zip(results, values, strict=False):
            shape = given.shape if target == op.output.id else at_least_zero(valid(state))
            state[target] = given.fitted(rounded(result), shape)

    return compute


def _only_looks_up(op: Op) -> bool:
    return "isInplace" in op.attributes or Group.LOOKUP in kind_of(op).group


def _widening(function: Callable[..., Any]) -> Callable[..., Any]:
    """An argument that is only read may be held in float32, to save memory."""
    return lambda given, *operands: function(
        given, *[x.astype("f8") if x.dtype == np.float32 else x for x in operands]
    )


def _losing_nans(function: Callable[..., Any]) -> Callable[..., Any]:
    def noted(given: OpContext, *operands: Array) -> Any:
        if not given.undefined.may_hide:
            floats = (x for x in operands if x.dtype.kind == "f" and x.size)
            given.undefined.may_hide = any(np.isnan(x.max()) for x in floats)
        return function(given, *operands)

    return noted


def _rounding(given: OpContext, variable: Variable) -> Callable[[Array], Array]:
    dtype, kind = variable.dtype, kind_of(given.op)
    numbers = given.floats if dtype.kind == "float" and dtype.bits < 64 else held_as(dtype)
    if "isInplace" in given:
        return lambda values: values
    is_held_exactly = dtype.kind != "float" or dtype.bits >= 8 * numbers.itemsize
    if is_held_exactly or kind.group & (Group.EXACT | Group.MOVEMENT) or not given.rounds:
        return lambda values: np.asarray(values, numbers)
    return lambda values: np.asarray(nearest(values, dtype), numbers)


def _keeps_its_shape(op: Op) -> bool:
    """Whether numpy's broadcasting gives the valid shape that the compiler worked out."""
    valid = op.output.valid
    return all(
        len(given.valid) == len(valid)
        and all(
            ours == theirs or (tile == 1 and ours == 1)
            for ours, theirs, tile in zip(given.valid, valid, given.tile, strict=True)
        )
        for given in op.inputs
    ) and all(any(given.valid[at] == n for given in op.inputs) for at, n in enumerate(valid))


def _to_shape(given: OpContext, values: Array, variable: Variable) -> Array:
    """Crop or pad to the shape, leaving broadcast axes at 1."""
    shape = given.shape
    if not values.ndim == len(variable.tile) <= len(shape):
        return values
    axes = zip(variable.tile, shape[len(shape) - values.ndim :], strict=True)
    wanted = tuple(min(1, n) if tile == 1 else n for tile, n in axes)
    return given.undefined.fitted(values, wanted, variable)
