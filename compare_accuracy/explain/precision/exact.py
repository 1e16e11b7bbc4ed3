"""The exact result: the reference in float64 without its roundings, and each side against it."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from ...compare.closeness import FLOOR, error_between, is_distinctive, noise_of
from ...compare.measure.exactness import precision_of
from ...errors import CompareError
from ...ir.evaluator import is_quantizing
from ...ir.graph import Op
from ...ir.numbers import nearest
from ...reference.replay import Variant, as_array
from ...reference.tape import INPUT, KERNEL, Ref, Step
from ...report import Precision
from ...tensors.arrays import as_tensor
from ...tensors.dtypes import BY_LIBRARY_NAME, Array
from ..bench import Setup
from ..case import Case
from ..replayed_bench import goldens_with, replayed
from ..targets import Target

SAME = 1e-6
"""The relative L2 error within which two float64 results come from the same mathematics. It is
not less, as each side may hold its constants in fp32."""
MUCH = 3
"""A side is to blame if its error is so many times the other's, and the least that can be."""
_LARGER, _FAR_LARGER = 3, 32
_NO_BETTER, _AS_WRONG = 0.1, 3
_MAX_OTHER_ELEMENTS = 1 << 24
"""Of the inputs and all that the reference computes from them."""


class Exact:
    """Raises CompareError, with the reason, if the reference cannot be evaluated again."""

    def __init__(self, case: Case) -> None:
        self._case, self._bench = case, (bench := case.bench)
        self.steps = [s for s in bench.tape.behind(bench.goldens) if s not in bench.shared]
        if not any(step.operands for step in self.steps):
            raise CompareError("the golden was not computed with torch or numpy in this test")
        self.values = dict(zip(case.targets, self.goldens(rounding=()), strict=True))
        self._scaled = cache(self._scaled_inputs)

    def goldens(self, rounding: Collection[Step]) -> list[Array]:
        return goldens_with(self._bench, Variant(rounding=rounding, fixed=self._bench.shared))

    @cached_property
    def has_unknown_inputs(self) -> bool:
        """Whether the reference uses values that it may have rounded where we cannot see."""
        unknown = (step.results[0].ref for step in self.steps if step.op == INPUT)
        return any("float" in ref.dtype and ref.size > 1 for ref in unknown)

    def is_same(self, math_error: float) -> bool:
        return math_error <= SAME

    def error(self, target: Target, values: Array) -> float:
        return target.between(values, self.values[target])

    def math_error(self, setup: Setup, *, in_full: bool = False) -> float:
        """How far the kernel is from the exact result when it, too, has no roundings.

        Unless `in_full`, a large kernel is judged by one tile. That can only show a difference.
        """
        case, wide = self._case, replace(setup, rounding=())
        if not in_full and case.quick_iterations and case.focus and case.focus.box:
            results = self._bench.results(replace(wide, iterations=case.focus.iterations))
            return self._wide_error(case.targets[0], results[0], case.focus.box)
        pairs = zip(case.targets, self._bench.results(wide), strict=True)
        return max(self._wide_error(target, x) for target, x in pairs if target.is_failing)

    def _wide_error(self, target: Target, values: Array, box: Any = ...) -> float:
        """A few huge elements, as of a mask, hide the others in the error of the whole. So the
        wrong elements count by themselves, if they are about as wrong with no rounding."""
        whole, wrong = target.between(values, self.values[target], box), target.wrong[box]
        ours, exact, actual, golden = (
            side.reshape(target.wrong.shape)[box][wrong]
            for side in (values, self.values[target], target.actual, target.golden)
        )
        own = error_between(ours, exact)
        return max(whole, own) if _AS_WRONG * own > error_between(actual, golden) else whole

    def is_right_on_other_inputs(self, setup: Setup) -> bool:
        """Whether the edit stays exact on larger inputs, and still helps on far larger ones.

        Those may outgrow a sound constant, such as a mask of -1e4, so it need not be exact there.
        """
        if self._error_on_inputs_times(_LARGER, setup) > FLOOR:
            return False
        far = self._error_on_inputs_times(_FAR_LARGER, setup)
        if far <= FLOOR or not math.isfinite(far):
            return True
        unedited = self._error_on_inputs_times(_FAR_LARGER, Setup())
        return not math.isclose(far, unedited, rel_tol=_NO_BETTER)

    def _error_on_inputs_times(self, factor: int, setup: Setup) -> float:
        """0 if no such inputs can be made."""
        if (scaled := self._scaled(factor)) is None:
            return 0
        memories, goldens = scaled
        results = self._bench.results(replace(setup, rounding=(), memories=memories))
        triples = zip(self._case.targets, results, goldens, strict=True)
        return max(t.between(ours, theirs) for t, ours, theirs in triples if t.is_failing)

    def _scaled_inputs(self, factor: int) -> tuple[dict[int, torch.Tensor], list[Array]] | None:
        """The random floats that both sides start from, made larger; and the exact results then."""
        bench = self._bench
        steps = (s for s in bench.shared if s.op == INPUT or (s.op != KERNEL and s.state))
        results = [r for step in steps for r in step.results if "float" in r.ref.dtype]
        size = sum(r.capacity for r in (*results, *(r for s in self.steps for r in s.results)))
        # What the reference made from them unseen would not grow with them.
        if self.has_unknown_inputs or not results or size > _MAX_OTHER_ELEMENTS:
            return None
        refs = [Ref(r.ref.node, r.ref.dtype, (r.capacity,), (1,), 0) for r in results]
        try:
            pairs = zip(refs, replayed(bench, refs, Variant()), strict=True)
            memories = {
                ref.node: values * factor
                for ref, values in pairs
                if is_distinctive(as_array(values), 0)
            }
            variant = Variant(memories=memories, rounding=(), fixed=bench.shared)
            goldens = goldens_with(bench, variant)
        except (CompareError, RuntimeError):  # A shape may depend on them.
            return None
        return (memories, goldens) if all(np.isfinite(x).all() for x in goldens) else None

    def least_error(self, target: Target) -> float:
        """The least relative error that the output's dtype allows."""
        exact = self.values[target]
        if target.dtype.kind != "float" or not target.check.is_direct:
            return max(SAME, target.dtype.epsilon / 4)
        error = self.error(target, nearest(exact.astype("f8"), target.dtype))
        return max(SAME, error if math.isfinite(error) else 0)

    def rounds_on_the_way(self, target: Target) -> bool:
        """Whether the earlier roundings add more to the kernel's error than the last one does."""
        return self.error(target, target.actual) ** 2 > 2 * self.least_error(target) ** 2

    @cached_property
    def is_quantizing(self) -> bool:
        return any(map(is_quantizing, self._kernel_ops))

    @cached_property
    def rounding_error(self) -> float:
        """What roundings to the narrowest dtype of either side add up to, if nothing magnifies
        them."""
        dtypes = {result.dtype for op in self._kernel_ops for result in op.outputs}
        names = {result.ref.dtype for step in self.steps for result in step.results}
        dtypes |= {BY_LIBRARY_NAME[name] for name in names & BY_LIBRARY_NAME.keys()}
        return noise_of(dtypes, is_quantized=self.is_quantizing)

    @property
    def _kernel_ops(self) -> list[Op]:
        return [op for runner in self._bench.runners if runner.kernel for op in runner.kernel.ops]

    def precisions(self) -> dict[str, Precision]:
        found: dict[str, Precision] = {}
        for target, exact in self.values.items():
            actual = self._case.recording.tensor(target.check.actual)
            if actual is not None and not actual.dtype.packed:
                sides = (as_tensor(x.reshape(actual.shape)) for x in (target.golden, exact))
                found.setdefault(target.name, precision_of(actual, *sides))
        return found
