"""Says who lost the precision, where kernel and reference are the same mathematics."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...base.facts import Fact, fact
from ...base.words import round_up
from ...compare.closeness import QUANTIZED
from ...report import Blame
from ...tensors.tolerance import Tolerance
from ..case import Case
from ..targets import Target
from .exact import MUCH, Exact
from .shares import Loss, kernel_losses, reference_losses

_MARGIN = 2
"""A suggested tolerance is so many times what these inputs need, for others to pass too."""
_LEAST_RTOL = 1e-5
_WIDEST_ATOL = 0.1
"""As a share of the golden's usual element. A wider one would let real slips through."""
_BY_WEIGHT = ("kernel", None, "reference", "tolerance")
"""An output that clears the kernel must not hide one that does not."""


class Attribution(NamedTuple):
    blame: Blame | None
    conclusion: list[Fact]
    losses: list[Loss]


def who_lost_precision(case: Case, exact: Exact) -> Attribution:
    found = [_of_output(case, target, exact) for target in case.failing]
    first = min(found, key=lambda attribution: _BY_WEIGHT.index(attribution.blame))
    if first.blame == "tolerance":
        first.conclusion.extend(need for target in case.failing for need in _needs(target))
    return first


def _of_output(case: Case, target: Target, exact: Exact) -> Attribution:
    ours, theirs = (exact.error(target, side) for side in (target.actual, target.golden))
    name, check = target.name, target.check
    is_lopsided = max(ours, theirs) > MUCH * max(min(ours, theirs), exact.least_error(target))
    is_near = max(ours, theirs) <= MUCH * exact.rounding_error
    errors = fact("errors", kernel=ours, reference=theirs)
    if is_lopsided:
        if found := _of_one_side(case, target, exact, ours, theirs):
            return found
    elif math.isfinite(ours) and (count := int(np.isnan(target.compared(target.golden)).sum())):
        return Attribution(None, [fact("both_nan", name=name, count=count)], [])
    elif check.verdict == "rejected" and check.tolerance and target.holds(target.actual):
        return Attribution(None, [fact("within_tolerance", name=name)], [])
    elif is_near and (needed := needed_tolerance(target)):
        too_tight = fact("tests_too_tight" if _is_the_tests(target) else "ours_too_tight")
        return Attribution("tolerance", [too_tight, errors, *_why_too_tight(target, needed)], [])
    return Attribution(
        None, [fact("whose_rounding" if is_near else "both_far", name=name), errors], []
    )


def _of_one_side(
    case: Case, target: Target, exact: Exact, ours: float, theirs: float
) -> Attribution | None:
    """The side that is much further off, if its lines account for that."""
    is_ours, worse, better = ours > theirs, max(ours, theirs), min(ours, theirs)
    losses = (kernel_losses if is_ours else reference_losses)(case, target, exact)
    if not MUCH * math.hypot(*(loss.error for loss in losses)) >= worse:
        return None
    if exact.is_quantizing and losses[0].dtype.bits >= 32 and worse <= QUANTIZED:
        return Attribution(None, [fact("between_steps", name=target.name), *_needs(target)], [])
    subject = target.name if is_ours else fact("of_reference", name=target.name)
    sides = {"subject": subject, "other": "reference" if is_ours else "kernel"}
    if not math.isfinite(worse):
        found = fact("not_finite", **sides)
    elif better < exact.least_error(target) / MUCH:
        found = fact("only_one_off", error=worse, others_error=better, **sides)
    else:
        found = fact("further", ratio=round(worse / better), **sides)
    return Attribution("kernel" if is_ours else "reference", [found], losses)


def _is_the_tests(target: Target) -> bool:
    """Whether the test's tolerance failed the output, and not ours or one from a flag."""
    check = target.check
    return check.verdict == "rejected" or (check.verdict == "shown" and check.tolerance == (0, 0))


def _needs(target: Target) -> Iterator[Fact]:
    if needed := needed_tolerance(target):
        kind = "needs" if _is_the_tests(target) else "needs_flags"
        yield fact(kind, name=target.name, **needed._asdict())


def needed_tolerance(target: Target) -> Tolerance | None:
    """None if only a tolerance that catches nothing would do."""
    actual, golden = target.finite_elements()
    difference, size = np.abs(actual - golden), np.abs(golden)
    given = (_is_the_tests(target) and target.check.tolerance) or Tolerance(0.0, 0.0)
    if not difference.any():
        return None
    if target.dtype.kind != "float":
        return Tolerance(given.rtol, 1.0) if difference.max(initial=0) == 1 else None
    rtol = max(given.rtol, round_up(max(_MARGIN * target.dtype.epsilon, _LEAST_RTOL), 2))
    excess = _MARGIN * float((difference - size * rtol / _MARGIN).max(initial=0))
    # Even where no element is near zero now, one will be.
    atol = round_up(max(excess, _MARGIN * math.sqrt(np.square(difference).mean())), 1)
    return Tolerance(rtol, max(given.atol, atol)) if atol <= _WIDEST_ATOL * target.typical else None


def _why_too_tight(target: Target, needed: Tolerance) -> Iterator[Fact]:
    given, dtype = target.check.tolerance, target.dtype
    if given is None or not _is_the_tests(target):
        return
    if given == (0, 0):
        yield fact("asks_equal_bits")
    elif dtype.kind == "float" and given.rtol < dtype.epsilon:
        yield fact("rtol_below_step", rtol=given.rtol, dtype=dtype.name, step=dtype.epsilon)
    elif given.atol < needed.atol:
        yield fact("atol_too_small", atol=given.atol)
