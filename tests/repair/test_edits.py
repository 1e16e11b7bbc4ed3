"""How an edit is laid out in its file."""

import ast

import pytest

from compare_accuracy.repair.edits import Edit, edited_texts, in_shorter_lines
from compare_accuracy.source.index import SourceIndex

LONG = "a" * 120


@pytest.mark.parametrize(
    ("statement", "new", "expected"),
    [
        ("y = f(x)", "g(f(x), 1)", ["y = g(f(x), 1)"]),
        ("y = f(x)", f"g(f(x), {LONG})", ["y = f(x)", f"y = g(y, {LONG})"]),
        ("y = f(x)", f"g(f(x), y, {LONG})", ["y = g(", f"    f(x), y, {LONG}", ")"]),
        ("return f(x)", f"g(f(x), {LONG})", ["return g(", f"    f(x), {LONG}", ")"]),
    ],
)
def test_line_that_would_be_too_long_is_split(statement, new, expected):
    source = SourceIndex({"op.py": ["def kernel(x, y):", f"    {statement}"]})
    old = next(node for node in ast.walk(source.tree("op.py")) if isinstance(node, ast.Call))
    text = edited_texts(source, in_shorter_lines(source, Edit({old: new})))["op.py"]
    assert text.splitlines()[1:] == [f"    {line}" for line in expected]
