"""Slips within one operation: its operands, its operator and its options."""

import ast
import itertools
from collections.abc import Iterator

from ...ir.numbers import CastMode
from ...ir.ops import KINDS
from ..edits import Edit, parse_template, with_arguments
from ..sketch.values import Builtin, Tensor
from .context import Context, rebuilt, slip

_OPERATORS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_MISTAKEN_FOR = {
    **{kind.name: kind.mistaken_for for kind in KINDS.values()},
    "sigmoid": ("tanh",),
    "tanh": ("sigmoid",),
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
_AXIS_PLACES = {
    **dict.fromkeys(("sum", "amax", "amin", "prod", "softmax", "cumsum", "concat", "gather"), 1),
    "topk": 2,
}
_NARROW = ("DT_FP16", "DT_BF16")


@slip
def other_tensor(context: Context) -> Iterator[Edit]:
    """One name for another: in one place, all through a statement, or the two exchanged."""
    by_statement: dict[ast.stmt, dict[str, list[ast.expr]]] = {}
    for known in context.tensors:
        if isinstance(known.node, ast.Name):
            uses = by_statement.setdefault(context.sources.statement_of(known.node), {})
            uses.setdefault(known.node.id, []).append(known.node)
    for uses in by_statement.values():
        for name, nodes in uses.items():
            known = context.all_seen[nodes[0]]
            for other, tensor in context.named(known, lambda value: isinstance(value, Tensor)):
                if other == name or not _is_alike(tensor, known.value):
                    continue
                cost = 1.5 if context.loads[other] else 0.5
                yield from (Edit({node: parse_template(other)}, cost) for node in nodes)
                if len(nodes) > 1:
                    yield Edit(dict.fromkeys(nodes, parse_template(other)), cost)
        for (a, first), (b, second) in itertools.combinations(uses.items(), 2):
            if _is_alike(context.value(first[0]), context.value(second[0])):
                yield Edit(
                    dict.fromkeys(first, parse_template(b))
                    | dict.fromkeys(second, parse_template(a)),
                    1.4,
                )
    for known in context.tensors:  # A value that is at hand may have been worked out anew.
        if context.operands(known.node):
            for other, tensor in context.named(known, lambda value: isinstance(value, Tensor)):
                if not context.loads[other] and tensor.variable.tile == known.value.variable.tile:
                    yield Edit({known.node: parse_template(other)}, 2)


def _is_alike(a: Tensor, b: Tensor) -> bool:
    return a.variable.dtype.kind == b.variable.dtype.kind and len(a.shape) == len(b.shape)


@slip
def other_operator(context: Context) -> Iterator[Edit]:
    by_name = {name: operator for operator, name in _OPERATORS.items()}
    for known in context.seen:
        node = known.node
        if isinstance(node, ast.BinOp) and isinstance(known.value, Tensor | float):
            for name in _MISTAKEN_FOR.get(_OPERATORS.get(type(node.op), ""), ()):
                changed = rebuilt(node, {})
                changed.op = by_name[name]()
                yield Edit({node: changed}, 1)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            for name in _MISTAKEN_FOR.get(context.pypto_function(node), ()):
                yield Edit(
                    {node.func: parse_template(f"_module.{name}", _module=node.func.value)}, 1
                )


@slip
def swapped_operands(context: Context) -> Iterator[Edit]:
    for known in context.seen:
        node, pair = known.node, None
        if isinstance(known.value, Tensor):
            is_choice = context.pypto_function(node) in ("where", "matmul")
            is_ordered = not isinstance(getattr(node, "op", None), ast.Add | ast.Mult)
            pair = context.operands(node)[-2:] if is_choice else is_ordered and context.binary(node)
            if isinstance(node, ast.Call) and context.pypto_function(node) == "where":
                pair = node.args[1:]
        elif isinstance(node, ast.List | ast.Tuple) and len(node.elts) == 2:
            pair = node.elts
        if pair and len(pair) == 2 and ast.dump(pair[0]) != ast.dump(pair[1]):
            first, second = pair
            yield Edit(
                {first: parse_template("_b", _b=second), second: parse_template("_a", _a=first)},
                1.2,
            )


@slip
def other_option(context: Context) -> Iterator[Edit]:
    """A flag, an axis, or the mode of a cast."""
    library = context.library
    for call, _ in context.calls("matmul"):
        for flag in sorted({"a_trans", "b_trans"} - {keyword.arg for keyword in call.keywords}):
            yield Edit({call: with_arguments(call, **{flag: parse_template("True")})}, 1)
    for call, _ in context.calls("matmul", "topk"):
        for node in (*call.args, *(keyword.value for keyword in call.keywords)):
            if isinstance(flag := context.value(node), bool):
                yield Edit({node: parse_template(str(not flag))}, 1)
    for call, _ in context.calls(*_AXIS_PLACES):
        place = _AXIS_PLACES[context.pypto_function(call)]
        given = [*call.args[place : place + 1], *(k.value for k in call.keywords if k.arg == "dim")]
        for node in given:
            yield from (Edit({node: parse_template(str(axis))}, 1) for axis in (-1, 0, 1, 2))
    for call, known in context.calls("cast"):
        modes = [*call.args[2:3], *(k.value for k in call.keywords if k.arg == "mode")]
        is_quantizing = isinstance(known.value, Tensor) and known.value.variable.dtype.kind == "int"
        for mode in list(CastMode)[1:-1] if modes or is_quantizing else ():
            text = parse_template(f"{library}.CastMode.{mode.name}")
            yield Edit({modes[0]: text} if modes else {call: with_arguments(call, mode=text)}, 1)
        if is_quantizing and len(call.args) < 4:
            on = parse_template(f"{library}.SaturationMode.ON")
            yield Edit({call: with_arguments(call, satmode=on)}, 1)


@slip
def missing_argument(context: Context) -> Iterator[Edit]:
    """An optional tensor that is not passed, and so is never used."""
    for known in context.tensors:
        if isinstance(call := known.node, ast.Call):
            for name, _ in context.named(known, lambda value: isinstance(value, Tensor)):
                if not context.loads[name]:
                    changed = rebuilt(call, {})
                    changed.args.append(parse_template(name))
                    yield Edit({call: changed}, 0.9)


@slip
def wider_dtype(context: Context) -> Iterator[Edit]:
    """In one place, or wherever a statement has to do with one variable."""
    wide = f"{context.library}.DT_FP32"
    narrow = [
        known.node
        for known in context.seen
        if isinstance(known.value, Builtin) and known.value.name.endswith(_NARROW)
    ]
    by_name: dict[str, list[ast.expr]] = {}
    for node in narrow:
        yield Edit({node: parse_template(wide)}, 1.3)
        names = (n for n in ast.walk(context.sources.statement_of(node)) if isinstance(n, ast.Name))
        for name in sorted({n.id for n in names if isinstance(context.value(n), Tensor)}):
            by_name.setdefault(name, []).append(node)
    for nodes in by_name.values():
        for count in range(2, len(nodes) + 1):
            yield Edit({node: parse_template(wide) for node in nodes[:count]}, 1.3 + 0.1 * count)
    for call, known in context.calls("cast"):  # The arithmetic inside a cast that widens.
        inner = call.args[0] if call.args else call
        is_widening = isinstance(known.value, Tensor) and known.value.variable.dtype.name == "fp32"
        if is_widening and context.binary(inner):
            casts = {
                o: rebuilt(call, {inner: parse_template("_x", _x=o)})
                for o in context.operands(inner)
            }
            yield Edit({call: rebuilt(inner, casts)}, 1.6)


@slip
def exact_function(context: Context) -> Iterator[Edit]:
    """log1p and expm1, which keep what adding or taking 1 would round away."""
    library = context.library
    for call, _ in context.calls("log"):
        pair = context.binary(call.args[0]) if call.args else None
        for value, one in itertools.permutations(pair or ()) if pair else ():
            if context.value(one) == 1:
                yield Edit({call: parse_template(f"{library}.log1p(_x)", _x=value)}, 1)
    for call, _ in context.calls("exp"):
        parent = context.sources.parents[call]
        if isinstance(parent, ast.BinOp) and context.value(parent.right) == 1:
            yield Edit({parent: parse_template(f"{library}.expm1(_x)", _x=call.args[0])}, 1)


@slip
def lost_store(context: Context) -> Iterator[Edit]:
    """`out = value` only gives the name another meaning."""
    for known in context.seen:
        node, statement = known.node, context.sources.parents[known.node]
        if not (isinstance(node, ast.Name) and isinstance(statement, ast.Assign)):
            continue
        old = known.names.get(node.id)
        if statement.targets != [node] or not isinstance(old, Tensor):
            continue
        yield Edit({node: parse_template(f"{node.id}[:]")}, 0.5)
        for call, _ in context.calls("assemble", "view"):
            offsets = call.args[1 if context.pypto_function(call) == "assemble" else 2 :][:1]
            if offsets and isinstance(offsets[0], ast.List):
                slices = ", ".join(f"{context.sources.segment(at)}:" for at in offsets[0].elts)
                yield Edit({node: parse_template(f"{node.id}[{slices}]")}, 0.7)
