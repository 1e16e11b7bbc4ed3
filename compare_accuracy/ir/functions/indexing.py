"""The ops that pick, place or order elements by their index."""

from typing import Any

import numpy as np

from ...tensors.dtypes import Array
from .basic import OpContext, fitted

_SCATTER_MODES = (None, np.add, np.multiply)
_MASKS = ((0, 2), (1, 2), (0, 4), (1, 4), (2, 4), (3, 4), (0, 1))
"""The start and the step of each pattern of `gathermask`."""


def gather(context: OpContext, x: Array, index: Array) -> Array:
    axis = context["axis"] % x.ndim
    shape = tuple(x.shape[at] if at == axis else n for at, n in enumerate(index.shape))
    return np.take_along_axis(fitted(x, shape), index, axis)


def index_select(context: OpContext, x: Array, index: Array) -> Any:
    return x[(slice(None),) * (context["axis"] % x.ndim) + (index,)]


def gather_paged(context: OpContext, cache: Array, tokens: Array, block_table: Array) -> Any:
    size = context.get("blocksize") or context["block_size"]
    blocks, rows = np.divmod(tokens[0].astype("i8"), size)
    return cache[block_table[0, blocks].astype("i8") * size + rows, : context.op.output.tile[-1]]


def gather_mask(context: OpContext, x: Array) -> Array:
    start, step = _MASKS[context["patternMode"] - 1]
    return x[..., start::step].copy()


def scatter(context: OpContext, x: Array, index: Array, source: Array | None = None) -> Array:
    places: list[Array] = list(np.indices(index.shape, sparse=True))
    places[context["axis"]] = index
    values = x.dtype.type(context["scalar"]) if source is None else fitted(source, index.shape)
    return _put(context, x, tuple(places), values, _SCATTER_MODES[context["scatter_mode"]])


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
    return _put(context, x, places, values[:count], np.add if context["accumulate"] else None)


def index_add(context: OpContext, x: Array, source: Array, index: Array) -> Array:
    axis = context["axis"] % x.ndim
    shape = list(map(min, x.shape, source.shape))
    shape[axis] = min(source.shape[axis], len(index))
    places = tuple(index[:n] if at == axis else slice(n) for at, n in enumerate(shape))
    return _put(context, x, places, fitted(source, tuple(shape)) * context.scalar_like(x), np.add)


def _put(
    context: OpContext, x: Array, places: Any, values: Any, join: np.ufunc | None = None
) -> Array:
    if "inplace_idx" not in context or not x.flags.writeable:
        x = x.copy()
    if join:
        join.at(x, places, values)
    x[places] = context.rounded(x[places] if join else np.asarray(values))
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
