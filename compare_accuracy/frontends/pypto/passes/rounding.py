"""Tells a wrong result of a compiler pass from one that is only rounded in another order."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ....errors import CompareError
from ....ir.arguments import Passed, held
from ....ir.evaluator import Evaluator, Options
from ....ir.graph import ASSIGN, CAST, STORE, Kernel, Op
from ....ir.ops import Group, kind_of
from ....ir.scalars import State
from ....tensors.dtypes import Array, DType

_LEAST, _STEPS_ALLOWED, _INT8_STEP = 1e-4, 4, 2.0**-7
_NOISE_FACTOR = 16


class Rounding:
    """Every figure is an error over the size of the element plus that of a typical one."""

    def __init__(self, kernel: Kernel, passed: Sequence[Passed]) -> None:
        self._kernel, self._passed = kernel, passed
        dtypes = {variable.dtype for op in kernel.ops for variable in (*op.inputs, *op.outputs)}
        self._casts_to_int = any(map(_is_cast_to_int, kernel.ops))
        steps = [dtype.epsilon for dtype in dtypes] + [_INT8_STEP] * self._casts_to_int
        self.usual = max(_LEAST, _STEPS_ALLOWED * max(steps)) if any(steps) else 0.0
        """What the coarsest dtype allows. A result within this is right."""

    def errors(self, actual: Array, expected: Array, dtype: DType) -> Array:
        return _errors(actual, expected, float(dtype.kind == "int" and self._casts_to_int))

    @cached_property
    def most(self) -> float:
        """What rounding can explain in this call. Only a result beyond this is wrong."""
        try:
            noise = self._noise()
        except CompareError:
            return np.inf
        return max(2 * self.usual, _NOISE_FACTOR * noise)

    def _noise(self) -> float:
        """How far the stored values move without rounding, and with each sum's terms moved by one
        step: another order may cancel where ours happens not to."""
        kernel, rng = self._kernel, np.random.default_rng(0)
        terms = {
            s for op in kernel.ops if Group.SUMMING in kind_of(op).group for s in kernel.sources(op)
        }
        terms = {op for op in terms if op.opcode not in (STORE, ASSIGN) and op.output.dtype.epsilon}

        def shake(op: Op, state: State) -> None:
            if op in terms:
                values = state[op.output.id]
                signs = rng.choice((-1, 1), values.shape)
                state[op.output.id] = values * (1 + op.output.dtype.epsilon / 2 * signs)

        plain = self._stored(Evaluator(kernel), False, lambda op, state: None)
        shaken = self._stored(Evaluator(kernel, rounding=()), True, shake)
        noise = 0.0
        for ours, theirs in itertools.zip_longest(plain, shaken):
            if ours is None or theirs is None or ours[0].shape != theirs[0].shape:
                return np.inf
            noise = max(noise, self.errors(ours[0], *theirs).max(initial=0))
        return noise

    def _stored(
        self, evaluator: Evaluator, is_wide: bool, after: Callable[[Op, State], None]
    ) -> list[tuple[Array, DType]]:
        stored: list[tuple[Array, DType]] = []

        def watch(op: Op, state: State) -> None:
            after(op, state)
            if op.opcode in (STORE, ASSIGN):
                stored.append((np.array(state[op.inputs[0].id]), op.inputs[0].dtype))

        evaluator.run(held(self._kernel, self._passed, is_wide=is_wide), Options(watcher=watch))
        return stored

    def amplifier(self) -> str | None:
        """A clause, if an op can make a difference of any size out of rounding or of a tie."""
        for op in self._kernel.ops:
            place = f" at {op.line}" if op.line else ""
            if Group.ORDERING in kind_of(op).group:
                return f"{op.opcode}{place} may settle a tie in another way"
            is_step = Group.STEPPING in kind_of(op).group and op.inputs[0].dtype.kind == "float"
            if (is_step or (_is_cast_to_int(op) and op.output.dtype.bits > 8)) and any(
                map(_may_round_otherwise, self._kernel.upstream(self._kernel.sources(op)))
            ):
                return f"{op.opcode}{place} may turn a rounding into a whole step"
        return None


def _is_cast_to_int(op: Op) -> bool:
    is_cast = op.opcode == CAST or Group.QUANTIZING in kind_of(op).group
    return is_cast and (op.inputs[0].dtype.kind, op.output.dtype.kind) == ("float", "int")


def _may_round_otherwise(op: Op) -> bool:
    """Passes split sums, and drop or add the casts around 16-bit floats."""
    dtype = op.output.dtype
    return dtype.kind == "float" and (Group.SUMMING in kind_of(op).group or dtype.bits < 32)


def _errors(actual: Array, expected: Array, forgiven: float) -> Array:
    actual, expected = actual.astype("f8"), expected.astype("f8")
    sizes = np.abs(expected)
    known = sizes[np.isfinite(sizes) & (sizes > 0)]
    typical = np.median(known) if known.size else 1.0
    with np.errstate(all="ignore"):
        errors = np.maximum(np.abs(actual - expected) - forgiven, 0) / (sizes + typical)
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors))
