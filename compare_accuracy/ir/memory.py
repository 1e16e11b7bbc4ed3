"""The ops that read and write whole tensors: arguments, scratch and carried state."""

from collections.abc import Sequence

import numpy as np

from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .functions.basic import OpContext, fitted
from .graph import ALLOCATE, ASSIGN, LOAD, RESHAPE, STORE, VIEW, Kernel, Op, Variable
from .scalars import Action, Scalar, State, apply, compiled_all

_ATOMIC = {"add": np.add, "max": np.maximum, "min": np.minimum}
_PAGED_GATHERS = ("GATHER_IN_L1", "GATHER_IN_UB")


class Memory:
    def __init__(self, kernel: Kernel, garbage: float) -> None:
        self._kernel, self._garbage = kernel, garbage
        self.unwritten_reads: dict[Op, Variable] = {}
        self._argument_ids = {argument.variable.id for argument in kernel.arguments}
        self._stored_ids = {op.output.id for op in kernel.ops if op.opcode == STORE}

    def action(self, given: OpContext) -> Action | None:
        """None for an op that computes."""
        makers = {
            LOAD: self._load,
            VIEW: self._view,
            STORE: self._store,
            ASSIGN: self._assign,
            ALLOCATE: self._allocate,
        }
        return makers[given.op.opcode](given) if given.op.opcode in makers else None

    def _start(self, state: State, given: OpContext, variable: int, shape: Shape) -> None:
        """Makes scratch that nothing has written, or enlarges it."""
        old = state.get(variable)
        if old is None:
            garbage = np.asarray(self._garbage).astype(given.result_type)
            state[variable] = np.full(shape, garbage)
            state[_written_key(variable)] = np.zeros(shape, bool)
            return
        shape = tuple(map(max, shape, old.shape))
        for key in {variable, _written_key(variable)} & state.keys():
            dtype = given.result_type if key == variable else bool
            state[key] = fitted(state[key], shape).astype(dtype)

    def _allocate(self, given: OpContext) -> Action:
        target, valid = given.op.output.id, compiled_all(given.op.output.valid)

        def allocate(state: State) -> None:
            if given.get("is_scratch"):
                state.pop(target, None)
                self._start(state, given, target, at_least_zero(valid(state)))
            else:
                state[target] = np.zeros(at_least_zero(valid(state)), given.result_type)

        return allocate

    def _load(self, given: OpContext) -> Action:
        source, target = given.op.inputs[0], given.op.output.id
        valid, written = compiled_all(given.op.output.valid), _written_key(source.id)
        readers = [
            op
            for op in self._kernel.readers.get(target, ())
            if op.opcode != VIEW and "isInplace" not in op.attributes
        ]

        def load_argument(state: State) -> None:
            state[target] = state[source.id]

        def load(state: State) -> None:
            shape = at_least_zero(valid(state))
            if source.id not in state:
                self._start(state, given, source.id, shape)
            if written in state:
                state[_written_key(target)] = state[written]
                if readers and not state[written].all():
                    self.unwritten_reads.setdefault(readers[0], source)
            else:
                state.pop(_written_key(target), None)
            state[target] = fitted(state[source.id], shape)

        return load_argument if source.id in self._argument_ids else load

    def _view(self, given: OpContext) -> Action:
        op = given.op
        source, target = op.inputs[0], op.output.id
        offset, valid = compiled_all(op.offset), compiled_all(_within_tile(op.output))
        written, is_shared = _written_key(source.id), "isInplace" in given

        def view(state: State) -> None:
            starts, shape = offset(state), at_least_zero(valid(state))
            place = tuple([slice(at, at + n) for at, n in zip(starts, shape, strict=True)])
            part = state[source.id][place]
            if part.shape == shape and min(starts) >= 0:
                state[target] = part.copy() if part.flags.writeable and not is_shared else part
            else:
                state[target] = np.zeros(shape, part.dtype)
                in_tile, in_tensor = overlap(starts, shape, state[source.id].shape)
                state[target][in_tile] = state[source.id][in_tensor]
            if written in state and not is_shared and not state[written][place].all():
                self.unwritten_reads.setdefault(op, source)

        def rows_from(state: State) -> None:
            """A paged gather takes only an address from its view, and reads past its end."""
            row, column = offset(state)
            state[target] = state[source.id][row:, column : column + op.output.tile[-1]]

        readers = self._kernel.readers.get(target, ())
        is_paged = (r.opcode in _PAGED_GATHERS and r.inputs[0].id == target for r in readers)
        return rows_from if readers and all(is_paged) else view

    def _store(self, given: OpContext) -> Action:
        op = given.op
        source, target = op.inputs[0].id, op.output.id
        offset, valid = compiled_all(op.offset), compiled_all(op.output.valid)
        written, combine = _written_key(target), _ATOMIC.get(given.get("atomic", ""))
        is_argument = target in self._argument_ids

        def store(state: State) -> None:
            tile, tensor = state[source], state.get(target)
            if not is_argument and _needs_room(tensor, shape := at_least_zero(valid(state))):
                self._start(state, given, target, shape)
            tensor = state[target]
            in_tile, in_tensor = overlap(offset(state), tile.shape, tensor.shape)
            values = tile[in_tile]
            if combine:
                values = given.rounded(combine(tensor[in_tensor], values))
                if written in state and not state[written][in_tensor].all():
                    self.unwritten_reads.setdefault(op, op.output)
            tensor[in_tensor] = values
            if written in state:
                state[written][in_tensor] = True

        return store

    def _assign(self, given: OpContext) -> Action:
        source, target = given.op.inputs[0].id, given.op.output.id
        valid, written = compiled_all(given.op.output.valid), _written_key(target)
        is_shared = given.get("is_alias", False)
        is_exposed = target in self._stored_ids or any(
            writer.opcode == LOAD for writer in self._kernel.writers.get(source, ())
        )

        def assign(state: State) -> None:
            values = state[source]
            if not is_shared:
                values = fitted(values, at_least_zero(valid(state)))
                is_copied = is_exposed or not values.flags.writeable
                values = values.astype(given.result_type, copy=is_copied)
            state[target] = values
            state.pop(written, None)

        def write(state: State) -> None:
            values, tensor = state[source], state[target]
            if values.ndim != tensor.ndim:
                values = values.reshape(tensor.shape)
            in_tile, in_tensor = overlap((0,) * tensor.ndim, values.shape, tensor.shape)
            tensor[in_tensor] = values[in_tile]

        def merge(state: State) -> None:
            """An argument takes scratch under another shape, and from then on they are one."""
            values, tensor = state[scratch], state[target]
            if values.size != tensor.size or not tensor.flags.c_contiguous:
                write(state)
            elif not np.may_share_memory(values, tensor):
                state[scratch] = tensor.reshape(values.shape)
                np.copyto(state[scratch], values, where=state.get(_written_key(scratch), True))

        if target not in self._argument_ids:
            return assign
        scratch = self._reshaped_from(source)
        return merge if is_shared and scratch in self._stored_ids - self._argument_ids else write

    def _reshaped_from(self, variable: int) -> int:
        while len(writers := self._kernel.writers.get(variable, [])) == 1:
            op = writers[0]
            if not (op.opcode == LOAD or (op.opcode == RESHAPE and "isInplace" in op.attributes)):
                break
            variable = op.inputs[0].id
        return variable


def overlap(
    starts: Sequence[int], tile: Shape, tensor: Shape
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The part that a tile at this offset shares with a tensor, in the terms of each."""
    in_tile, in_tensor = [], []
    for start, length, limit in zip(starts, tile, tensor, strict=True):
        first = max(start, 0)
        last = max(first, min(start + length, limit))
        in_tile.append(slice(first - start, last - start))
        in_tensor.append(slice(first, last))
    return tuple(in_tile), tuple(in_tensor)


def at_least_zero(shape: Shape) -> Shape:
    return shape if min(shape, default=0) >= 0 else tuple(max(0, length) for length in shape)


def _needs_room(tensor: Array | None, shape: Shape) -> bool:
    if tensor is None or not tensor.flags.writeable:
        return True
    return tensor.shape != shape and any(map(int.__gt__, shape, tensor.shape))


def _written_key(variable: int) -> int:
    """Under this key, the state holds which elements of a scratch tensor have been written."""
    return ~variable


def _within_tile(variable: Variable) -> tuple[Scalar, ...]:
    axes = zip(variable.valid, variable.tile, strict=True)
    return tuple(valid if tile < 0 else apply("min", valid, tile) for valid, tile in axes)
