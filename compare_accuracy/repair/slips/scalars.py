"""A kernel's indices, and the names that could go into each."""

import ast
from collections.abc import Iterator

from ...source.nodes import names_in
from ..values import Symbol, Tensor, is_index
from .context import Context

MAX_NAMES = 10
_OPTIONS = ("dim", "axis", "dim0", "dim1", "keepdim")


def indices_of(context: Context) -> Iterator[ast.expr]:
    for node in context.scalars:
        parent = context.parent[node]
        call = context.parent[parent] if isinstance(parent, ast.keyword) else parent
        given = context.values.arguments(call) if isinstance(call, ast.Call) else {}
        is_option = any(given.get(name) is node for name in _OPTIONS)
        is_part = isinstance(parent, ast.UnaryOp) or getattr(parent, "attr", "").startswith("as_")
        is_condition = isinstance(node, ast.Compare) or getattr(parent, "test", None) is node
        if is_index(context.value(node)) and not (is_option or is_part or is_condition):
            yield from [node] * (not context.is_factor(node))


def whole_indices(context: Context) -> Iterator[ast.expr]:
    """Those that are no part of a sum or a product, and pick no entry of a list."""
    for node in indices_of(context):
        parent = context.parent[node]
        picks = isinstance(parent, ast.Subscript) and isinstance(context.value(parent.value), list)
        if not isinstance(parent, ast.BinOp) and not picks:
            yield node


def constants_for(context: Context, node: ast.expr, factor: str = "") -> list[str]:
    """One name for each value. Those that go with `factor` elsewhere come first."""
    named = context.named(node, lambda value: type(value) is int and value != 0)
    partners = _partners(context, node, factor)
    named.sort(key=lambda pair: [*partners, pair[0]].index(pair[0]))
    names = {value: name for name, value in named[::-1]}
    return [name for name, value in named if names[value] == name][:MAX_NAMES]


def _partners(context: Context, node: ast.expr, factor: str) -> list[str]:
    """What sizes its axis; what it is multiplied with elsewhere, or what divides its count."""
    parent = context.parent[node]
    beside = {factor} if factor else names_in(parent if isinstance(parent, ast.BinOp) else node)
    found = [text for pair in context.products if pair & beside for text in sorted(pair)]
    found[:0] = inner_counts(context, node)
    for inner in context.source.around(node):
        offsets = context.parent.get(inner)
        view = context.parent.get(offsets) if offsets else None
        if (
            isinstance(offsets, ast.List)
            and isinstance(view, ast.Call)
            and view.args[2:] == [offsets]
        ):
            tile = getattr(context.definition(view.args[1]), "elts", [])
            found[:0] = map(context.text, tile[offsets.elts.index(inner) :][:1])  # type: ignore[arg-type]
    return found


def inner_counts(context: Context, node: ast.expr) -> list[str]:
    """Of each loop whose index is added to it, as `n` is in `i * n + j`."""
    parent = context.parent[node]
    own = parent.targets[0] if isinstance(parent, ast.Assign) else node
    return context.counts_added_to.get(context.text(own), [])


def symbols_for(context: Context, node: ast.expr) -> list[str]:
    names = (name for name, _ in context.named(node, lambda value: isinstance(value, Symbol)))
    return sorted(names, key=lambda name: name not in context.hints.lacking_indices)[:MAX_NAMES]


def dynamic_lengths(context: Context, node: ast.expr) -> list[str]:
    tensors = context.named(node, lambda value: isinstance(value, Tensor))
    return [f"{name}.shape[{at}]" for name, t in tensors for at, n in enumerate(t.tile) if n < 0][
        :3
    ]


def is_symbolic(context: Context, node: ast.AST) -> bool:
    return isinstance(context.value(node), Symbol)
