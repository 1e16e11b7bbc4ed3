"""Each function with `@slip` proposes the edits that undo one kind of slip."""

from collections.abc import Iterator

from ..edits import Edit
from . import constants, indices, operations, steps  # noqa: F401 (each adds its slips)
from .context import SLIPS, Context


def proposals(context: Context) -> Iterator[Edit]:
    for propose in SLIPS:
        for edit in propose(context):
            yield (named := edit._replace(name=propose.__name__))
            yield from indices.with_twins(context, named)
