"""Weighs the evidence about a call: is it a slip or rounding, on which line, and what mends it?"""

import ast
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...base.facts import Fact, fact, own_faults
from ...errors import CompareError, UnreadableError
from ...explain.answer import Answer, LineShare, Suspect
from ...explain.bench import Setup
from ...explain.case import Case
from ...explain.lines.counterparts import counterparts
from ...explain.lines.leads import leads_of
from ...explain.ordering import Simulated
from ...explain.ranking import Lead, Rank, Strength
from ...explain.undefined import undefined_behaviour
from ...reference.values import ReferenceValue
from ...repair.edits import Edit, edited_texts
from ...repair.mending import Goal, Means, Mender, Mending
from ...repair.patches import patch_of
from ...repair.rebuilding import Rebuilder
from ...repair.search import MUCH_MENDED, Candidate
from ...repair.simulated.search import SimulatedSearch, proposals
from ...repair.trial import TrialOutcome
from ...report import Certainty
from ...source.lines import Line

if TYPE_CHECKING:
    from ...explain.precision.exact import Exact

_MAX_SUSPECTS, _MAX_RELATED = 200, 5
_BY_OUTCOME: dict[TrialOutcome, tuple[Certainty, str]] = {
    TrialOutcome.PASSED: ("proven", "edit_passes"),
    TrialOutcome.PASSED_IN_PART: ("likely", "edit_mends_check"),
    TrialOutcome.UNDECIDED: ("likely", "edit_undecided"),
    TrialOutcome.FAILED: ("possible", "edit_fails"),
}
_LIKELY_LINES = 10
_MISREADS = ("reads_too_little",), ("reads_too_much",)
_SLIGHT = 30
"""A difference in the mathematics that is so many times less than the error is not its cause."""


def explain_pass(case: Case) -> Answer:
    answer = Answer(counterparts=list(counterparts(case.matches, case.source, None)))
    exact = _exact(case, Answer())
    answer.precisions = exact.precisions() if exact else {}
    answer.notes = [
        fact("used_tolerance", name=target.name, share=target.used_tolerance)
        for target in case.targets
        if target.check.tolerance
    ]
    return answer


def explain_failure(case: Case, means: Means) -> Answer:
    answer = Answer([fact("differs", names=case.names)])
    try:
        _ = case.ops
    except UnreadableError as error:
        answer.warnings.append(fact("damaged", reason=str(error)))
        return answer
    if stale := case.call.stale:
        lead = Lead(Rank(Strength.SHOWN), Line(*stale["place"]), "", [fact("stale_line")])
        answer = _with_leads(case, Answer([*answer.conclusion, stale], "kernel"), [lead])
        answer.steps = [fact("pass_as_argument")]
        return answer
    if simulator := case.bench.runners[-1].simulator:
        return _of_simulated(Simulated(case, simulator), means)
    if means.seconds:  # Its builds go on while we weigh the evidence.
        means = means._replace(rebuilder=Rebuilder(case).begun())
    if found := undefined_behaviour(case):
        return _of_undefined(case, means, *found)
    if not case.failing:
        answer.conclusion = [fact("rejected", names=case.names)]
        shown = [lead for lead in leads_of(case)[0] if lead.rank.strength == Strength.SHOWN]
        return _with_leads(case, answer, shown)
    exact, math_error, left_out = None, math.inf, list[ReferenceValue]()
    with own_faults(answer.notes):
        if case.bench.tape.is_computable:
            from ...explain.lines.omissions import left_out_steps, tie_breaking_step

            if step := tie_breaking_step(case):
                answer.conclusion.append(fact("tie", place=step.site and step.site.place))
                answer.steps.append(fact("avoid_ties"))
                return answer
            if exact := _exact(case, answer):
                answer.precisions, math_error = exact.precisions(), exact.math_error(Setup())
                if _is_slight(case, exact, math_error) and case.quick_iterations:
                    math_error = exact.math_error(Setup(), in_full=True)
                if _is_slight(case, exact, math_error):
                    return _of_precision(case, exact, math_error, answer, means)
            left_out = list(left_out_steps(case))
    is_slight = all(target.is_within_rounding for target in case.failing)
    is_measured = exact is not None and not exact.has_unknown_inputs
    may_be_rounding = is_slight and case.bench.tape.is_computable and not is_measured
    if may_be_rounding and exact:
        answer.notes.append(fact("unseen_steps"))
    if means.rebuilder:
        means.rebuilder.begin_probes()
    leads, known = leads_of(case, left_out)
    symptoms = [*["slight"] * is_slight, *["NaN"] * case.has_stray_nan]
    symptoms += [*["some tiles right"] * bool(case.right_tiles), *["left out"] * bool(left_out)]
    symptoms += [*_extent(case), *["right only at first"] * bool(case.loops_right_at_first)]
    symptoms += [*["not stored"] * bool(case.gaps), *["large"] * case.is_large]
    symptoms += ["misread"] * any(lead.traits[:1] in _MISREADS for lead in leads)
    symptoms += ["no store"] * bool(unstored := list(_missing_stores(case)))
    symptoms += ["a shift"] * any("shifted" in lead.traits for lead in leads)
    goal = Goal(leads, tuple(symptoms), left_out, exact, math_error)
    if may_be_rounding:
        mended = exact and _mended(case, Answer(answer.conclusion), means, goal)
        if mended and mended.patch:
            return mended
        answer.conclusion.append(fact("may_be_rounding"))
        return answer
    answer.steps += [
        *[fact("not_only_rounding", error=math_error)] * bool(is_slight and exact),
        *(unstored or known),
    ]
    return _mended(case, answer, means, goal)


def _is_slight(case: Case, exact: "Exact", math_error: float) -> bool:
    least_error = min(1, *(target.base_error for target in case.failing))
    is_slight = exact.is_same(math_error) or _SLIGHT * math_error < least_error
    return is_slight and not case.gaps


def _extent(case: Case) -> list[str]:
    """How wrong the first failing output is, and how much of it."""
    error, share = case.failing[0].base_error, case.failing[0].wrong.mean()
    how = "a little" if error < 0.1 else "far" if error < 2 else "wildly"
    return [f"{how} off", f"{'few' if share < 0.25 else 'many' if share < 0.9 else 'all'} wrong"]


def _of_undefined(case: Case, means: Means, fault: Fact, own: Sequence[Lead]) -> Answer:
    is_accepted = bool(case.targets) and all(t.check.verdict == "accepted" for t in case.targets)
    answer = Answer([fact("passes_but" if is_accepted else "plainly", fault=fault)], "kernel")
    leads = sorted([*own, *leads_of(case)[0]], key=lambda lead: lead.rank)
    goal = Goal(leads, own[0].traits[1:2] if own else ())
    if case.call.faults and any(target.check.verdict == "rejected" for target in case.failing):
        # The wrong values may have a cause of their own.
        goal = goal._replace(other_leads=[lead for lead in leads if "undefined" not in lead.traits])
    answer = _mended(case, answer, means, goal)
    if answer.patch and own and own[0].evidence:
        answer.conclusion.insert(1, fact("at_line", place=own[0].line, what=own[0].evidence[0]))
    answer.blame = "kernel"
    return answer


def _of_simulated(found: Simulated, means: Means) -> Answer:
    case, leads, faults = found.case, found.leads(), found.described()
    answer = Answer([fact("differs" if case.failing else "rejected", names=case.names)])
    if faults:
        verdicts = {target.check.verdict for target in case.targets}
        kind = "passes_but" if verdicts == {"accepted"} else "plainly"
        answer.conclusion = [fact(kind, fault=faults[0])]
        answer.steps = [fact("other_fault_too", fault=fault) for fault in faults[1:]]
    elif case.failing and all(target.is_within_rounding for target in case.failing):
        return Answer([*answer.conclusion, fact("may_be_rounding")])
    elif case.failing:
        others, answer.steps = leads_of(case)
        leads += others
    answer.conclusion += found.remarks()
    mending = None
    with own_faults(answer.notes):
        if means.seconds and case.targets and case.recording.scratch:
            search = SimulatedSearch(found, means.seconds)
            candidates = search.holding(proposals(found, leads))
            mending = Mender(case, Goal(leads), means).first_passing(candidates)
            answer.notes += [] if mending else [fact("tried_in_vain", count=search.tries.count)]
    _with_mending(case, answer, mending, leads) if mending else _with_leads(case, answer, leads)
    if faults:  # The values are those of one schedule, or are garbage.
        answer.blame, answer.counterparts = "kernel", ()
    changes = _changes(case, mending.candidate.edit) if mending and faults else []
    if changes and all("old" not in change for change in changes):
        # The line beside which a patch only adds is not the faulty one.
        answer.suspects = sorted(answer.suspects, key=lambda known: known.line != leads[0].line)
    return answer


def _mended(case: Case, answer: Answer, means: Means, goal: Goal) -> Answer:
    """With a patch if the search finds one, and else with what it has learned of the lines."""
    leads = goal.leads
    with own_faults(answer.notes):
        if means.seconds and (case.targets or case.call.faults):
            mender = Mender(case, goal, means)
            if mending := mender.first_passing():
                return _with_mending(case, answer, mending, leads)
            answer.notes += mender.notes()
            leads = _in_order(case, leads, mender)
    return _with_leads(case, answer, leads)


def _in_order(case: Case, leads: Sequence[Lead], mender: Mender) -> list[Lead]:
    """Facts come first; then an edit that mends much; then the lines that the profile finds
    likeliest, and among them the one where the two sides first part."""
    ordered = [lead for lead in leads if lead.rank.strength == Strength.SHOWN]
    if (gain := mender.gain()) and gain.wrong <= MUCH_MENDED:
        node = next(iter(gain.edit.changes))
        kind = "edit_mends_values" if gain.mends_values else "edit_helps"
        evidence = [fact(kind, changes=_changes(case, gain.edit))]
        lead = Lead(
            Rank(Strength.POINTED), case.source.line_of(node), _opcode(case, node), evidence
        )
        ordered.insert(0 if gain.mends_values else len(ordered), lead)
    for edit in mender.hard_coding[:1]:
        node, origin = next(iter(edit.changes)), mender.origin(edit)
        evidence = [
            fact("passes_it", place=case.source.line_of(node)),
            fact("edit_by_chance", changes=_changes(case, edit)),
        ]
        ordered.insert(
            0, Lead(Rank(Strength.POINTED), case.source.line_of(origin), "SCALAR", evidence)
        )
    by_statement: dict[ast.stmt | None, list[Lead]] = {}
    for lead in leads:
        by_statement.setdefault(case.source.statement_at(lead.line), []).append(lead)
    lines = mender.lines()[:_LIKELY_LINES]
    lines[1:1] = [lead.line for lead in leads if lead.evidence and lead not in ordered][:1]
    for line in lines:
        if statement := case.source.statement_at(line):
            own = Lead(Rank(Strength.UPSTREAM), line, _opcode(case, statement))
            ordered += by_statement.get(statement, [own])
    return [*ordered, *leads]


def _changes(case: Case, edit: Edit) -> list[Fact]:
    nodes = sorted(edit.changes, key=case.source.span)
    texts = ((case.source.segment(node), edit.changes[node]) for node in nodes)
    return [_change(old, new) for old, new in texts]


def _change(old: str, new: str) -> Fact:
    is_after = new.startswith(f"{old}\n")
    if is_after or (new.endswith(old) and "\n" in new.removesuffix(old)):
        added = "; ".join(map(str.strip, new.replace(old, "").strip().split("\n")))
        return fact("insertion" if is_after else "insertion_before", new=added)
    return fact("change" if new else "removal", new=_in_one_line(new), old=_in_one_line(old))


def _in_one_line(text: str) -> str:
    return " ".join(text.split())


def _exact(case: Case, answer: Answer) -> "Exact | None":
    if not case.bench.tape.is_computable or not all(r.kernel for r in case.bench.runners):
        return None
    from ...explain.precision.exact import Exact

    try:
        return Exact(case)
    except CompareError as error:
        answer.notes.append(fact("no_exact", reason=str(error)))
        return None


def _of_precision(
    case: Case, exact: "Exact", math_error: float, answer: Answer, means: Means
) -> Answer:
    from ...explain.precision.blame import who_lost_precision
    from ...repair.reference_edits import widenings

    blame, conclusion, losses = who_lost_precision(case, exact)
    goal = Goal((), ("precision",), (), exact, math_error, is_precision=True)
    with own_faults(answer.notes):
        is_open = blame in (None, "tolerance") and any(map(exact.rounds_on_the_way, case.failing))
        if is_open and means.trial and means.seconds:
            # The kernel may be meant to round just as the reference does, and round once more.
            mender = Mender(case, goal, means)
            mending = mender.first_passing(mender.much_nearer())
            if mending and mending.result.gives_patch:
                return _with_mending(case, answer, mending, ())
    if blame != "kernel" and not exact.is_same(math_error):
        answer.steps.append(fact("not_all", error=math_error))
        return answer
    answer.blame, answer.conclusion = blame, conclusion
    answer.shares = [LineShare(loss.line, loss.share, loss.remark) for loss in losses]
    leads = [
        Lead(
            Rank(Strength.SHOWN, distance=at),
            loss.line,
            loss.opcode,
            [fact("it", remark=why)],
            ("loses precision",),
        )
        for at, loss in enumerate(losses)
        if (why := loss.remark)["kind"] != "own_rounding"
    ]
    mending = None
    with own_faults(answer.notes):
        mender = Mender(case, goal._replace(leads=leads), means)
        found: list[Candidate] = []
        if blame == "reference":
            steps = [
                step for step in exact.steps if step.site and step.site.place == losses[0].line
            ]
            narrow = [s for s in steps if s.results[0].ref.dtype in ("float16", "bfloat16")]
            found += (Candidate(edit, Setup()) for edit in widenings(case.source, narrow))
        if means.trial and means.seconds:
            mending = mender.first_passing(None if blame == "kernel" else found)
    if mending and mending.result.gives_patch:
        _with_mending(case, answer, mending, leads)
    else:
        _with_leads(case, answer, leads)
        answer.certainty = "likely" if leads else None
    answer.blame = blame
    return answer


def _with_mending(case: Case, answer: Answer, mending: Mending, leads: Sequence[Lead]) -> Answer:
    ((edit, *_), result, site, is_around), source = mending, case.source
    nodes, changes = sorted(edit.changes, key=source.span), _changes(case, edit)
    certainty, kind = _BY_OUTCOME[result.outcome]
    evidence = fact(kind, changes=changes, reasons=result.reasons)
    own = [Lead(Rank(Strength.MENDED), source.line_of(n), _opcode(case, n)) for n in nodes]
    others = (lead if answer.shares else lead._replace(evidence=()) for lead in leads)
    _with_leads(case, answer, [own[0]._replace(evidence=[evidence]), *own[1:], *others])
    answer.blame = None if result.outcome is TrialOutcome.FAILED else "kernel"
    answer.certainty, answer.proposed_by, answer.steps = certainty, edit.traits[0], []
    if result.gives_patch:
        is_whole = result.outcome is TrialOutcome.PASSED
        answer.conclusion += [fact("kernel_unchanged")] * is_around
        answer.conclusion.append(fact("patch_passes" if is_whole else "patch_mends"))
        answer.steps += [] if is_whole else [fact("other_fault", reasons=result.reasons)]
        answer.patch = patch_of(source.known, edited_texts(source, edit))
    else:
        answer.steps.append(fact("likeliest", place=own[0].line, evidence=evidence))
    if site:
        answer.steps.append(fact("counterpart", place=site.place, text=site.text))
    return answer


def _opcode(case: Case, node: ast.AST) -> str:
    line, statement = case.source.line_of(node), case.source.statement_of(node)
    names = [op.opcode for op in sorted(case.ops, key=lambda op: op.computes) if op.line == line]
    names = names or [s.name for s in case.bench.tape.steps if s.site and s.site.place == line]
    return names[-1] if names else "LOOP" if isinstance(statement, ast.For) else "SCALAR"


def _with_leads(case: Case, answer: Answer, leads: Sequence[Lead]) -> Answer:
    answer.suspects = list(_suspects(case, leads))
    blamed = leads[0].line if leads else None
    answer.counterparts = list(counterparts(case.matches, case.source, blamed))
    if leads and not answer.shares:
        is_shown = leads[0].rank.strength == Strength.SHOWN
        answer.certainty = "possible"
        answer.steps.append(fact("likeliest_shown" if is_shown else "likeliest_weak", place=blamed))
    return answer


def _missing_stores(case: Case) -> Iterator[Fact]:
    stored = {store.place for store in case.stores or ()}
    for place, name in zip(case.failing_places, case.names, strict=True):
        if place not in stored and not any(op.writes == name for op in case.ops):
            yield fact("no_store", name=name)


def _suspects(case: Case, leads: Sequence[Lead]) -> Iterator[Suspect]:
    firsts: dict[tuple[Line, str], Lead] = {}
    for lead in leads:
        firsts.setdefault((lead.line, lead.opcode), lead)
    for _, line, opcode, evidence, _ in list(firsts.values())[:_MAX_SUSPECTS]:
        yield Suspect(line, opcode, evidence, case.scalar_lines(line)[:_MAX_RELATED])
