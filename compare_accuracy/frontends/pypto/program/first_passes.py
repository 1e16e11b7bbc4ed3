"""Does to a loop body what PyPTO's passes do to it, where that changes a value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....ir.graph import ASSIGN, CAST, STORE, Op, Variable
from ....ir.ops import Group, kind_of
from ....ir.scalars import Scalar, apply
from ....tensors.dtypes import DTYPES
from .scope import ProgramScope


def narrowed(ops: Sequence[Op]) -> Iterator[Op]:
    """InferDynShape has a result follow whichever operand is a tail. The front end's graph goes by
    the left one, and so gives `1 / (1 + e)` the valid shape of its tile of ones."""
    changed: dict[int, Variable] = {}
    for op in ops:
        inputs, group = tuple(changed.get(v.id, v) for v in op.inputs), kind_of(op).group
        if group & (Group.ELEMENTWISE | Group.REDUCTION):
            tile = op.output.tile
            whole = [v for v in inputs if v.tile == tile or Group.REDUCTION in group]
            valid = tuple(
                _narrowest([own, *(v.valid[at] for v in whole if v.tile[at] == tile[at] > 1)])
                for at, own in enumerate(op.output.valid)
            )
            if valid != op.output.valid:
                changed[op.output.id] = replace(op.output, valid=valid)
                op = replace(op, outputs=(changed[op.output.id],))
        yield replace(op, inputs=inputs)


def _narrowest(lengths: Sequence[Scalar]) -> Scalar:
    """The first that is known only as the kernel runs, or else the least."""
    constants = [length for length in lengths if isinstance(length, int)]
    return next((n for n in lengths if not isinstance(n, int)), min(constants, default=0))


def widened(ops: Sequence[Op], scope: ProgramScope) -> Iterator[Op]:
    """AutoCast has some 16-bit ops computed in fp32. The next such op takes that result as it is,
    and any other reader gets it rounded. The rest take even their scalar in 16 bits."""
    opcodes = scope.widened or {}

    def is_widened(op: Op, variable: Variable) -> bool:
        return op.opcode in opcodes.get(variable.dtype.name, ())

    uses = [(given.id, is_widened(op, given)) for op in ops for given in op.inputs]
    wanted_wide, wanted_narrow = ({key for key, how in uses if how == w} for w in (True, False))
    wide: dict[int, Variable] = {}
    for op in ops:
        has_scalar = kind_of(op).with_tensor and op.inputs[0].dtype.bits == 16
        if has_scalar and not is_widened(op, op.inputs[0]):
            op = replace(op, attributes={**op.attributes, "has_narrow_scalar": True})
        inputs = tuple(wide.get(v.id, v) if is_widened(op, v) else v for v in op.inputs)
        is_kept_wide = len(op.outputs) == 1 and op.output.id in wanted_wide
        if not (is_kept_wide and is_widened(op, op.output)) or "inplace_idx" in op.attributes:
            yield replace(op, inputs=inputs)
            continue
        result = wide[op.output.id] = replace(op.output, id=next(scope.ids), dtype=DTYPES["fp32"])
        yield replace(op, inputs=inputs, outputs=(result,))
        if op.output.id in wanted_narrow:
            yield Op(CAST, (result,), op.outputs, line=op.line)


def stored_in_pieces(ops: Sequence[Op], concats: set[int], arguments: set[int]) -> Iterator[Op]:
    """A concat that is stored becomes a store of each piece, with that piece's own valid shape."""
    pieces: dict[int, list[Op]] = {}

    def stores(op: Op, source: Variable, offset: tuple[Scalar, ...]) -> Iterator[Op]:
        if source.id not in pieces:
            yield replace(op, opcode=STORE, inputs=(source,), offset=offset)
        for piece in pieces.get(source.id, ()):
            inner = tuple(
                apply("+", a, b) if b != 0 else a for a, b in zip(offset, piece.offset, strict=True)
            )
            yield from stores(replace(op, line=op.line or piece.line), piece.inputs[0], inner)

    for op in ops:
        is_whole = op.opcode == ASSIGN and op.output.id in arguments
        if op.opcode == STORE and op.output.id in concats:
            pieces.setdefault(op.output.id, []).append(op)
            yield op
        elif (op.opcode == STORE or is_whole) and _has_tails(op.inputs[0], pieces):
            offset = op.offset or (0,) * len(op.output.tile)
            attributes = {} if is_whole else op.attributes
            yield from stores(replace(op, attributes=attributes), op.inputs[0], offset)
        else:
            for result in op.outputs:
                pieces.pop(result.id, None)
            if op.opcode == ASSIGN and op.inputs[0].id in pieces and not is_whole:
                pieces[op.output.id] = pieces[op.inputs[0].id]
            yield op


def _has_tails(variable: Variable, pieces: dict[int, list[Op]]) -> bool:
    """Whether it is a concat, and its valid shape may be more than that of its pieces."""
    sources = (piece.inputs[0] for piece in pieces.get(variable.id, ()))
    return any(given.valid != given.tile or _has_tails(given, pieces) for given in sources)
