"""Slips within one operation: its operands, its operator and its options."""

import ast
import itertools
from collections.abc import Iterator

from ...ir.ops import KINDS
from ...source.nodes import called_name
from ...tensors.dtypes import DTYPES
from ..edits import filled, with_argument
from ..values import Member, Tensor
from .context import SIGNS, Context, Proposal, nth, slip

_MISTAKEN_FOR = {
    **{kind.name: kind.mistaken_for for kind in KINDS.values()},
    "add": ("sub", "mul"),
    "sub": ("add", "div"),
    "sigmoid": ("exp", "tanh"),
    "exp": ("sigmoid", "exp2"),
    "tanh": ("sigmoid",),
    "neg": ("abs",),
    "abs": ("neg", "relu"),
    "amax": ("sum", "amin"),
    "triu": ("tril",),
    "tril": ("triu",),
    "ge": ("gt", "le", "lt"),
    "gt": ("ge", "lt", "le"),
    "eq": ("ne",),
    "le": ("lt", "ge", "gt"),
    "lt": ("le", "gt", "ge"),
    "ne": ("eq",),
    "is_loop_begin": ("is_loop_end",),
    "is_loop_end": ("is_loop_begin",),
}
_AXES = ("dim", "axis", "dim0", "dim1")
_FLOATS = ("fp32", "bf16", "fp16")


def _hinted(is_shown: bool) -> str:
    return ", as the reference" * is_shown


def _fit(new: Tensor, old: Tensor) -> str | None:
    """How well one tensor can stand for another."""
    if new == old:
        return "alike"
    if new.dtype.kind != old.dtype.kind or len(new.tile) != len(old.tile):
        return None
    return "of another dtype" if new.dtype != old.dtype else "of another shape"


@slip("value")
def other_tensor(context: Context) -> Iterator[Proposal]:
    """One name for another: in one place, all through a statement, or the two exchanged."""
    by_statement: dict[ast.stmt, dict[str, list[ast.expr]]] = {}
    for node in context.expressions:
        match node:
            case ast.Name(name, ast.Load()) if isinstance(context.value(node), Tensor):
                uses = by_statement.setdefault(context.source.statement_of(node), {})
                uses.setdefault(name, []).append(node)
    for statement, uses in by_statement.items():
        for name, nodes in uses.items():
            old = context.value(nodes[0])
            tensors = context.named(nodes[0], lambda value: isinstance(value, Tensor))
            fitting = [(n, fit) for n, t in tensors if n != name and (fit := _fit(t, old))]
            fitting += (
                (n, "of another kind" if len(t.tile) == len(old.tile) else "of another rank")
                for n, t in tensors
                if n != name and not _fit(t, old) and context.values.is_unused(n, statement)
                if len(t.tile) == len(old.tile) or t.dtype == old.dtype
            )
            for at, (other, fit) in enumerate(sorted(fitting, key=lambda pair: pair[1] != "alike")):
                for node in nodes:
                    if context.values.reads_values(node):
                        role = _hinted(_is_in_reference(context, node, other))
                    elif name in context.stores_in(statement):
                        role = f", not read; {context.store_role(other, statement)}"
                        block = context.source.block_of(statement)
                        role += "; was stored twice" * (
                            len({*block} & {*context.stores_to(name)}) > 1
                        )
                    elif fit == "alike" and min(old.tile, default=0) >= 0:
                        continue
                    else:
                        role = ", for its shape"
                    yield {node: other}, f"{fit}, {nth(at)}{role}"
                if len(nodes) > 1:
                    yield dict.fromkeys(nodes, other), f"throughout, {fit}"
        for (a, first), (b, second) in itertools.combinations(uses.items(), 2):
            if context.value(first[0]) == context.value(second[0]):
                yield dict.fromkeys(first, b) | dict.fromkeys(second, a), "exchanged"
    for node in filter(context.operands, context.tensors):  # What is at hand is worked out anew.
        for other, tensor in context.named(node, lambda value: isinstance(value, Tensor)):
            if tensor == context.value(node) and context.values.is_unused(other, node):
                yield {node: other}, "for an expression"


def _is_in_reference(context: Context, node: ast.expr, other: str) -> bool:
    step = context.parent[node]
    name = binary[0] if (binary := context.binary(step)) else context.function(step)
    operands = (
        context.counterparts(node, other) if given is node else context.counterparts(given)
        for given in context.operands(step)
    )
    return context.hints.lacks(name, *operands)


@slip("value")
def other_operator(context: Context) -> Iterator[Proposal]:
    for node in context.expressions:
        binary = context.binary(node) if isinstance(context.value(node), Tensor | float) else None
        name = binary[0] if binary else context.function(node)
        operands = list(map(context.counterparts, context.operands(node)))
        for at, other in enumerate(_MISTAKEN_FOR.get(name, ())):
            kind = nth(at) + _hinted(bool(operands) and context.hints.lacks(other, *operands))
            kind += f"; was {context.balance(name)}; is {context.balance(other)}"
            if isinstance(node, ast.Call):
                yield {node.func: context.text(node.func).removesuffix(name) + other}, kind
            elif binary:
                sides = {"_a": context.text(binary[1]), "_b": context.text(binary[2])}
                yield {node: filled(f"_a {SIGNS[other]} _b", **sides)}, kind


@slip("value")
def swapped_operands(context: Context) -> Iterator[Proposal]:
    for node in context.expressions:
        pair: list[ast.expr] = []
        if (binary := context.binary(node)) and binary[0] in ("sub", "div"):
            pair, kind = list(binary[1:]), "tensors" if context.operands(node) else "numbers"
        elif isinstance(node, ast.Call) and context.function(node) in ("where", "matmul"):
            pair, kind = (
                node.args[1:3] if called_name(node) == "where" else node.args[:2],
                "arguments",
            )
        elif isinstance(node, ast.List | ast.Tuple) and not context.is_shape(node):
            pair, kind = (
                node.elts,
                "parts"
                if isinstance(context.value(node)[:1] and context.value(node)[0], Tensor)
                else "entries",
            )
        if len(pair) == 2 and (texts := list(map(context.text, pair)))[0] != texts[1]:
            yield dict(zip(pair, texts[::-1], strict=True)), kind


@slip("value")
def other_option(context: Context) -> Iterator[Proposal]:
    """A flag, an axis or a mode: one that is given, or a default that is not what was meant."""
    for node in context.expressions:
        value = context.value(node)
        if isinstance(node, ast.Constant) and isinstance(value, bool):
            yield {node: str(not value)}, f"flag; {getattr(context.parent[node], 'arg', '')}"
        elif isinstance(node, ast.Attribute) and isinstance(value, Member) and not _is_dtype(value):
            for other in set(context.values.enums.get(value.enum, ())) - {value.name}:
                yield {node: context.text(node).removesuffix(node.attr) + other}, other
    for call in context.calls():
        given, result = context.values.arguments(call), context.value(call)
        for name, default in context.values.signatures.get(context.function(call), {}).items():
            if name in _AXES and name in given and (operands := context.operands(call)):
                rank, old = len(context.value(operands[0]).tile), context.value(given[name])
                axes = (a for a in (-1, *range(rank - 1)) if _is_other_axis(a, old, rank))
                for axis in axes:
                    names = (n for n, v in _axis_names(context, call) if (v - axis) % rank == 0)
                    yield {given[name]: next(names, str(axis))}, "axis"
            elif name not in given and isinstance(result, Tensor | list):
                for text in _other_defaults(context, call, default):
                    yield (
                        {call: with_argument(context.source, call, f"{name}={text}")},
                        f"without {name}",
                    )
            elif name in given and type(context.value(given[name])) is int and default is not None:
                yield from (({given[name]: text}, "number") for text in ("0", "1", "-1"))


def _axis_names(context: Context, call: ast.Call) -> Iterator[tuple[str, int]]:
    """The names that the calls around it give as their axes."""
    known = context.values.names(call)
    for given in map(context.values.arguments, context.calls()):
        for name in (getattr(given.get(axis), "id", "") for axis in _AXES):
            if type(known.get(name)) is int:
                yield name, known[name]


def _is_other_axis(axis: int, old: object, rank: int) -> bool:
    return not isinstance(old, int) or (axis - old) % rank != 0


def _other_defaults(context: Context, call: ast.Call, default: object) -> Iterator[str]:
    if isinstance(default, bool):
        yield str(not default)
    elif isinstance(default, int | float) and default in (0, 1):
        yield str(1 - int(default))
    elif isinstance(default, Member) and not _is_dtype(default):
        others = (n for n in context.values.enums.get(default.enum, ()) if n != default.name)
        yield from (f"{context.library(call)}.{default.enum}.{name}" for name in others)


def _is_dtype(member: Member) -> bool:
    return member.name.startswith("DT_")


@slip("value")
def missing_option(context: Context) -> Iterator[Proposal]:
    """A caller has it, and does not pass it on."""
    calls = [
        (f, c)
        for c in context.expressions
        if isinstance(c, ast.Call)
        for f in context.values.flow.callees(c)
    ]
    for function, call in (*calls, *context.values.launches.items()):
        assert isinstance(function, ast.FunctionDef)
        names = [given.arg for given in function.args.args if given.arg != "self"]
        given = {*names[: len(call.args)], *(keyword.arg for keyword in call.keywords)}
        for option in set(names[len(names) - len(function.args.defaults) :]) - given:
            for text in context.values.names(call):
                own = text.rpartition(".")[2].lower()
                if option.lower() in (own, *own.split("_")):
                    yield {call: with_argument(context.source, call, f"{option}={text}")}, ""


@slip("dtype")
def other_dtype(context: Context) -> Iterator[Proposal]:
    """In one place, or wherever a statement has to do with one variable."""
    by_name: dict[str, list[ast.expr]] = {}
    for node in context.expressions:
        value = context.value(node)
        old = DTYPES.get(value.name[3:].lower()) if isinstance(value, Member) else None
        is_bound = isinstance(getattr(node, "ctx", None), ast.Store)
        for name in _FLOATS if old and old.name in _FLOATS and not is_bound else ():
            if old and name != old.name:
                yield (
                    {node: context.spelled_dtype(node, DTYPES[name])},
                    f"{old.bits} to {DTYPES[name].bits} bits",
                )
        if old and old.bits == 16 and old.kind == "float" and not is_bound:
            names = (
                n for n in ast.walk(context.source.statement_of(node)) if isinstance(n, ast.Name)
            )
            for name in sorted({n.id for n in names if isinstance(context.value(n), Tensor)}):
                by_name.setdefault(name, []).append(node)
    for nodes in by_name.values():
        wide = context.spelled_dtype(nodes[0], DTYPES["fp32"])
        yield from (
            (dict.fromkeys(nodes[:n], wide), "throughout") for n in range(2, len(nodes) + 1)
        )
    for call in context.calls("cast"):  # The arithmetic inside a cast that widens.
        inner = next(iter(context.operands(call)), call)
        if (binary := context.binary(inner)) and getattr(context.value(call), "dtype", 0) == DTYPES[
            "fp32"
        ]:
            sides = (
                context.text(call).replace(context.text(inner), context.text(side), 1)
                if isinstance(context.value(side), Tensor)
                else context.text(side)
                for side in binary[1:]
            )
            yield {call: context.spelled_step(call, binary[0], *sides)}, "before the step"


@slip("dtype")
def exact_function(context: Context) -> Iterator[Proposal]:
    """log1p keeps what adding 1 would round away."""
    for call in context.calls("log"):
        binary = context.binary(next(iter(context.operands(call)), call))
        for value, one in itertools.permutations(binary[1:]) if binary else ():
            if context.value(one) == 1:
                yield {call: f"{context.library(call)}.log1p({context.text(value)})"}, ""
