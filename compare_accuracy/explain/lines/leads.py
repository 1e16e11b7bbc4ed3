"""The lines that the evidence points at, short of an edit that mends the kernel."""

from collections.abc import Collection, Iterator, Sequence

from ...base.facts import Fact, fact
from ...reference.tape import COPIES
from ...reference.values import ReferenceValue
from ..case import Case
from ..ranking import Lead, Rank, Strength
from .findings import findings
from .parting import Parting, Reading

_MOST_STEPS = 10_000
"""Of both sides. Each experiment on the inputs takes them all again."""
_OF_SHIFTS = ("shifted", "feeds a shifted tile")


def leads_of(case: Case, left_out: Sequence[ReferenceValue] = ()) -> tuple[list[Lead], list[Fact]]:
    """The likeliest first; and what is known to be right. `left_out` are the steps without which
    the reference agrees."""
    plain, lenient, wary = (Parting(case, left_out, reading) for reading in Reading)
    leads = [*findings(case), *_misreads(case), *_calling_code(case, plain.doubted_arguments())]
    leads += map(_weighed, plain.leads(), lenient.leads(), wary.leads())
    known = [fact("nothing_right")] if case.failing else []
    if (op := wary.last_right()) and (value := case.matches[op].counterpart) and value.site:
        kind, site = "right_inside" if value.is_inner else "right_up_to", value.site
        known = [fact(kind, place=op.line, theirs=site.place, text=site.text)]
    return sorted(leads, key=lambda lead: lead.rank), known


def _weighed(plain: Lead, lenient: Lead, wary: Lead) -> Lead:
    """The three readings of one op, as one lead."""
    traits = [*plain.traits, f"{lenient.traits[0]}, leniently"]
    if wary.traits[0] == plain.traits[0]:
        return plain._replace(traits=tuple(traits))
    traits += [f"{wary.traits[0]}, warily", *(t for t in wary.traits if t in _OF_SHIFTS)]
    rank = min(plain.rank, wary.rank._replace(strength=Strength.UPSTREAM))
    evidence = wary.evidence if "shifted" in traits else plain.evidence
    return plain._replace(rank=rank, evidence=evidence, traits=tuple(traits))


def _misreads(case: Case) -> Iterator[Lead]:
    kernel, work = case.bench.runners[-1].kernel, case.steps + len(case.reference.steps)
    is_quick = not case.is_large and work < _MOST_STEPS
    if kernel and is_quick and case.failing and case.bench.tape.is_computable:
        from .reads import misreads

        yield from misreads(case, kernel)


def _calling_code(case: Case, doubted: Collection[str]) -> Iterator[Lead]:
    """`doubted` are the arguments that go into the first ops with no counterpart."""
    refs = (given.ref for given in case.call.arguments if given.ref and given.name in doubted)
    feeding = set(case.bench.tape.behind(refs))
    for distance, step in enumerate(case.bench.calling_steps):
        if step.site and step.name not in COPIES:
            rank = Rank(Strength.UPSTREAM, False, True, len(case.ops) + distance)
            role = "prepares" if step in case.bench.prepared else "follows"
            traits = (f"{role} the call", *["feeds the first to differ"] * (step in feeding))
            yield Lead(rank, step.site.place, step.name, (), traits)
