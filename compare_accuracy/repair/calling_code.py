"""Edits of the torch code around a kernel. Each comes with that change to the recorded steps."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ..explain.bench import Setup
from ..reference.replay import apply, passing_on
from ..reference.tape import Step, by_site, mapped
from ..source.index import SourceIndex
from ..source.lines import Site
from ..source.nodes import called_name
from .edits import Edit, parse_template, with_arguments
from .search import Candidate
from .sketch.expressions import MISREADINGS, Expressions
from .sketch.values import Scope, SketchError
from .slips.context import rebuilt

Replacement: TypeAlias = Callable[[Step, Any, Any], Any]
_Proposal: TypeAlias = tuple[dict[ast.expr, ast.expr], Replacement]

_OPERATORS: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "div": ast.Div,
}
_LIBRARY = re.compile(r"(torch|F|np)(\.\w+)*")
_OPPOSITES = {"add": "sub", "sub": "add", "mul": "div", "div": "mul"}


def node_at(sources: SourceIndex, site: Site) -> ast.expr | None:
    found = [
        node
        for node in ast.walk(sources.tree(site.file))
        if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp)
        and node.lineno <= site.line <= (node.end_lineno or 0)
        and site.column in (None, node.col_offset)
    ]
    same = [node for node in found if sources.segment(node) == site.text]
    return next(iter(same or found), None)


def proposals(sources: SourceIndex, steps: Iterable[Step]) -> Iterator[Candidate]:
    for (site, _), group in by_site(steps).items():
        if node := node_at(sources, site):
            for propose in (_other_number, _other_order, _other_operator, _extra_step):
                for changes, replacement in propose(sources, node, group[0]):
                    edit = Edit(changes, 1, propose.__name__.lstrip("_"))
                    yield Candidate(edit, Setup(steps=dict.fromkeys(group, replacement)))


def operand_nodes(node: ast.expr) -> list[ast.expr]:
    """Its operands in torch's order: a method's tensor comes first."""
    if isinstance(node, ast.Call):
        owner = getattr(node.func, "value", None)
        is_method = owner and not _LIBRARY.fullmatch(ast.unparse(owner))
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        return [owner, *given] if owner and is_method else given
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _constant(sources: SourceIndex, file: str, node: ast.expr) -> Any:
    try:
        return Expressions(sources, {}).value(node, Scope(file))
    except (SketchError, NotImplementedError, *MISREADINGS):
        return None


def _other_number(sources: SourceIndex, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    """One more or one less, or another of the module's constants."""
    file = sources.files[node]
    numbers = [x for x in (*step.arguments, *step.options.values()) if type(x) in (int, float)]
    named = {name: _constant(sources, file, ast.Name(name)) for name in sources.definitions(file)}
    for child in operand_nodes(node):
        value = _constant(sources, file, child)
        if value is None and len(numbers) == 1 and child is operand_nodes(node)[-1]:
            value = numbers[0]
        if type(value) not in (int, float) or value not in numbers:
            continue
        others = [(parse_template(n), v) for n, v in named.items() if type(v) is type(value)]
        if isinstance(value, int):
            others[:0] = [(parse_template(f"_x {by:+}", _x=child), value + by) for by in (1, -1)]
        for new, other in others:
            yield {child: new}, _with_number(value, other)


def _with_number(old: float, new: float) -> Replacement:
    def changed(item: Any) -> Any:
        return new if type(item) in (int, float) and item == old else item

    return lambda step, arguments, options: apply(step, *mapped([arguments, options], changed))


def _other_order(sources: SourceIndex, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    children = operand_nodes(node)
    parts = getattr(children[0], "elts", ()) if children else ()
    if step.name in ("cat", "stack") and len(parts) > 1:
        others = zip(parts, parts[::-1], strict=True)
        changes = {old: parse_template("_x", _x=new) for old, new in others if old is not new}
        yield changes, lambda s, given, options: apply(s, [given[0][::-1], *given[1:]], options)
    elif step.name in ("sub", "div") and len(children) == len(step.operands) == 2:
        a, b = children
        changes = {a: parse_template("_x", _x=b), b: parse_template("_x", _x=a)}
        yield changes, lambda s, given, options: apply(s, [given[1], given[0]], options)


def _other_operator(sources: SourceIndex, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    if isinstance(node, ast.BinOp) and (name := _OPPOSITES.get(step.name)):
        changed = rebuilt(node, {})
        changed.op = _OPERATORS[name]()
        yield {node: changed}, lambda _, given, options: getattr(given[0], name)(given[1])


def _extra_step(sources: SourceIndex, node: ast.expr, step: Step) -> Iterator[_Proposal]:
    for place, child in enumerate(operand_nodes(node)[: len(step.arguments)]):
        if place in step.operands_like_result:
            yield {node: parse_template("_x", _x=child)}, passing_on(place)


def forgotten_options(sources: SourceIndex, call: Site) -> Iterator[Edit]:
    """The function that calls the kernel has an option, and its caller does not pass its own on.

    No step shows what that would change, so only the test itself can try these.
    """
    function = (node := node_at(sources, call)) and sources.function_of(node)
    if not function:
        return
    names = [given.arg for given in function.args.args]
    optional = names[len(names) - len(function.args.defaults) :]
    nodes = (node for file in sources.known for node in ast.walk(sources.tree(file)))
    for use in (n for n in nodes if isinstance(n, ast.Call) and called_name(n) == function.name):
        given = {*names[: len(use.args)], *(keyword.arg for keyword in use.keywords)}
        for option in (name for name in optional if name not in given):
            for text in _at_hand(sources, use):
                own = text.rpartition(".")[2].lower()
                if option.lower() in own.split("_") or own == option.lower():
                    edit = {use: with_arguments(use, **{option: parse_template(text)})}
                    yield Edit(edit, 2, "forgotten_option")  # type: ignore[arg-type]


def _at_hand(sources: SourceIndex, node: ast.expr) -> list[str]:
    """The parameters of its function, and the attributes that its class sets."""
    function = sources.function_of(node)
    texts = [given.arg for given in function.args.args] if function else []
    for owner in (outer for outer in sources.around(node) if isinstance(outer, ast.ClassDef)):
        for inner in ast.walk(owner):
            if isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                texts.append(ast.unparse(inner))
    return list(dict.fromkeys(texts))
