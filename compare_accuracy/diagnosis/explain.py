"""Weighs the evidence about a call, and words the answer."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..base.words import joined, number
from ..dumps.listing import Line
from ..errors import CompareError, UnreadableError
from ..matching.counterparts import counterparts
from ..matching.matcher import Matches
from ..matching.samples import evaluated
from ..reference.values import Known
from ..repair.bench import Setup
from ..repair.edits import edited_texts, text_of
from ..repair.patches import patch_of
from ..repair.search import Found
from ..repair.trial import Outcome, Trial, TrialResult
from ..report import Certainty, Share, SourceLine, SuspectOp, location
from ..suspects.ranking import Rank, Strength
from .answer import Answer
from .case import Case
from .leads import Lead, leads_of
from .mending import Mending, candidates, tried

if TYPE_CHECKING:
    from .exact import Exact

_MAX_SUSPECTS, _MAX_RELATED = 200, 5
_CERTAINTIES: dict[Outcome, Certainty] = {
    Outcome.PASSED: "proven",
    Outcome.PASSED_IN_PART: "likely",
    Outcome.UNDECIDED: "likely",
    Outcome.FAILED: "possible",
}
_SLIGHT = 30
"""A difference in the mathematics that is so many times less than the error is not its cause."""


def explain_pass(case: Case) -> Answer:
    answer = Answer(counterparts=list(counterparts(case.matches, case.text, None)))
    exact = _exact(case, Answer())
    answer.precisions = exact.precisions() if exact else {}
    answer.notes = [
        f"The worst element of {target.name} uses {target.used_tolerance:.0%} of the test's "
        "tolerance."
        for target in case.targets
        if target.check.tolerance
    ]
    return answer


def explain_failure(case: Case, trial: Trial | None, *, may_edit: bool = True) -> Answer:
    answer = Answer(f"{joined(case.names)} {_verb(case, 'differ')} from the reference.")
    try:
        _ = case.ops
    except UnreadableError as error:
        answer.warnings.append(
            f"The run is damaged, so no line is named: {str(error).rstrip('.')}. Copy it again, "
            "or trace the script again."
        )
        return answer
    if not case.failing:
        answer.conclusion = f"The test rejects {joined(case.names)}, with no golden to go by."
        shown = [lead for lead in leads_of(case, ()) if lead.rank.strength == Strength.SHOWN]
        return _with_leads(case, answer, shown)
    if tie := _tie(case):
        answer.conclusion = f"{answer.conclusion} {tie}"
        answer.steps.append("Compare the values that are picked, or use inputs without ties.")
        return answer
    exact, math_error = _exact(case, answer), float("inf")
    is_slight = all(target.is_within_rounding for target in case.failing)
    if exact:
        answer.precisions, math_error = exact.precisions(), exact.math_error(Setup())
        least_error = min(target.base_error for target in case.failing)
        if exact.is_same(math_error) or _SLIGHT * math_error < min(least_error, 1):
            return _of_precision(case, exact, math_error, answer, trial if may_edit else None)
    is_unknown = is_slight and case.taped and (exact is None or exact.has_unknown_inputs)
    if is_unknown and exact:
        answer.notes.append(_no_exact("the reference uses values whose steps we did not see"))

    left_out = _left_out(case)
    leads = leads_of(case, left_out)
    found = candidates(case, exact, math_error, leads, left_out)
    mending = tried(case, found, trial) if may_edit and not (is_unknown and not exact) else None
    if mending and (mending.result.gives_patch or not is_unknown):
        return _with_mending(case, answer, mending, leads)
    if is_unknown:
        answer.conclusion = f"{answer.conclusion} The difference is small enough to be rounding."
        return answer
    if is_slight and exact:
        answer.steps.append(
            f"It is not only rounding: in float64, the two still differ by {number(math_error, 2)}."
        )
    answer.notes += filter(None, [case.sketches.trouble] if may_edit else ())
    return _with_leads(case, answer, leads)


def _verb(case: Case, plural: str) -> str:
    return plural if len(case.names) > 1 else f"{plural}s"


def _no_exact(reason: object) -> str:
    return f"Neither side is measured against an exact result, as {reason}."


def _exact(case: Case, answer: Answer) -> "Exact | None":
    if case.taped is None or not all(runner.kernel for runner in case.bench.runners):
        return None
    from .exact import Exact

    try:
        return Exact(case, case.taped)
    except CompareError as error:
        answer.notes.append(_no_exact(error))
        return None


def _tie(case: Case) -> str | None:
    if case.taped is None:
        return None
    from .exact import tie_breaking_step

    if (step := tie_breaking_step(case, case.taped)) is None:
        return None
    place = f" at {location(SourceLine(*step.site[:3]))}" if step.site else ""
    return f"Neither is wrong: torch's topk{place} does not say which element comes first."


def _left_out(case: Case) -> list[Known]:
    if case.taped is None:
        return []
    from .exact import left_out_steps

    return list(left_out_steps(case, case.taped))


def _of_precision(
    case: Case, exact: "Exact", math_error: float, answer: Answer, trial: Trial | None
) -> Answer:
    from ..repair.reference_edits import widenings
    from .precision import who_lost_precision
    from .shares import with_true_size

    assert case.taped
    blame, conclusion, losses = who_lost_precision(case, case.taped, exact)
    if blame != "kernel" and not exact.is_same(math_error):
        answer.steps.append(
            f"That is not all: in float64, the two still differ by "
            f"{number(math_error, 2)}. Look for a constant or an approximation that differs."
        )
        return answer
    answer.blame, answer.conclusion = blame, conclusion
    losses = list(map(with_true_size, losses))
    answer.shares = [
        Share(*loss.line, case.text.at(loss.line).source, loss.share, loss.remark)
        for loss in losses
    ]
    leads = [
        Lead(Rank(Strength.SHOWN, distance=place), loss.line, loss.opcode, f"It {loss.remark}.")
        for place, loss in enumerate(losses)
        if loss.is_avoidable
    ]
    found: Iterable[Found] = ()
    if blame == "kernel" and trial:
        found = candidates(case, exact, math_error, leads, ())
    elif blame == "reference":
        steps = [s for s in exact.steps if s.site and Line(*s.site[:2]) == losses[0].line]
        narrow = [s for s in steps if s.results[0].ref.dtype in ("float16", "bfloat16")]
        found = (Found(edit, Setup()) for edit in widenings(case.sources, narrow))
    mending = tried(case, iter(found), trial)
    if mending and mending.result.gives_patch:
        _with_mending(case, answer, mending, leads)
    else:
        _with_leads(case, answer, leads)
        answer.certainty = "likely" if leads else None
    answer.blame = blame
    return answer


def _with_mending(case: Case, answer: Answer, mending: Mending, leads: Sequence[Lead]) -> Answer:
    edit, sources = mending.found.edit, case.sources
    nodes = sorted(edit.changes, key=lambda node: (node.lineno, node.col_offset))
    changes = joined(
        f"`{text_of(sources, node, edit.changes[node])}` in place of `{sources.segment(node)}`"
        for node in nodes
    )
    result = mending.result
    rank, evidence = Rank(Strength.MENDED), f"With {changes}, {_outcome_text(result)}."
    own = [Lead(rank, sources.line_of(node), _opcode(case, node), evidence) for node in nodes]
    others = (lead if answer.shares else lead._replace(evidence=None) for lead in leads)
    _with_leads(
        case, answer, [own[0], *(lead._replace(evidence=None) for lead in own[1:]), *others]
    )
    answer.blame, answer.steps = None if result.outcome is Outcome.FAILED else "kernel", []
    answer.proposed_by = edit.name
    if not answer.shares and (known := _counterpart(case, mending.found, own[0].line)):
        answer.steps.append(f"The reference, at {location(known)}: {known.source}")
    answer.certainty = _CERTAINTIES[result.outcome]
    if result.gives_patch:
        is_around = not mending.found.setup.kernels and edit.name != "wider_dtype"
        unchanged = " The kernel is unchanged, as no edit of it holds." * is_around
        outcome = "the test passes" if result.outcome is Outcome.PASSED else "that is mended"
        answer.conclusion = f"{answer.conclusion}{unchanged} With this patch, {outcome}:"
        answer.patch = patch_of(sources.lines, edited_texts(sources, edit))
        if result.outcome is Outcome.PASSED_IN_PART:
            answer.steps.insert(0, f"The test still fails, for another fault: {result.reason}.")
    else:
        answer.steps.insert(0, f"The likeliest line is {location(answer.suspects[0])}. {evidence}")
    return answer


def _outcome_text(result: TrialResult) -> str:
    if result.gives_patch:
        return "the test passes" if result.outcome is Outcome.PASSED else "this check passes"
    if result.outcome is Outcome.FAILED:
        return f"our evaluator gives the golden, but the test fails: {result.reason}"
    tried = f"That is not proven: {result.reason}" if result.reason else "It was not tried"
    return f"our evaluator gives the golden. {tried}"


def _opcode(case: Case, node: ast.expr) -> str:
    line, statement = case.sources.line_of(node), case.sources.statement_of(node)
    steps = case.taped.tape.steps if case.taped else ()
    names = [op.opcode for op in sorted(case.ops, key=lambda op: op.computes) if op.line == line]
    names = names or [s.name for s in steps if s.site and Line(*s.site[:2]) == line]
    return names[-1] if names else "LOOP" if isinstance(statement, ast.For) else "SCALAR"


def _counterpart(case: Case, found: Found, line: Line) -> SourceLine | None:
    """The reference's expression whose values the mended line gives, or else the next line."""
    for runner in case.bench.runners:
        if kernel := found.setup.kernels.get(runner.number):
            ops = evaluated(kernel, runner.arguments(kernel))[0].values()
            later = [op for op in ops if op.computes and op.line and op.line >= line]
            first = min((op.line for op in later if op.line), default=None)
            own = [op for op in later if op.line == first and first and first.file == line.file]
            alone = [replace(op, sources=[]) for op in reversed(own)]
            matches = Matches(alone, case.reference, {}) if own else {}
            for match in matches.values():
                if match.status == "agrees" and (value := match.counterpart) and value.site:
                    return SourceLine(*value.site[:3])
    return None


def _with_leads(case: Case, answer: Answer, leads: Sequence[Lead]) -> Answer:
    answer.suspects = list(_suspects(case, leads))
    blamed = leads[0].line if leads else None
    answer.counterparts = list(counterparts(case.matches, case.text, blamed))
    if leads and not answer.shares:
        answer.certainty = "possible"
        doubt = "" if leads[0].rank.strength == Strength.SHOWN else ", but the evidence is weak"
        answer.steps.append(
            f"There is no patch. The likeliest line is {location(answer.suspects[0])}{doubt}."
        )
    elif not leads and case.failing and answer.blame is None:
        stored = {store.place for store in case.stores or ()}
        answer.steps += [
            f"The graph that PyPTO made has no store to {name}. If the kernel has `{name} = ...`, "
            f"write `{name}[:] = ...`."
            for place, name in zip(case.failing_places, case.names, strict=True)
            if place not in stored and not any(op.writes == name for op in case.ops)
        ]
    return answer


def _suspects(case: Case, leads: Sequence[Lead]) -> Iterator[SuspectOp]:
    firsts: dict[tuple[Line, str], Lead] = {}
    for lead in leads:
        firsts.setdefault((lead.line, lead.opcode), lead)
    for lead in list(firsts.values())[:_MAX_SUSPECTS]:
        at = case.text.at(lead.line)
        related = tuple(map(case.text.at, case.scalar_lines(lead.line)[:_MAX_RELATED]))
        yield SuspectOp(
            lead.opcode, at.file, at.line, at.source, related=related, evidence=lead.evidence
        )
