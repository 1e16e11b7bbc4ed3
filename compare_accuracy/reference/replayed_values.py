"""Computes the reference's values again, with those inside its fused ops."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import fused
from .recording import Recording
from .replay import Variant, as_array, replay
from .saved import SavedInFile
from .tape import Ref, Step, leaves
from .values import Reference, ReferenceValue, Visitor


def visit_replayed(
    reference: Reference,
    recording: Recording,
    refs: Sequence[Ref],
    inputs: Collection[Step],
    visitor: Visitor,
) -> None:
    def hand_over(known: ReferenceValue, tensor: torch.Tensor) -> None:
        if not tensor.is_complex():
            order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
            visitor(known, as_array(tensor.permute(order)))

    def on_result(step: Step, arguments: Any, options: Any, results: list[torch.Tensor]) -> None:
        for result, tensor in zip(step.results, results, strict=True):
            known = reference.values.get(result.ref.node)
            if known and reference.is_worth_searching(known):
                hand_over(known, tensor)
        is_new = step.results and not step.results[0].previous
        outer = reference.values.get(step.results[0].ref.node) if is_new else None
        if outer and (steps := fused.STEPS.get(outer.op)):
            # Other arguments than we foresaw only cost the steps.
            with suppress(TypeError, RuntimeError, IndexError), _Inner(outer, hand_over):
                steps(*arguments, **options)

    variant = Variant(fixed=inputs, on_result=on_result)
    goldens = replay(recording.tape, SavedInFile.of(recording), refs, variant)
    for ref, golden in zip(refs, goldens, strict=True):
        known = reference.values.get(ref.node)
        if known and known.size < ref.size:  # It was written block by block.
            hand_over(replace(known, size=ref.size), golden)


class _Inner(TorchDispatchMode):
    def __init__(self, outer: ReferenceValue, hand_over: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._outer, self._hand_over = outer, hand_over

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if not func.is_view and name not in ("_to_copy", "_unsafe_view", "clone"):
            for tensor in leaves([result]):
                if isinstance(tensor, torch.Tensor) and tensor.numel() > 1:
                    inner = replace(self._outer, op=name, size=tensor.numel(), is_inner=True)
                    self._hand_over(inner, tensor)
        return result
