"""The ops that pick, place or order elements by their index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...tensors.dtypes import Array
from ..undefined import Span
from .basic import OpContext

_SCATTER_MODES = (None, np.add, np.multiply)
_MASKS = ((0, 2), (1, 2), (0, 4), (1, 4), (2, 4), (3, 4), (0, 1))
"""The start and the step of each pattern of `gathermask`."""


def gather(context: OpContext, x: Array, index: Array) -> Array:
    axis = context["axis"] % x.ndim
    shape = tuple(x.shape[axis] or 1 if at == axis else n for at, n in enumerate(index.shape))
    x = context.fitted(x, shape)
    return _looked_up(context, x, axis, index, lambda at: np.take_along_axis(x, at, axis))


def index_select(context: OpContext, x: Array, index: Array) -> Any:
    axis = context["axis"] % x.ndim
    return _looked_up(context, x, axis, index, lambda at: x.take(at, axis), x.ndim - 1 - axis)


def gather_paged(context: OpContext, cache: Array, tokens: Array, block_table: Array) -> Any:
    size, width = context.get("blocksize") or context["block_size"], context.op.output.tile[-1]
    blocks, rows = np.divmod(tokens[0].astype("i8"), size)
    places = _looked_up(context, block_table, 1, blocks, block_table[0].take, operand=2)
    places = places.astype("i8") * size + rows
    return _looked_up(context, cache, 0, places, lambda at: cache[at, :width], 1)


def _looked_up(
    context: OpContext,
    x: Array,
    axis: int,
    index: Array,
    take: Callable[[Array], Any],
    inner_axes: int = 0,
    operand: int = 0,
) -> Array:
    """The device neither wraps an index nor checks it."""
    if (span := _stray(index, axis, x.shape[axis])) is None:
        return np.asarray(take(index))
    is_stray = (index < 0) | (index >= span.length)
    garbage = context.undefined.value("index_outside", x.dtype, context.op.inputs[operand], span)
    found = take(np.where(is_stray, 0, index))
    return np.asarray(np.where(is_stray.reshape(*index.shape, *[1] * inner_axes), garbage, found))


def _stray(index: Array, axis: int, length: int) -> Span | None:
    """The first index that is out of range."""
    if not index.size or (index.min() >= 0 and index.max() < length):
        return None
    first = int(index[(index < 0) | (index >= length)].flat[0])
    return Span(axis, first, first + 1, length)


def gather_mask(context: OpContext, x: Array) -> Array:
    start, step = _MASKS[context["patternMode"] - 1]
    return x[..., start::step].copy()


def scatter(context: OpContext, x: Array, index: Array, source: Array | None = None) -> Array:
    places: list[Array] = list(np.indices(index.shape, sparse=True))
    places[context["axis"]] = index
    join = _SCATTER_MODES[context["scatter_mode"]]
    if source is None:
        return _put(context, x, tuple(places), x.dtype.type(context["scalar"]), join)
    return _put(context, x, tuple(places), context.fitted(source, index.shape), join, len(places))


def scatter_update(context: OpContext, source: Array, index: Array, cache: Array) -> Array:
    """A negative index marks padding, which the device skips."""
    index = index.reshape(-1) if cache.ndim == 2 else index
    common = tuple(map(slice, map(min, index.shape, source.shape)))
    is_real = index[common] >= 0
    rows, source = index[common][is_real], source[common][is_real]
    places = (rows,) if cache.ndim == 2 else np.divmod(rows, cache.shape[1])
    return _put(context, cache, (*places, ..., slice(source.shape[-1])), source)


def index_put(context: OpContext, x: Array, values: Array, *indices: Array) -> Array:
    count = min(len(values), *map(len, indices))
    places = tuple(index[:count] for index in indices)
    join = np.add if context["accumulate"] else None
    return _put(context, x, places, values[:count], join, len(places))


def index_add(context: OpContext, x: Array, source: Array, index: Array) -> Array:
    axis = context["axis"] % x.ndim
    shape = list(map(min, x.shape, source.shape))
    shape[axis] = min(source.shape[axis], len(index))
    places = tuple(index[:n] if at == axis else slice(n) for at, n in enumerate(shape))
    return _put(
        context, x, places, context.fitted(source, tuple(shape)) * context.scalar_like(x), np.add
    )


def _put(
    context: OpContext,
    x: Array,
    places: tuple[Any, ...],
    values: Any,
    join: np.ufunc | None = None,
    unordered: int = 0,
) -> Array:
    """Where the first `unordered` indices name one place twice, either value may stay."""
    target = context.op.inputs[context.get("inplace_idx", 0)]
    if "inplace_idx" not in context or not x.flags.writeable:
        x = x.copy()
    for axis, index in enumerate(places):
        if isinstance(index, np.ndarray) and (span := _stray(index, axis, x.shape[axis])):
            context.undefined.store_outside(target, span, "index_store_outside")
            return x
    if join:
        join.at(x, places, values)
    x[places] = values = context.rounded(x[places] if join else np.asarray(values))
    if unordered and not join and (is_lost := (x[places] != values) & (values == values)).any():
        is_shared = np.zeros(x.shape, bool)
        np.logical_or.at(is_shared, places, is_lost)
        x[is_shared] = context.undefined.value("repeated_index", x.dtype, target)
    return x


def sort(context: OpContext, x: Array) -> tuple[Array, Array]:
    """Of equal elements, the first comes first."""
    axis = context["axis"]
    if context["order"]:
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)
    else:
        order = x.argsort(axis, kind="stable")
    best = order.take(np.arange(x.shape[axis])[: context.get("kvalue")], axis)
    return np.take_along_axis(x, best, axis), best


def place_of(function: Any) -> Any:
    def find(context: OpContext, x: Array) -> Any:
        axis = context["axis"]
        return function(x, axis, keepdims=True) if x.size else x.sum(axis, keepdims=True)

    return find


def triangle(context: OpContext, x: Array) -> Array:
    return (np.triu if context["is_upper"] else np.tril)(x, context["scalar"])


def one_hot(context: OpContext, x: Array) -> Any:
    return x[..., None] == np.arange(context.op.output.tile[-1])


def interleave(_: OpContext, a: Array, b: Array) -> tuple[Array, ...]:
    both = np.stack([a, b], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])
    return tuple(np.split(both, 2, -1))


def deinterleave(_: OpContext, *halves: Array) -> tuple[Array, Array]:
    both = np.concatenate(halves, -1)
    return both[..., ::2], both[..., 1::2]
