"""Edits of the torch code around a kernel. Each comes with that change to the recorded steps."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ..explain.bench import Setup
from ..explain.ranking import Lead
from ..reference.replay import apply, passing_on
from ..reference.tape import Step, by_site, mapped
from ..source.index import SourceIndex
from ..source.lines import Site
from ..source.nodes import called_name
from .edits import Edit, filled, with_argument
from .search import Candidate
from .values import Values, is_number

Replacement: TypeAlias = Callable[[Step, Any, Any], Any]
_Proposal: TypeAlias = tuple[dict[ast.AST, str], Replacement]

_LIBRARY = re.compile(r"(torch|F|np)(\.\w+)*")
_OPPOSITES = {"add": ("sub", "-"), "sub": ("add", "+"), "mul": ("div", "/"), "div": ("mul", "*")}


def node_at(source: SourceIndex, site: Site) -> ast.expr | None:
    found = [
        node
        for node in ast.walk(source.tree(site.file))
        if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp)
        and node.lineno <= site.line <= (node.end_lineno or 0)
        and site.column in (None, node.col_offset)
    ]
    same = [node for node in found if source.segment(node) == site.text]
    return next(iter(same or found), None)


def proposals(values: Values, steps: Iterable[Step]) -> Iterator[Candidate]:
    slips = _other_number, _other_argument, _other_order, _other_operator, _extra_step
    for (site, _), group in by_site(steps).items():
        if node := node_at(values.source, site):
            # A constant that fills a tensor may be the test's garbage, unless it is passed in.
            for propose in slips if group[0].operands else (_other_argument,):
                for changes, replacement in propose(values, node, group[0]):
                    edit = Edit(changes, (propose.__name__.lstrip("_"),))
                    yield Candidate(edit, Setup(steps=dict.fromkeys(group, replacement)))


def cleared_memory(source: SourceIndex, leads: Iterable[Lead]) -> Iterator[Candidate]:
    """The kernel counts on zeros where its caller only allocates. Only the test can try that."""
    for statement in (source.statement_at(lead.line) for lead in leads if lead.opcode == "empty"):
        calls = [n for n in ast.walk(statement) if "empty" in called_name(n)] if statement else []
        for call in calls:
            assert isinstance(call, ast.Call)
            zeros = "zeros".join(source.segment(call.func).rsplit("empty", 1))
            yield Candidate(Edit({call.func: zeros}, ("cleared_memory",)), Setup())


def operand_nodes(node: ast.expr) -> list[ast.expr]:
    """Its operands in torch's order: a method's tensor comes first."""
    if isinstance(node, ast.Call):
        owner = getattr(node.func, "value", None)
        is_method = owner and not _LIBRARY.fullmatch(ast.unparse(owner))
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        return [owner, *given] if owner and is_method else given
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _other_number(values: Values, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    """One more or one less, or another of the constants at hand."""
    numbers = [x for x in (*step.arguments, *step.options.values()) if is_number(x)]
    for child in operand_nodes(node):
        value, text = values.of(child), values.source.segment(child)
        if value is None and len(numbers) == 1 and child is operand_nodes(node)[-1]:
            value = numbers[0]
        if not is_number(value) or value not in numbers:
            continue
        others = [
            (n, v) for n, v in values.names(node).items() if type(v) is type(value) and v != value
        ]
        for by, sign in ((1, "+"), (-1, "-")) if isinstance(value, int) else ():
            stepped = str(value + by) if text.isdecimal() else filled(f"_x {sign} 1", _x=text)
            undone = text.removesuffix(f" {'-' if by > 0 else '+'} 1")
            others.insert(0, (undone if undone != text else stepped, value + by))
        for new, other in others:
            yield {child: new}, _with_number(value, other)


def _other_argument(values: Values, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    """The number is a parameter, and the caller passes another or leaves it at its default."""
    function = values.source.function_of(node)
    if not function or not (call := values.launches.get(function)):
        return
    for child in (child for child in operand_nodes(node) if isinstance(child, ast.Name)):
        bindings, old = values.flow.bindings(child.id, child), values.of(child)
        if is_number(old) and [type(binding) for binding in bindings] == [ast.arg]:
            given = [n for n in values.flow.sources(bindings[0]) if call in values.source.around(n)]
            for name, new in values.names(call).items():
                if type(new) is type(old) and new != old:
                    added = with_argument(values.source, call, f"{child.id}={name}")
                    yield {given[0]: name} if given else {call: added}, _with_number(old, new)


def _with_number(old: float, new: float) -> Replacement:
    def changed(item: Any) -> Any:
        return new if is_number(item) and item == old else item

    def replacement(step: Step, arguments: Any, options: Any) -> Any:
        if any(is_number(item) and item == old for item in arguments):  # A shape may have it too.
            return apply(step, list(map(changed, arguments)), options)
        return apply(step, *mapped([arguments, options], changed))

    return replacement


def _other_order(values: Values, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    children, text = operand_nodes(node), values.source.segment
    parts = getattr(children[0], "elts", ()) if children else ()
    if step.name in ("cat", "stack") and len(parts) > 1:
        changes = dict(zip(parts, map(text, parts[::-1]), strict=True))
        yield changes, lambda s, given, options: apply(s, [given[0][::-1], *given[1:]], options)
    elif step.name in ("sub", "div") and len(children) == len(step.operands) == 2:
        a, b = children
        yield {a: text(b), b: text(a)}, lambda s, given, options: apply(s, given[1::-1], options)


def _other_operator(values: Values, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    if isinstance(node, ast.BinOp) and step.name in _OPPOSITES:
        (name, sign), text = _OPPOSITES[step.name], values.source.segment
        changed = filled(f"_a {sign} _b", _a=text(node.left), _b=text(node.right))
        yield {node: changed}, lambda _, given, options: getattr(given[0], name)(given[1])


def _extra_step(values: Values, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    for place, child in enumerate(operand_nodes(node)[: len(step.arguments)]):
        if place in step.operands_like_result:
            yield {node: values.source.segment(child)}, passing_on(place)
