"""Says what share of an error each line causes, by rounding on one line at a time."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...base.facts import Fact, fact
from ...ir.evaluator import Options, is_quantizing
from ...ir.graph import CAST, Op
from ...ir.ops import computes
from ...ir.scalars import State
from ...reference.functions import dtype_named
from ...reference.replay import Variant
from ...reference.tape import Step
from ...source.lines import Line
from ...tensors.dtypes import BY_LIBRARY_NAME, Array, DType, finite_range
from ..bench import Bench, Setup
from ..case import Case
from ..replayed_bench import replayed
from ..targets import Target
from .exact import Exact

_LEAST_SHARE = 0.005
_CANCELLATION = 100
"""A difference cancels if its operands are so many times as large."""


class Loss(NamedTuple):
    line: Line
    opcode: str
    error: float
    """With only this line's roundings."""
    remark: Fact
    dtype: DType
    """The narrowest that it rounds to."""
    share: float = 0.0


def kernel_losses(case: Case, target: Target, exact: Exact) -> list[Loss]:
    """The largest first."""
    bench = case.bench
    sites: list[Op | Step] = [step for step in bench.calling_steps if step.rounds]
    for runner in bench.runners:
        sites += [op for op in runner.kernel.ops if _rounds(op)] if runner.kernel else ()
    losses = []
    for line, group in _by_line(sites).items():
        results = bench.results(Setup(rounding=group))
        error = exact.error(target, results[case.targets.index(target)])
        narrowest = min(group, key=lambda site: _dtype_of(site).bits)
        dtype = _dtype_of(narrowest)
        losses.append(Loss(line, _name_of(narrowest), error, _rounding(dtype, 1, error), dtype))
    return _explained_on_kernel(case, target, _with_shares(losses), _by_line(sites))


def reference_losses(case: Case, target: Target, exact: Exact) -> list[Loss]:
    losses = []
    for line, group in _by_line(step for step in exact.steps if step.rounds).items():
        steps = [site for site in group if isinstance(site, Step)]
        error = exact.error(target, exact.goldens(steps)[case.targets.index(target)])
        narrowest = min(steps, key=lambda site: _dtype_of(site).bits)
        dtype, count = _dtype_of(narrowest), sum(step.site == narrowest.site for step in steps)
        remark = _rounding(dtype, count, error)
        if dtype.bits == 16 and not math.isfinite(error) and _overflows(case.bench, steps):
            remark = fact("overflows", dtype=dtype.name)
        losses.append(Loss(line, narrowest.name, error, remark, dtype))
    return _with_shares(losses)


def _rounds(op: Op) -> bool:
    if not op.outputs or op.output.dtype.kind != "float" or is_quantizing(op):
        return False
    if op.opcode == CAST:
        return op.output.dtype.bits <= op.inputs[0].dtype.bits
    return computes(op)


def _dtype_of(site: Op | Step) -> DType:
    return site.output.dtype if isinstance(site, Op) else BY_LIBRARY_NAME[site.results[0].ref.dtype]


def _name_of(site: Op | Step) -> str:
    return site.opcode if isinstance(site, Op) else site.name


def _by_line(sites: Iterable[Op | Step]) -> dict[Line, list[Op | Step]]:
    groups: dict[Line, list[Op | Step]] = {}
    for site in sites:
        line = site.line if isinstance(site, Op) else site.site and site.site.place
        if line:
            groups.setdefault(line, []).append(site)
    return groups


def _with_shares(losses: Sequence[Loss]) -> list[Loss]:
    """Independent errors add up as squares."""
    largest = max((loss.error for loss in losses), default=0) or 1
    weights = [1.0 if loss.error == largest else (loss.error / largest) ** 2 for loss in losses]
    shared = (
        loss._replace(share=w / (sum(weights) or 1))
        for loss, w in zip(losses, weights, strict=True)
    )
    return sorted((loss for loss in shared if loss.share >= _LEAST_SHARE), key=lambda x: -x.share)


def _rounding(dtype: DType, count: int, error: float) -> Fact:
    if error >= 1:  # No rounding by itself moves a value by more than the value.
        return fact("magnified", dtype=dtype.name)
    return fact("rounds_often" if count > 1 else "rounds", dtype=dtype.name, count=count)


class _Watch:
    """Of a run with the kernel's own roundings."""

    def __init__(self) -> None:
        self.counts: dict[Op, int] = {}
        self.overflowing: set[Op] = set()
        self.energies: dict[Op, Array] = {}
        """For each sum or difference: its first operand's, and its result's."""

    def __call__(self, op: Op, state: State) -> None:
        result, operands = state[op.output.id], [state[given.id] for given in op.inputs]
        self.counts[op] = self.counts.get(op, 0) + 1
        if np.isinf(result).any() and all(np.isfinite(x).all() for x in operands):
            self.overflowing.add(op)
        elif op.opcode in ("SUB", "ADD", "SUBS", "ADDS") and result.size:
            energies = np.array([np.square(x, dtype="f8").mean() for x in (operands[0], result)])
            self.energies[op] = self.energies.get(op, 0) + energies


def _explained_on_kernel(
    case: Case, target: Target, losses: list[Loss], groups: Mapping[Line, Collection[Op | Step]]
) -> list[Loss]:
    runner, watch = case.bench.runners[-1], _Watch()
    if (kernel := runner.kernel) is None:
        return losses
    runner.run(kernel, None, Options(watcher=watch, watched=set(filter(_rounds, kernel.ops))))
    explained = []
    for loss in losses:
        ops = [op for op in groups[loss.line] if isinstance(op, Op) and op in watch.counts]
        if op := next((op for op in ops if op in watch.overflowing), None):
            loss = loss._replace(
                opcode=op.opcode, remark=fact("overflows", dtype=op.output.dtype.name)
            )
        elif op := next(filter(_has_infinite_scalar, ops), None):
            loss = loss._replace(remark=fact("scalar_overflows", dtype=op.output.dtype.name))
        elif (
            any(op.opcode == "EXPM1" for op in ops)
            and loss.error > _CANCELLATION * loss.dtype.epsilon
        ):
            loss = loss._replace(remark=fact("expm1_cancels"))
        elif op := min(ops, key=lambda op: op.output.dtype.bits, default=None):
            is_last = any(
                reader.output.name == target.name for reader in _readers(kernel.readers, op)
            )
            alike = (other for other in ops if other.output.dtype is op.output.dtype)
            is_carried = any(other in kernel.upstream(kernel.sources(other)) for other in ops)
            count = (
                sum(watch.counts[x] for x in alike if x.opcode == op.opcode) if is_carried else 1
            )
            is_own = is_last and count == 1 and op.output.dtype is target.dtype
            remark = _rounding(op.output.dtype, count, loss.error)
            loss = loss._replace(
                remark=fact("own_rounding") if is_own and loss.error < 1 else remark
            )
        explained.append(loss)
    first = groups[losses[0].line] if losses else ()
    later = [op for op in watch.energies if not set(kernel.upstream([op])).isdisjoint(first)]
    return _with_cancellation(explained, later, lambda op: _ratio(watch.energies[op]))


def _has_infinite_scalar(op: Op) -> bool:
    scalar = op.attributes["scalar"] if op.attributes.get("has_narrow_scalar") else 0
    return math.inf > abs(scalar) > finite_range(op.output.dtype)[1]


def _readers(readers: Mapping[int, list[Op]], op: Op) -> Iterator[Op]:
    return (reader for reader in readers.get(op.output.id, ()) if reader.outputs)


def _ratio(energies: Array) -> float:
    return math.sqrt(energies[0] / energies[1]) if 0 < energies[1] < math.inf else 0.0


def _with_cancellation(
    losses: list[Loss], ops: Sequence[Op], ratio: Callable[[Op], float]
) -> list[Loss]:
    """Where roundings to fp32 matter, the line that magnifies them is the one to mend."""
    op = max(ops, key=ratio, default=None)
    if not op or not op.line or ratio(op) < _CANCELLATION:
        return losses
    if losses[0].dtype.bits < 32 or losses[0].remark["kind"] == "own_rounding":
        return losses
    remark = fact("cancels", ratio=ratio(op))
    harmless = Loss(op.line, op.opcode, 0, remark, op.output.dtype)
    own = next((loss for loss in losses if loss.line == op.line), harmless)
    return [own._replace(opcode=op.opcode, remark=remark), *(x for x in losses if x is not own)]


def _overflows(bench: Bench, steps: Collection[Step]) -> bool:
    found = []

    def look(step: Step, arguments: Any, options: Any, results: list[torch.Tensor]) -> None:
        if step in steps:
            limit = torch.finfo(dtype_named(step.results[0].ref.dtype)).max
            found.append(bool((results[0].nan_to_num(0, 0, 0).abs() > limit).any()))

    replayed(bench, bench.goldens, Variant(rounding=(), fixed=bench.shared, on_result=look))
    return any(found)
