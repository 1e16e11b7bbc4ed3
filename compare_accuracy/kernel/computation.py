"""Runs an op's function: brings its operands to one shape, and rounds and cuts its results."""

from collections.abc import Callable, Sequence

import numpy as np

from ..dumps.opcodes import RESHAPE
from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .functions import Given, fitted
from .graph import Op, Variable
from .memory import at_least_zero
from .numbers import held_as, nearest
from .ops import Group, kind_of
from .scalars import Action, State, compiled, compiled_all


def computation(given: Given, is_loose: bool) -> Action:
    """`is_loose` if a change upstream has voided the valid shapes that the compiler worked out."""
    op, kind = given.op, kind_of(given.op)
    function = kind.function
    assert function is not None
    sources = [variable.id for variable in op.inputs]
    results = [(v.id, _rounding(given, v), compiled_all(v.valid)) for v in op.outputs]
    scalars = {
        name: compiled_all(value) if type(value) is tuple else compiled(value)  # type: ignore[arg-type]
        for name, value in op.scalars.items()
    }
    is_elementwise = kind.group is Group.ELEMENTWISE

    if is_elementwise and not is_loose and not scalars and _keeps_its_shape(op):
        target, rounded, _ = results[0]

        def compute_plainly(state: State) -> None:
            state[target] = rounded(function(given, *[state[source] for source in sources]))

        return compute_plainly

    def compute(state: State) -> None:
        operands = [state[source] for source in sources]
        given.update({name: value(state) for name, value in scalars.items()})
        given.shape = at_least_zero(results[0][2](state)) if results else ()
        if is_elementwise and (not is_loose or not _broadcast(operands)):
            shape = _common_shape(op, operands) if is_loose else given.shape
            operands = [_to_shape(x, v, shape) for x, v in zip(operands, op.inputs, strict=True)]
        elif is_loose and op.opcode == RESHAPE:
            given.shape = _regrouped(operands[0].size, given.shape)
        values = function(given, *operands)
        values = values if isinstance(values, tuple) else (values,)
        for (target, rounded, valid), result in zip(results, values, strict=False):
            result = rounded(result)
            is_kept = is_loose and op.opcode != RESHAPE
            shape = given.shape if target == op.output.id else at_least_zero(valid(state))
            state[target] = result if is_kept else fitted(result, shape)

    return compute


def _rounding(given: Given, variable: Variable) -> Callable[[Array], Array]:
    dtype, kind = variable.dtype, kind_of(given.op)
    numbers = given.floats if dtype.kind == "float" and dtype.bits < 64 else held_as(dtype)
    is_held_exactly = dtype.kind != "float" or dtype.bits >= 8 * numbers.itemsize
    if is_held_exactly or kind.is_exact or kind.group is Group.MOVEMENT or not given.rounds:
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


def _to_shape(values: Array, variable: Variable, shape: Shape) -> Array:
    """But for the axes along which it is broadcast."""
    if not values.ndim == len(variable.tile) <= len(shape):
        return values
    axes = zip(variable.tile, shape[len(shape) - values.ndim :], strict=True)
    return fitted(values, tuple(min(1, n) if tile == 1 else n for tile, n in axes))


def _broadcast(operands: Sequence[Array]) -> bool:
    shapes = [operand.shape[::-1] for operand in operands]
    return all(len(set(lengths) - {1}) <= 1 for lengths in zip(*shapes, strict=False))


def _common_shape(op: Op, operands: Sequence[Array]) -> Shape:
    """As in PyPTO, the first operand that is not broadcast along an axis decides its length."""
    pairs = list(zip(op.inputs, operands, strict=True))
    return tuple(
        next((x.shape[at] for given, x in pairs if given.tile[at] != 1), 1)
        for at in range(operands[0].ndim)
    )


def _regrouped(size: int, shape: Shape) -> Shape:
    """The first long axis takes up a change in the number of elements."""
    for at, length in enumerate(shape):
        others = int(np.prod(shape[:at] + shape[at + 1 :]))
        if length > 1 and others and size % others == 0:
            return (*shape[:at], size // others, *shape[at + 1 :])
    return shape
