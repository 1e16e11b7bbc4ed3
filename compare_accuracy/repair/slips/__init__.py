"""Each function with `@slip` proposes the edits that undo one kind of slip."""

import ast
from collections.abc import Iterator

from ..edits import Edit
from . import (  # noqa: F401 (each adds its slips)
    constants,
    functions,
    indices,
    lengths,
    masks,
    operands,
    operations,
    steps,
    stores,
    terms,
)
from .context import SLIPS, Context


def proposals(context: Context) -> Iterator[tuple[Edit, str]]:
    """Each with its family. Words that a slip has parted with `;` become traits of their own."""
    for propose, family in SLIPS.items():
        name = propose.__name__
        for changes, kinds in propose(context):
            if any(context.text(node) != text for node, text in changes.items()):
                traits = (name, *(f"{name}: {kind}" for kind in kinds.split("; ") if kind))
                yield (edit := Edit(changes, traits)), family
                for twin in _with_twins(context, edit) if family == "index" else ():
                    yield twin, family


def _with_twins(context: Context, edit: Edit) -> Iterator[Edit]:
    """The same edit in the next statement too, which was often copied from this one."""
    (node, new), *others = edit.changes.items()
    changes = dict(edit.changes)
    for twin in () if others or not isinstance(node, ast.expr) else context.twins(node):
        changes = changes | {twin: new}
        yield Edit(changes, (*edit.traits, "with its twin"))
