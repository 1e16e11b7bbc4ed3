"""Results that do not reach their tensor."""

import ast
import itertools
from collections.abc import Iterator

from ...source.nodes import names_in
from ..edits import followed_by, preceded_by
from ..values import Tensor
from .context import Context, Proposal, nth, slip

_STARTS = ("0.0", 'float("-inf")')


def _offsets(context: Context, node: ast.AST, rank: int) -> list[ast.expr]:
    """Those of the views and stores that could stand here too, the nearest first."""
    known, line = context.values.names(node), getattr(node, "lineno", 0)
    given = (context.values.arguments(call) for call in context.calls("assemble", "view"))
    found = [offsets for arguments in given if (offsets := arguments.get("offsets"))]
    found += (call.args[1] for call in context.calls("assemble") if call.args[2:])
    fitting = (
        n for n in found if len(context.value(n) or ()) == rank and names_in(n) <= known.keys()
    )
    return list(
        {context.text(n): n for n in sorted(fitting, key=lambda n: abs(n.lineno - line))}.values()
    )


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
        for offsets in _offsets(context, node, len(old.tile)) if is_outer else ():
            slices = ", ".join(f"{context.text(at)}:" for at in getattr(offsets, "elts", ()))
            yield from [({node: f"{node.id}[{slices}]"}, "at an offset")] * bool(slices)
    yield from ((changes, "all of a block") for changes in by_block.values() if len(changes) > 1)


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
    for call in context.calls("tensor", "Tensor", "full"):
        statement, library = context.source.statement_of(call), context.library(call)
        match statement:
            case ast.Assign([ast.Name(name) as state], value) if value is call and call.args[1:]:
                shape, dtype = map(context.text, call.args[:2])
                is_full = context.function(call) == "full"
                fulls = [f"{library}.full({shape}, {filler}, {dtype})" for filler in _STARTS]
                yield from (({call: full}, "never") for full in fulls if not is_full)
                for loop in _loops_storing(context, state, statement):
                    for at, full in enumerate([context.text(call)] if is_full else fulls):
                        change = preceded_by(context.source, loop, f"{name}[:] = {full}")
                        yield {loop: change}, f"before a loop, {nth(at)}"


def _loops_storing(context: Context, state: ast.Name, after: ast.stmt) -> set[ast.stmt]:
    """The loops that store into it, and that lie inside another that it is made outside of."""
    stores = (s for s in context.values.kernel_statements if state.id in context.stores_in(s))
    found: set[ast.stmt] = set()
    for store in (s for s in stores if state in context.values.flow.bindings(state.id, s)):
        loops = [outer for outer in context.source.around(store) if isinstance(outer, ast.For)]
        found.update([loop for loop in loops if loop not in context.source.around(after)][:-1])
    return found


@slip("store")
def missing_store(context: Context) -> Iterator[Proposal]:
    """A result is never stored, or a state never updated or reset."""
    for statement in context.values.kernel_statements:
        if not isinstance(statement, ast.Assign) or not isinstance(
            target := statement.targets[0], ast.Name
        ):
            continue
        if not isinstance(result := context.value(target), Tensor):
            continue
        is_unused = not context.values.use_counts[target]
        later = [other for other in context.source.after(statement) if context.stores_in(other)]
        for at, (text, kind) in enumerate(_stores_of(context, statement, target.id, result)):
            for after, place in ((statement, "at once"), *((last, "last") for last in later[-1:])):
                if is_unused or kind == "as it is":
                    change = {after: followed_by(context.source, after, text)}
                    yield change, f"{kind}; {place}; {nth(at)}; {'unused' if is_unused else 'used'}"


def _stores_of(
    context: Context, statement: ast.stmt, name: str, result: Tensor
) -> Iterator[tuple[str, str]]:
    library = context.library(statement)
    for target, tensor in context.named(statement, lambda value: isinstance(value, Tensor)):
        if target == name or not context.is_written_to(target, statement):
            continue
        value = name
        if tensor.dtype != result.dtype:
            value = f"{library}.cast({name}, {context.spelled_dtype(statement, tensor.dtype)})"
        if tensor.tile == result.tile:
            yield f"{target}[:] = {value}", "as it is" if value == name else "cast"
            for step in ("add", "maximum"):
                yield f"{target}[:] = {context.spelled_step(statement, step, target, value)}", step
            for factor in context.rescales & context.values.names(statement).keys():
                yield f"{target}[:] = {target} * {factor} + {value}", "rescaled"
        elif len(tensor.tile) == len(result.tile):
            lists = context.named(
                statement, lambda v: isinstance(v, list) and len(v) == len(result.tile)
            )
            texts = [n for n, _ in lists if context.values.is_unused(n, statement)]
            texts += map(context.text, _offsets(context, statement, len(result.tile)))
            for offsets in texts[:4]:
                yield f"{library}.assemble({value}, {offsets}, {target})", "at an offset"
