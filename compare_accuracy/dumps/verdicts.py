"""Reads PyPTO's own verdict on the kernel's final outputs."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ..base.inputs import open_input
from ..errors import UnreadableError
from ..report import PyptoCheck
from ..tensors.nonfinite import count_nonfinite
from .index import KERNEL_PHASE, read_columns
from .verify import VerifyFolder

DECIDING_PASS = "CodegenPreproc"

_TABLES = ("verify_graph_result_brief.csv", "verify_result_brief.csv", "verify_result.csv")
_LOGS = ("interpreter.log", "verify_exception.log")
_COLUMNS = {
    "phase": ("B>PHASE_NAME", "passName"),
    "result": ("AB>RESULT", "verifyResult"),
    "nonfinite": ("B>infnan",),
    "file": ("B>FILENAME", "outputTensor"),
    "dtype": (":datatype", "outputDtype"),
    "shape": (":validshape", "outputValidShape"),
}
_LOG_LINE = re.compile(r"(tensor_graph|Pass_\d+_\w+) Verify for .{1,80} result (\w+)")
_RESULTS = {"PASS": True, "FAIL": False, "FAILED": False}


def read_checks(verify: VerifyFolder) -> tuple[PyptoCheck, ...]:
    """One check for each phase, which passes if all its outputs and iterations do."""
    for name in (*_TABLES, *_LOGS):
        if verify.path and os.path.isfile(path := verify.path / name):
            try:
                checks = _from_table(path, verify) if name in _TABLES else _from_log(path)
                if merged := _by_phase(checks):
                    return merged
            except UnreadableError:
                continue  # The log repeats the table, and our verdict needs neither.
    return ()


def deciding_failure(checks: tuple[PyptoCheck, ...]) -> PyptoCheck | None:
    """A pass may fail on the way and be put right by a later one: only the last one counts."""
    for check in checks:
        if not check.passed and check.role != "pass":
            return check
    return None


def _from_table(path: Path, verify: VerifyFolder) -> Iterator[PyptoCheck]:
    for phase, result, nonfinite, *output in read_columns(path, _COLUMNS, ("phase", "result")):
        if (passed := _RESULTS.get(result)) is None:
            continue
        finite = None
        if nonfinite.isdecimal():
            finite = not nonfinite.strip("0")
        elif passed and phase == KERNEL_PHASE and (tensor := verify.output(*output)):
            # 0.2.0 passes NaN and does not count them, so we look at the output itself.
            finite = not any(count_nonfinite(tensor))
        yield PyptoCheck(phase, passed, finite)


def _from_log(path: Path) -> Iterator[PyptoCheck]:
    with open_input(path) as file:
        for line in io.TextIOWrapper(file, "utf-8", errors="replace"):
            if (match := _LOG_LINE.search(line[:1000])) and match[2] in _RESULTS:
                yield PyptoCheck(match[1], _RESULTS[match[2]])


def _by_phase(checks: Iterator[PyptoCheck]) -> tuple[PyptoCheck, ...]:
    phases: dict[str, PyptoCheck] = {}
    for check in checks:
        so_far = phases.get(check.phase, check)
        known = {so_far.finite, check.finite}
        finite = False if False in known else None if None in known else True
        passed = so_far.passed and check.passed
        phases[check.phase] = PyptoCheck(check.phase, passed, finite, _role(check.phase))
    return tuple(phases.values())


def _role(phase: str) -> Literal["kernel", "pass", "deciding_pass"]:
    if phase == KERNEL_PHASE:
        return "kernel"
    return "deciding_pass" if phase.endswith(DECIDING_PASS) else "pass"
