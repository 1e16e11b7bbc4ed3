"""How an edit is laid out in its file, and which of two is the plainer."""

import ast

import pytest

from compare_accuracy.repair.edits import Edit, edited_texts, in_shorter_lines
from compare_accuracy.repair.ranking import pads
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


@pytest.mark.parametrize(
    ("longer", "shorter", "is_padded"),
    [
        ("x - log1p(z)", "x - z", True),
        ("x - z * w", "x - z", True),
        ("x - log1p(z)", "x + z", False),
        ("x - zz * w", "x - z", False),
    ],
)
def test_edit_that_only_adds_to_another_is_padded(longer, shorter, is_padded):
    source = SourceIndex({"op.py": ["y = x"]})
    old = source.tree("op.py").body[0].value
    assert pads(source, Edit({old: longer}), Edit({old: shorter})) is is_padded


def test_edit_of_a_part_is_padded_beside_a_plainer_one_of_the_whole():
    source = SourceIndex({"op.py": ["y = base + i // n"]})
    whole = source.tree("op.py").body[0].value
    plain, padded = Edit({whole: "base + i"}), Edit({whole.right: "i % size"})
    assert (pads(source, padded, plain), pads(source, plain, padded)) == (True, False)
