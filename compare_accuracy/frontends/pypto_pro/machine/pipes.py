"""A pipe runs the ops that its core issues to it, in order, and stands still at a wait.

Its clock says how far each other pipe is known to have come. A signal carries the clock of the
pipe that sets it, and the k-th wait takes the k-th signal, so the order is that of any schedule.
"""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....source.lines import Line
from ....tensors.dtypes import Array
from .accesses import Accesses
from .memory import Region
from .values import bits_of, values_of

PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
Iteration: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(eq=False)
class Call:
    """An op where it stands in the kernel."""

    name: str
    line: Line | None = None
    callers: Sequence[Line] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    type: Mapping[str, Any] = field(default_factory=dict)
    target: str = ""
    """The variable that gets its result."""


class Channel(NamedTuple):
    """Holds signals until they are waited for."""

    kind: str
    core: int
    """That waits."""
    source: Hashable
    event: int


class Signal(NamedTuple):
    clock: Array
    pipe: "Pipe"
    call: Call
    iteration: Iteration


class Instruction(NamedTuple):
    call: Call
    iteration: Iteration
    issued: Array | None
    """The clock of the scalar pipe."""
    gate: Channel | None
    """It can start once this has a signal."""
    action: Callable[..., None]
    arguments: Sequence[Any]
    number: int


class Pipe:
    def __init__(
        self,
        name: str,
        core: tuple[str, int],
        clocks: tuple[int, int],
        channels: dict[Channel, deque[Signal]],
        accesses: Accesses,
    ) -> None:
        """`core` is a kind and a number. `clocks` is its place in a clock, and a clock's length."""
        self.name, self.core, self.index = name, core, clocks[0]
        self._channels, self._accesses = channels, accesses
        self.clock = np.zeros(clocks[1], "i4")
        self.clock[self.index] = self.time = 1
        self.queue: deque[Instruction] = deque()
        self.call = Call("")
        self.iteration: Iteration = ()
        self._issued: Array | None = None

    def drain(self) -> bool:
        """Says whether it has run anything."""
        queue, count = self.queue, len(self.queue)
        while queue and (queue[0].gate is None or queue[0].gate in self._channels):
            self.call, self.iteration, issued, _, action, arguments, _ = queue.popleft()
            if issued is not None and issued is not self._issued:
                np.maximum(self.clock, issued, out=self.clock)
                self._issued = issued
            action(self, *arguments)
        return len(queue) < count

    def published(self) -> Array:
        """Its clock so far. What it does from now on is not in it."""
        clock = self.clock.copy()
        self.clock[self.index] = self.time = self.time + 1
        return clock

    def signal(self, *channels: Channel) -> None:
        signal = Signal(self.published(), self, self.call, self.iteration)
        for channel in channels:
            self._channels.setdefault(channel, deque()).append(signal)

    def look(self, channel: Channel) -> None:
        """Leaves the signal for later waits."""
        np.maximum(self.clock, self._channels[channel][0].clock, out=self.clock)

    def take(self, channel: Channel) -> None:
        self.look(channel)
        (signals := self._channels[channel]).popleft()
        if not signals:
            del self._channels[channel]

    def read_bits(self, region: Region) -> Array:
        return self._accesses.read(self, region)

    def write_bits(self, region: Region, bits: Array) -> None:
        self._accesses.write(self, region, bits)

    def read(self, region: Region) -> Array:
        return values_of(self._accesses.read(self, region), region.dtype)

    def write(self, region: Region, values: Any) -> None:
        self._accesses.write(self, region, bits_of(values, region.dtype))

    def add(self, region: Region, values: Array) -> None:
        """Atomically."""
        if not region.is_empty:
            old, dtype = values_of(region.get(region.buffer.content), region.dtype), region.dtype
            bits = bits_of(old + values_of(bits_of(values, dtype), dtype), dtype)
            self._accesses.write(self, region, bits, "adds to")

    def described(self, call: Call, iteration: Iteration) -> dict[str, Any]:
        where = {"place": call.line, "callers": list(call.callers), "iteration": list(iteration)}
        return {"op": call.name.rpartition(".")[2], "pipe": self.name, "core": self.core, **where}
