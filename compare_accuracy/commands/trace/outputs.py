"""Gives each output of a traced script its row. The test's own check decides its status."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...base.facts import fact
from ...compare.judge import judge
from ...compare.pairing import Pairer
from ...compare.settings import Allowance, Settings
from ...explain.targets import undefined_checked
from ...reference.recording import Check, Output, RecordedArgument, Recording, Value
from ...render.answers import say
from ...report import Checkpoint, Finding
from ...tensors.dtypes import DType
from ...tensors.sources import NamedEntries, Ready


class Judged(NamedTuple):
    output: Output
    argument: RecordedArgument
    check: Check | None
    row: Checkpoint
    is_device_only: bool = False
    """Whether our evaluator's result is right, and only the device's is not."""
    fails_only_for_a_fault: bool = False
    """Whether its values are right, as where the kernel also stores beside it."""


def output_names(recording: Recording) -> dict[Output, str]:
    """Where several calls have an argument of one name, each gets its call's number."""
    outputs = dict(recording.outputs())
    counts = Counter(argument.name for argument in outputs.values())
    return {
        output: given.name if counts[given.name] == 1 else f"{given.name}#{output.call + 1}"
        for output, given in outputs.items()
    }


def judged_outputs(recording: Recording, settings: Settings) -> Iterator[Judged]:
    checks: dict[Output, list[Check]] = {}
    for check in recording.checks:
        checks.setdefault(check.output, []).append(check)
    for output, name in output_names(recording).items():
        argument = recording.calls[output.call].arguments[output.place]
        if len(settings.kept([name, argument.name])) == 2:
            rows = _Rows(recording, replace(settings, align=True), name, argument)
            found = [rows.judged(check) for check in checks.get(output, ())]
            unchecked = Judged(output, argument, None, rows.missing(None))
            judged = max(found, key=_weight, default=unchecked)
            yield _with_faults(recording, judged)


def _with_faults(recording: Recording, judged: Judged) -> Judged:
    """A fault of the call fails the output that it names, or else each that the kernel writes."""
    call = recording.calls[judged.output.call]
    names = {given.name for given in call.arguments if given.after}
    is_hit = any(f.get("name") not in names - {judged.argument.name} for f in call.faults)
    if not is_hit or judged.row.failed or not judged.argument.after:
        return judged
    return judged._replace(
        row=replace(judged.row, status="fail", message=None), fails_only_for_a_fault=True
    )


def _weight(judged: Judged) -> tuple[object, ...]:
    """Of an output's several checks, the weightiest is shown."""
    check = judged.check
    assert check
    has_golden = check.golden is not None
    return judged.row.failed, has_golden, judged.row.passed, check.is_direct, check.share


class _Rows:
    def __init__(
        self, recording: Recording, settings: Settings, name: str, argument: RecordedArgument
    ) -> None:
        self._recording, self._settings = recording, settings
        self._name, self._argument = name, argument
        self._key = name if settings.names_by_glob(name) else argument.name

    def missing(self, message: str | None) -> Checkpoint:
        value = self._argument.after or self._argument.before
        dtype, shape = (value.dtype.name, value.shape) if value else (None, None)
        return Checkpoint(
            name=self._name, status="missing", dtype=dtype, shape=shape, message=message
        )

    def judged(self, check: Check) -> Judged:
        row, ours = self._row(check), self._argument.after
        is_device_only = False
        if undefined_checked(self._recording, check) is not None:
            return Judged(
                check.output, self._argument, check, replace(row, status="fail", findings=())
            )
        if row.failed and self._argument.on_device and ours and check.is_direct and check.golden:
            is_device_only = self._measured(check, ours, explain=False).passed
        return Judged(check.output, self._argument, check, row, is_device_only)

    def _row(self, check: Check) -> Checkpoint:
        place = check.site and check.site.place
        rejection = say(fact("rejected_at", place=place))
        if check.golden is None or None in (check.golden.start, check.actual.start):
            if check.verdict == "rejected":
                return replace(self.missing(rejection), status="fail")
            if check.verdict == "accepted":
                message = say(fact("accepted_at", place=place))
                return replace(self.missing(message), status="pass")
            return self.missing(None)
        is_users = self._settings.allowance_for(self._key, check.actual.dtype).source is not None
        if (is_users and check.verdict != "guessed") or check.verdict == "shown":
            return self._measured(check, check.actual)
        if check.verdict == "rejected":
            row = self._measured(check, check.actual)
            if row.failed:
                return row
            message = " ".join(filter(None, (rejection, row.message)))
            return replace(row, status="fail", findings=(), message=message)
        row = self._measured(check, check.actual, explain=False)
        if check.verdict == "guessed":
            return self._guessed(check, row)
        return self._accepted(check, row)

    def _guessed(self, check: Check, row: Checkpoint) -> Checkpoint:
        text = check.golden_site.text if check.golden_site else ""
        message = say(fact("agrees_with_guess" if row.passed else "differs_from_guess", text=text))
        return replace(row, message=message) if row.passed else self.missing(message)

    def _accepted(self, check: Check, row: Checkpoint) -> Checkpoint:
        findings = row.findings if row.passed else ()
        default = check.actual.dtype.tolerance
        is_looser = check.tolerance and any(map(operator.gt, check.tolerance, default))
        if not row.passed or (is_looser and not self._passes_by_default(check)):
            text = say(fact("tolerated_output", dtype=check.actual.dtype.name, **default._asdict()))
            findings = (Finding("tolerated_output", text), *findings)
        return replace(row, status="pass", findings=findings)

    def _passes_by_default(self, check: Check) -> bool:
        return self._measured(check._replace(tolerance=None), check.actual, explain=False).passed

    def _measured(self, check: Check, actual: Value, *, explain: bool = True) -> Checkpoint:
        def allowance(_: str, dtype: DType) -> Allowance:
            given = self._settings.allowance_for(self._key, dtype)
            is_tests = given.source is None and check.verdict != "shown"
            return Allowance(check.tolerance, "the test") if is_tests and check.tolerance else given

        tensors = (self._recording.tensor(value) for value in (actual, check.golden))
        sides = [NamedEntries("", {self._name: Ready(x)}) for x in tensors if x is not None]
        pair = Pairer(sides[0], sides[1], self._settings, allowance).pair(self._name)
        row = judge(pair, details=self._settings.details, explain=explain).row
        site = check.golden_site
        return replace(
            row,
            message=_remark(check),
            dump_file=None,
            golden_file=site and f"{site.file}:{site.line}",
            dump_count=None,
            iteration=None,
        )


def _remark(check: Check) -> str | None:
    if not check.is_direct:
        return say(fact("checked_indirectly"))
    return say(fact("checked_in_part", share=check.share)) if check.share < 1 else None
