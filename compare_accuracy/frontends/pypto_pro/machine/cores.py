"""Runs all the cores of a launch, each as far as it can go, until all have ended or none can."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ....base.facts import Fact, fact
from ....errors import CompareError
from ....tensors.dtypes import Array
from .accesses import Accesses
from .memory import Buffer, Region
from .pipes import PIPES, Call, Channel, Instruction, Iteration, Pipe, Signal

CUBE, VECTOR = "cube", "vector"
_KIB = {"Vec": 256, "Mat": 512, "Left": 64, "Right": 64, "Acc": 256, "Shared": 3}
_OTHER_KIB = 64
_SLICE, _SLICE_AHEAD = 20_000, 64
_FOLLOWING = ("mutex", "barrier")
"""A pipe waits for these only because another pipe stands still."""

Step: TypeAlias = Callable[["Core"], int | None]
"""Gives the place of the next step, unless that simply follows."""


class Core:
    def __init__(self, machine: "Machine", kind: str, block: int, subblock: int) -> None:
        self.machine, self.kind, self.block, self.subblock = machine, kind, block, subblock
        self.number = len(machine.cores)
        self.subblocks = machine.subblocks if kind == VECTOR else 1
        self.rank = block * self.subblocks + subblock
        """Among the cores of its kind."""
        name, first = (kind, self.rank), self.number * len(PIPES)
        shared = machine.channels, machine.accesses
        self.pipes = {
            pipe: Pipe(pipe, name, (first + at, machine.pipe_count), *shared)
            for at, pipe in enumerate(PIPES)
        }
        self.scalar = self.pipes["S"]
        self.variables: dict[str, Any] = {}
        self.state: dict[Any, Any] = {}
        """What ops keep from one to the next."""
        self.counts: Counter[Any] = Counter()
        self.iteration: Iteration = ()
        self.steps: Sequence[Step] = ()
        self._buffers: dict[str, Buffer] = {}
        self._next, self._is_held = 0, False
        self._issued: Array | None = None

    def buffer(self, space: str) -> Buffer:
        if space not in self._buffers:
            size = _KIB.get(space, _OTHER_KIB) << 10
            self._buffers[space] = Buffer(space, np.zeros(size, "u1"), np.zeros(size, "u1"))
        return self._buffers[space]

    def partners(self, kind: str) -> list["Core"]:
        """The cores of that kind in its block."""
        return self.machine.blocks.get((self.block, kind), [])

    def issue(
        self,
        name: str,
        call: Call,
        action: Callable[..., None],
        *arguments: Any,
        gate: Channel | None = None,
    ) -> None:
        """The action gets the pipe, and then the arguments."""
        if (pipe := self.pipes[name]) is self.scalar:
            self._issued = None
        elif self._issued is None:
            self._issued = self.scalar.published()
        number = next(self.machine.numbers)
        pipe.queue.append(
            Instruction(call, self.iteration, self._issued, gate, action, arguments, number)
        )
        if not pipe.drain():
            self._is_held = True

    def scalar_at(self, call: Call) -> Pipe:
        """For an access that is made at once: a core takes no step while this pipe waits."""
        self.scalar.call, self.scalar.iteration, self._issued = call, self.iteration, None
        return self.scalar

    def wait(self, pipe: str, call: Call, channel: Channel) -> None:
        self.issue(pipe, call, Pipe.take, channel, gate=channel)

    def signal(self, pipe: str, call: Call, *channels: Channel) -> None:
        self.issue(pipe, call, Pipe.signal, *channels)

    def fits(self, call: Call, pipe: str, region: Region) -> bool:
        """Whether it lies within its memory. If not, that is a fault."""
        size = region.buffer.content.size
        if region.is_empty or (region.address >= 0 and region.end <= size):
            return True
        self.outside(call, pipe, region.owner.name, (None, region.address, region.end, size))
        return False

    def outside(self, call: Call, pipe: str, name: str, span: Sequence[int | None]) -> None:
        """`span` has an axis, a start, a stop and a length. With no axis, they are in bytes."""
        if call not in self.machine.outside:
            side = self.pipes[pipe].described(call, self.iteration) | {"name": name}
            self.machine.outside[call] = fact("outside", sides=[side], span=list(span))

    @property
    def has_ended(self) -> bool:
        return self._next >= len(self.steps) and not self._is_held

    def advance(self, *, runs_ahead: bool) -> bool:
        """Says whether anything has run. A device issues on while a pipe waits. We do so only
        where no core can move otherwise, which keeps the queues short."""
        has_moved = False
        if self._is_held:
            has_moved = sum(pipe.drain() for pipe in self.pipes.values()) > 0
            self._is_held = any(pipe.queue for pipe in self.pipes.values())
        steps, at, held, count = self.steps, self._next, self.scalar.queue, 0
        limit, end = _SLICE_AHEAD if runs_ahead else _SLICE, len(steps)
        while at < end and count < limit and not (self._is_held and (held or not runs_ahead)):
            at = at + 1 if (jump := steps[at](self)) is None else jump
            count += 1
        self._next = at
        self.machine.count_steps(count)
        return has_moved or count > 0


class Machine:
    def __init__(
        self,
        sides: Mapping[str, Sequence[Step]],
        blocks: int,
        accesses: Accesses,
        max_steps: int | None = None,
    ) -> None:
        """`sides` has the steps for each kind of core that the kernel runs on."""
        self.accesses, self.block_count, self._max_steps = accesses, blocks, max_steps
        self.subblocks = 2 if len(sides) == 2 else 1
        team = [(kind, n) for kind in sides for n in range(self.subblocks if kind == VECTOR else 1)]
        self.pipe_count = blocks * len(team) * len(PIPES)
        self.channels: dict[Channel, deque[Signal]] = {}
        self.outside: dict[Call, Fact] = {}
        self.functions: Mapping[str, Any] = {}
        self.numbers, self.steps = itertools.count(), 0
        self.cores: list[Core] = []
        self.blocks: dict[tuple[int, str], list[Core]] = {}
        for block, (kind, subblock) in itertools.product(range(blocks), team):
            self.cores.append(core := Core(self, kind, block, subblock))
            self.blocks.setdefault((block, kind), []).append(core)
            core.steps = sides[kind]

    def run(self) -> None:
        live, runs_ahead = self.cores, False
        while live := [core for core in live if not core.has_ended]:
            has_moved = sum(core.advance(runs_ahead=runs_ahead) for core in live) > 0
            if runs_ahead and not has_moved:
                return
            runs_ahead = not has_moved

    def count_steps(self, count: int) -> None:
        self.steps += count
        if self._max_steps is not None and self.steps > self._max_steps:
            raise CompareError("it runs for too long")

    def faults(self) -> list[Fact]:
        """One of an earlier kind often causes those of the later kinds."""
        return [*self._deadlock(), *self.outside.values(), *self.accesses.races.values()]

    def unawaited(self) -> list[dict[str, Any]]:
        """The ops whose flags are still set."""
        found: dict[Call, dict[str, Any]] = {}
        for channel, signals in self.channels.items():
            for _, pipe, call, iteration in signals if channel.kind in ("flag", "cores") else ():
                found.setdefault(call, _described(pipe, call, iteration, channel))
        return list(found.values())

    def _deadlock(self) -> Iterator[Fact]:
        """The waits that hold up the others; or all, if they hold up each other."""
        held = [(p, p.queue[0]) for core in self.cores for p in core.pipes.values() if p.queue]
        waits = [(pipe, first, first.gate) for pipe, first in held if first.gate]
        causes = [wait for wait in waits if wait[2].kind not in _FOLLOWING] or waits
        queued = (later for pipe, _ in held for later in pipe.queue if later.action is Pipe.signal)
        coming = {channel for later in queued for channel in later.arguments}
        causes = [wait for wait in causes if wait[2] not in coming] or causes
        sides: dict[Call, dict[str, Any]] = {}
        for pipe, first, gate in sorted(causes, key=lambda wait: wait[1].number):
            sides.setdefault(first.call, _described(pipe, first.call, first.iteration, gate))
        if sides:
            yield fact("deadlock", sides=list(sides.values()))


def _described(pipe: Pipe, call: Call, iteration: Iteration, channel: Channel) -> dict[str, Any]:
    source = call.options.get("set_pipe")
    signal = fact(f"{channel.kind}_signal", source=source, event=channel.event)
    return pipe.described(call, iteration) | {"signal": signal, "options": dict(call.options)}
