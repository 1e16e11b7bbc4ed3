"""Steps that are left out: a function, a number, or a run of the reference's steps."""

import ast
import itertools
from collections.abc import Hashable, Iterator

from ..edits import filled
from ..hints import Chain
from ..values import is_number
from .context import Context, Proposal, nth, slip
from .operands import cast_to, operands_for, use_of
from .places import ENDS, float_places, places_of

_COMMON = ("neg", "abs", "exp", "sqrt", "rsqrt", "sigmoid", "log")
_ALONG_AN_AXIS = (("cumsum", ", 0"), ("cumsum", ", -1"), ("softmax", ", -1"))
_TRIANGLES = (("triu", ""), ("tril", ""))
_MAX_LENGTHS, _MAX_PARTS = 4, 3
_MAX_REPEATED = 30
"""Nobody types a longer expression twice."""


@slip("step")
def missing_steps(context: Context) -> Iterator[Proposal]:
    """A scale, an epsilon, a clamp, a function, or several in a row, as the reference has them."""
    hints = context.hints
    for node, place in float_places(context, at_any_use=True):
        keys = context.counterparts(node)
        for chain in hints.chains:
            follows, is_lacking = chain.start in keys, chain.end not in hints.matched
            is_left_out = chain.end in hints.left_out
            if not (follows or (is_lacking and chain.length == 1) or is_left_out):
                continue
            if text := _spelled(context, node, chain):
                why = "left out" if is_left_out else "lacking" if is_lacking else "present"
                count = "one" if chain.length == 1 else "several"
                yield (
                    {node: text},
                    f"{place}; {'follows' if follows else 'elsewhere'}, {why}; {count}",
                )


@slip("step")
def missing_formula(context: Context) -> Iterator[Proposal]:
    """Several steps of the reference's, which take other values that are at hand too."""
    for node, place in float_places(context):
        if not (starts := context.counterparts(node)):
            continue
        texts, dtype = dict[Hashable, list[str]](), context.value(node).dtype
        for text, tensor, _, name in operands_for(context, node):
            for key in context.counterparts(node, name) if name else ():
                texts.setdefault(key, []).append(cast_to(context, node, text, tensor, dtype))
        # The parts of one tensor have one key, so each is tried in turn.
        for at, start in itertools.product(range(_MAX_PARTS), starts):
            known = {key: own[at % len(own)] for key, own in texts.items()}
            for chain in context.hints.formulas(start, known):
                if chain.length > 1 and (text := _spelled(context, node, chain)):
                    yield {node: text}, f"{place}; {nth(chain.length - 2)}"


def _spelled(context: Context, node: ast.expr, chain: Chain) -> str:
    """Empty if nobody would type it."""
    own = context.text(node)
    numbers = {f"_n{at}": context.spelled_number(node, n) for at, n in enumerate(chain.numbers)}
    if not all(numbers.values()) or (chain.template.count("_x") > 1 and len(own) > _MAX_REPEATED):
        return ""
    return filled(chain.template, _x=own, _p=context.library(node), **numbers)


@slip("step")
def missing_function(context: Context) -> Iterator[Proposal]:
    for node, place in float_places(context):
        is_square = len(tile := context.value(node).tile) == 2 and tile[0] == tile[1]
        rare = (*_ALONG_AN_AXIS, *_TRIANGLES * is_square) if place in ENDS else ()
        for name, rest in (*((name, "") for name in _COMMON), *rare):
            text = f"{context.library(node)}.{name}({context.text(node)}{rest})"
            yield {node: text}, f"{place}; {name}; {context.balance(name)}"


@slip("step")
def missing_number(context: Context) -> Iterator[Proposal]:
    """One that is at hand, or the factor by which a line is off."""
    for node, place in float_places(context):
        found = [("add", "1.0", "one")] * (place in ENDS)
        for factor in context.hints.factors if place != "inside" else ():
            for step, number in (("div", factor), ("mul", 1 / factor)):
                texts = context.spelled_near(context.source.statement_of(node), number)[:1]
                found += ((step, text, "as measured") for text in texts if "1.0 /" not in text)
        for left in context.operands(node)[:1] if context.function(node) == "matmul" else ():
            depth = context.spelled_length(node, context.value(left).tile[-1])
            found.append(("mul", filled("_n**-0.5", _n=depth), "for its depth"))
        for name, value in context.named(node, is_number):
            is_unused = context.values.is_unused(name, node)
            if is_unused or (type(value) is float and not context.used[name]):
                found += ((step, name, f"{step}, unused") for step in ("mul", "add", "div"))
            elif type(value) is float:
                found.append(("mul", name, "used"))
        for step, text, kind in found:
            yield (
                {node: context.spelled_step(node, step, context.text(node), text)},
                f"{place}; {kind}",
            )


@slip("step")
def sum_for_mean(context: Context) -> Iterator[Proposal]:
    """Its length is asked of the tensor, as a helper may be called with several."""
    for call in context.calls("sum"):
        given = context.values.arguments(call)
        tensors = (n for part in context.operands(call)[:1] for n in ast.walk(part))
        shaped = (n for n in tensors if isinstance(n, ast.Name) and n in context.tensors)
        if (tensor := next(shaped, None)) and (axis := given.get("dim")):
            length = f"{tensor.id}.shape[{context.text(axis)}]"
            text = context.spelled_step(call, "div", context.text(call), length)
            yield {call: text}, context.balance("mean")
            most = context.value(context.operands(call)[0]).tile[context.value(axis)]
            whole = context.named(call, lambda value: type(value) is int)
            shorter = sorted(((n, name) for name, n in whole if 1 < n < most), reverse=True)
            for at, (_, name) in enumerate(shorter[:_MAX_LENGTHS]):
                text = context.spelled_step(call, "div", context.text(call), name)
                yield {call: text}, f"{context.balance('mean')}; without padding, {nth(at)}"


@slip("step")
def missing_helper(context: Context) -> Iterator[Proposal]:
    """A function of the author's own that takes one tensor, such as a norm or a row's mean."""
    for node, place in places_of(context):
        for function in context.unary_helpers(node):
            if function is not context.source.function_of(node):
                text = f"{function.name}({(own := context.text(node))})"
                use = use_of(context, function)
                yield {node: text}, f"{place}; {use}"
                for step in ("sub", "mul", "div") if isinstance(node, ast.Name) else ():
                    change = {node: context.spelled_step(node, step, own, text)}
                    yield change, f"{place}; {use}; as an operand"
