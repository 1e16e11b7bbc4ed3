"""The slips that people make in a view, each as the edit that would undo it."""

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import partial

from ..dumps.opcodes import AT_AN_OFFSET, STORE, VIEW
from ..tensors.boxes import with_axis
from ..tensors.dtypes import Array
from .naming import Names
from .program import Program, Step
from .replay import CannotReplayError, Changed, Edit

_MAX_SIBLINGS = 8
_MAX_EXPRESSION = 30
_Offset = Callable[[Step], int | None]


def view_edits(
    program: Program, names: Names, view: Step, shifts: Collection[int]
) -> Iterator[Edit]:
    """`shifts` are distances by which the reference is known to read elsewhere."""
    scope = set(program.by_site[view.site]) if view.site else {view}
    source = view.inputs()[0] if view.inputs() else None
    for argument in program.arguments if source and source.argument else ():
        is_alike = (argument.call, argument.shape, argument.dtype) == (
            view.call,
            view.outer_shape,
            view.dtype,
        )
        if source and is_alike and argument is not source:
            words = f"{names.of(argument)} in place of {names.of(source)}"
            yield Edit(view, scope, partial(_from_argument, program, argument), words)

    for axis, length in enumerate(
        view.outer_shape if len(view.outer_shape) == len(view.box) else ()
    ):
        if length == view.shape[axis]:
            continue
        twins = _with_same_offset(program, view, axis)
        for words, offset in _offsets(program, view, axis, shifts):
            for group in [scope, twins] if len(twins) > len(scope) else [scope]:
                others = ", here and in the views that share it" if group is twins else ""
                yield Edit(
                    view,
                    group,
                    _moved(program, axis, offset),
                    f"{words} as the offset on axis {axis}{others}",
                )


def _from_argument(program: Program, argument: Step, view: Step, changed: Changed) -> Array:
    return program.paint(view.box, [argument], changed)


def _moved(program: Program, axis: int, offset: _Offset) -> Callable[[Step, Changed], Array | None]:
    def apply(view: Step, changed: Changed) -> Array | None:
        start, span = offset(view), view.box[axis]
        if start is None or start == span.start:
            return None
        if not 0 <= start <= view.outer_shape[axis] - len(span):
            raise CannotReplayError
        box = with_axis(view.box, axis, range(start, start + len(span)))
        # Elsewhere in an assembled tensor, other stores show.
        pieces = view.inputs()
        if stores := [piece.site for piece in pieces if piece.site and piece.opcode == STORE]:
            pieces = [
                s for site in dict.fromkeys(stores) for s in program.by_site[site] if s.id < view.id
            ]
        return program.paint(box, pieces, changed)

    return apply


def _offsets(
    program: Program, view: Step, axis: int, shifts: Collection[int]
) -> Iterator[tuple[str, _Offset]]:
    tile = (view.tile_shape or view.shape)[axis]
    own = _expression(view, axis)
    shown = own if len(own) < _MAX_EXPRESSION else "the offset"

    def line(is_relative: bool, index: str = "", shift: int = 0) -> _Offset:
        return lambda at: (
            (at.box[axis].start if is_relative else 0) + at.loops.get(index, 0) * tile + shift
        )

    yield "0", line(False)
    for index in view.loops:
        if view.site and any(step.loops.get(index) for step in program.by_site[view.site]):
            yield f"{index} * {tile}", line(False, index)
            yield f"{shown} + {index} * {tile}", line(True, index)
    for shift in dict.fromkeys((*shifts, 1, -1, tile, -tile)):
        moved = f"{shown} {'+' if shift > 0 else '-'} {abs(shift)}"
        yield str(int(own) + shift) if own.isdecimal() else moved, line(True, shift=shift)

    siblings = {
        _expression(step, at): (step, at)
        for step in _frame_of(program, view)
        if step.opcode in AT_AN_OFFSET and step.line and step is not view
        for at in range(len(step.box))
    }
    for text, (sibling, at) in itertools.islice(siblings.items(), _MAX_SIBLINGS):
        if text not in (own, "0") and sibling.site and sibling.line:
            starts = {step.frame: step.box[at].start for step in program.by_site[sibling.site]}
            yield f"that of line {sibling.line.number}", partial(_in_frame, starts)


def _in_frame(starts: dict[int, int], step: Step) -> int | None:
    return starts.get(step.frame)


def _with_same_offset(program: Program, view: Step, axis: int) -> set[Step]:
    """A variable that holds an offset is often used by several views."""
    expression = _expression(view, axis)
    sites = {
        step.site
        for step in _frame_of(program, view)
        if step.opcode == VIEW
        and len(step.box) == len(view.box)
        and _expression(step, axis) == expression
    }
    return {step for site in sites if site for step in program.by_site[site]}


def _frame_of(program: Program, step: Step) -> list[Step]:
    """In the order of the source, the steps of one frame lie together."""
    sides = program.steps[step.id :: -1], program.steps[step.id + 1 :]
    same = (
        itertools.takewhile(lambda other: other.frame in (step.frame, -1), side) for side in sides
    )
    return [other for side in same for other in side if other.op]


def _expression(step: Step, axis: int) -> str:
    expressions = step.op.offset_expressions() if step.op else []
    return expressions[axis] if axis < len(expressions) else str(step.box[axis].start)
