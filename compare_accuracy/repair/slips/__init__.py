"""Each pass proposes the edits that undo one kind of slip. A new kind of slip is one pass."""

from collections.abc import Callable, Iterator

from ..edits import Edit
from . import constants, indices, operations, steps
from .context import Context

PASSES: tuple[Callable[[Context], Iterator[Edit]], ...] = (
    operations.other_tensor,
    operations.other_operator,
    operations.swapped_operands,
    operations.other_option,
    operations.missing_argument,
    operations.wider_dtype,
    operations.exact_function,
    operations.lost_store,
    steps.extra_step,
    steps.swapped_steps,
    steps.missing_operand,
    steps.missing_constant,
    steps.missing_function,
    steps.missing_guard,
    constants.other_constant,
    indices.rounded_count,
    indices.remaining_length,
    indices.other_index,
    indices.missing_term,
    indices.copied_index,
    indices.valid_length,
)


def proposals(context: Context) -> Iterator[Edit]:
    for propose in PASSES:
        for edit in propose(context):
            yield (named := edit._replace(name=propose.__name__))
            yield from indices.with_twins(context, named)
