"""Computes what the test's checks would have seen, had the kernels or their caller been others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import CompareError
from ..files.tape import Step
from ..kernel.execute import Options
from ..kernel.graph import Kernel, Op
from ..tensors.dtypes import Array
from .runner import Runner
from .targets import Target


@dataclass
class Setup:
    """What differs from the run that was recorded."""

    kernels: Mapping[int, Kernel] = field(default_factory=dict)
    """By the call's number."""
    steps: Mapping[Step, Callable[[Step, Any, Any], Any]] = field(default_factory=dict)
    """Of the calling code."""
    rounding: Collection[Op | Step] | None = None
    """If given, all else is computed in float64."""
    max_iterations: int | None = None
    memories: Mapping[int, Any] = field(default_factory=dict)
    """Other inputs, by their nodes on the tape."""

    @property
    def rounding_ops(self) -> set[Op] | None:
        return None if self.rounding is None else {x for x in self.rounding if isinstance(x, Op)}


class Bench:
    """For one call, whose outputs the test checks as they are. It needs no torch."""

    def __init__(self, runners: Sequence[Runner], targets: Sequence[Target]) -> None:
        self.runners, self.targets = runners, targets
        """The failing call is the last, after those that its arguments come from."""

    @property
    def is_plain(self) -> bool:
        return len(self.runners) == 1 and all(target.check.is_direct for target in self.targets)

    def results(self, setup: Setup) -> list[Array]:
        """For each target."""
        outputs = self.run(self.runners[-1], setup)
        return [outputs[target.check.output.place] for target in self.targets]

    def kernel_of(self, runner: Runner, setup: Setup) -> Kernel:
        if (kernel := setup.kernels.get(runner.number) or runner.kernel) is None:
            raise CompareError(f"{runner.call.kernel} ran on PyPTO's interpreter")
        return kernel

    def run(
        self, runner: Runner, setup: Setup, arguments: Sequence[Array] | None = None
    ) -> Sequence[Array]:
        options = Options(max_iterations=setup.max_iterations)
        return runner.run(self.kernel_of(runner, setup), setup.rounding_ops, options, arguments)
