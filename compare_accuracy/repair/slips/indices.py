"""Slips in offsets, valid shapes, loop bounds and conditions."""

import ast
import itertools
from collections.abc import Iterator

from ...source.nodes import called_name, names_in
from ..edits import filled, with_argument
from ..values import Symbol, Tensor, is_index
from .context import Context, Proposal, nth, slip

_MAX_NAMES, _MAX_LOADS = 10, 4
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
_OPTIONS = ("dim", "axis", "dim0", "dim1", "keepdim")


def _indices(context: Context) -> Iterator[ast.expr]:
    for node in context.scalars:
        parent = context.parent[node]
        call = context.parent[parent] if isinstance(parent, ast.keyword) else parent
        given = context.values.arguments(call) if isinstance(call, ast.Call) else {}
        is_option = any(given.get(name) is node for name in _OPTIONS)
        is_part = isinstance(parent, ast.UnaryOp) or getattr(parent, "attr", "").startswith("as_")
        is_condition = isinstance(node, ast.Compare) or getattr(parent, "test", None) is node
        if is_index(context.value(node)) and not (is_option or is_part or is_condition):
            yield from [node] * (not context.is_factor(node))


def _wholes(context: Context) -> Iterator[ast.expr]:
    """Those that are no part of a sum or a product, and pick no entry of a list."""
    for node in _indices(context):
        parent = context.parent[node]
        picks = isinstance(parent, ast.Subscript) and isinstance(context.value(parent.value), list)
        if not isinstance(parent, ast.BinOp) and not picks:
            yield node


def _constants(context: Context, node: ast.expr, factor: str = "") -> list[str]:
    """One name for each value. Those that go with `factor` elsewhere come first."""
    named = context.named(node, lambda value: type(value) is int and value != 0)
    partners = _partners(context, node, factor)
    named.sort(key=lambda pair: [*partners, pair[0]].index(pair[0]))
    names = {value: name for name, value in named[::-1]}
    return [name for name, value in named if names[value] == name][:_MAX_NAMES]


def _partners(context: Context, node: ast.expr, factor: str) -> list[str]:
    """What sizes its axis; what it is multiplied with elsewhere, or what divides its count."""
    parent = context.parent[node]
    beside = {factor} if factor else names_in(parent if isinstance(parent, ast.BinOp) else node)
    found = [text for pair in context.products if pair & beside for text in sorted(pair)]
    found[:0] = _inner_counts(context, node)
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


def _inner_counts(context: Context, node: ast.expr) -> list[str]:
    """Of each loop whose index is added to it, as `n` is in `i * n + j`."""
    parent = context.parent[node]
    own = parent.targets[0] if isinstance(parent, ast.Assign) else node
    return context.counts_added_to.get(context.text(own), [])


def _symbols(context: Context, node: ast.expr) -> list[str]:
    names = (name for name, _ in context.named(node, lambda value: isinstance(value, Symbol)))
    return sorted(names, key=lambda name: name not in context.hints.lacking_indices)[:_MAX_NAMES]


def _is_symbolic(context: Context, node: ast.AST) -> bool:
    return isinstance(context.value(node), Symbol)


@slip("index")
def rounded_count(context: Context) -> Iterator[Proposal]:
    """A count of tiles that leaves out the last, short one."""
    for node in _indices(context):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            parts = {"_n": context.text(node.left), "_t": context.text(node.right)}
            if not any(getattr(part, "value", None) == 1 for part in ast.walk(node.left)):
                yield {node: filled("(_n + _t - 1) // _t", **parts)}, ""
            elif isinstance(node.left, ast.BinOp) and isinstance(node.left.left, ast.BinOp):
                yield {node.left: context.text(node.left.left.left)}, "down"


@slip("index")
def remaining_length(context: Context) -> Iterator[Proposal]:
    """A tile's valid length that is not what is left of the whole."""
    for node in _wholes(context):
        if isinstance(node, ast.Call) and called_name(node) == "min":
            total, tile = [getattr(node.func, "value", node), *node.args][-2:]
            names = [n for n in ast.walk(total) if isinstance(n, ast.Name)]
            wholes = [total] if isinstance(total, ast.Name | ast.Subscript) else names[:2]
            for whole, index in itertools.product(wholes, context.indices(node)):
                parts = {"_n": context.text(whole), "_t": context.text(tile)}
                yield {total: filled(f"_n - {index} * _t", **parts)}, ""
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            parts = {"_n": context.text(node.left), "_t": context.text(node.right)}
            for index in context.indices(node):
                yield {node: filled(f"(_n - {index} * _t).min(_t)", **parts)}, "for a remainder"


@slip("index")
def extra_term(context: Context) -> Iterator[Proposal]:
    """A term, a factor or a limit too many."""
    for node in _indices(context):
        if isinstance(node, ast.BinOp):
            for kept, dropped in itertools.permutations((node.left, node.right)):
                is_one = getattr(dropped, "value", None) == 1
                kind = "constant" if _is_symbolic(context, kept) else "symbol"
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
    for node in (*_indices(context), *filter(context.is_shape, lengths)):
        if isinstance(node, ast.BinOp):
            sides = {"_a": context.text(node.left), "_b": context.text(node.right)}
            for sign in _SIGNS.get(type(node.op), "").split():
                yield (
                    {node: filled(f"_a {sign} _b", **sides)},
                    f"{type(node.op).__name__} to {sign}",
                )
            if isinstance(node.op, ast.Add):
                yield {node: filled("_a * _b", **sides)}, "Add to *"
            elif isinstance(node.op, ast.Mod | ast.FloorDiv) and _is_symbolic(context, node):
                # Heads are dealt out in turns or in blocks, and each way has its own divisor.
                for name in _constants(context, node)[:4]:
                    text = filled(f"_a {_SIGNS[type(node.op)].split()[0]} {name}", **sides)
                    yield {node: text}, "dealt otherwise"
        elif isinstance(node, ast.Call) and (name := called_name(node)) in ("min", "max"):
            other = context.text(node.func).removesuffix(name) + ("min" if name == "max" else "max")
            yield {node.func: other}, "limit"


@slip("index")
def other_grouping(context: Context) -> Iterator[Proposal]:
    """A stride multiplies a whole sum where it is meant for one term, or the other way round."""
    for node in _indices(context):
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
    for node in _indices(context):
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
    symbols = (name for name in _symbols(context, node) if names[name] != value)
    yield from ((name, f"{old} to symbol, {nth(at)}") for at, name in enumerate(symbols))
    # A constant in place of what is read from the data could suit only these inputs.
    name, *sides = context.binary(parent) or ("",)
    is_stride = name == "mul" and all(_is_symbolic(context, side) for side in sides)
    constants = [n for n in _constants(context, node) if names[n] != value]
    constants = constants if old != "symbol" or is_stride else []
    yield from ((name, f"{old} to constant, {nth(at)}") for at, name in enumerate(constants))
    if value != 0 and isinstance(parent, ast.List | ast.Compare):
        yield "0", "to zero"


@slip("index")
def missing_term(context: Context) -> Iterator[Proposal]:
    """A stride, a base, a limit or a 1 that is left out."""
    for changes, kind in _with_a_term(context):
        (node,) = changes
        is_copy = isinstance(node, ast.Name) and isinstance(context.parent[node], ast.Assign)
        yield changes, kind + "; at a bare copy" * is_copy


def _with_a_term(context: Context) -> Iterator[Proposal]:
    for node in _indices(context):
        if isinstance(node, ast.Name | ast.Subscript) and _is_symbolic(context, node):
            for at, name in enumerate(_constants(context, node)):
                kind = f"stride, {nth(at)}" + "; an inner count" * (
                    name in _inner_counts(context, node)
                )
                yield {node: filled("_x * _y", _x=context.text(node), _y=name)}, kind
            for length in _dynamic_lengths(context, node):
                yield {node: filled("_x * _y", _x=context.text(node), _y=length)}, "stride, dynamic"
    for node in _wholes(context):
        text, is_zero = context.text(node), context.value(node) == 0
        products = {
            f"{index} * {name}": f"product, {nth(at)}"
            for index in context.indices(node)
            for at, name in enumerate(_constants(context, node, index)[:4])
        }
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):  # A place within a group.
            parts = {"_i": context.text(node.left), "_n": context.text(node.right)}
            for at, name in enumerate(_constants(context, node)[:4]):
                whole = filled("_i // _n * _s + _i % _n", _s=name, **parts)
                yield {node: whole}, f"+ product, {nth(at)}"
        lengths = [name for name in _symbols(context, node) if _is_length(context, node, name)]
        pairs = itertools.product(context.indices(node), lengths[:3])
        products |= {f"{index} * {name}": "dynamic product" for index, name in pairs}
        yield from (
            ({node: term}, f"{'zero' if is_zero else 'all'} to {kind}")
            for term, kind in products.items()
        )
        if is_zero:
            continue
        terms = {"1": "one", **products}
        for part in (n for n in ast.walk(node) if isinstance(n, ast.BinOp) and n is not node):
            if isinstance(part.op, ast.FloorDiv):  # It finds the group, and not the place in it.
                sides = {"_i": context.text(part.left), "_n": context.text(part.right)}
                terms[filled("_i % _n", **sides)] = "product, first"
        terms |= {name: f"constant, {nth(at)}" for at, name in enumerate(_constants(context, node))}
        terms |= {name: f"symbol, {nth(at)}" for at, name in enumerate(_symbols(context, node))}
        is_folded = isinstance(node, ast.Constant) or text.endswith(("+ 1", "- 1"))
        for (term, kind), sign in itertools.product(terms.items(), "+-"):
            if term != text and not (term == "1" and is_folded):
                yield {node: filled(f"_x {sign} _y", _x=text, _y=term)}, f"{sign} {kind}"
        if isinstance(node, ast.Constant):
            yield from (({node: str(node.value + by)}, "literal by one") for by in (1, -1))  # type: ignore[operator]
        elif _is_symbolic(context, node):
            yield {node: filled("_x.max(0)", _x=text)}, "floor"
            for at, name in enumerate(_constants(context, node)[:3]):
                yield {node: filled(f"_x.min({name})", _x=text)}, f"cap, {nth(at)}"


def _dynamic_lengths(context: Context, node: ast.expr) -> list[str]:
    tensors = context.named(node, lambda value: isinstance(value, Tensor))
    return [f"{name}.shape[{at}]" for name, t in tensors for at, n in enumerate(t.tile) if n < 0][
        :3
    ]


def _is_length(context: Context, node: ast.expr, name: str) -> bool:
    """Whether it is known only at the launch, and then stays as it is."""
    loops = {outer for outer in context.source.around(node) if isinstance(outer, ast.For)}
    bindings = context.values.flow.bindings(name, node)
    return all(loops.isdisjoint(context.source.around(binding)) for binding in bindings)


@slip("index")
def missing_table(context: Context) -> Iterator[Proposal]:
    """An index is taken as it is, where a table that nothing reads should translate it."""
    for node in _indices(context):
        made = context.definition(node)  # A second name for an index gets it where it is bound.
        is_alias = made is not node and isinstance(made, ast.Name)
        if isinstance(node, ast.Name) and _is_symbolic(context, node) and not is_alias:
            for name, table in context.named(node, lambda value: isinstance(value, Tensor)):
                is_table = table.dtype.name == "int32" and len(table.tile) == 1
                if is_table and context.values.is_unused(name, node):
                    yield {node: f"{name}[{node.id}]"}, ""


@slip("index")
def shared_length(context: Context) -> Iterator[Proposal]:
    """A sequence's new tokens all get its length, though each may see only up to itself."""
    for node in _indices(context):
        if isinstance(node, ast.Subscript) and isinstance(context.value(node.value), Tensor):
            for index, count in itertools.product(
                context.indices(node), _constants(context, node)[:4]
            ):
                for own in (index, f"{index} % {count}"):
                    yield {node: f"{context.text(node)} - {count} + 1 + {own}"}, ""


@slip("index")
def copied_index(context: Context) -> Iterator[Proposal]:
    """What another view or store has in that place, or what a name already stands for."""
    wholes = [
        n for n in _wholes(context) if _is_symbolic(context, n) and not isinstance(n, ast.Name)
    ]
    for node in _wholes(context):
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
            texts = list(dict.fromkeys(map(context.text, near)))[:_MAX_NAMES]
            yield from (({node: text}, nth(at)) for at, text in enumerate(texts))
            names = [] if isinstance(node, ast.Name | ast.Constant) else _symbols(context, node)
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
def valid_length(context: Context) -> Iterator[Proposal]:
    """A valid_shape that is wrong or left out."""
    for call in context.calls("view", "reshape", "full"):
        given = context.values.arguments(call)
        shape = context.definition(given.get("shape") or given.get("size") or call)
        if not isinstance(shape, ast.List | ast.Tuple):
            continue
        tile, valid = list(map(context.text, shape.elts)), given.get("valid_shape")
        for axis in range(len(tile)):
            for text, kind in dict(
                reversed(list(_lengths(context, call, axis, tile[axis])))
            ).items():
                if valid is None:
                    lengths = ", ".join([*tile[:axis], text, *tile[axis + 1 :]])
                    yield (
                        {call: with_argument(context.source, call, f"valid_shape=[{lengths}]")},
                        kind,
                    )
                elif isinstance(valid, ast.List) and len(valid.elts) == len(tile):
                    given_as = context.definition(own := valid.elts[axis])
                    is_local = context.source.function_of(given_as) is not None
                    is_local &= not _is_symbolic(context, own) and given_as in context.expressions
                    yield {given_as if is_local else own: text}, f"other, {kind}"


def _lengths(context: Context, call: ast.Call, axis: int, tile: str) -> Iterator[tuple[str, str]]:
    known, given = context.values.names(call), context.values.arguments(call)
    for other, length in context.valid_lengths:
        if names_in(length) <= known.keys():
            kind = "as elsewhere" if context.text(other) == tile else "as for another tile"
            yield context.text(length), kind
    indices = context.indices(call)
    tensors = context.named(call, lambda value: isinstance(value, Tensor))
    tables = [name for name, t in tensors if t.dtype.name == "int32" and len(t.tile) == 1]
    totals = [name for name in _symbols(context, call) if name not in context.loop_indices(call)]
    totals += [f"{table}[{index}]" for table in tables for index in indices or ["0"]]
    yield from ((total, f"whole, {nth(at)}") for at, total in enumerate(totals))
    yield from ((total, "a dynamic length") for total in _dynamic_lengths(context, call))
    most = context.value(call).tile[axis] if isinstance(context.value(call), Tensor) else 0
    shorter = [name for name in _constants(context, call) if 0 < known[name] < most]
    yield from ((name, f"a constant, {nth(at)}") for at, name in enumerate(shorter))
    offsets = getattr(context.definition(given.get("offsets") or call), "elts", [])
    if not offsets[axis:] or not _is_symbolic(context, offsets[axis]):
        return
    totals += [
        f"{context.text(next(iter(given.values())))}.shape[{axis}]",
        *_constants(context, call)[:4],
    ]
    starts = dict.fromkeys(
        [context.text(offsets[axis]), *(filled(f"{i} * _t", _t=tile) for i in indices)]
    )
    form = "min(_n - _s, _t)" if context.value(offsets[axis]).is_plain else "(_n - _s).min(_t)"
    pairs = (pair for pair in itertools.product(totals, starts) if pair[0] not in indices)
    for at, (total, start) in enumerate(pairs):
        yield filled(form, _n=total, _s=start, _t=tile), f"rest, {nth(at // 2)}"


@slip("index")
def other_condition(context: Context) -> Iterator[Proposal]:
    for node in context.expressions:
        if not isinstance(node, ast.Compare) or len(node.ops) > 1:
            continue
        sides = {"_a": context.text(node.left), "_b": context.text(node.comparators[0])}
        for at, sign in enumerate(_COMPARISONS.get(type(node.ops[0]), "").split()):
            yield {node: filled(f"_a {sign} _b", **sides)}, nth(at)
        for index in context.indices(node) if _is_symbolic(context, node) else ():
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
