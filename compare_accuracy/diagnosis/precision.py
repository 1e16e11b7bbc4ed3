"""Says who lost the precision, where kernel and reference are the same mathematics."""

import math
from typing import NamedTuple

import numpy as np

from ..base.words import counted, number, round_up, setting
from ..matching.closeness import QUANTIZED
from ..repair.taped_bench import TapedBench
from ..repair.targets import Target
from ..report import Blame
from ..tensors.tolerance import Tolerance
from .case import Case
from .exact import Exact
from .shares import Loss, kernel_losses, reference_losses

MUCH = 3
"""A side is to blame if its error is so many times the other's, and the least that can be."""
_MARGIN = 2
"""A suggested tolerance is so many times what these inputs need, for others to pass too."""
_LEAST_RTOL = 1e-5
_WIDEST_ATOL = 0.1
"""As a share of the golden's RMS. A wider one would let real slips through."""
_BY_WEIGHT = ("kernel", None, "reference", "tolerance")
"""An output that clears the kernel must not hide one that does not."""


class Attribution(NamedTuple):
    blame: Blame | None
    conclusion: str
    losses: list[Loss]


def who_lost_precision(case: Case, bench: TapedBench, exact: Exact) -> Attribution:
    found = [_of_output(case, target, bench, exact) for target in case.failing]
    first = min(found, key=lambda attribution: _BY_WEIGHT.index(attribution.blame))
    if first.blame != "tolerance":
        return first
    needs = dict.fromkeys(map(_needs, case.failing))
    return first._replace(conclusion=" ".join([first.conclusion, *filter(None, needs)]))


def _of_output(case: Case, target: Target, bench: TapedBench, exact: Exact) -> Attribution:
    ours, theirs = (exact.error(target, side) for side in (target.actual, target.golden))
    least, name = exact.least_error(target), target.name
    figures = (
        f"The kernel is off by {number(ours, 2)} from the exact result (relative L2), and the "
        f"reference by {number(theirs, 2)}."
    )
    is_near = max(ours, theirs) <= MUCH * exact.rounding_error
    if max(ours, theirs) > MUCH * max(min(ours, theirs), least):
        if found := _of_one_side(case, target, bench, exact, ours, theirs):
            return found
    elif math.isfinite(ours) and (count := int(np.isnan(target.compared(target.golden)).sum())):
        text = (
            f"{name} and its golden are both NaN in {counted(count, 'element')}, and otherwise "
            "differ by no more than rounding. Most checks reject NaN: look at the inputs."
        )
        return Attribution(None, text, [])
    elif (
        target.check.verdict == "rejected"
        and target.check.tolerance
        and target.holds(target.actual)
    ):
        text = (
            f"{name} is within the test's tolerance, so its check fails for another reason, such "
            "as the dtype: read its message."
        )
        return Attribution(None, text, [])
    elif is_near and (needed := _needed(target)):
        return Attribution("tolerance", _too_tight(target, needed, figures), [])
    if is_near:
        text = f"{name} differs from the reference only by rounding, but we cannot tell whose."
        return Attribution(None, f"{text} {figures}", [])
    return Attribution(
        None,
        f"{name} agrees with the reference in float64, but not as the two run. {figures} Look for "
        "a step that overflows, cancels, or divides by nearly zero on these inputs.",
        [],
    )


def _of_one_side(
    case: Case, target: Target, bench: TapedBench, exact: Exact, ours: float, theirs: float
) -> Attribution | None:
    """The side that is much further off, if its lines account for that."""
    is_ours, worse, better = ours > theirs, max(ours, theirs), min(ours, theirs)
    losses = (kernel_losses if is_ours else reference_losses)(case, target, bench, exact)
    if not _account_for(losses, worse):
        return None
    if exact.is_quantizing and losses[0].bits >= 32 and worse <= QUANTIZED:
        text = (
            f"{target.name} differs where a value lies between two steps of a quantizer, and the "
            "least rounding decides which it gets. Neither side is wrong."
        )
        return Attribution(None, " ".join(filter(None, [text, _needs(target)])), [])
    sides = target.name, "the reference"
    subject, other = sides if is_ours else (f"The reference for {target.name}", "the kernel")
    text = _further(subject, worse, other, better, exact.least_error(target))
    return Attribution("kernel" if is_ours else "reference", text, losses)


def _account_for(losses: list[Loss], error: float) -> bool:
    return MUCH * math.hypot(*(loss.error for loss in losses)) >= error


def _further(subject: str, error: float, other: str, others_error: float, least: float) -> str:
    if not math.isfinite(error):
        return f"{subject} has NaN or Inf where the exact result has none."
    if others_error < least / MUCH:
        others = f"by only {number(others_error, 2)}" if others_error else "not at all"
        return (
            f"{subject} is off by {number(error, 2)} from the exact result (relative L2), and "
            f"{other} {others}."
        )
    ratio = round(error / others_error)
    return f"{subject} is {ratio} times further from the exact result than {other} is."


def _is_the_tests(target: Target) -> bool:
    """Whether the test's tolerance failed the output, and not ours or one from a flag."""
    check = target.check
    return check.verdict == "rejected" or (check.verdict == "shown" and check.tolerance == (0, 0))


def _needs(target: Target) -> str | None:
    if (needed := _needed(target)) is None:
        return None
    rtol, atol = map(setting, needed)
    if _is_the_tests(target):
        return f"To compare {target.name}, it needs rtol={rtol}, atol={atol}."
    return f"To compare {target.name}, give --rtol {rtol} --atol {atol}."


def _needed(target: Target) -> Tolerance | None:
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
    typical = math.sqrt(np.square(size).mean())
    # Even where no element is near zero now, one will be.
    atol = round_up(max(excess, _MARGIN * math.sqrt(np.square(difference).mean())), 1)
    return Tolerance(rtol, max(given.atol, atol)) if atol <= _WIDEST_ATOL * typical else None


def _too_tight(target: Target, needed: Tolerance, figures: str) -> str:
    given, dtype = target.check.tolerance, target.dtype
    if not _is_the_tests(target):
        return f"The tolerance that we applied is too tight. {figures}"
    if given == (0, 0):
        why = "It asks for equal bits, but the two round at different steps. "
    elif given and dtype.kind == "float" and given.rtol < dtype.epsilon:
        step = number(dtype.epsilon, 2)
        why = f"rtol={setting(given.rtol)} is below one step of {dtype.name} ({step}). "
    elif given and given.atol < needed.atol:
        why = f"atol={setting(given.atol)} leaves no room for the rounding of elements near zero. "
    else:
        why = ""
    return f"The test's tolerance is too tight. {figures} {why}".rstrip()
