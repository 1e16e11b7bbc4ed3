"""Computes what the test's checks would have seen, had the kernels or their caller been others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import CompareError
from ..ir.evaluator import Options
from ..ir.graph import Kernel, Op
from ..ir.simulation import Simulator
from ..ir.undefined import Hazard
from ..reference.recording import Recording
from ..reference.tape import INPUT, KERNEL, Step
from ..tensors.dtypes import Array
from .runner import Runner
from .targets import Target

_MAX_EARLIER, _MAX_OTHERS = 7, 64


@dataclass
class Setup:
    """What differs from the run that was recorded."""

    kernels: Mapping[int, Kernel] = field(default_factory=dict)
    """By the call's number."""
    simulators: Mapping[int, Simulator] = field(default_factory=dict)
    """The same, for the calls that have no graph."""
    steps: Mapping[Step, Callable[[Step, Any, Any], Any]] = field(default_factory=dict)
    """Of the calling code."""
    rounding: Collection[Op | Step] | None = None
    """If given, all else is computed in float64."""
    max_iterations: int | None = None
    iterations: Mapping[str, Collection[int]] = field(default_factory=dict)
    """For loops that are to run only in part."""
    memories: Mapping[int, Any] = field(default_factory=dict)
    """Other inputs, by their nodes on the tape."""
    faults: list[Hazard] = field(default_factory=list)
    """The stores outside a tensor that its runs have met."""
    most_iterations_run: int = 0

    @property
    def rounding_ops(self) -> set[Op] | None:
        return None if self.rounding is None else {x for x in self.rounding if isinstance(x, Op)}


class Bench:
    def __init__(self, recording: Recording, call: int, targets: Sequence[Target]) -> None:
        self.recording, self.targets = recording, targets
        self.tape = tape = recording.tape
        arguments = recording.calls[call].arguments
        self.refs = [given.ref for given in arguments if given.ref]
        pairs = [pair for target in targets for pair in target.check.pairs]
        self.goldens = list(dict.fromkeys(pair.theirs for pair in pairs))
        of_reference = set(tape.behind(self.goldens))
        self.prepared = set(tape.behind(self.refs))
        """The steps that the kernel's arguments come from."""
        ours = tape.behind([*self.refs, *(pair.ours for pair in pairs)])
        outputs = [
            given.ref for given in arguments if given.ref and given.after and given.is_unread
        ]
        inputs = tape.behind(ref for ref in self.refs if ref not in outputs)
        # The golden may be what an output starts as, and is no input for that.
        self.shared = of_reference.intersection(ours) - set(tape.behind(outputs)).difference(inputs)
        """Both sides start from these, so their results are the inputs."""
        own = [step for step in ours if step not in of_reference]
        self.calling_steps = [step for step in own if step.op != KERNEL and step.operands]
        """What only the kernel's side computes in torch."""
        earlier = [step.state or 0 for step in own if step.op == KERNEL and step in self.prepared]
        earlier = earlier[-_MAX_EARLIER:]
        joined = [pair.ours for t in targets if not t.check.is_direct for pair in t.check.pairs]
        calls = (s for s in tape.behind(joined) if s.op == KERNEL and s not in of_reference)
        others = [s for s in calls if s.state != call and s not in self.prepared][:_MAX_OTHERS]
        self.prepared.update(tape.behind(ref for step in others for ref in step.operands))
        self.preparing = [s for s in own if s in self.prepared and s.op not in (KERNEL, INPUT)]
        """Those before the calls, with those that make a tensor of a number."""
        numbers = sorted([*earlier, *(step.state or 0 for step in others)])
        self.runners = [Runner(recording, number) for number in (*numbers, call)]
        """The failing call is the last. The others give its arguments, or other parts of what the
        test checks, as when the calling code goes chunk by chunk."""

    @property
    def is_plain(self) -> bool:
        """Whether there is one call, whose outputs the test checks as they are."""
        return len(self.runners) == 1 and all(target.check.is_direct for target in self.targets)

    @property
    def base_error(self) -> float:
        """Summed over the failing outputs, as they were recorded."""
        return sum(target.base_error for target in self.targets if target.is_failing)

    def results(self, setup: Setup) -> list[Array]:
        """For each target."""
        is_widened = setup.rounding is not None and any(step.rounds for step in self.calling_steps)
        if not self.is_plain or setup.steps or setup.memories or is_widened:
            from .replayed_bench import replayed_results

            return replayed_results(self, setup)
        outputs = self.run(self.runners[-1], setup)
        return [outputs[target.check.output.place] for target in self.targets]

    def kernel_of(self, runner: Runner, setup: Setup) -> Kernel:
        if (kernel := setup.kernels.get(runner.number) or runner.kernel) is None:
            raise CompareError(f"{runner.call.kernel} ran on PyPTO's interpreter")
        return kernel

    def run(
        self, runner: Runner, setup: Setup, arguments: Sequence[Array] | None = None
    ) -> Sequence[Array]:
        options = Options(setup.iterations, max_iterations=setup.max_iterations)
        results = runner.run(self.kernel_of(runner, setup), setup.rounding_ops, options, arguments)
        setup.most_iterations_run = max(setup.most_iterations_run, options.iteration_count)
        setup.faults += options.undefined.stores.values()
        return results
