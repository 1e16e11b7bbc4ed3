"""An edit is data: nodes of the user's syntax trees, each with the text to put in its place."""

import ast
import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ..source.index import SourceIndex

_LEVELS = (
    (ast.IfExp, ast.Lambda, ast.NamedExpr),
    (ast.Or,),
    (ast.And,),
    (ast.Not,),
    (ast.Compare,),
    (ast.BitOr, ast.BitXor, ast.BitAnd, ast.LShift, ast.RShift),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult),
    (ast.USub, ast.UAdd, ast.Invert),
    (ast.Pow,),
)
"""Of Python's operators, from the one that binds least."""
_BINDING: dict[type, int] = {kind: level for level, kinds in enumerate(_LEVELS) for kind in kinds}
_LINE_LENGTH = 120
"""As in PyPTO's own code."""
_ATOM = len(_LEVELS)
WORD, _FRACTION = re.compile(r"\w+"), re.compile(r"-?\d*\.\d*[1-9]")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_BLANK = re.compile(r"\b_[a-z]\d?\b")
_OPENING, _CLOSING, _COMMENT = map(re.compile, (r"\(\s*\Z", r"\s*\)", r"[ \t]*#.*"))


class Edit(NamedTuple):
    changes: Mapping[ast.AST, str]
    traits: tuple[str, ...] = ()
    """What the profile goes by. The first names its slip."""

    @property
    def key(self) -> Hashable:
        return frozenset(self.changes.items())

    def joined(self, other: "Edit") -> "Edit":
        return Edit({**self.changes, **other.changes}, self.traits + other.traits)


def clumsiness(source: SourceIndex, edit: Edit) -> tuple[int, int, int]:
    """Of two that hold, the author would type fewer changes and fewer fractions, and keep more of
    their names."""
    fractions = sum(map(bool, map(_FRACTION.fullmatch, edit.changes.values())))
    old = _NAME.findall(" ".join(map(source.segment, edit.changes)))
    new = _NAME.findall(" ".join(edit.changes.values()))
    return len(edit.changes), fractions, max(0, len(old) - len(new))


def filled(template: str, **parts: str) -> str:
    """As in filled("_a * _b", _a="x + 1", _b="y"), with no more brackets than it needs."""
    needs = iter(_needs(template))
    return _BLANK.sub(lambda m: _bracketed(parts.get(m[0], m[0]), next(needs)), template)


def with_argument(source: SourceIndex, call: ast.Call, text: str) -> str:
    """The call as it is written, with one more argument at its end."""
    head = (whole := source.segment(call))[:-1].rstrip().removesuffix(",")
    return f"{head}{', ' * bool(call.args or call.keywords)}{text}{whole[len(head) :]}"


def followed_by(source: SourceIndex, statement: ast.stmt, text: str) -> str:
    """The statement as it is written, and a new one on the next line."""
    return f"{source.segment(statement)}\n{indent_of(source, statement)}{text}"


def preceded_by(source: SourceIndex, statement: ast.stmt, text: str) -> str:
    return f"{text}\n{indent_of(source, statement)}{source.segment(statement)}"


def moved(source: SourceIndex, statement: ast.stmt, beside: ast.stmt) -> str:
    """Its text, with its later lines indented for another place."""
    old, new = (f"\n{indent_of(source, node)}" for node in (statement, beside))
    return source.segment(statement).replace(old, new)


def indent_of(source: SourceIndex, statement: ast.stmt) -> str:
    first = source.lines(source.files[statement])[statement.lineno - 1]
    return first[: len(first) - len(first.lstrip())]


def in_shorter_lines(source: SourceIndex, edit: Edit) -> Edit:
    """A step that would make its line too long becomes a statement of its own, or is wrapped."""
    changes: dict[ast.AST, str] = {}
    for node, new in edit.changes.items():
        statement = source.parents[node]
        longest = max(_LINE_LENGTH, *map(len, source.lines(source.files[node])))
        if isinstance(statement, ast.Assign | ast.Return) and node is statement.value:
            is_long = "\n" not in new and statement.value.col_offset + len(new) > longest
            if is_long and isinstance(ast.parse(new, mode="eval").body, ast.Call):
                changes |= _call_in_lines(source, statement, new)
                continue
        changes[node] = new
    return edit._replace(changes=changes)


def _call_in_lines(
    source: SourceIndex, statement: ast.Assign | ast.Return, new: str
) -> dict[ast.AST, str]:
    assert statement.value
    head, old, tail = new.partition(source.segment(statement.value))
    is_around = head.endswith("(") and tail.startswith((",", ")")) and old not in tail
    match statement:
        case ast.Assign([ast.Name(name)]) if is_around and name not in WORD.findall(head + tail):
            return {statement: followed_by(source, statement, f"{name} = {head}{name}{tail}")}
    function, _, arguments = new[:-1].partition("(")
    indent = indent_of(source, statement)
    wrapped = f"{function}(\n{indent}    {arguments}\n{indent})"
    return {statement.value: wrapped}


def edited_texts(source: SourceIndex, edit: Edit) -> dict[str, str]:
    """The whole new text of each file that it changes."""
    by_file: dict[str, dict[ast.AST, str]] = {}
    for node, text in edit.changes.items():
        by_file.setdefault(source.files[node], {})[node] = text
    return {file: edited_text(source, source.tree(file), own) for file, own in by_file.items()}


def edited_text(source: SourceIndex, outer: ast.AST, changes: Mapping[Any, str]) -> str:
    """Of a node, with other texts for some inside it. They get brackets only where needed."""
    first, last = source.span(outer)
    text = source.text(source.files[outer])[first:last]
    for node in sorted(changes, key=source.span, reverse=True):
        start, stop = (offset - first for offset in source.span(node))
        new, need = changes[node], _need(source.parents[node], node) if node is not outer else 0
        opening, closing = (
            _OPENING.search(text[max(0, start - 80) : start]),
            _CLOSING.match(text, stop),
        )
        if need and opening and closing and "\n" not in new:
            start, stop = start - len(opening[0]), closing.end()
        elif opening and closing:
            need = 0
        if not new:  # A statement goes with its lines.
            start, stop = text.rfind("\n", 0, start), f"{text}\n".index("\n", stop)
        elif isinstance(node, ast.stmt) and new.startswith(old := text[start:stop]):
            comment = _COMMENT.match(text, stop)  # It stays on its own line.
            new, stop = (
                (old + comment[0] + new[len(old) :], comment.end()) if comment else (new, stop)
            )
        text = text[:start] + (_bracketed(new, need) if need else new) + text[stop:]
    return text


def _bracketed(text: str, need: int) -> str:
    return f"({text})" if _binding_of(text) < need else text


@lru_cache(1 << 14)
def _binding_of(text: str) -> int:
    return _ATOM if text.isidentifier() else _binding(ast.parse(f"({text})", mode="eval").body)


def _binding(node: ast.AST) -> int:
    return _BINDING.get(type(getattr(node, "op", node)), _ATOM)


def _need(parent: ast.AST, child: ast.AST) -> int:
    """How tightly an expression must bind in that place."""
    if isinstance(parent, ast.Attribute | ast.Subscript):
        return _ATOM * (child is parent.value)
    if not isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp):
        return 0
    if isinstance(getattr(parent, "op", None), ast.Pow):
        return _ATOM if child is getattr(parent, "left", None) else _BINDING[ast.USub]
    return _binding(parent) + (
        isinstance(parent, ast.Compare) or child is getattr(parent, "right", None)
    )


@lru_cache(1 << 12)
def _needs(template: str) -> list[int]:
    """Of each blank, in order."""
    tree = ast.parse(template, mode="eval")
    pairs = ((parent, child) for parent in ast.walk(tree) for child in ast.iter_child_nodes(parent))
    blanks = [(c, p) for p, c in pairs if isinstance(c, ast.Name) and _BLANK.fullmatch(c.id)]
    return [_need(parent, child) for child, parent in sorted(blanks, key=lambda b: b[0].col_offset)]


def are_apart(source: SourceIndex, first: Edit, second: Edit) -> bool:
    """Whether neither changes a part of what the other does, so that they can be joined."""
    pairs = ((a, b) for a in first.changes for b in second.changes)
    return not any(a in source.around(b) or b in source.around(a) for a, b in pairs)
