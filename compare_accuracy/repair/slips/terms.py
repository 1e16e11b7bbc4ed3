"""Parts that are left out of an index."""

import ast
import itertools
from collections.abc import Iterator

from ..edits import filled
from ..values import Tensor
from .context import Context, Proposal, nth, slip
from .scalars import (
    constants_for,
    dynamic_lengths,
    indices_of,
    inner_counts,
    is_symbolic,
    symbols_for,
    whole_indices,
)


@slip("index")
def missing_term(context: Context) -> Iterator[Proposal]:
    """A stride, a base, a limit or a 1 that is left out."""
    for changes, kind in _with_a_term(context):
        (node,) = changes
        is_copy = isinstance(node, ast.Name) and isinstance(context.parent[node], ast.Assign)
        yield changes, kind + "; at a bare copy" * is_copy


def _with_a_term(context: Context) -> Iterator[Proposal]:
    for node in indices_of(context):
        if isinstance(node, ast.Name | ast.Subscript) and is_symbolic(context, node):
            counts = inner_counts(context, node)
            for at, name in enumerate(constants_for(context, node)):
                kind = f"stride, {nth(at)}" + "; an inner count" * (name in counts)
                yield {node: filled("_x * _y", _x=context.text(node), _y=name)}, kind
            for length in dynamic_lengths(context, node):
                yield {node: filled("_x * _y", _x=context.text(node), _y=length)}, "stride, dynamic"
    for node in whole_indices(context):
        text, is_zero = context.text(node), context.value(node) == 0
        products = {
            f"{index} * {name}": f"product, {nth(at)}"
            for index in context.indices(node)
            for at, name in enumerate(constants_for(context, node, index)[:4])
        }
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):  # A place within a group.
            parts = {"_i": context.text(node.left), "_n": context.text(node.right)}
            for at, name in enumerate(constants_for(context, node)[:4]):
                whole = filled("_i // _n * _s + _i % _n", _s=name, **parts)
                yield {node: whole}, f"+ product, {nth(at)}"
        pairs = itertools.product(context.indices(node), _lengths(context, node))
        products |= {f"{index} * {name}": "dynamic product" for index, name in pairs}
        yield from (
            ({node: term}, f"{'zero' if is_zero else 'all'} to {kind}")
            for term, kind in products.items()
        )
        if is_zero:
            continue
        terms = {"1": "one", **products, **dict(_remainders(context, node))}
        terms |= {
            name: f"constant, {nth(at)}" for at, name in enumerate(constants_for(context, node))
        }
        terms |= {name: f"symbol, {nth(at)}" for at, name in enumerate(symbols_for(context, node))}
        is_folded = isinstance(node, ast.Constant) or text.endswith(("+ 1", "- 1"))
        for (term, kind), sign in itertools.product(terms.items(), "+-"):
            if term != text and not (term == "1" and is_folded):
                yield {node: filled(f"_x {sign} _y", _x=text, _y=term)}, f"{sign} {kind}"
        if isinstance(node, ast.Constant):
            yield from (({node: str(node.value + by)}, "literal by one") for by in (1, -1))  # type: ignore[operator]
        elif is_symbolic(context, node):
            yield {node: filled("_x.max(0)", _x=text)}, "floor"
            for at, name in enumerate(constants_for(context, node)[:3]):
                yield {node: filled(f"_x.min({name})", _x=text)}, f"cap, {nth(at)}"


def _remainders(context: Context, node: ast.expr) -> Iterator[tuple[str, str]]:
    """A quotient finds the group, and not the place in it."""
    known = context.values.names(node).keys()
    for part in context.quotients:
        if part is not node and context.names_in(part) <= known:
            sides = {"_i": context.text(part.left), "_n": context.text(part.right)}
            is_own = node in context.source.around(part)
            yield filled("_i % _n", **sides), "product, first" if is_own else "remainder"


def _lengths(context: Context, node: ast.expr) -> list[str]:
    """A few names that are known only at the launch, and then stay as they are."""
    loops = {outer for outer in context.source.around(node) if isinstance(outer, ast.For)}

    def is_fixed(name: str) -> bool:
        bindings = context.values.flow.bindings(name, node)
        return all(loops.isdisjoint(context.source.around(binding)) for binding in bindings)

    return list(filter(is_fixed, symbols_for(context, node)))[:3]


@slip("index")
def missing_scaling(context: Context) -> Iterator[Proposal]:
    """A whole index counts rows where it should count groups of them, or the other way round."""
    for node in whole_indices(context):
        is_named = isinstance(context.parent[node], ast.Assign)
        # One of Python's that varies is as a rule a tile's length, in a loop that grows them.
        if not (is_named and is_symbolic(context, node)) or context.value(node).is_plain:
            continue
        form, lengths = type(node).__name__, _lengths(context, node)
        for names, kind in ((constants_for(context, node), "constant"), (lengths, "length")):
            for (at, name), sign in itertools.product(enumerate(names), ("//", "%", "*")):
                text = filled(f"_x {sign} _y", _x=context.text(node), _y=name)
                yield {node: text}, f"{sign} {kind}; {nth(at)}; {sign} of {form}"


@slip("index")
def missing_start(context: Context) -> Iterator[Proposal]:
    """A table has where each sequence begins, and the next one's start is taken for a length."""
    for node in whole_indices(context):
        match context.definition(node):
            case ast.Subscript(table, ast.BinOp(index, ast.Add(), ast.Constant(1))):
                start = f"{context.text(table)}[{context.text(index)}]"
                same = (n for n in context.scalars if context.text(context.definition(n)) == start)
                known = context.values.names(node)
                name = next((text for text in map(context.text, same) if text in known), start)
                yield {node: f"{context.text(node)} - {name}"}, ""


@slip("index")
def missing_table(context: Context) -> Iterator[Proposal]:
    """An index is taken as it is, where a table that nothing reads should translate it."""
    for node in indices_of(context):
        made = context.definition(node)  # A second name for an index gets it where it is bound.
        is_alias = made is not node and isinstance(made, ast.Name)
        if isinstance(node, ast.Name) and is_symbolic(context, node) and not is_alias:
            for name, table in context.named(node, lambda value: isinstance(value, Tensor)):
                is_table = table.dtype.name == "int32" and len(table.tile) == 1
                if is_table and context.values.is_unused(name, node):
                    yield {node: f"{name}[{node.id}]"}, ""


@slip("index")
def shared_length(context: Context) -> Iterator[Proposal]:
    """A sequence's new tokens all get its length, though each may see only up to itself."""
    for node in indices_of(context):
        if isinstance(node, ast.Subscript) and isinstance(context.value(node.value), Tensor):
            for index, count in itertools.product(
                context.indices(node), constants_for(context, node)[:4]
            ):
                for own in (index, f"{index} % {count}"):
                    yield {node: f"{context.text(node)} - {count} + 1 + {own}"}, ""
