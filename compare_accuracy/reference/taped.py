"""The reference of a recording with a tape. Its values are computed again as they are needed."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..files.tape import KERNEL, Ref, Step, Tape, leaves
from ..tensors.dtypes import BY_LIBRARY_NAME
from . import fused
from .replay import Saved, Variant, as_array, replay
from .values import Known, Reference, Visitor


def scalars_of(step: Step) -> tuple[float, ...]:
    """Its numbers, but for shapes and axes."""
    given = (*step.arguments, *step.options.values())
    return tuple(float(x) for x in given if type(x) in (int, float))


class TapedReference(Reference):
    def __init__(
        self, tape: Tape, saved: Saved, goldens: Sequence[Ref], prepared: Collection[Step]
    ) -> None:
        """`prepared` are the steps that make the kernel's arguments."""
        self._tape, self._saved, self._goldens, self._prepared = tape, saved, goldens, prepared
        behind = tape.behind(goldens, lambda step: step in prepared or step.op == KERNEL)
        self.steps = [step for step in behind if step not in prepared and step.op != KERNEL]
        super().__init__(
            Known(
                result.ref.node,
                step.name.removesuffix("_") if step.name != "copy_" else step.name,
                step.site,
                tuple(ref.node for ref in step.operands),
                BY_LIBRARY_NAME.get(result.ref.dtype),
                result.ref.size,
                scalars_of(step),
            )
            for step in self.steps
            for result in step.results
        )

    def visit(self, visitor: Visitor) -> None:
        def hand_over(known: Known, tensor: torch.Tensor) -> None:
            if not tensor.is_complex():
                order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
                visitor(known, as_array(tensor.permute(order)))

        def on_result(
            step: Step, arguments: Any, options: Any, results: list[torch.Tensor]
        ) -> None:
            for result, tensor in zip(step.results, results, strict=True):
                known = self.values.get(result.ref.node)
                if known and self.is_worth_searching(known):
                    hand_over(known, tensor)
            is_new = step.results and not step.results[0].previous
            outer = self.values.get(step.results[0].ref.node) if is_new else None
            if outer and (steps := fused.STEPS.get(outer.op)):
                # Other arguments than we foresaw only cost the steps.
                with suppress(TypeError, RuntimeError, IndexError), _Inner(outer, hand_over):
                    steps(*arguments, **options)

        variant = Variant(fixed=self._prepared, on_result=on_result)
        goldens = replay(self._tape, self._saved, self._goldens, variant)
        for ref, golden in zip(self._goldens, goldens, strict=True):
            known = self.values.get(ref.node)
            if known and known.size < ref.size:  # It was written block by block.
                hand_over(replace(known, size=ref.size), golden)


class _Inner(TorchDispatchMode):
    def __init__(self, outer: Known, hand_over: Any) -> None:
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
