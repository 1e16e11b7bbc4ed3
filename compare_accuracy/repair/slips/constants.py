"""Wrong numbers in the arithmetic. A number is never fitted: it is one that the author has."""

import ast
import math
from collections.abc import Iterator

from ...source.nodes import called_name
from ..edits import filled
from ..values import Tensor, is_number
from .context import Context, Proposal, nth, slip

_FILLERS = ("0.0", "1.0", 'float("-inf")', "-1e30", 'float("inf")')
_FORMS = ("-_x", "1.0 / _x", "1.0 - _x", "_x ** 0.5", "_x ** -0.5", "_x * _x")


@slip("constant")
def other_constant(context: Context) -> Iterator[Proposal]:
    for node in context.scalars:
        value, parent, text = context.value(node), context.parent[node], context.text(node)
        if not (is_number(value) and context.is_factor(node)):
            continue
        if isinstance(node, ast.BinOp):
            yield from (({node: context.text(kept)}, "a part") for kept in (node.left, node.right))
        if isinstance(node, ast.Name | ast.Constant | ast.Attribute):
            yield from _other_names(context, node)
            if type(value) is int and not isinstance(node, ast.Constant):
                yield from (({node: f"{text} {sign} 1"}, "by one") for sign in "+-")
        if is_number(context.value(parent)) and not isinstance(node, ast.Constant):
            continue
        call = context.parent[parent] if isinstance(parent, ast.keyword) else parent
        if called_name(call) in ("where", "full", "fillpad", "pad"):
            yield from (({node: filler}, f"filler {filler}") for filler in _FILLERS)
            continue
        for number, kind in _numbers(context, node):
            number = int(number) if type(value) is int and number % 1 == 0 else number
            if number != value and (spelled := context.spelled_number(node, number)):
                yield _least_change(context, node, spelled), kind
        yield from (({node: filled(form, _x=text)}, form) for form in _FORMS)
        for factor in context.hints.factors if value else ():
            for number in (value / factor, value * factor):
                texts = context.spelled_near(context.source.statement_of(node), number)
                yield from (
                    (_least_change(context, node, new), f"as measured; {nth(at)}")
                    for at, new in enumerate(texts)
                )


def _least_change(context: Context, node: ast.expr, new: str) -> dict[ast.AST, str]:
    """If the two differ in one name, the rest stays as its author has typed it."""
    old, parsed = list(ast.walk(node)), ast.parse(new, mode="eval").body
    for a, b in zip(old, ast.walk(parsed), strict=False):
        if isinstance(a, ast.Name) and isinstance(b, ast.Name) and a.id != b.id:
            is_all = context.with_parts(node, {a: b.id}).replace(" ", "") == new.replace(" ", "")
            return {a: b.id} if is_all else {node: new}
    return {node: new}


def _other_names(context: Context, node: ast.expr) -> Iterator[Proposal]:
    value = context.value(node)
    named = [pair for pair in context.named(node, is_number) if pair[1] != value]
    named.sort(key=lambda pair: pair[0].rpartition(".")[2] not in context.hints.names)
    firsts = {number: name for name, number in named[::-1]}
    for at, (name, number) in enumerate(pair for pair in named if firsts[pair[1]] == pair[0]):
        is_shown = any(
            math.isclose(n, number) or math.isclose(n * number, 1) for n in context.hints.numbers
        )
        kind = "its type" if type(number) is type(value) else "another type"
        yield {node: name}, f"name of {kind}, {'as the reference' if is_shown else nth(at)}"


def _numbers(context: Context, node: ast.expr) -> Iterator[tuple[float, str]]:
    for number in context.hints.numbers:
        yield number, "the reference's"
        if 0 < abs(number) < math.inf:
            yield 1 / number, "the inverse of the reference's"
    values = map(context.value, ast.walk(context.source.statement_of(node)))
    lengths = {n for value in values if isinstance(value, Tensor) for n in value.tile if n > 1}
    yield from ((type(context.value(node))(n), "a tile's length") for n in sorted(lengths))
