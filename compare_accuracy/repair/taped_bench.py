"""A bench that also takes the test's own steps again: before, between and after its kernels."""

from collections.abc import Sequence
from functools import partial

import torch

from ..files.recording import Recording
from ..files.tape import KERNEL, MOVES, Ref, Step
from ..kernel.arguments import held
from ..reference.replay import Variant, as_array, dtype_named, replay
from ..reference.saved import SavedInFile
from ..tensors.dtypes import Array
from .bench import Bench, Setup
from .runner import Runner
from .targets import Target

_MAX_CALLS = 8


class TapedBench(Bench):
    def __init__(self, recording: Recording, call: int, targets: Sequence[Target]) -> None:
        self.tape, self.saved = tape, _ = recording.tape, SavedInFile.of(recording)
        self._refs = [given.ref for given in recording.calls[call].arguments if given.ref]
        pairs = [pair for target in targets for pair in target.check.pairs]
        self.goldens = list(dict.fromkeys(pair.theirs for pair in pairs))
        of_reference = set(tape.behind(self.goldens))
        self.prepared = set(tape.behind(self._refs))
        """The steps that the kernel's arguments come from."""
        ours = tape.behind([*self._refs, *(pair.ours for pair in pairs)])
        outputs = [
            a.ref for a in recording.calls[call].arguments if a.ref and a.after and a.is_unread
        ]
        inputs = tape.behind([ref for ref in self._refs if ref not in outputs])
        # The golden may be what an output starts as, and is no input for that.
        self.shared = of_reference.intersection(ours) - set(tape.behind(outputs)).difference(inputs)
        """Both sides start from these, so their results are the inputs."""
        own = [step for step in ours if step not in of_reference]
        self.calling_steps = [step for step in own if step.op != KERNEL and step.operands]
        """What only the kernel's side computes in torch."""
        earlier = [s.state or 0 for s in own if s.op == KERNEL and s in self.prepared]
        numbers = [*earlier[1 - _MAX_CALLS :], call]
        super().__init__([Runner(recording, number) for number in numbers], targets)

    def results(self, setup: Setup) -> list[Array]:
        is_widened = setup.rounding is not None and any(map(rounds, self.calling_steps))
        if self.is_plain and not (setup.steps or setup.memories or is_widened):
            return super().results(setup)
        variant = Variant(
            replaced=setup.steps,
            memories=setup.memories,
            kernels={runner.number: partial(self._call, runner, setup) for runner in self.runners},
            rounding=setup.rounding and [x for x in setup.rounding if isinstance(x, Step)],  # type: ignore[arg-type]
            fixed=self.shared,
        )
        last, outputs = self.runners[-1], None
        if any(target.check.is_direct for target in self.targets):
            arguments = self._arrays(last, setup, self.replay(self._refs, variant))
            outputs = self.run(last, setup, arguments)
        computed = [t.check.pairs[0].ours for t in self.targets if not t.check.is_direct]
        tensors = iter(self.replay(computed, variant))
        return [
            outputs[target.check.output.place]
            if outputs and target.check.is_direct
            else as_array(next(tensors))
            for target in self.targets
        ]

    def replay(self, refs: Sequence[Ref], variant: Variant) -> list[torch.Tensor]:
        return replay(self.tape, self.saved, refs, variant)

    def _call(
        self, runner: Runner, setup: Setup, tensors: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        outputs = self.run(runner, setup, self._arrays(runner, setup, tensors))
        given = zip(outputs, runner.call.arguments, strict=True)
        return [torch.from_numpy(values.copy()) for values, argument in given if argument.after]

    def _arrays(self, runner: Runner, setup: Setup, tensors: Sequence[torch.Tensor]) -> list[Array]:
        passed = []
        for tensor, old, given in zip(tensors, runner.passed, runner.call.arguments, strict=True):
            dense = tensor.to(dtype_named(given.ref.dtype) if given.ref else None).contiguous()
            stored = dense.reshape(-1).view(torch.uint8).numpy().view(old.stored.dtype)
            passed.append(old._replace(stored=stored.reshape(old.stored.shape)))
        is_wide = setup.rounding is not None
        arrays = held(self.kernel_of(runner, setup), passed, is_wide=is_wide)
        for values, tensor in zip(arrays, tensors, strict=True):
            if is_wide and tensor.dtype == torch.float64 and values.size == tensor.numel():
                values[...] = tensor.numpy().reshape(values.shape)
        return arrays


def rounds(step: Step) -> bool:
    """Whether its result can be inexact."""
    dtype = dtype_named(step.results[0].ref.dtype) if step.results else torch.bool
    if dtype not in (torch.float16, torch.bfloat16, torch.float32) or not step.operands:
        return False
    sources = [dtype_named(ref.dtype) for ref in step.operands]
    is_kept = all(
        source == dtype or source.itemsize < dtype.itemsize or step.name == "index"
        for source in sources
    )
    return not (step.name in MOVES and is_kept)
