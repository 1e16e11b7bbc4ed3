"""An edit is data: nodes of the user's syntax trees, each with the node to put in its place."""

import ast
import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..source.index import SourceIndex
from ..source.nodes import lines_of

_PADDING = re.compile(r"(?<=\de)\+0?|(?<=\de-)0")
"""Of an exponent, as in 1e+30 and 1e-06."""


class Kept(ast.expr):
    """Inside a replacement: a node of the user's, as it is."""

    _fields = ()

    def __init__(self, node: ast.expr) -> None:
        super().__init__()
        self.node = node


class Edit(NamedTuple):
    changes: Mapping[ast.expr, ast.expr]
    cost: float = 1
    """How unusual such a slip is: 1 for the commonest."""
    name: str = ""
    """Of the pass that proposes it."""

    def joined(self, other: "Edit") -> "Edit":
        names = f"{self.name} and {other.name}"
        return Edit({**self.changes, **other.changes}, self.cost + other.cost, names)


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: Mapping[str, Any]) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self._parts:
            return node
        part = self._parts[node.id]
        if isinstance(part, str):
            return ast.parse(part, mode="eval").body
        return Kept(part) if hasattr(part, "lineno") and not hasattr(part, "is_new") else part


def parse_template(template: str, **parts: ast.expr | str) -> ast.expr:
    """As in written("_a * _b", _a=node, _b="WIDTH"). The parts are the user's nodes, or text."""
    result: ast.expr = _Filler(parts).visit(ast.parse(template, mode="eval").body)
    vars(result)["is_new"] = True
    return result


def with_arguments(call: ast.Call, **keywords: ast.expr) -> ast.expr:
    """The same call, with more keywords or other values for them."""
    kept = {keyword.arg: Kept(keyword.value) for keyword in call.keywords}
    named = [ast.keyword(name, value) for name, value in (kept | keywords).items()]
    return ast.Call(Kept(call.func), [Kept(argument) for argument in call.args], named)


def edited_texts(sources: SourceIndex, edit: Edit) -> dict[str, str]:
    """The whole new text of each file that it changes."""
    lines = {sources.files[node]: list(sources.lines(sources.files[node])) for node in edit.changes}
    for node in sorted(edit.changes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        file, first, last = lines[sources.files[node]], node.lineno - 1, lines_of(node)[-1]
        before = file[first].encode()[: node.col_offset].decode()
        after = file[last - 1].encode()[node.end_col_offset :].decode()
        file[first:last] = f"{before}{text_of(sources, node, edit.changes[node])}{after}".split(
            "\n"
        )
    return {file: "\n".join(text) for file, text in lines.items()}


def text_of(sources: SourceIndex, old: ast.expr, new: ast.expr) -> str:
    """What is kept stays as the user wrote it, with no more brackets than it needs."""
    kept = [node for node in ast.walk(new) if isinstance(node, Kept)]
    names = {node: ast.Name(f"_kept_{place}_") for place, node in enumerate(kept)}
    template = _PADDING.sub("", ast.unparse(_replaced(new, names))).replace("** (-0.5)", "** -0.5")
    wanted = ast.dump(_reparsed(_replaced(new, {node: node.node for node in kept})))
    for choice in sorted(itertools.product((False, True), repeat=min(len(kept), 6)), key=sum):
        text = template
        for node, is_bracketed in itertools.zip_longest(kept, choice):
            segment = sources.segment(node.node)
            text = text.replace(names[node].id, f"({segment})" if is_bracketed else segment)
        if ast.dump(ast.parse(f"({text})", mode="eval").body) == wanted:
            break
    return f"({text})" if _needs_brackets(sources, old, text) else text


def _reparsed(node: ast.AST) -> ast.expr:
    return ast.parse(ast.unparse(node), mode="eval").body


def _replaced(node: Any, others: Mapping[Any, Any]) -> Any:
    if isinstance(node, list):
        return [_replaced(item, others) for item in node]
    if not isinstance(node, ast.AST) or node in others:
        return others[node] if isinstance(node, ast.AST) else node
    return type(node)(**{key: _replaced(value, others) for key, value in ast.iter_fields(node)})


def _needs_brackets(sources: SourceIndex, old: ast.expr, text: str) -> bool:
    parent = sources.parents[old]
    if not isinstance(
        parent, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Compare | ast.Subscript
    ):
        return False
    whole, own = sources.segment(parent), sources.segment(old)
    lines = sources.lines(sources.files[old])[parent.lineno - 1 : old.lineno]
    lines = [*lines[:-1], lines[-1].encode()[: old.col_offset].decode()]
    start = len("\n".join(lines).encode()[parent.col_offset :].decode())
    plain, bracketed = (
        ast.dump(ast.parse(f"({whole[:start]}{middle}{whole[start + len(own) :]})"))
        for middle in (text, f"({text})")
    )
    return plain != bracketed
