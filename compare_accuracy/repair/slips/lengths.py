"""Slips in the tail: how many tiles there are, and how much of one is valid."""

import ast
import itertools
from collections.abc import Iterator

from ...source.nodes import called_name, names_in
from ..edits import filled, with_argument
from ..values import Tensor
from .context import Context, Proposal, nth, slip
from .scalars import (
    constants_for,
    dynamic_lengths,
    indices_of,
    is_symbolic,
    symbols_for,
    whole_indices,
)


@slip("index")
def rounded_count(context: Context) -> Iterator[Proposal]:
    """A count of tiles that leaves out the last, short one."""
    for node in indices_of(context):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            parts = {"_n": context.text(node.left), "_t": context.text(node.right)}
            if not any(getattr(part, "value", None) == 1 for part in ast.walk(node.left)):
                yield {node: filled("(_n + _t - 1) // _t", **parts)}, ""
            elif isinstance(node.left, ast.BinOp) and isinstance(node.left.left, ast.BinOp):
                yield {node.left: context.text(node.left.left.left)}, "down"


@slip("index")
def remaining_length(context: Context) -> Iterator[Proposal]:
    """A tile's valid length that is not what is left of the whole."""
    for node in whole_indices(context):
        if isinstance(node, ast.Call) and called_name(node) == "min":
            total, tile = [getattr(node.func, "value", node), *node.args][-2:]
            names = [n for n in ast.walk(total) if isinstance(n, ast.Name)]
            wholes = [total] if isinstance(total, ast.Name | ast.Subscript) else names[:2]
            for whole, index in itertools.product(wholes, context.indices(node)):
                parts = {"_n": context.text(whole), "_t": context.text(tile)}
                yield {total: filled(f"_n - {index} * _t", **parts)}, ""
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            parts = {"_n": context.text(node.left), "_t": context.text(node.right)}
            for index in context.indices(node):
                yield {node: filled(f"(_n - {index} * _t).min(_t)", **parts)}, "for a remainder"


@slip("index")
def valid_length(context: Context) -> Iterator[Proposal]:
    """A valid_shape that is wrong or left out."""
    for call in context.calls("view", "reshape", "full"):
        given = context.values.arguments(call)
        shape = context.definition(given.get("shape") or given.get("size") or call)
        if not isinstance(shape, ast.List | ast.Tuple):
            continue
        tile, valid = list(map(context.text, shape.elts)), given.get("valid_shape")
        for axis in range(len(tile)):
            for text, kind in dict(
                reversed(list(_lengths(context, call, axis, tile[axis])))
            ).items():
                if valid is None:
                    lengths = ", ".join([*tile[:axis], text, *tile[axis + 1 :]])
                    yield (
                        {call: with_argument(context.source, call, f"valid_shape=[{lengths}]")},
                        kind,
                    )
                elif isinstance(valid, ast.List) and len(valid.elts) == len(tile):
                    given_as = context.definition(own := valid.elts[axis])
                    is_local = context.source.function_of(given_as) is not None
                    is_local &= not is_symbolic(context, own) and given_as in context.expressions
                    yield {given_as if is_local else own: text}, f"other, {kind}"


def _lengths(context: Context, call: ast.Call, axis: int, tile: str) -> Iterator[tuple[str, str]]:
    known, given = context.values.names(call), context.values.arguments(call)
    for other, length in context.valid_lengths:
        if names_in(length) <= known.keys():
            kind = "as elsewhere" if context.text(other) == tile else "as for another tile"
            yield context.text(length), kind
    indices = context.indices(call)
    tensors = context.named(call, lambda value: isinstance(value, Tensor))
    tables = [name for name, t in tensors if t.dtype.name == "int32" and len(t.tile) == 1]
    totals = [name for name in symbols_for(context, call) if name not in context.loop_indices(call)]
    totals += [f"{table}[{index}]" for table in tables for index in indices or ["0"]]
    yield from ((total, f"whole, {nth(at)}") for at, total in enumerate(totals))
    yield from ((total, "a dynamic length") for total in dynamic_lengths(context, call))
    most = context.value(call).tile[axis] if isinstance(context.value(call), Tensor) else 0
    shorter = [name for name in constants_for(context, call) if 0 < known[name] < most]
    yield from ((name, f"a constant, {nth(at)}") for at, name in enumerate(shorter))
    offsets = getattr(context.definition(given.get("offsets") or call), "elts", [])
    if not offsets[axis:] or not is_symbolic(context, offsets[axis]):
        return
    totals += [
        f"{context.text(next(iter(given.values())))}.shape[{axis}]",
        *constants_for(context, call)[:4],
    ]
    starts = dict.fromkeys(
        [context.text(offsets[axis]), *(filled(f"{i} * _t", _t=tile) for i in indices)]
    )
    form = "min(_n - _s, _t)" if context.value(offsets[axis]).is_plain else "(_n - _s).min(_t)"
    pairs = (pair for pair in itertools.product(totals, starts) if pair[0] not in indices)
    for at, (total, start) in enumerate(pairs):
        yield filled(form, _n=total, _s=start, _t=tile), f"rest, {nth(at // 2)}"
