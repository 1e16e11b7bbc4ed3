"""Wrong names and operators in offsets, loop bounds and conditions."""

import ast
import itertools
from collections.abc import Iterator

from ...source.nodes import called_name
from ..edits import filled
from ..values import Symbol, is_index
from .context import Context, Proposal, nth, slip
from .scalars import (
    MAX_NAMES,
    constants_for,
    indices_of,
    is_symbolic,
    symbols_for,
    whole_indices,
)

_MAX_LOADS = 4
_SIGNS: dict[type, str] = {
    ast.Add: "-",
    ast.Sub: "+",
    ast.FloorDiv: "% *",
    ast.Mod: "//",
    ast.Mult: "+ //",
}
"""For each operator, those that it is typed in place of."""
_COMPARISONS: dict[type, str] = {
    ast.Lt: "<= >",
    ast.LtE: "< >=",
    ast.Gt: ">= <",
    ast.GtE: "> <=",
    ast.Eq: "!= >= <=",
    ast.NotEq: "==",
}


@slip("index")
def extra_term(context: Context) -> Iterator[Proposal]:
    """A term, a factor or a limit too many."""
    for node in indices_of(context):
        if isinstance(node, ast.BinOp):
            for kept, dropped in itertools.permutations((node.left, node.right)):
                is_one = getattr(dropped, "value", None) == 1
                kind = "constant" if is_symbolic(context, kept) else "symbol"
                divisor = getattr(context.parent[node], "right", node)
                is_ceiling = divisor is not node and context.text(kept).endswith(
                    context.text(divisor)
                )
                kind = "of a ceiling" if is_ceiling else "one" if is_one else kind
                if kind == "one":
                    kind += "; from a part" * isinstance(context.parent[node], ast.BinOp)
                    kind += "; from Python's" * getattr(context.value(kept), "is_plain", True)
                yield {node: context.text(kept)}, kind
        elif isinstance(node, ast.Call) and called_name(node) in ("min", "max"):
            sides = [getattr(node.func, "value", node), *node.args][-2:]
            yield from (({node: context.text(kept)}, "limit") for kept in sides if kept is not node)


@slip("index")
def other_arithmetic(context: Context) -> Iterator[Proposal]:
    lengths = (n for n in context.expressions if type(context.value(n)) is int)
    for node in (*indices_of(context), *filter(context.is_shape, lengths)):
        if isinstance(node, ast.BinOp):
            sides = {"_a": context.text(node.left), "_b": context.text(node.right)}
            for sign in _SIGNS.get(type(node.op), "").split():
                yield (
                    {node: filled(f"_a {sign} _b", **sides)},
                    f"{type(node.op).__name__} to {sign}",
                )
            if isinstance(node.op, ast.Add):
                yield {node: filled("_a * _b", **sides)}, "Add to *"
            elif isinstance(node.op, ast.Mod | ast.FloorDiv) and is_symbolic(context, node):
                # Heads are dealt out in turns or in blocks, and each way has its own divisor.
                for name in constants_for(context, node)[:4]:
                    text = filled(f"_a {_SIGNS[type(node.op)].split()[0]} {name}", **sides)
                    yield {node: text}, "dealt otherwise"
        elif isinstance(node, ast.Call) and (name := called_name(node)) in ("min", "max"):
            other = context.text(node.func).removesuffix(name) + ("min" if name == "max" else "max")
            yield {node.func: other}, "limit"


@slip("index")
def other_grouping(context: Context) -> Iterator[Proposal]:
    """A stride multiplies a whole sum where it is meant for one term, or the other way round."""
    for node in indices_of(context):
        match node:
            case ast.BinOp(ast.BinOp(a, ast.Add(), b), ast.Mult(), stride):
                forms = ["_a * _s + _b", "_a + _b * _s"]
            case ast.BinOp(ast.BinOp(a, ast.Mult(), stride), ast.Add(), b) | ast.BinOp(
                a, ast.Add(), ast.BinOp(b, ast.Mult(), stride)
            ):
                forms = ["(_a + _b) * _s"]
            case _:
                continue
        parts = {"_a": context.text(a), "_b": context.text(b), "_s": context.text(stride)}
        yield from (({node: filled(form, **parts)}, form) for form in forms)


@slip("index")
def other_index(context: Context) -> Iterator[Proposal]:
    """One name or number for another, in one place or all through a statement."""
    alike: dict[tuple[ast.stmt, str], list[ast.expr]] = {}
    for node in indices_of(context):
        if isinstance(node, ast.Subscript) and isinstance(context.parent[node], ast.BinOp):
            yield from (
                ({node: text}, f"{kind}; an entry") for text, kind in _others(context, node)
            )
        elif isinstance(node, ast.Name | ast.Constant | ast.Attribute):
            yield from (({node: text}, kind) for text, kind in _others(context, node))
            alike.setdefault((context.source.statement_of(node), context.text(node)), []).append(
                node
            )
    for node in context.expressions:  # A tile's shape goes with its valid shape and its offsets.
        if type(context.value(node)) is int and context.is_shape(node):
            alike.get((context.source.statement_of(node), context.text(node)), []).append(node)
            if isinstance(node, ast.Name) and _sizes_scratch(context, node):
                others = (o for o in _others(context, node) if "to constant" in o[1])
                yield from (({node: text}, f"of scratch, {kind}") for text, kind in others)
    for nodes in alike.values():
        for text, kind in _others(context, nodes[0]) if len(nodes) > 1 else ():
            yield dict.fromkeys(nodes, text), f"throughout, {kind}"


@slip("index")
def other_list(context: Context) -> Iterator[Proposal]:
    """One list of offsets or lengths for another."""
    for node in context.expressions:
        match node, context.value(node):
            case ast.Name(name, ast.Load()), [*old] if old and all(map(is_index, old)):
                lists = context.named(node, lambda value: isinstance(value, list))
                fitting = (n for n, new in lists if n != name and len(new) == len(old))
                is_set = isinstance(getattr(context.parent[node], "ctx", None), ast.Store)
                for at, other in enumerate(itertools.islice(fitting, _MAX_LOADS)):
                    yield {node: other}, nth(at) + "; that is set" * is_set


def _sizes_scratch(context: Context, node: ast.expr) -> bool:
    return called_name(context.parent[context.parent[node]]) in ("tensor", "Tensor")


def _others(context: Context, node: ast.expr) -> Iterator[tuple[str, str]]:
    value, names, parent = context.value(node), context.values.names(node), context.parent[node]
    old = (
        "symbol"
        if isinstance(value, Symbol)
        else "literal"
        if isinstance(node, ast.Constant)
        else "constant"
    )
    if isinstance(parent, ast.Subscript) and old == "literal":  # It picks an entry or an axis.
        yield from ((str(n), "next entry") for n in (value - 1, value + 1) if n >= 0 or value < 0)
        if isinstance(context.value(parent.value), list):
            return
    symbols = (name for name in symbols_for(context, node) if names[name] != value)
    yield from ((name, f"{old} to symbol, {nth(at)}") for at, name in enumerate(symbols))
    # A constant in place of what is read from the data could suit only these inputs.
    name, *sides = context.binary(parent) or ("",)
    is_stride = name == "mul" and all(is_symbolic(context, side) for side in sides)
    constants = [n for n in constants_for(context, node) if names[n] != value]
    constants = constants if old != "symbol" or is_stride else []
    yield from ((name, f"{old} to constant, {nth(at)}") for at, name in enumerate(constants))
    if value != 0 and isinstance(parent, ast.List | ast.Compare):
        yield "0", "to zero"


@slip("index")
def copied_index(context: Context) -> Iterator[Proposal]:
    """What another view or store has in that place, or what a name already stands for."""
    wholes = [
        n for n in whole_indices(context) if is_symbolic(context, n) and not isinstance(n, ast.Name)
    ]
    for node in whole_indices(context):
        parent = context.parent[node]
        is_passed = isinstance(parent, ast.Call) and context.values.flow.callees(parent)
        if is_passed or isinstance(parent, ast.List | ast.Slice):
            known, value = context.values.names(node), context.value(node)
            others = (
                n
                for n in wholes
                if context.value(n) != value and context.names_in(n) <= known.keys()
            )
            near = sorted(others, key=lambda other: abs(other.lineno - node.lineno))
            texts = list(dict.fromkeys(map(context.text, near)))[:MAX_NAMES]
            yield from (({node: text}, nth(at)) for at, text in enumerate(texts))
            names = [] if isinstance(node, ast.Name | ast.Constant) else symbols_for(context, node)
            yield from (({node: name}, f"by name, {nth(at)}") for at, name in enumerate(names))


@slip("index")
def copied_load(context: Context) -> Iterator[Proposal]:
    """A tensor is read otherwise than those beside it."""
    for node in context.tensors:
        read = [n for n in ast.walk(node) if n in context.loads]
        if len(read) != 1 or not (node in read or isinstance(context.parent[node], ast.Assign)):
            continue
        own = context.text(context.loads[read[0]])
        for at, other in enumerate(context.loads_beside(node)[:_MAX_LOADS]):
            if context.value(other).tile[0] == context.value(node).tile[0]:
                yield {node: context.with_parts(other, {context.loads[other]: own})}, nth(at)
                if isinstance(node, ast.Subscript) and isinstance(other, ast.Subscript):
                    ours, theirs = (getattr(n.slice, "elts", [n.slice])[0] for n in (node, other))
                    yield {ours: context.text(theirs)}, "its rows"


@slip("index")
def other_condition(context: Context) -> Iterator[Proposal]:
    for node in context.expressions:
        if not isinstance(node, ast.Compare) or len(node.ops) > 1:
            continue
        sides = {"_a": context.text(node.left), "_b": context.text(node.comparators[0])}
        for at, sign in enumerate(_COMPARISONS.get(type(node.ops[0]), "").split()):
            yield {node: filled(f"_a {sign} _b", **sides)}, nth(at)
        for index in context.indices(node) if is_symbolic(context, node) else ():
            for end in ("begin", "end"):
                kind = "of its index" if index == sides["_a"] else "of another index"
                yield {node: f"{context.library(node)}.is_loop_{end}({index})"}, f"{end} {kind}"
        match node:
            case ast.Compare(ast.BinOp(ast.BinOp(_, ast.Add(), step), ast.Mod()), [ast.Eq()]):
                # A step of several may cross a multiple without ending on it.
                yield {node: filled("_a < _s", _s=context.text(step), **sides)}, "crossing"


@slip("index")
def python_loop(context: Context) -> Iterator[Proposal]:
    """The body of a kernel's loop is built once, so Python carries nothing round it."""
    for call in context.calls("loop"):
        if all(type(context.value(bound)) is int for bound in call.args):
            yield {call: f"range({', '.join(map(context.text, call.args))})"}, ""


@slip("index")
def open_slice(context: Context) -> Iterator[Proposal]:
    """PyPTO 0.2.0 stores a slice that has no start at a negative offset."""
    for node in context.expressions:
        if isinstance(node, ast.Slice) and node.upper and not node.lower:
            yield {node: f"0{context.text(node)}"}, ""
