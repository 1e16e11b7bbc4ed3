"""Padding and masked elements that take part."""

import ast
import itertools
from collections.abc import Iterator

from ..values import Symbol, Tensor
from .context import Context, Proposal, slip
from .places import places_of

_PADDING = {"zeros": "0.0", "a mask": 'float("-inf")'}


def _cut_views(context: Context, node: ast.expr) -> Iterator[str]:
    """Of all of it, each with a valid length that another tile of that length has."""
    library, own, tile = context.library(node), context.text(node), context.value(node).tile
    lengths = context.named(node, lambda value: isinstance(value, Symbol))
    valid = {(context.value(cut), context.value(whole)) for whole, cut in context.valid_lengths}
    for (name, value), axis in itertools.product(lengths, range(len(tile))):
        if (value, tile[axis]) in valid and tile[axis] > 1:
            shape = [context.spelled_length(node, length) for length in tile]
            shape[axis] = context.spelled_length(node, tile[axis], value)
            cut, zeros = [*shape[:axis], name, *shape[axis + 1 :]], ", ".join("0" * len(tile))
            lists = f"[{', '.join(shape)}], [{zeros}], valid_shape=[{', '.join(cut)}]"
            yield f"{library}.view({own}, {lists})"


@slip("index")
def lost_valid_shape(context: Context) -> Iterator[Proposal]:
    """An op makes a whole tile of a tail, and a view cuts it again."""
    for node, place in places_of(context):
        if context.source.statement_of(node) in context.hints.losing_valid_shape:
            yield from (({node: view}, place) for view in _cut_views(context, node))


@slip("step")
def missing_mask(context: Context) -> Iterator[Proposal]:
    """Padding takes part, as it is neither cut off nor filled."""
    for node, place in places_of(context):
        library, own, tile = context.library(node), context.text(node), context.value(node).tile
        views = list(_cut_views(context, node)) if place != "inside" else []
        yield from (({node: view}, f"cut; {place}") for view in views)
        texts = {own: "filled", **dict.fromkeys(views, "cut and filled")}
        for (text, how), (kind, value) in itertools.product(texts.items(), _PADDING.items()):
            if (len(tile) == 2 and context.valid_lengths) or text == own:
                yield (
                    {node: f'{library}.fillpad({text}, "constant", {value})'},
                    f"{how} with {kind}; {place}; {context.reduction_after(node)}, {kind}",
                )


@slip("step")
def missing_guard(context: Context) -> Iterator[Proposal]:
    """Where all is masked, a maximum is -inf and a sum is 0. Either makes a NaN of what uses it."""
    guards: dict[str, list[dict[ast.AST, str]]] = {"sub": [], "div": []}
    for node in context.tensors if context.hints.has_nan else ():
        if (binary := context.binary(node)) and binary[0] in guards:
            guarded, least = (
                context.definition(binary[2]),
                "-1e30" if binary[0] == "sub" else "1e-30",
            )
            if isinstance(context.value(guarded), Tensor):
                text = f"{context.library(node)}.maximum({context.text(guarded)}, {least})"
                guards[binary[0]].append({guarded: text})
    yield from ((changes, "") for changes in itertools.chain(*guards.values()))
    yield from ((first | second, "both") for first, second in itertools.product(*guards.values()))
