"""Where a step that is left out can be put in."""

import ast
from collections.abc import Iterator

from .context import Context

ENDS = ("at a bare copy", "at a bare store", "at a constant", "at the end")


def places_of(context: Context, *, at_any_use: bool = False) -> Iterator[tuple[ast.expr, str]]:
    """Where a step can be put in. A name that is used once gets most where it is bound."""
    for node in context.tensors:
        parent, function = context.parent[node], context.function(node)
        is_viewed = context.function(parent) == "view" or isinstance(parent, ast.Subscript)
        is_whole = isinstance(parent, ast.Assign | ast.Return)
        if is_viewed or function in ("tensor", "Tensor") or (function == "full" and not is_whole):
            continue
        if is_whole and (isinstance(node, ast.Name) or function == "clone"):
            is_stored = context.stores_in(context.source.statement_of(node))
            yield node, "at a bare store" if is_stored else "at a bare copy"
        elif function == "full":
            yield node, "at a constant"
        elif not isinstance(node, ast.Name):
            yield node, "at the end" if is_whole else "inside"
        elif context.definition(node) is node or context.use_count(node) > 1:
            yield node, "at a use"
        elif at_any_use:
            yield node, "at its one use"


def float_places(context: Context, *, at_any_use: bool = False) -> Iterator[tuple[ast.expr, str]]:
    places = places_of(context, at_any_use=at_any_use)
    return ((node, place) for node, place in places if context.value(node).dtype.kind == "float")
