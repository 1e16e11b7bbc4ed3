"""Weighs the evidence about a call: is it a slip or rounding, on which line, and what mends it?"""

import ast
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ...base.facts import Fact, fact, own_faults
from ...errors import CompareError, UnreadableError
from ...explain.answer import Answer, LineShare, Suspect
from ...explain.bench import Setup
from ...explain.case import Case
from ...explain.lines.counterparts import counterpart_of_line, counterparts
from ...explain.lines.leads import Lead, leads_of
from ...explain.ranking import Rank, Strength
from ...explain.undefined import undefined_behaviour
from ...reference.values import ReferenceValue
from ...repair.edits import edited_texts, text_of
from ...repair.mending import Mender, Mending
from ...repair.patches import patch_of
from ...repair.search import Candidate
from ...repair.trial import Trial, TrialOutcome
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


def explain_failure(case: Case, trial: Trial | None, *, may_edit: bool = True) -> Answer:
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
    if found := undefined_behaviour(case):
        is_accepted = all(target.check.verdict == "accepted" for target in case.targets)
        answer.conclusion = [
            fact("passes_but" if is_accepted and case.targets else "plainly", fault=found[0])
        ]
        _with_leads(case, answer, found[1])
        answer.blame = "kernel"
        return answer
    if not case.failing:
        answer.conclusion = [fact("rejected", names=case.names)]
        shown = [lead for lead in leads_of(case, ()) if lead.rank.strength == Strength.SHOWN]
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
                least_error = min(1, *(target.base_error for target in case.failing))
                if exact.is_same(math_error) or _SLIGHT * math_error < least_error:
                    return _of_precision(case, exact, math_error, answer, trial, may_edit)
            left_out = list(left_out_steps(case))
    is_slight = all(target.is_within_rounding for target in case.failing)
    is_measured = exact is not None and not exact.has_unknown_inputs
    may_be_rounding = is_slight and case.bench.tape.is_computable and not is_measured
    if may_be_rounding and exact:
        answer.notes.append(fact("unseen_steps"))
    leads = leads_of(case, left_out)
    if may_edit and (exact or not may_be_rounding):
        with own_faults(answer.notes):
            mender = Mender(case, trial)
            mending = mender.first_passing(mender.candidates(exact, math_error, leads, left_out))
            if mending and (mending.result.gives_patch or not may_be_rounding):
                return _with_mending(case, answer, mending, leads)
            answer.notes += [] if may_be_rounding else filter(None, [mender.sketches.trouble])
    if may_be_rounding:
        answer.conclusion.append(fact("may_be_rounding"))
        return answer
    if is_slight and exact:
        answer.steps.append(fact("not_only_rounding", error=math_error))
    return _with_leads(case, answer, leads)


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
    case: Case, exact: "Exact", math_error: float, answer: Answer, trial: Trial | None, edits: bool
) -> Answer:
    from ...explain.precision.blame import who_lost_precision
    from ...repair.reference_edits import widenings

    blame, conclusion, losses = who_lost_precision(case, exact)
    if blame != "kernel" and not exact.is_same(math_error):
        answer.steps.append(fact("not_all", error=math_error))
        return answer
    answer.blame, answer.conclusion = blame, conclusion
    answer.shares = [LineShare(loss.line, loss.share, loss.remark) for loss in losses]
    leads = [
        Lead(Rank(Strength.SHOWN, distance=at), loss.line, loss.opcode, [fact("it", remark=why)])
        for at, loss in enumerate(losses)
        if (why := loss.remark)["kind"] != "own_rounding"
    ]
    mending = None
    with own_faults(answer.notes):
        mender, found = Mender(case, trial), list[Candidate]()
        candidates: Iterable[Candidate] = found
        if blame == "kernel":
            candidates = mender.candidates(exact, math_error, leads, ())
        elif blame == "reference":
            steps = [
                step for step in exact.steps if step.site and step.site.place == losses[0].line
            ]
            narrow = [s for s in steps if s.results[0].ref.dtype in ("float16", "bfloat16")]
            found += (Candidate(edit, Setup()) for edit in widenings(case.source, narrow))
        mending = mender.first_passing(candidates) if trial and edits else None
    if mending and mending.result.gives_patch:
        _with_mending(case, answer, mending, leads)
    else:
        _with_leads(case, answer, leads)
        answer.certainty = "likely" if leads else None
    answer.blame = blame
    return answer


def _with_mending(case: Case, answer: Answer, mending: Mending, leads: Sequence[Lead]) -> Answer:
    (edit, setup), result, source = mending.candidate, mending.result, case.source
    nodes = sorted(edit.changes, key=lambda node: (node.lineno, node.col_offset))
    changes = [
        fact("change", new=text_of(source, node, edit.changes[node]), old=source.segment(node))
        for node in nodes
    ]
    certainty, kind = _BY_OUTCOME[result.outcome]
    evidence = fact(kind, changes=changes, reasons=result.reasons)
    own = [Lead(Rank(Strength.MENDED), source.line_of(n), _opcode(case, n)) for n in nodes]
    others = (lead if answer.shares else lead._replace(evidence=()) for lead in leads)
    _with_leads(case, answer, [own[0]._replace(evidence=[evidence]), *own[1:], *others])
    answer.blame = None if result.outcome is TrialOutcome.FAILED else "kernel"
    answer.certainty, answer.proposed_by, answer.steps = certainty, edit.name, []
    if result.gives_patch:
        is_around = not setup.kernels and edit.name != "wider_dtype"
        is_whole = result.outcome is TrialOutcome.PASSED
        answer.conclusion += [fact("kernel_unchanged")] * is_around
        answer.conclusion.append(fact("patch_passes" if is_whole else "patch_mends"))
        answer.steps += [] if is_whole else [fact("other_fault", reasons=result.reasons)]
        answer.patch = patch_of(source.known, edited_texts(source, edit))
    else:
        answer.steps.append(fact("likeliest", place=own[0].line, evidence=evidence))
    if not answer.shares and (site := counterpart_of_line(case, setup, own[0].line)):
        answer.steps.append(fact("counterpart", place=site.place, text=site.text))
    return answer


def _opcode(case: Case, node: ast.expr) -> str:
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
    elif not leads and case.failing and answer.blame is None:
        answer.steps += _missing_stores(case)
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
    for _, line, opcode, evidence in list(firsts.values())[:_MAX_SUSPECTS]:
        yield Suspect(line, opcode, evidence, case.scalar_lines(line)[:_MAX_RELATED])
