"""The lines that the evidence points at, short of an edit that mends the kernel."""

from collections.abc import Iterator, Sequence

from ...base.facts import Fact, fact
from ...reference.tape import COPIES
from ...reference.values import ReferenceValue
from ..case import Case
from ..ranking import Lead, Rank, Strength
from .findings import findings
from .parting import Parting


def leads_of(case: Case, left_out: Sequence[ReferenceValue]) -> tuple[list[Lead], list[Fact]]:
    """The likeliest first; and what is known to be right. `left_out` are the steps without which
    the reference agrees."""
    parting = Parting(case, left_out)
    leads = [*findings(case), *parting.leads(), *_calling_code(case)]
    known = [fact("nothing_right")] if case.failing else []
    if (op := parting.last_right()) and (value := case.matches[op].counterpart) and value.site:
        kind, site = "right_inside" if value.is_inner else "right_up_to", value.site
        known = [fact(kind, place=op.line, theirs=site.place, text=site.text)]
    return sorted(leads, key=lambda lead: lead.rank), known


def _calling_code(case: Case) -> Iterator[Lead]:
    for distance, step in enumerate(case.bench.calling_steps):
        if step.site and step.name not in COPIES:
            rank = Rank(Strength.UPSTREAM, False, True, len(case.ops) + distance)
            yield Lead(rank, step.site.place, step.name)
