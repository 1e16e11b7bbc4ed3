"""Results that do not reach their tensor."""

import ast
import difflib
import itertools
from collections.abc import Iterator

from ...source.nodes import bound_names, names_in, own_parts, statements_in
from ..edits import followed_by, preceded_by
from ..values import Tensor
from .context import Context, Proposal, nth, slip, words_in

_MAX_PIECES, _MAX_TWINS, _MAX_CHOICES = 4, 6, 500
_STARTS = ("0.0", 'float("-inf")')


def _offsets(context: Context, node: ast.AST, whole: Tensor, part: Tensor) -> list[str]:
    """Those of the views and stores that could stand here too, the nearest first. Each has 0 for
    an axis that the part fills."""
    known, line = context.values.names(node), getattr(node, "lineno", 0)
    given = (context.values.arguments(call) for call in context.calls("assemble", "view"))
    found = [offsets for arguments in given if (offsets := arguments.get("offsets"))]
    found += (call.args[1] for call in context.calls("assemble") if call.args[2:])
    texts = []
    for offsets in sorted(found, key=lambda n: abs(n.lineno - line)):
        starts = getattr(offsets, "elts", [])
        axes = zip(starts, whole.tile, part.tile, strict=False)
        zeros = {start: "0" for start, length, own in axes if length == own > 0}
        kept = [start for start in starts if start not in zeros] if starts else [offsets]
        is_known = all(names_in(start) <= known.keys() for start in kept)
        if is_known and len(context.value(offsets) or ()) == len(whole.tile):
            texts.append(context.with_parts(offsets, zeros))
    return list(dict.fromkeys(texts))


@slip("store")
def rebound_name(context: Context) -> Iterator[Proposal]:
    """`out = value` only gives the name another meaning."""
    by_block: dict[int, dict[ast.AST, str]] = {}
    for node in context.expressions:
        statement = context.parent[node]
        if not (isinstance(node, ast.Name) and getattr(statement, "targets", None) == [node]):
            continue
        old, new = context.values.names(node).get(node.id), context.value(node)
        if not isinstance(old, Tensor) or not isinstance(new, Tensor) or old.dtype != new.dtype:
            continue
        binding = context.values.flow.bindings(node.id, node)[-1]
        assert isinstance(statement, ast.stmt)
        is_outer = context.source.statement_of(binding) not in context.source.block_of(statement)
        if is_outer and old.tile == new.tile:
            by_block.setdefault(id(context.parent[statement]), {})[node] = f"{node.id}[:]"
        yield {node: f"{node.id}[:]"}, "from outside" if is_outer else "in its block"
        for offsets in _offsets(context, node, old, new) if is_outer else ():
            starts = getattr(ast.parse(offsets, mode="eval").body, "elts", ())
            slices = ", ".join(f"{ast.unparse(start)}:" for start in starts)
            yield from [({node: f"{node.id}[{slices}]"}, "at an offset")] * bool(slices)
    yield from ((changes, "all of a block") for changes in by_block.values() if len(changes) > 1)


@slip("store")
def other_target(context: Context) -> Iterator[Proposal]:
    """An update goes to a new name, which nothing reads."""
    for statement, name, target in _results(context):
        for other in sorted(context.reads_in(statement) - {name}):
            is_alike = context.values.names(statement).get(other) == context.value(target)
            if is_alike and not context.values.use_counts[target]:
                yield {target: other}, ""


def _results(context: Context) -> Iterator[tuple[ast.stmt, str, ast.AST]]:
    """Each tensor that a statement gives a name."""
    for statement in context.values.kernel_statements:
        for name, target in bound_names(statement) if isinstance(statement, ast.Assign) else ():
            if isinstance(context.value(target), Tensor):
                yield statement, name, target


@slip("store")
def moved_whole(context: Context) -> Iterator[Proposal]:
    """`out[:] = state` hands over the name of a tensor that a loop carries, and copies nothing."""
    changes: dict[ast.AST, str] = {}
    for statement in context.values.kernel_statements:
        match statement:
            case ast.Assign(
                [ast.Subscript(ast.Name(name), ast.Slice(None, None))], ast.Name() as state
            ):
                if isinstance(tensor := context.value(state), Tensor):
                    zeros = ", ".join("0" * len(tensor.tile))
                    changes[statement] = (
                        f"{context.library(state)}.assemble({state.id}, [{zeros}], {name})"
                    )
                    yield {statement: changes[statement]}, ""
    for _, group in itertools.groupby(changes, context.parent.get):
        if len(own := {statement: changes[statement] for statement in group}) > 1:
            yield own, "all of a block"


@slip("store")
def missing_reset(context: Context) -> Iterator[Proposal]:
    """A state that nothing clears, or that is cleared once and not for each tile."""
    starts = map(context.source.statement_of, context.calls("full", "zeros"))
    resets = {context.parent[own]: own for own in starts if context.stores_in(own)}.values()
    for call in context.calls("tensor", "Tensor", "full"):
        statement, library = context.source.statement_of(call), context.library(call)
        match statement:
            case ast.Assign([ast.Name(name) as state], value) if value is call and call.args[1:]:
                shape, dtype = map(context.text, call.args[:2])
                is_full = context.function(call) == "full"
                fulls = [f"{library}.full({shape}, {filler}, {dtype})" for filler in _STARTS]
                yield from (({call: full}, "never") for full in fulls if not is_full)
                for other, (at, full) in itertools.product(resets, enumerate(fulls)):
                    is_seen = state in context.values.flow.bindings(name, other)
                    if is_seen and context.store_role(name, other) != "stored here":
                        change = followed_by(context.source, other, f"{name}[:] = {full}")
                        yield {other: change}, f"beside another, {nth(at)}"
                for loop in _loops_storing(context, state, statement):
                    for at, full in enumerate([context.text(call)] if is_full else fulls):
                        change = preceded_by(context.source, loop, f"{name}[:] = {full}")
                        yield {loop: change}, f"before a loop, {nth(at)}"


def _loops_storing(context: Context, state: ast.Name, after: ast.stmt) -> set[ast.stmt]:
    """The loops that store into it, and that lie inside another that it is made outside of."""
    stores = context.stores_to(state.id)
    found: set[ast.stmt] = set()
    for store in (s for s in stores if state in context.values.flow.bindings(state.id, s)):
        loops = [outer for outer in context.source.around(store) if isinstance(outer, ast.For)]
        found.update([loop for loop in loops if loop not in context.source.around(after)][:-1])
    return found


@slip("store")
def missing_store(context: Context) -> Iterator[Proposal]:
    """A result is never stored, or a state never updated or reset."""
    for statement, name, target in _results(context):
        result = context.value(target)
        is_unused = not context.values.use_counts[target]
        for after, place in _places(context, statement):
            for at, (tensor, text, kind) in enumerate(_stores_of(context, after, name, result)):
                role = context.store_role(tensor, after)
                is_lacking = kind in ("as it is", "cast") and role != "stored here"
                if is_unused or is_lacking or role == "never stored":
                    is_akin = not words_in(name).isdisjoint(words_in(tensor))
                    change = {after: followed_by(context.source, after, text)}
                    use = "unused" if is_unused else "used"
                    yield change, f"{kind}; {place}; {nth(at)}; {use}; {role}" + "; akin" * is_akin


def _places(context: Context, statement: ast.stmt) -> Iterator[tuple[ast.stmt, str]]:
    """After it; and after the last store of its block, and of each branch that follows."""
    yield statement, "at once"
    later = context.source.after(statement)
    arms = [arm for n in later if isinstance(n, ast.If) for arm in (n.body, n.orelse)]
    for block in (later, *arms):
        for last in [own for own in block if context.stores_in(own)][-1:]:
            yield last, "last" if block is later else "in a branch"


def _stores_of(
    context: Context, statement: ast.stmt, name: str, result: Tensor
) -> Iterator[tuple[str, str, str]]:
    """Each after the name of the tensor that it writes to."""
    library = context.library(statement)
    for target, tensor in context.named(statement, lambda value: isinstance(value, Tensor)):
        if target == name or not context.is_written_to(target, statement):
            continue
        value = name
        if tensor.dtype != result.dtype:
            value = f"{library}.cast({name}, {context.spelled_dtype(statement, tensor.dtype)})"
        if tensor.tile == result.tile:
            yield target, f"{target}[:] = {value}", "as it is" if value == name else "cast"
            for update, kind in _updates(context, statement, target, value):
                yield target, f"{target}[:] = {update}", kind
        elif len(tensor.tile) == len(result.tile):
            lists = context.named(
                statement, lambda v: isinstance(v, list) and len(v) == len(result.tile)
            )
            own = (n for n, _ in lists if context.used[n])
            texts = [n for n in own if context.values.is_unused(n, statement)]
            texts += _offsets(context, statement, tensor, result)
            for offsets in texts[:4]:
                yield target, f"{library}.assemble({value}, {offsets}, {target})", "at an offset"
        else:
            for index in _indices_to(context, statement, tensor, result)[:_MAX_PIECES]:
                yield target, f"{target}[{index}] = {value}", "as it is loaded"


def _updates(context: Context, node: ast.stmt, state: str, value: str) -> Iterator[tuple[str, str]]:
    """The ways in which a state takes in a new value."""
    yield from ((context.spelled_step(node, s, state, value), s) for s in ("add", "maximum"))
    for factor in context.rescales & context.values.names(node).keys():
        yield f"{state} * {factor} + {value}", "rescaled"


def _indices_to(context: Context, node: ast.stmt, whole: Tensor, part: Tensor) -> list[str]:
    """Those with which the kernel picks such a part from a tensor of that rank."""
    known = context.values.names(node).keys()
    picks = (n for n in context.loads if isinstance(n, ast.Subscript) and names_in(n) <= known)
    ranked = (n for n in picks if len(context.value(n.value).tile) == len(whole.tile))
    own = (context.text(n.slice) for n in ranked if context.value(n).tile == part.tile)
    return list(dict.fromkeys(own))


@slip("store")
def missing_piece(context: Context) -> Iterator[Proposal]:
    """A tensor is put together from pieces, and the one before or after a stored one is lacking."""
    for call in context.calls("assemble"):
        match context.source.statement_of(call):
            case ast.Expr(ast.Call(_, [piece, ast.List(starts), _])) as store:
                tensor = context.value(piece)
                for at, (name, other) in enumerate(_alike(context, piece)[:_MAX_PIECES]):
                    axes = [a for a, n in enumerate(other.tile) if n != tensor.tile[a]]
                    for axis in (axes or range(len(starts))) if len(axes) < 2 else ():
                        is_first = context.value(starts[axis]) == 0
                        start = _length_of(context, piece, axis) if is_first else "0"
                        text = context.with_parts(store, {piece: name, starts[axis]: start})
                        beside = followed_by if is_first else preceded_by
                        kind = "as long" if not axes else "longer or shorter"
                        yield {store: beside(context.source, store, text)}, f"{kind}; {nth(at)}"


@slip("store")
def missing_block(context: Context) -> Iterator[Proposal]:
    """A matrix is stored block by block, and one crossing of their rows and columns is lacking."""
    by_tensor: dict[tuple[ast.AST, str], dict[tuple[str, ...], ast.Assign]] = {}
    for store in context.values.kernel_statements:
        match store:
            case ast.Assign([ast.Subscript(ast.Name(name), ast.Tuple([_, _] as slices))]):
                blocks = by_tensor.setdefault((context.parent[store], name), {})
                blocks[tuple(map(context.text, slices))] = store
    for (_, name), blocks in by_tensor.items():
        crossings = itertools.product(*map(dict.fromkeys, zip(*blocks, strict=True)))
        *_, last = blocks.values()
        for rows, columns in (crossing for crossing in crossings if crossing not in blocks):
            for at, (other, _) in enumerate(_alike(context, last.value)[:_MAX_PIECES]):
                text = followed_by(context.source, last, f"{name}[{rows}, {columns}] = {other}")
                yield {last: text}, nth(at)


def _alike(context: Context, node: ast.expr) -> list[tuple[str, Tensor]]:
    """The other tensors of its dtype and rank, the unused ones first."""
    own, names = context.value(node), context.names_in(node)
    tensors = context.named(node, lambda value: isinstance(value, Tensor))
    return [
        (name, tensor)
        for name, tensor in (tensors if isinstance(own, Tensor) else ())
        if name not in names and tensor.dtype == own.dtype and len(tensor.tile) == len(own.tile)
    ]


def _length_of(context: Context, piece: ast.expr, axis: int) -> str:
    """Its valid length, if the step that makes it gives one."""
    maker = context.definition(next(iter(context.operands(piece)), piece))
    given = context.values.arguments(maker) if isinstance(maker, ast.Call) else {}
    valid = getattr(given.get("valid_shape"), "elts", [])[axis:]
    return (
        context.text(valid[0])
        if valid
        else context.spelled_length(piece, context.value(piece).tile[axis])
    )


@slip("store")
def missing_twin(context: Context) -> Iterator[Proposal]:
    """One of several stores that differ only in their tensors. Those lie unused."""
    for store in (s for s in context.values.kernel_statements if not hasattr(s, "body")):
        uses: dict[str, list[ast.expr]] = {}
        for node in (n for n in own_parts(store) if isinstance(n, ast.Name)):
            uses.setdefault(node.id, []).append(node)
        choices = [[name, *_idle_for(context, name, store)] for name in uses]
        twins = itertools.product(*choices) if context.stores_in(store) else iter(())
        changed = (
            {old: new for old, new in zip(uses, t, strict=True) if old != new} for t in twins
        )
        distinct = (
            own
            for own in itertools.islice(changed, _MAX_CHOICES)
            if len({*own.values()}) == len(own)
        )
        elsewhere = (own for own in distinct if not context.stores_in(store).isdisjoint(own))
        for at, own in enumerate(sorted(elsewhere, key=len, reverse=True)[:_MAX_TWINS]):
            parts = {node: new for old, new in own.items() for node in uses[old]}
            text = followed_by(context.source, store, context.with_parts(store, parts))
            yield {store: text}, nth(at)


def _idle_for(context: Context, name: str, store: ast.stmt) -> list[str]:
    """The tensors that nothing uses and that could stand for it, the most alike in name first."""
    if not isinstance(own := context.values.names(store).get(name), Tensor):
        return []
    tensors = context.named(store, lambda v: isinstance(v, Tensor) and len(v.tile) == len(own.tile))
    idle = [
        n for n, _ in tensors if context.values.is_unused(n, store) and not context.stores_to(n)
    ]
    return difflib.get_close_matches(name, idle, 2, 0)


@slip("store")
def store_in_one_arm(context: Context) -> Iterator[Proposal]:
    """The other arm must store too: the same, a part of it, or its sum with what is there."""
    for branch in context.values.kernel_statements:
        if not isinstance(branch, ast.If) or not branch.orelse:
            continue
        for arm, other in itertools.permutations((branch.body, branch.orelse)):
            stored = set[str]().union(*map(context.stores_in, statements_in(ast.Module(other, []))))
            for store in (own for own in arm if context.stores_in(own) - stored):
                for text, kind in _variants_of(context, store):
                    is_empty = isinstance(other[-1], ast.Pass)
                    new = text if is_empty else followed_by(context.source, other[-1], text)
                    yield {other[-1]: new}, kind


def _variants_of(context: Context, store: ast.stmt) -> Iterator[tuple[str, str]]:
    match store:
        case ast.Assign([ast.Subscript(target)], value) | ast.Expr(ast.Call(_, [value, _, target])):
            name, text = context.text(target), context.text(value)
            values = {text: "the same"}
            values |= {context.text(part): "a part" for part in context.operands(value)}
            if context.value(target) == context.value(value):
                values.update(_updates(context, store, name, text))
            for new in (new for new in values if new != name):
                yield context.with_parts(store, {value: new}), values[new]
