"""Runs a kernel, or an edit of it, on the arguments of a recorded call."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from .. import frontends
from ..frontends.pypto.program.loader import EXTRAS
from ..ir.arguments import Passed, held, written_places
from ..ir.evaluator import Evaluator, Options
from ..ir.graph import Kernel, Op
from ..ir.simulation import Simulator
from ..reference.recording import Recording
from ..tensors.dtypes import Array


class Runner:
    def __init__(self, recording: Recording, number: int) -> None:
        self._recording, self.number, self.call = recording, number, recording.calls[number]
        self._inputs: list[Array] = []

    @cached_property
    def program(self) -> Any:
        return self._recording.program(self.call)

    @cached_property
    def kernel(self) -> Kernel | None:
        """As PyPTO compiled it. None if its interpreter ran the call, or a simulator."""
        has_graph = self.call.program and not self.call.is_simulated
        return frontends.load(self.program) if has_graph else None

    @cached_property
    def simulator(self) -> Simulator | None:
        return frontends.simulator(self.program) if self.call.is_simulated else None

    @cached_property
    def dynamic_axes(self) -> list[Sequence[int]]:
        """Of each argument, as far as they are known."""
        if not self.kernel:
            return [() for _ in self.call.arguments]
        return [given.get("dynamic", ()) for given in self.program[EXTRAS]["arguments"]]

    @cached_property
    def passed(self) -> list[Passed]:
        return [
            Passed(
                self._recording.stored(given.before),
                given.ref.node if given.ref else -place,
                given.ref.offset * given.before.dtype.stored.itemsize
                if given.ref and given.before
                else 0,
                given.is_unset,
            )
            for place, given in enumerate(self.call.arguments)
        ]

    def arguments(self, kernel: Kernel, *, is_wide: bool = False) -> list[Array]:
        """As they were before the call. The kernel may write to them."""
        written, memories = written_places(kernel), [given.memory for given in self.passed]
        if any(memories.count(memories[place]) > 1 for place in written):
            return held(kernel, self.passed, is_wide=is_wide)
        self._inputs = self._inputs or held(kernel, self.passed)
        return [
            x.astype("f8" if is_wide and x.dtype.kind == "f" else x.dtype)
            if place in written
            else x
            for place, x in enumerate(self._inputs)
        ]

    def run(
        self,
        kernel: Kernel,
        rounding: Collection[Op] | None = None,
        options: Options | None = None,
        arguments: Sequence[Array] | None = None,
    ) -> Sequence[Array]:
        """Gives the arguments as it leaves them."""
        arguments = arguments or self.arguments(kernel, is_wide=rounding is not None)
        Evaluator(kernel, rounding).run(arguments, options)
        return arguments
