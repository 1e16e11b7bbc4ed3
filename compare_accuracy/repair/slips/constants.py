"""Wrong numbers in the arithmetic. A number is never fitted: it is one that the author has."""

import ast
import math
from collections.abc import Callable, Iterator

from ...base.words import setting
from ...reference.values import ReferenceValue
from ...source.nodes import called_name
from ..edits import Edit, parse_template
from ..sketch.expressions import EvaluatedExpr
from ..sketch.values import Tensor
from .context import Context, is_number, slip

_MAX_TYPED_DIGITS = 8
_FORMS: dict[str, Callable[[float], float]] = {
    "{}": lambda x: x,
    "-{}": lambda x: -x,
    "1.0 / {}": lambda x: 1 / x,
    "{} ** -0.5": lambda x: abs(x) ** -0.5,
    "{} ** 0.5": lambda x: abs(x) ** 0.5,
    "1.0 - {}": lambda x: 1 - x,
}
_FILLERS = ("0.0", "1.0", "-1e30", "1e30")
_BOUNDING = ("minimum", "maximum", "clip")
_FOREIGN_BOUND = 0.5
"""Added for a bound that the reference lacks: any wide one does what leaving the step out does."""


def reference_numbers(context: Context) -> Iterator[tuple[ReferenceValue, float]]:
    """The reference's steps that have numbers, each with how unlikely it is to be left out."""
    left_out = {(step.op, step.scalars) for step in context.hints.left_out}
    for key, step in {(s.op, s.scalars): s for s in context.hints.steps if s.scalars}.items():
        yield step, 1.05 if key in left_out else 2


def spelled(context: Context, known: EvaluatedExpr, number: float) -> str:
    """By a name if there is one, or as a short literal. Empty if nobody would type it."""
    named = [pair for pair in _by_preference(context, known) if pair[1]]
    is_short = len(f"{number:e}".partition("e")[0].rstrip("0")) <= _MAX_TYPED_DIGITS
    is_short &= float(f"{number:e}") == number
    for form, function in list(_FORMS.items())[: 2 if is_short else None]:
        for name, value in named if abs(number) not in (0, 1) else ():
            is_same_kind = not is_short or isinstance(value, float) or isinstance(number, int)
            if is_same_kind and math.isclose(function(value), number, rel_tol=1e-12):
                return form.format(name)
    if math.isinf(number):
        return "-1e30" if number < 0 else "1e30"
    if isinstance(number, int):
        return str(number)
    text = setting(number) if is_short else ""
    return f"{text}.0" if text.lstrip("-").isdecimal() else text


def _by_preference(context: Context, known: EvaluatedExpr) -> list[tuple[str, float]]:
    """Of names with one value, the author means the one that the reference uses."""
    named = context.named(known, is_number)
    return sorted(named, key=lambda pair: pair[0] not in context.reference_words)


def _lengths_beside(context: Context, known: EvaluatedExpr) -> list[float]:
    """Of the tiles in its statement, as for a mean."""
    values = map(context.value, ast.walk(context.sources.statement_of(known.node)))
    lengths = {n for value in values if isinstance(value, Tensor) for n in value.variable.tile}
    return [type(known.value)(n) for n in sorted(lengths) if n > 1]


@slip
def other_constant(context: Context) -> Iterator[Edit]:
    numbers = dict.fromkeys(n for step, _ in reference_numbers(context) for n in step.scalars)
    for known in context.scalars:
        node, parent = known.node, context.sources.parents[known.node]
        if not (is_number(known.value) and context.is_factor(node)):
            continue
        is_bound = called_name(parent) in _BOUNDING
        if isinstance(node, ast.BinOp):
            yield from (
                Edit({node: parse_template("_x", _x=kept)}, 1) for kept in (node.left, node.right)
            )
        if isinstance(node, ast.Name | ast.Constant | ast.Attribute):
            for name, value in _by_preference(context, known):
                cost = 1 if type(value) is type(known.value) else 1.3
                cost += _FOREIGN_BOUND * (is_bound and value not in numbers)
                if value != known.value:
                    yield Edit({node: parse_template(name)}, cost)
            if type(known.value) is int and isinstance(node, ast.Name):
                yield from (
                    Edit({node: parse_template(f"_x {sign} 1", _x=node)}, 1.6) for sign in "+-"
                )
        if is_number(context.value(parent)) and not isinstance(node, ast.Constant):
            continue
        is_filler = called_name(parent) in ("where", "full")
        texts = [spelled(context, known, number) for number in numbers]
        texts += [spelled(context, known, 1 / n) for n in numbers if 0 < abs(n) < math.inf]
        if not is_bound:
            texts += (spelled(context, known, n) for n in _lengths_beside(context, known))
        for text in _FILLERS if is_filler else filter(None, dict.fromkeys(texts)):
            yield Edit({node: parse_template(text)}, 1.2)
        if not is_filler:
            for template in ("-_x", "1.0 / _x", "1.0 - _x", "_x ** 0.5", "_x ** -0.5", "_x * _x"):
                yield Edit({node: parse_template(template, _x=node)}, 1.7)
