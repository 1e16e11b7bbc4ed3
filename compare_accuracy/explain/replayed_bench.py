"""The part of the bench that takes the test's own steps again, and so needs torch."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from ..ir.arguments import held
from ..reference.functions import dtype_named
from ..reference.replay import Variant, as_array, replay
from ..reference.saved import SavedInFile
from ..reference.tape import Ref, Step
from ..tensors.dtypes import Array
from .bench import Bench, Setup
from .runner import Runner
from .targets import Target


def replayed(bench: Bench, refs: Sequence[Ref], variant: Variant) -> list[torch.Tensor]:
    return replay(bench.tape, SavedInFile.of(bench.recording), refs, variant)


def shared_memories(bench: Bench, refs: Sequence[Ref]) -> dict[int, torch.Tensor]:
    """By node, what these are made from and the reference starts from too."""
    behind = bench.tape.behind(refs, lambda step: step in bench.shared)
    results = [r for step in behind if step in bench.shared for r in step.results]
    wholes = [Ref(r.ref.node, r.ref.dtype, (r.capacity,), (1,), 0) for r in results]
    return {w.node: x for w, x in zip(wholes, replayed(bench, wholes, Variant()), strict=True)}


def replayed_results(bench: Bench, setup: Setup) -> list[Array]:
    """Through the steps before, between and after the kernels."""
    variant = Variant(
        replaced=setup.steps,
        memories=setup.memories,
        kernels={runner.number: partial(_call, bench, runner, setup) for runner in bench.runners},
        rounding=setup.rounding and [x for x in setup.rounding if isinstance(x, Step)],  # type: ignore[arg-type]
        fixed=bench.shared,
    )
    last, outputs = bench.runners[-1], None
    if any(target.check.is_direct for target in bench.targets):
        arguments = _arrays(bench, last, setup, replayed(bench, bench.refs, variant))
        outputs = bench.run(last, setup, arguments)
    computed = [t.check.pairs[0].ours for t in bench.targets if not t.check.is_direct]
    tensors = iter(replayed(bench, computed, variant))
    return [
        outputs[target.check.output.place]
        if outputs and target.check.is_direct
        else as_array(next(tensors))
        for target in bench.targets
    ]


def checked_value(bench: Bench, target: Target, arguments: Mapping[int, Array]) -> Array:
    """What the test would compute from its output, had the last call left its arguments so."""
    runner = bench.runners[-1]
    written = (place for place, given in enumerate(runner.call.arguments) if given.after)
    results = [torch.from_numpy(arguments[place].copy()) for place in written]
    variant = Variant(kernels={runner.number: lambda _: results}, fixed=bench.shared)
    return as_array(replayed(bench, [target.check.pairs[0].ours], variant)[0])


def goldens_with(bench: Bench, variant: Variant) -> list[Array]:
    """Each target's golden, had the reference run so."""
    tensors = dict(zip(bench.goldens, replayed(bench, bench.goldens, variant), strict=True))
    return [
        _placed(bench, target, [as_array(tensors[pair.theirs]) for pair in target.check.pairs])
        for target in bench.targets
    ]


def _placed(bench: Bench, target: Target, parts: Sequence[Array]) -> Array:
    """A test may compare an output in parts, or in another order."""
    if not any(pair.places for pair in target.check.pairs):
        return parts[0].reshape(target.golden.shape)
    whole = target.golden.astype(parts[0].dtype).reshape(-1)
    for pair, part in zip(target.check.pairs, parts, strict=True):
        if pair.places:
            in_output, in_part = bench.recording.stored(pair.places)
            whole[in_output] = part.reshape(-1)[in_part]
    return whole.reshape(target.golden.shape)


def _call(
    bench: Bench, runner: Runner, setup: Setup, tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    outputs = bench.run(runner, setup, _arrays(bench, runner, setup, tensors))
    given = zip(outputs, runner.call.arguments, strict=True)
    return [torch.from_numpy(values.copy()) for values, argument in given if argument.after]


def _arrays(
    bench: Bench, runner: Runner, setup: Setup, tensors: Sequence[torch.Tensor]
) -> list[Array]:
    passed = []
    for tensor, old, given in zip(tensors, runner.passed, runner.call.arguments, strict=True):
        dense = tensor.to(dtype_named(given.ref.dtype) if given.ref else None).contiguous()
        stored = dense.reshape(-1).view(torch.uint8).numpy().view(old.stored.dtype)
        passed.append(old._replace(stored=stored.reshape(old.stored.shape)))
    is_wide = setup.rounding is not None
    arrays = held(bench.kernel_of(runner, setup), passed, is_wide=is_wide)
    for values, tensor in zip(arrays, tensors, strict=True):
        if is_wide and tensor.dtype == torch.float64 and values.size == tensor.numel():
            values[...] = tensor.numpy().reshape(values.shape)
    return arrays
