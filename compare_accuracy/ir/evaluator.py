"""The evaluator. It runs a kernel as written, or in float64."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from ..base import progress
from ..errors import CompareError, InternalError
from ..tensors.dtypes import Array
from .arguments import as_addressed, written_places
from .computation import computation
from .functions.basic import OpContext
from .graph import CAST, Branch, Kernel, Loop, Op, Statement
from .memory import Memory
from .ops import kind_of
from .scalars import Action, State, compiled, compiled_all
from .undecoded import Undecoded, is_only_viewed, read_only
from .undefined import Undefined

Watcher: TypeAlias = Callable[[Op, State], None]
Block: TypeAlias = Callable[[], Sequence[Action]]

_FAULTS = (ArithmeticError, IndexError, ValueError)
"""What a wrong divisor, index or valid shape raises. Anything else is a fault of ours."""
_SCALAR_FAULTS = (*_FAULTS, KeyError)
"""A bound or a condition may also name the index of a loop that never ran."""


class KernelError(CompareError):
    """The kernel cannot go on, as when an index lies outside its tensor."""

    def __init__(self, statement: Statement, cause: Exception) -> None:
        if isinstance(statement, Branch):
            name, line = "A condition", None
        else:
            name = statement.opcode if isinstance(statement, Op) else "The loop"
            line = statement.line
        place = f" at {line}" if line else ""
        super().__init__(f"{name}{place} cannot be computed: {str(cause).rstrip('.')}.")


@dataclass
class Options:
    iterations: Mapping[str, Collection[int]] = field(default_factory=dict)
    """For loops that are to run only in part, by the name of their index."""
    watcher: Watcher | None = None
    """It is called after each op."""
    watched: Collection[Op] | None = None
    """Default: all."""
    max_iterations: int | None = None
    """Of all loops together, as an edited bound can be anything. Such a trial shows no progress."""
    undefined: Undefined = field(default_factory=Undefined)
    iteration_count: int = 0
    """Of all loops together, so far."""
    begun: set[Loop] = field(default_factory=set)
    """The loops that have had an iteration."""


def is_quantizing(op: Op) -> bool:
    """Such a rounding is the purpose of the code, and so a part of its exact result."""
    return op.opcode == CAST and op.output.dtype.bits <= 8


class Evaluator:
    """`rounding`, if given, are the only ops that round; all else is computed in float64."""

    def __init__(self, kernel: Kernel, rounding: Collection[Op] | None = None) -> None:
        self.kernel, self._rounding = kernel, rounding
        self._memory = Memory(kernel)
        self._written = written_places(kernel)

    def run(self, arguments: Sequence[Array], options: Options | None = None) -> None:
        """Writes to the arguments, which are as `numbers.decoded` gives them."""
        self._options = options or Options()
        self._options.iteration_count = 0
        addressed = list(map(as_addressed, self.kernel.arguments, arguments))
        state = self._arguments(addressed)
        self._options.undefined.begin(self.kernel, state)
        actions = self._block(self.kernel.body, self._options.max_iterations is None)()
        with np.errstate(all="ignore"):
            for action in actions:
                action(state)
        for ours, theirs in ((addressed[place], arguments[place]) for place in self._written):
            if not np.may_share_memory(ours, theirs):
                theirs[...] = ours[tuple(map(slice, theirs.shape))]

    def _block(self, body: Iterable[Statement], shows_progress: bool) -> Block:
        """It is prepared when it first runs, as most copies of an unrolled body never do."""

        def actions() -> Iterator[Action]:
            watcher, watched = self._options.watcher, self._options.watched
            for statement in body:
                if isinstance(statement, Loop):
                    yield self._loop(statement, shows_progress)
                elif isinstance(statement, Branch):
                    yield self._branch(statement, shows_progress)
                else:
                    yield self._guarded(statement)
                    if watcher is not None and (watched is None or statement in watched):
                        yield partial(watcher, statement)

        return cache(lambda: list(actions()))

    def _loop(self, loop: Loop, may_show_progress: bool) -> Action:
        bounds, index = compiled_all((loop.start, loop.stop, loop.step)), loop.index
        chosen, limit = self._options.iterations.get(index), self._options.max_iterations
        shows_progress = may_show_progress and not (loop.start == 0 and loop.stop == 1)
        body = self._block(loop.body, may_show_progress and not shows_progress)
        undefined = self._options.undefined

        def run(state: State) -> None:
            undefined.at = loop
            try:
                values: Sequence[int] = _indices(*bounds(state))
                if chosen is not None:
                    values = [value for value in sorted(chosen) if value in values]
                self._options.iteration_count += len(values)
                if limit is not None and self._options.iteration_count > limit:
                    raise ValueError(f"it takes the kernel past {limit} iterations")
            except _SCALAR_FAULTS as error:
                raise KernelError(loop, error) from error
            if values:
                self._options.begun.add(loop)
            for done, state[index] in enumerate(values):
                if shows_progress:
                    progress.announce("iterations", done, len(values))
                for action in body():
                    action(state)

        return run

    def _branch(self, branch: Branch, shows_progress: bool) -> Action:
        arms = [(compiled(holds), self._block(body, shows_progress)) for holds, body in branch.arms]

        def run(state: State) -> None:
            self._options.undefined.at = branch
            for holds, body in arms:
                try:
                    is_taken = holds(state)
                except _SCALAR_FAULTS as error:
                    raise KernelError(branch, error) from error
                if is_taken:
                    for action in body():
                        action(state)
                    return

        return run

    def _guarded(self, op: Op) -> Action:
        action, undefined = self._action(op), self._options.undefined

        def guarded(state: State) -> None:
            undefined.at = op
            undefined.steps += 1
            try:
                action(state)
            except _FAULTS as error:
                raise KernelError(op, error) from error
            except (KeyError, TypeError, AttributeError) as error:
                raise InternalError(f"{error!r} in {op.opcode}") from error

        return guarded

    def _action(self, op: Op) -> Action:
        rounds = self._rounding is None or op in self._rounding or is_quantizing(op)
        given = OpContext(op, is_wide=self._rounding is not None, rounds=rounds)
        given.undefined = self._options.undefined
        if (move := self._memory.action(given)) is not None:
            return move
        if kind_of(op).function is None:
            raise KernelError(op, NotImplementedError("the evaluator lacks this op"))
        return computation(given)

    def _arguments(self, arguments: Sequence[Array]) -> State:
        """Those that nothing writes to are marked read-only, which saves copies of their tiles."""
        ids = [argument.variable.id for argument in self.kernel.arguments]
        written = [arguments[place] for place in self._written]
        state: State = dict(zip(ids, arguments, strict=True))
        for key, values in zip(ids, arguments, strict=True):
            if isinstance(values, Undecoded):
                state[key] = values if is_only_viewed(self.kernel, key) else np.asarray(values)
            elif not any(np.may_share_memory(values, other) for other in written):
                state[key] = read_only(values)
        return state


def _indices(start: int, stop: int, step: int) -> range:
    """A device goes on while the index is below the end, whatever the step."""
    if step <= 0 and start < stop:
        raise ValueError(f"with a step of {step}, it never ends")
    return range(start, stop, max(1, step))
