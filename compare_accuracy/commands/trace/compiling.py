"""Brings into a trace's report whether PyPTO compiles its kernels."""

import ast
import re
from collections.abc import Iterator

from ...base.facts import Fact, fact
from ...reference.recording import Compilation, Recording
from ...source.index import SourceIndex
from ...source.lines import Line

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


def refused(recording: Recording) -> Iterator[Compilation]:
    """A refusal that a test expects, and catches, is none."""
    launched = {call.standby for call in recording.calls if call.has_finished}
    for found in recording.compilations:
        has_counted = found.standby in launched or found.outcome in ("assertion", "error")
        if found.refusal and found.outcome != "skipped" and has_counted:
            yield found


def explained(refusal: Fact, source: SourceIndex) -> list[Fact]:
    place = refusal["place"] and Line(*refusal["place"])
    statement = source.statement_at(place) if place else None
    text = " ".join(source.at(place).source.split()) if place and statement else None  # type: ignore[union-attr]
    facts: list[Fact] = [{**refusal, "source": text}]
    is_about_tiles = re.search(r"tile|MEM_|align", refusal["reason"], re.IGNORECASE)
    if refusal["operands"]:
        facts.append(fact("operands", operands=refusal["operands"]))
    if refusal["tilings"] and is_about_tiles:
        facts.append(fact("tilings", tilings=refusal["tilings"]))
    inner = ast.walk(statement) if statement and "NameError" in refusal["reason"] else ()
    if any(isinstance(node, _COMPREHENSIONS) for node in inner):
        facts.append(fact("comprehension"))
    if "cycle detected" in refusal["reason"]:
        facts.append(fact("cycle"))
    if refusal["chip"] != "950" and re.search("DAV_3510|A2A3 architecture", refusal["reason"]):
        facts.append(fact("other_chip"))
    return facts


def unchecked(recording: Recording) -> Iterator[Fact]:
    for found in recording.compilations:
        if found.trouble:
            yield fact("compiling_unchecked", kernel=found.kernel, reason=found.trouble)


def what_was_checked(recording: Recording) -> Fact:
    """Of a run that passes."""
    calls = [call for call in recording.calls if call.has_finished]
    chips = list(dict.fromkeys(filter(None, (call.chip for call in calls))))
    if recording.has_device or not chips:
        return fact("passed_on_device" if recording.has_device else "passed_on_cpu")
    is_simulated = any(call.is_simulated for call in calls)
    is_compiled = recording.compilations and not (is_simulated or any(unchecked(recording)))
    parts = [
        fact("checked_values"),
        *[fact("checked_compiling")] * bool(is_compiled),
        *[fact("checked_undefined")] * all(call.program for call in calls),
        *[fact("checked_order")] * is_simulated,
    ]
    left = [fact("compiling")] * (not is_compiled)
    left += [fact("undefined_behaviour")] * (not all(call.program for call in calls))
    return fact("passed_in_part" if left else "passed", chips=chips, parts=parts, left=left)
