"""Slips in offsets, valid shapes, loop bounds and conditions."""

import ast
import itertools
from collections.abc import Iterator

from ...source.nodes import called_name
from ..edits import Edit, parse_template, with_arguments
from ..sketch.expressions import EvaluatedExpr
from ..sketch.values import Symbolic, Tensor
from .context import Context, is_index, rebuilt, slip

_MAX_NAMES = 10
_OPPOSITES: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.FloorDiv: (ast.Mod, ast.Mult),
    ast.Mod: (ast.FloorDiv,),
    ast.Mult: (ast.FloorDiv, ast.Add),
}
_TAKING_INDICES = ("loop", "loop_unroll", "range", "min", "max", "triu", "tril", "full", "arange")


def _indices(context: Context) -> Iterator[EvaluatedExpr]:
    for known in context.scalars:
        parent = context.sources.parents[known.node]
        is_option = isinstance(parent, ast.Call) and called_name(parent) not in _TAKING_INDICES
        is_axis = isinstance(parent, ast.Subscript) and isinstance(
            context.value(parent.value), list
        )
        is_wanted = not (is_option or isinstance(parent, ast.keyword | ast.UnaryOp) or is_axis)
        if is_wanted and is_index(known.value) and not context.is_factor(known.node):
            yield known


def _wholes(context: Context) -> Iterator[EvaluatedExpr]:
    """Those that are no part of a sum or a product."""
    for known in _indices(context):
        if not isinstance(context.sources.parents[known.node], ast.BinOp):
            yield known


def _constants(context: Context, known: EvaluatedExpr, factor: str = "") -> list[str]:
    """One name for each value."""
    named = context.named(known, lambda value: type(value) is int and value != 0, factor)
    names = {value: name for name, value in named[::-1]}
    return [name for name, value in named if names[value] == name][:_MAX_NAMES]


def _symbols(context: Context, known: EvaluatedExpr) -> list[str]:
    return [name for name, _ in context.named(known, lambda v: isinstance(v, Symbolic))][
        :_MAX_NAMES
    ]


def _loop_indices(context: Context, known: EvaluatedExpr) -> list[str]:
    return [
        n for n, _ in context.named(known, lambda v: isinstance(v, Symbolic) and bool(v.bounds))
    ]


@slip
def rounded_count(context: Context) -> Iterator[Edit]:
    """A count of tiles that leaves out the last, short one."""
    for known in _indices(context):
        if isinstance(node := known.node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            is_rounded = any(getattr(part, "value", None) == 1 for part in ast.walk(node.left))
            ceiling = parse_template("(_n + _t - 1) // _t", _n=node.left, _t=node.right)
            yield Edit({node: ceiling}, 2 if is_rounded else 0.5)


@slip
def remaining_length(context: Context) -> Iterator[Edit]:
    """A tile's valid length that is not what is left of the whole."""
    for known in _wholes(context):
        call = known.node
        if isinstance(call, ast.Call) and called_name(call) == "min":
            given = [getattr(call.func, "value", call), *call.args]
            total, tile = given[-2:] if len(given) > 1 else (call, call)
            names = (n for n in ast.walk(total) if isinstance(n, ast.Name))
            wholes = [total] if isinstance(total, ast.Name | ast.Subscript) else list(names)[:2]
            for whole, index in itertools.product(wholes, _loop_indices(context, known)):
                yield Edit({total: parse_template(f"_n - {index} * _t", _n=whole, _t=tile)}, 1.25)
        elif isinstance(call, ast.BinOp) and isinstance(call.op, ast.Mod):
            for index in _loop_indices(context, known):
                left = parse_template(f"(_n - {index} * _t).min(_t)", _n=call.left, _t=call.right)
                yield Edit({call: left}, 1)


@slip
def other_index(context: Context) -> Iterator[Edit]:
    """One name, number or operator for another, or a term too many."""
    by_statement: dict[tuple[ast.stmt, str], list[EvaluatedExpr]] = {}
    for known in _indices(context):
        node = known.node
        if isinstance(node, ast.BinOp):
            yield from (
                Edit({node: parse_template("_x", _x=kept)}, 1.2) for kept in (node.left, node.right)
            )
            for operator in _OPPOSITES.get(type(node.op), ()):
                changed = rebuilt(node, {})
                changed.op = operator()
                yield Edit({node: changed}, 1.4)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("min", "max"):
            for kept in node.args if len(node.args) == 2 else ():
                yield Edit({node: parse_template("_x", _x=kept)}, 1)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if other := {"min": "max", "max": "min"}.get(node.func.attr):
                yield Edit({node.func: parse_template(f"_x.{other}", _x=node.func.value)}, 1.4)
        elif isinstance(node, ast.Name | ast.Constant | ast.Attribute):
            yield from (
                Edit({node: parse_template(name)}, cost) for name, cost in _others(context, known)
            )
            key = context.sources.statement_of(node), ast.dump(node)
            by_statement.setdefault(key, []).append(known)
    for same in by_statement.values():
        if len(same) > 1 and isinstance(same[0].node, ast.Name):
            for name, cost in _others(context, same[0]):
                yield Edit({known.node: parse_template(name) for known in same}, cost - 0.05)
    for known in context.seen:
        if isinstance(known.node, ast.Compare) and isinstance(known.value, Symbolic):
            for operator in (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq):
                changed = rebuilt(known.node, {})
                changed.ops = [operator()]
                yield Edit({known.node: changed}, 1.2)


def _others(context: Context, known: EvaluatedExpr) -> Iterator[tuple[str, float]]:
    is_constant = not isinstance(known.value, Symbolic)
    yield from ((name, 1.3 if is_constant else 1.1) for name in _symbols(context, known))
    # A constant in place of what is read from the data could suit only these inputs.
    for name in _constants(context, known) if is_constant else ():
        if known.names[name] != known.value:
            yield name, 1.1 if isinstance(known.node, ast.Name) else 1.5
    if known.value != 0 and isinstance(context.sources.parents[known.node], ast.List):
        yield "0", 1.9
    if known.value != 0 and isinstance(context.sources.parents[known.node], ast.Compare):
        yield "0", 1.2


@slip
def missing_term(context: Context) -> Iterator[Edit]:
    """A stride, a base or a 1 that is left out."""
    for known in _indices(context):
        if isinstance(known.node, ast.Name) and isinstance(known.value, Symbolic):
            for name in _constants(context, known):
                yield Edit({known.node: parse_template(f"_x * {name}", _x=known.node)}, 1.4)
    for known in _wholes(context):
        node, constants = known.node, _constants(context, known)
        indices = _loop_indices(context, known)
        products = [f"{i} * {name}" for i in indices for name in _constants(context, known, i)]
        for text in products:
            yield Edit({node: parse_template(text)}, 1.6 if known.value == 0 else 2.4)
        if known.value == 0:
            continue
        terms = {"1": 1.5} | dict.fromkeys((*constants, *_symbols(context, known)), 1.9)
        for term, cost in (terms | dict.fromkeys(products, 2.5)).items():
            for sign in "+-":
                yield Edit({node: parse_template(f"_x {sign} {term}", _x=node)}, cost)


@slip
def copied_index(context: Context) -> Iterator[Edit]:
    """What another view or store has in that place, or what a name already stands for."""
    wholes = [known for known in _wholes(context) if isinstance(known.value, Symbolic)]
    texts = {context.sources.segment(k.node): k for k in wholes if not isinstance(k.node, ast.Name)}
    for known in _wholes(context):
        if isinstance(context.sources.parents[known.node], ast.List | ast.Slice):
            for text, other in texts.items():
                if other.value != known.value:
                    yield Edit({known.node: parse_template(text)}, 1.7)
            for name in () if isinstance(known.node, ast.Name) else _symbols(context, known):
                yield Edit({known.node: parse_template(name)}, 1.3)


@slip
def valid_length(context: Context) -> Iterator[Edit]:
    """The valid_shape of a view, where it is wrong or left out."""
    for call, known in context.calls("view"):
        if len(call.args) != 3 or not all(isinstance(part, ast.List) for part in call.args[1:]):
            continue
        tile = [context.sources.segment(length) for length in getattr(call.args[1], "elts", ())]
        given = next((k.value for k in call.keywords if k.arg == "valid_shape"), None)
        for axis in range(len(tile)):
            for text, cost in _lengths(context, call, known, axis, tile[axis]):
                if given is None:
                    lengths = ", ".join([*tile[:axis], text, *tile[axis + 1 :]])
                    valid = parse_template(f"[{lengths}]")
                    yield Edit({call: with_arguments(call, valid_shape=valid)}, cost)
                elif isinstance(given, ast.List) and len(given.elts) == len(tile):
                    yield Edit({given.elts[axis]: parse_template(text)}, cost + 0.4)


def _lengths(
    context: Context, view: ast.Call, known: EvaluatedExpr, axis: int, tile: str
) -> Iterator[tuple[str, float]]:
    symbols, indices = _symbols(context, known), _loop_indices(context, known)
    offset = getattr(view.args[2], "elts", [])[axis]
    if not isinstance(context.value(offset), Symbolic):
        return
    tensors = context.named(known, lambda value: isinstance(value, Tensor))
    tables = [name for name, t in tensors if t.variable.dtype.name == "int32" and len(t.shape) == 1]
    totals = [
        *(name for name in symbols if name not in indices),
        *(f"{t}[{i}]" for t in tables for i in indices),
    ]
    yield from ((total, 1.4) for total in totals)
    source = context.sources.segment(view.args[0])
    starts = dict.fromkeys([context.sources.segment(offset), *(f"{i} * {tile}" for i in indices)])
    for total in (*totals, *_constants(context, known), f"{source}.shape[{axis}]"):
        for start in starts:
            start = f"({start})" if any(sign in start for sign in "+-") else start
            yield f"({total} - {start}).min({tile})", 1.8


def with_twins(context: Context, edit: Edit) -> Iterator[Edit]:
    """The same edit in the next statement too, which was often copied from this one."""
    (node, new), *others = edit.changes.items()
    sources = context.sources
    if others or not any(isinstance(outer, ast.List) for outer in sources.around(node)):
        return
    statement = sources.statement_of(node)
    place, changes = list(ast.walk(statement)).index(node), {node: new}
    for later in sources.after(statement):
        twin = next(iter(list(ast.walk(later))[place:]), None)
        if not isinstance(twin, ast.expr) or ast.dump(twin) != ast.dump(node):
            return
        changes = changes | {twin: new}
        yield Edit(changes, edit.cost + 0.2, edit.name)
