"""Changes one step of the reference, to see whether it then gives what the kernel gave."""

from collections.abc import Iterator

from ...errors import CompareError
from ...reference.functions import stable_topk
from ...reference.replay import Variant, passing_on
from ...reference.tape import Step, by_site
from ...reference.values import ReferenceValue
from ..case import Case
from ..replayed_bench import goldens_with

_MAX_ELEMENTS, _ELEMENTS_FOR_A_STEP = 1 << 27, 20_000


def tie_breaking_step(case: Case) -> Step | None:
    """A top-k of the reference's that gives the kernel's output if it picks as PyPTO's does."""
    steps = [step for step in case.reference.steps if step.name == "topk"]
    stable = dict.fromkeys(steps, lambda _, arguments, options: stable_topk(*arguments, **options))
    return steps[0] if steps and _gives_the_output(case, Variant(stable)) else None


def left_out_steps(case: Case) -> Iterator[ReferenceValue]:
    """Those without which the reference gives the kernel's output."""
    reference = case.reference
    values = {s: reference.values[s.results[0].ref.node] for s in reference.steps if s.results}
    work = sum(result.ref.size + _ELEMENTS_FOR_A_STEP for s in values for result in s.results)
    groups = by_site(step for step, value in values.items() if reference.is_worth_searching(value))
    ways = [(group, at) for group in groups.values() for at in group[0].operands_like_result]
    for group, place in ways[: _MAX_ELEMENTS // max(1, work)]:
        if _gives_the_output(case, Variant(dict.fromkeys(group, passing_on(place)))):
            yield values[group[0]]


def _gives_the_output(case: Case, variant: Variant) -> bool:
    try:
        goldens = goldens_with(case.bench, variant)
    except CompareError:
        return False
    return all(
        target.between(target.actual, golden) <= min(target.noise, target.base_error / 10)
        for target, golden in zip(case.targets, goldens, strict=True)
        if target.is_failing
    )
