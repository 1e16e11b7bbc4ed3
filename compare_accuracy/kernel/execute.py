"""The evaluator. It runs a kernel as written, with some statements changed, or in float64."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..base import progress
from ..dumps.opcodes import CAST, RESHAPE, STORE, VIEW
from ..errors import CompareError
from ..report import SourceLine, location
from ..tensors.boxes import Shape
from ..tensors.dtypes import Array
from .functions import Given, fitted
from .graph import ALLOCATE, ASSIGN, LOAD, Branch, Kernel, Loop, Op, Statement, Variable
from .numbers import held_as, nearest
from .ops import Group, kind_of
from .scalars import Scalar, State, apply, compiled, compiled_all

Action: TypeAlias = Callable[[State], None]
Watcher: TypeAlias = Callable[[Op, State], None]
Changes: TypeAlias = Mapping[Statement, Sequence[Statement]]
"""What runs in place of each of these statements."""

_FAULTS = (ArithmeticError, LookupError, ValueError, TypeError)


class KernelError(CompareError):
    """The kernel cannot go on, as when an index lies outside its tensor."""

    def __init__(self, statement: Op | Loop, cause: Exception) -> None:
        name = statement.opcode if isinstance(statement, Op) else "The loop"
        place = f" at {location(SourceLine(*statement.line))}" if statement.line else ""
        super().__init__(f"{name}{place} cannot be computed: {str(cause).rstrip('.')}.")
        self.statement = statement


@dataclass
class Options:
    changes: Changes = field(default_factory=dict)
    iterations: Mapping[str, Collection[int]] = field(default_factory=dict)
    """For loops that are to run only in part, by the name of their index."""
    watcher: Watcher | None = None
    """It is called after each op."""
    watched: Collection[Op] | None = None
    """Default: all."""
    max_iterations: int | None = None
    """Of any one loop. A changed bound can be anything."""


def is_quantizing(op: Op) -> bool:
    """Such a rounding is the purpose of the code, and so a part of its exact result."""
    return op.opcode == CAST and op.output.dtype.bits <= 8


class Evaluator:
    """`rounding`, if given, are the only ops that round; all else is computed in float64."""

    def __init__(
        self, kernel: Kernel, rounding: Collection[Op] | None = None, *, garbage: float = 0
    ) -> None:
        self.kernel, self._rounding, self._garbage = kernel, rounding, garbage
        self.unwritten_reads: dict[Op, Variable] = {}
        """The ops that read scratch which nothing had written, and so got `garbage`."""
        self._actions: dict[tuple[Op, bool], Action] = {}
        self._argument_ids = {argument.variable.id for argument in kernel.arguments}
        self._stored_ids = {op.output.id for op in kernel.ops if op.opcode == STORE}

    def run(self, arguments: Sequence[Array], options: Options | None = None) -> None:
        """Writes to the arguments, which are as `numbers.decoded` gives them."""
        options = options or Options()
        ids = (argument.variable.id for argument in self.kernel.arguments)
        state: State = dict(zip(ids, arguments, strict=True))
        self._options, self._loose = options, self._loose_ids(options.changes)
        self._shows_progress = not options.changes
        actions = self._block(self.kernel.body)
        with np.errstate(all="ignore"):
            for action in actions:
                action(state)

    def _loose_ids(self, changes: Changes) -> set[int]:
        """After a change, the valid shapes that the compiler worked out no longer hold."""
        pending = [old for old in changes if isinstance(old, Op) and old.opcode != STORE]
        ids = {variable.id for op in pending for variable in op.outputs}
        for op in pending:
            for reader in (r for v in op.outputs for r in self.kernel.readers.get(v.id, ())):
                if reader.opcode not in (STORE, ASSIGN) and reader.outputs:
                    pending += [reader] if reader.output.id not in ids else []
                    ids.update(variable.id for variable in reader.outputs)
        return ids

    def _block(self, body: Iterable[Statement]) -> list[Action]:
        actions, options = [], self._options
        for old in body:
            for statement in options.changes.get(old, (old,)):
                if isinstance(statement, Loop):
                    actions.append(self._loop(statement))
                elif isinstance(statement, Branch):
                    actions.append(self._branch(statement))
                else:
                    actions.append(self._cached(statement, is_new=statement is not old))
                    if options.watcher and (options.watched is None or old in options.watched):
                        actions.append(_bound(options.watcher, statement))
        return actions

    def _loop(self, loop: Loop) -> Action:
        bounds, index = compiled_all((loop.start, loop.stop, loop.step)), loop.index
        chosen, limit = self._options.iterations.get(index), self._options.max_iterations
        shows_progress = self._shows_progress and not (loop.start == 0 and loop.stop == 1)
        outer, self._shows_progress = self._shows_progress, self._shows_progress > shows_progress
        body = self._block(loop.body)
        self._shows_progress = outer

        def run(state: State) -> None:
            try:
                values: Sequence[int] = range(*bounds(state))
                if limit is not None and len(values) > limit:
                    raise ValueError(f"it runs {len(values)} times")
            except _FAULTS as error:
                raise KernelError(loop, error) from error
            if chosen is not None:
                values = [value for value in sorted(chosen) if value in values]
            for done, state[index] in enumerate(values):
                if shows_progress:
                    progress.announce("iterations", done, len(values))
                for action in body:
                    action(state)

        return run

    def _branch(self, branch: Branch) -> Action:
        arms = [(compiled(arm.condition), self._block(arm.body)) for arm in branch.arms]

        def run(state: State) -> None:
            for holds, body in arms:
                if holds(state):
                    for action in body:
                        action(state)
                    return

        return run

    def _cached(self, op: Op, *, is_new: bool) -> Action:
        is_loose = is_new or any(variable.id in self._loose for variable in op.inputs)
        if (action := self._actions.get((op, is_loose))) is None:
            action = _naming_faults(op, self._action(op, is_loose))
            if not is_new:
                self._actions[op, is_loose] = action
        return action

    def _action(self, op: Op, is_loose: bool) -> Action:
        if op.opcode == VIEW:
            return self._view(op)
        if op.opcode == STORE:
            return self._store(op)
        if op.opcode == LOAD:
            return self._load(op)
        if op.opcode == ASSIGN:
            return self._assign(op)
        if op.opcode == ALLOCATE:
            target, shape = op.output.id, compiled_all(op.output.valid)
            numbers = self._numbers(op.output)
            return lambda state: state.__setitem__(target, np.zeros(shape(state), numbers))
        return self._computation(op, is_loose)

    def _numbers(self, variable: Variable) -> np.dtype[Any]:
        is_wide = self._rounding is not None and variable.dtype.kind == "float"
        return np.dtype("f8") if is_wide else held_as(variable.dtype)

    def _unset(self, variable: Variable, shape: Shape) -> Array:
        return np.full(shape, self._garbage).astype(self._numbers(variable))

    def _load(self, op: Op) -> Action:
        source, target, valid = op.inputs[0], op.output.id, compiled_all(op.output.valid)
        written = _written_key(source.id)

        def load(state: State) -> None:
            if source.id not in state:
                state[source.id] = self._unset(source, valid(state))
                state[written] = np.zeros(valid(state), bool)
            if written in state:
                state[_written_key(target)] = state[written]
                if is_read_whole and not state[written].all():
                    self.unwritten_reads.setdefault(readers[0], source)
            values = state[source.id]
            state[target] = values if is_argument else fitted(values, valid(state))

        readers = [r for r in self.kernel.readers.get(target, ()) if r.opcode != VIEW]
        is_read_whole, is_argument = bool(readers), source.id in self._argument_ids
        return load

    def _view(self, op: Op) -> Action:
        source, target = op.inputs[0], op.output.id
        offset, valid = compiled_all(op.offset), compiled_all(_within_tile(op.output))
        written = _written_key(source.id)

        def view(state: State) -> None:
            starts, shape = offset(state), valid(state)
            if min(shape) < 0:
                shape = tuple(max(0, length) for length in shape)
            place = tuple([slice(at, at + n) for at, n in zip(starts, shape, strict=True)])
            part = state[source.id][place]
            if part.shape == shape and min(starts) >= 0:
                state[target] = part.copy()
            else:
                state[target] = np.zeros(shape, part.dtype)
                in_tile, in_tensor = overlap(starts, shape, state[source.id].shape)
                state[target][in_tile] = state[source.id][in_tensor]
            if written in state and not state[written][place].all():
                self.unwritten_reads.setdefault(op, source)

        return view

    def _store(self, op: Op) -> Action:
        source, target = op.inputs[0].id, op.output
        offset, valid = compiled_all(op.offset), compiled_all(target.valid)
        written = _written_key(target.id)
        combine = {"add": np.add, "max": np.maximum, "min": np.minimum}.get(
            op.attributes.get("atomic", "")
        )
        rounded = self._rounded(op, target)

        def store(state: State) -> None:
            if target.id not in state:
                state[target.id] = self._unset(target, valid(state))
                state[written] = np.zeros(valid(state), bool)
            tile, tensor = state[source], state[target.id]
            in_tile, in_tensor = overlap(offset(state), tile.shape, tensor.shape)
            values = tile[in_tile]
            tensor[in_tensor] = rounded(combine(tensor[in_tensor], values)) if combine else values
            if written in state:
                state[written][in_tensor] = True

        return store

    def _assign(self, op: Op) -> Action:
        source, target, valid = op.inputs[0].id, op.output.id, compiled_all(op.output.valid)
        written = _written_key(target)
        is_shared = op.attributes.get("is_alias", False)
        is_copied = not is_shared and (
            target in self._stored_ids
            or any(writer.opcode == LOAD for writer in self.kernel.writers.get(source, ()))
        )

        def assign(state: State) -> None:
            values = state[source] if is_shared else fitted(state[source], valid(state))
            state[target] = values.copy() if is_copied else values
            state.pop(written, None)

        def write(state: State) -> None:
            values, tensor = state[source], state[target]
            if values.ndim != tensor.ndim:
                values = values.reshape(tensor.shape)
            in_tile, in_tensor = overlap((0,) * tensor.ndim, values.shape, tensor.shape)
            tensor[in_tensor] = values[in_tile]

        return write if target in self._argument_ids else assign

    def _rounds(self, op: Op) -> bool:
        return self._rounding is None or op in self._rounding or is_quantizing(op)

    def _rounded(self, op: Op, variable: Variable) -> Callable[[Array], Array]:
        dtype, numbers = variable.dtype, self._numbers(variable)
        is_exact = dtype.kind != "float" or dtype.bits >= 8 * numbers.itemsize
        is_moved = kind_of(op).group is Group.MOVEMENT and op.opcode != STORE
        if is_exact or is_moved or not self._rounds(op):
            return lambda values: np.asarray(values, numbers)
        return lambda values: np.asarray(nearest(values, dtype), numbers)

    def _computation(self, op: Op, is_loose: bool) -> Action:
        kind = kind_of(op)
        if (function := kind.function) is None:
            raise KernelError(op, NotImplementedError("the evaluator lacks this op"))
        given = Given(op, is_wide=self._rounding is not None, rounds=self._rounds(op))
        sources = [variable.id for variable in op.inputs]
        results = [(v.id, self._rounded(op, v), compiled_all(v.valid)) for v in op.outputs]
        scalars = {
            name: compiled_all(value) if type(value) is tuple else compiled(value)  # type: ignore[arg-type]
            for name, value in op.scalars.items()
        }
        is_elementwise = kind.group is Group.ELEMENTWISE

        if is_elementwise and not is_loose and not scalars and _keeps_its_shape(op):
            target, rounded, _ = results[0]

            def compute_plainly(state: State) -> None:
                state[target] = rounded(function(given, *[state[source] for source in sources]))

            return compute_plainly

        def compute(state: State) -> None:
            operands = [state[source] for source in sources]
            given.update({name: value(state) for name, value in scalars.items()})
            given.shape = _at_least_zero(results[0][2](state)) if results else ()
            if is_elementwise and (not is_loose or not _broadcast(operands)):
                shape = _common_shape(op, operands) if is_loose else given.shape
                operands = [
                    _to_shape(x, v, shape) for x, v in zip(operands, op.inputs, strict=True)
                ]
            elif is_loose and op.opcode == RESHAPE:
                given.shape = _regrouped(operands[0].size, given.shape)
            values = function(given, *operands)
            values = values if isinstance(values, tuple) else (values,)
            for (target, rounded, valid), result in zip(results, values, strict=False):
                result = rounded(result)
                is_kept = is_loose and op.opcode != RESHAPE
                shape = given.shape if target == op.output.id else _at_least_zero(valid(state))
                state[target] = result if is_kept else fitted(result, shape)

        return compute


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


def _bound(watcher: Watcher, op: Op) -> Action:
    return lambda state: watcher(op, state)


def _naming_faults(op: Op, action: Action) -> Action:
    def guarded(state: State) -> None:
        try:
            action(state)
        except _FAULTS as error:
            raise KernelError(op, error) from error

    return guarded


def _written_key(variable: int) -> int:
    """Under this key, the state holds which elements of a scratch tensor have been written."""
    return ~variable


def _within_tile(variable: Variable) -> tuple[Scalar, ...]:
    axes = zip(variable.valid, variable.tile, strict=True)
    return tuple(valid if tile < 0 else apply("min", valid, tile) for valid, tile in axes)


def _at_least_zero(shape: Shape) -> Shape:
    return shape if min(shape, default=0) >= 0 else tuple(max(0, length) for length in shape)


def _keeps_its_shape(op: Op) -> bool:
    """Whether numpy's broadcasting gives the valid shape that the compiler worked out."""
    valid = op.output.valid
    return all(
        len(given.valid) == len(valid)
        and all(
            ours == theirs or (tile == 1 and ours == 1)
            for ours, theirs, tile in zip(given.valid, valid, given.tile, strict=True)
        )
        for given in op.inputs
    ) and all(any(given.valid[at] == n for given in op.inputs) for at, n in enumerate(valid))


def _to_shape(values: Array, variable: Variable, shape: Shape) -> Array:
    """But for the axes along which it is broadcast."""
    if not values.ndim == len(variable.tile) <= len(shape):
        return values
    axes = zip(variable.tile, shape[len(shape) - values.ndim :], strict=True)
    return fitted(values, tuple(min(1, n) if tile == 1 else n for tile, n in axes))


def _broadcast(operands: Sequence[Array]) -> bool:
    shapes = [operand.shape[::-1] for operand in operands]
    return all(len(set(lengths) - {1}) <= 1 for lengths in zip(*shapes, strict=False))


def _common_shape(op: Op, operands: Sequence[Array]) -> Shape:
    """As in PyPTO, the first operand that is not broadcast along an axis decides its length."""
    pairs = list(zip(op.inputs, operands, strict=True))
    return tuple(
        next((x.shape[at] for given, x in pairs if given.tile[at] != 1), 1)
        for at in range(operands[0].ndim)
    )


def _regrouped(size: int, shape: Shape) -> Shape:
    """The first long axis takes up a change in the number of elements."""
    for at, length in enumerate(shape):
        others = int(np.prod(shape[:at] + shape[at + 1 :]))
        if length > 1 and others and size % others == 0:
            return (*shape[:at], size // others, *shape[at + 1 :])
    return shape
