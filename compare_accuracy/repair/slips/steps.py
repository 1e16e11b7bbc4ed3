"""Steps that are one too many, or in the wrong place."""

import ast
from collections.abc import Iterator

from ...source.nodes import names_in, own_parts
from ..edits import followed_by, indent_of, moved, preceded_by
from ..values import Tensor
from .context import Context, Proposal, nth, slip

_MAX_PASSED = 4


@slip("step")
def extra_step(context: Context) -> Iterator[Proposal]:
    for node in context.tensors:
        for operand in context.operands(node):
            for kept in (operand, *context.operands(operand)):
                if context.value(kept) == context.value(node):
                    yield {node: context.text(kept)}, "one" if kept is operand else "two"


@slip("step")
def swapped_steps(context: Context) -> Iterator[Proposal]:
    """Two steps in a row, in one expression or in two statements."""
    for outer in context.tensors:
        for link in context.operands(outer):
            inner = context.definition(link)
            for core in context.operands(inner):
                first = context.with_parts(outer, {link: context.text(core)})
                if inner is link:
                    yield {outer: context.with_parts(inner, {core: first})}, "in one statement"
                else:
                    second = context.with_parts(inner, {core: context.text(link)})
                    yield {inner: first, outer: second}, "in two"


@slip("step")
def misplaced_statement(context: Context) -> Iterator[Proposal]:
    """On the wrong side of a loop's head or of its end, or an update that comes too early."""
    source = context.source
    for statement in context.values.kernel_statements:
        is_tensor = any(isinstance(context.value(n), Tensor) for n in own_parts(statement))
        if hasattr(statement, "body") or not is_tensor or isinstance(statement, ast.Return):
            continue
        outer, later = context.parent[statement], source.after(statement)
        is_start = context.function(getattr(statement, "value", statement)) in ("full", "zeros")
        is_store = bool(context.stores_in(statement))
        if is_start and isinstance(outer, ast.For):
            text = moved(source, statement, outer)
            head = source.block_of(outer)[: source.block_of(outer).index(outer)][-1:]
            for before in head:
                yield {statement: "", before: followed_by(source, before, text)}, "out of a loop"
        for loop in [n for n in later if isinstance(n, ast.For)][:1] if is_start else ():
            text = preceded_by(source, loop.body[0], moved(source, statement, loop.body[0]))
            yield {statement: "", loop.body[0]: text}, "into a loop"
        match statement:
            case ast.Assign([ast.Name(name)], value) if name in names_in(value):
                is_store = True
        for at, other in enumerate(later[:_MAX_PASSED] if is_store else ()):
            if names_in(other) & names_in(getattr(statement, "targets", [statement])[0]):
                text = followed_by(source, other, context.text(statement))
                yield {statement: "", other: text}, f"later, {nth(at)}"


@slip("step")
def other_indent(context: Context) -> Iterator[Proposal]:
    """The last statement of a loop or a branch belongs after it, or the next one inside it."""
    source = context.source
    for outer in context.values.kernel_statements:
        if not isinstance(outer, ast.For | ast.If):
            continue
        block, kind = outer.orelse or outer.body, type(outer).__name__
        last = moved(source, block[-1], outer)
        if len(block) > 1:
            after = f"{context.text(block[-2])}\n{indent_of(source, outer)}{last}"
            yield {block[-1]: "", block[-2]: after}, f"out of {kind}"
        elif isinstance(outer, ast.If) and not outer.orelse:
            yield {outer: last}, "unguarded"
        for following in source.after(outer)[:1]:
            inner = followed_by(source, block[-1], moved(source, following, block[-1]))
            yield {following: "", block[-1]: inner}, f"into {kind}"


@slip("step")
def extra_condition(context: Context) -> Iterator[Proposal]:
    for node in context.expressions:
        if isinstance(node, ast.IfExp):
            yield from (({node: context.text(arm)}, "an arm") for arm in (node.body, node.orelse))
        elif isinstance(node, ast.BoolOp):
            yield from (({node: context.text(part)}, "a part") for part in node.values)
