"""The ops that read and write whole tensors: arguments, scratch and carried state."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .functions.basic import OpContext
from .graph import ALLOCATE, ASSIGN, LOAD, RESHAPE, STORE, VIEW, Kernel, Variable
from .scalars import Action, State, compiled_all
from .undefined import Span, fitted, outside

_ATOMIC = {"add": np.add, "max": np.maximum, "min": np.minimum}
_PAGED_GATHERS = ("GATHER_IN_L1", "GATHER_IN_UB")


class Memory:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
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

    def _start(self, state: State, given: OpContext, variable: Variable, shape: Shape) -> None:
        """Makes scratch that nothing has written, or enlarges it."""
        old, key = state.get(variable.id), _written_key(variable.id)
        shape = shape if old is None else tuple(map(max, shape, old.shape))
        state[variable.id] = given.undefined.unwritten(shape, given.result_type, variable)
        if old is None:
            state[key] = np.zeros(shape, bool)
        else:
            state[variable.id][tuple(map(slice, old.shape))] = old
            state[key] = fitted(state.get(key, np.ones(old.shape, bool)), shape)

    def _allocate(self, given: OpContext) -> Action:
        target, valid = given.op.output, compiled_all(given.op.output.valid)

        def allocate(state: State) -> None:
            state.pop(target.id, None)
            self._start(state, given, target, at_least_zero(valid(state)))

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
                self._start(state, given, source, shape)
            if written in state:
                state[_written_key(target)] = state[written]
                if readers and not state[written].all():
                    given.undefined.read_unwritten(state[source.id], readers[0])
            else:
                state.pop(_written_key(target), None)
            state[target] = given.undefined.fitted(state[source.id], shape, source)

        return load_argument if source.id in self._argument_ids else load

    def _view(self, given: OpContext) -> Action:
        op = given.op
        source, target = op.inputs[0], op.output.id
        offset, valid = compiled_all(op.offset), compiled_all(op.output.valid)
        written, is_shared = _written_key(source.id), "isInplace" in given

        def view(state: State) -> None:
            starts, shape = offset(state), at_least_zero(valid(state))
            place = tuple([slice(at, at + n) for at, n in zip(starts, shape, strict=True)])
            part = state[source.id][place]
            if part.shape == shape and min(starts) >= 0:
                state[target] = part.copy() if part.flags.writeable and not is_shared else part
            else:
                state[target] = overhanging(state[source.id], starts, shape)
            if written in state and not is_shared and not state[written][place].all():
                given.undefined.read_unwritten(state[source.id], op)

        def overhanging(tensor: Array, starts: Shape, shape: Shape) -> Array:
            tile, span = np.empty(shape, tensor.dtype), outside(starts, shape, tensor.shape)
            if span and tile.size:
                is_padding = span.start >= 0 and span.stop <= source.tile[span.axis]
                kind = "padding" if is_padding else "read_outside"
                tile[...] = given.undefined.value(kind, tensor.dtype, source, span)
            in_tile, in_tensor = overlap(starts, shape, tensor.shape)
            tile[in_tile] = tensor[in_tensor]
            return tile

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
        is_unordered = is_argument and given.get("parallel") and not combine
        is_unordered = is_unordered and target not in self._kernel.readers
        reached = f"reached by {id(op)}"

        def unordered(state: State, box: tuple[slice, ...], values: Array) -> Array:
            """Of two parallel stores to one place, either may be the last."""
            if reached not in state:
                state[reached] = np.zeros(state[target].shape, bool)
            is_raced = state[reached][box] & (state[target][box] != values)
            state[reached][box] = True
            if not is_raced.any():
                return values
            garbage = given.undefined.value("parallel_stores", values.dtype, op.output)
            return np.where(is_raced, garbage, values)

        def store(state: State) -> None:
            tile, tensor = state[source], state.get(target)
            if not is_argument and _needs_room(tensor, shape := at_least_zero(valid(state))):
                self._start(state, given, op.output, shape)
            tensor, starts = state[target], offset(state)
            in_tile, in_tensor = overlap(starts, tile.shape, tensor.shape)
            values = tile[in_tile]
            if values.size < tile.size:
                room = tensor.shape if is_argument else _room_of(op.output)
                if span := outside(starts, tile.shape, room):
                    given.undefined.store_outside(op.output, span)
            if is_unordered:
                values = unordered(state, in_tensor, values)
            if combine:
                values = given.rounded(combine(tensor[in_tensor], values))
                if written in state and not state[written][in_tensor].all():
                    given.undefined.read_unwritten(tensor, op)
            tensor[in_tensor] = values
            if written in state:
                state[written][in_tensor] = True

        return store

    def _assign(self, given: OpContext) -> Action:
        op = given.op
        source, target = op.inputs[0].id, op.output.id
        valid, written = compiled_all(given.op.output.valid), _written_key(target)
        is_shared = given.get("is_alias", False)
        is_exposed = target in self._stored_ids or any(
            writer.opcode == LOAD for writer in self._kernel.writers.get(source, ())
        )

        def assign(state: State) -> None:
            values = state[source]
            if not is_shared:
                values = given.undefined.fitted(values, at_least_zero(valid(state)), op.inputs[0])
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
            if not tensor.flags.c_contiguous:
                write(state)
            elif not np.may_share_memory(values, tensor):
                stored = state.get(_written_key(scratch), True)
                is_stored = np.broadcast_to(stored, values.shape).ravel()
                shared = tensor.ravel()[: values.size]
                np.copyto(shared, values.ravel()[: shared.size], where=is_stored[: shared.size])
                if shared.size == values.size:
                    state[scratch] = shared.reshape(values.shape)
                elif is_stored[shared.size :].any():
                    end = np.flatnonzero(is_stored)[-1] // math.prod(tensor.shape[1:]) + 1
                    given.undefined.at = self._kernel.writers[source][0]  # It has the line.
                    given.undefined.store_outside(op.output, Span(0, 0, int(end), len(tensor)))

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


def _room_of(scratch: Variable) -> Shape:
    """A dynamic axis grows with what is stored."""
    return tuple(sys.maxsize if length < 0 else length for length in scratch.tile)
