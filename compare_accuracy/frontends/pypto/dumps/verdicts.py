"""Reads PyPTO's own verdict on the kernel's final outputs, and what its interpreter raised."""

import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ....base.inputs import open_input
from ....errors import UnreadableError
from ....report import PyptoCheck
from ....source.lines import Line
from ....tensors.nonfinite import count_nonfinite
from ..releases import OLDEST, VERDICT_COLUMNS, VERDICT_LOGS, VERDICT_TABLES, Release
from .index import KERNEL_PHASE, numbers
from .listing import is_users_file
from .tables import Table
from .verify import VerifyFolder

DECIDING_PASS = "CodegenPreproc"

_RESULTS = {"PASS": True, "FAIL": False, "FAILED": False, "EXCEPTION": False}
_LOGGED_RESULT = re.compile(
    r"(tensor_graph|Pass_\d+_\w+) Verify (?:for .{1,80} index (\d{1,9}) result )?(\w+)"
)
_RAISED = re.compile(r"\[VERIFY(?::EXCEPTION:\w+)?\] (tensor_graph|Pass_\d+_\w+),(.*)")
_MAX_LINE = 1000
_EXCEPTION_LINES = 12


class VerdictRow(NamedTuple):
    phase: str
    result: str
    nonfinite: str
    file: str
    golden_file: str
    dtype: str
    shape: str
    symbol: str
    # Release 0.2.0 alone has these, and needs them.
    whole_shape: str = ""
    function: str = ""
    loop: str = ""
    position: str = ""


class Crash(NamedTuple):
    """The interpreter raised while it ran the user's kernel."""

    message: str = ""
    opcode: str | None = None
    line: Line | None = None


class Verdicts:
    def __init__(self, verify: VerifyFolder) -> None:
        self.output_rows: list[VerdictRow] = []
        """For the kernel's arguments that have a golden."""
        self.passes_by_position: dict[int, bool] = {}
        """For the same, from the log, which may hold more than a table that ends early."""
        self.crash: Crash | None = None
        self.has_ended = False
        """Whether the files show that the interpreter got to the kernel's end."""
        self._verify = verify
        self._tabled: Counter[str] = Counter()
        self._phases: dict[str, PyptoCheck] = {}
        self._valid_shapes: dict[tuple[str, str, str], str] = {}
        for name in (*VERDICT_TABLES, *VERDICT_LOGS):
            if verify.path and os.path.isfile(path := verify.path / name):
                # What was read up to any damage still counts, and our verdict needs none of it.
                with suppress(UnreadableError):
                    (self._read_table if name in VERDICT_TABLES else self._read_log)(path)

    @property
    def checks(self) -> tuple[PyptoCheck, ...]:
        """One for each phase, which passes if all its outputs and iterations do."""
        return tuple(self._phases.values())

    def _read_table(self, path: Path) -> None:
        for _, cells in Table(path, VERDICT_COLUMNS, ("phase", "result")):
            row = VerdictRow._make(cells)
            if (passed := _RESULTS.get(row.result)) is None:
                continue
            if row.phase == KERNEL_PHASE and row.result == "EXCEPTION":
                self.crash = Crash()
                continue
            if row.phase == KERNEL_PHASE:
                self.output_rows.append(row)
                self.has_ended = True
            self._add(row.phase, passed, self._is_finite(row), partial=self._is_partial(row))
            self._tabled[row.phase] += 1

    def _is_partial(self, row: VerdictRow) -> bool:
        """In 0.2.0's late passes an output's valid shape shrinks to a tile, and so does the check.

        Rows have no offsets, so the tiles of several iterations cannot be added up.
        """
        if row.phase == KERNEL_PHASE or not row.whole_shape:
            return False
        output = (row.function, row.loop, row.position)
        if not _sees_one_tile(OLDEST, row.phase):  # A tail's valid shape is small from the start.
            self._valid_shapes.setdefault(output, row.shape)
        return numbers(row.shape) != numbers(self._valid_shapes.get(output, row.whole_shape))

    def _is_finite(self, row: VerdictRow) -> bool | None:
        if row.nonfinite.isdecimal():
            return not row.nonfinite.strip("0")
        # 0.2.0 passes NaN and does not count them, so we look at the output itself.
        if row.result == "PASS" and row.phase == KERNEL_PHASE:
            tensor = self._verify.output(row.file, row.dtype, row.shape)
            return not any(count_nonfinite(tensor)) if tensor else None
        return None

    def _read_log(self, path: Path) -> None:
        """It repeats the table, so only its results beyond the table's end count."""
        logged_so_far: Counter[str] = Counter()
        with open_input(path) as file:
            lines = (line[:_MAX_LINE] for line in io.TextIOWrapper(file, "utf-8", "replace"))
            for line in lines:
                if raised := _RAISED.match(line):
                    if raised[1] == KERNEL_PHASE:
                        self.crash = _crash(raised[2], itertools.islice(lines, _EXCEPTION_LINES))
                    else:
                        self._add(raised[1], False, None)
                elif " Verify " in line and (logged := _LOGGED_RESULT.search(line)):
                    phase, position, passed = logged[1], logged[2], _RESULTS.get(logged[3])
                    self.has_ended = True
                    if passed is not None and position and phase == KERNEL_PHASE:
                        self.passes_by_position[int(position)] = passed
                    logged_so_far[phase] += passed is not None
                    if passed is not None and logged_so_far[phase] > self._tabled[phase]:
                        # The log has no shapes to show that all of the output was compared.
                        partial = _sees_one_tile(self._verify.release, phase)
                        self._add(phase, passed, None, partial=partial)

    def _add(self, phase: str, passed: bool, finite: bool | None, *, partial: bool = False) -> None:
        if so_far := self._phases.get(phase):
            passed, partial = passed and so_far.passed, partial or so_far.partial
            finite = False if False in (finite, so_far.finite) else finite and so_far.finite
        self._phases[phase] = PyptoCheck(phase, passed, finite, _role(phase), partial)


def deciding_failure(checks: Iterable[PyptoCheck]) -> PyptoCheck | None:
    """A pass may fail on the way and be put right by a later one: only the last one counts."""
    return next((check for check in checks if not check.passed and check.role != "pass"), None)


def _sees_one_tile(release: Release | None, phase: str) -> bool:
    first = release and release.first_tiled_pass
    return bool(first and numbers(phase)[:1] >= (first,))


def _role(phase: str) -> Literal["kernel", "pass", "deciding_pass"]:
    if phase == KERNEL_PHASE:
        return "kernel"
    return "deciding_pass" if phase.endswith(DECIDING_PASS) else "pass"


def _crash(heading: str, lines: Iterator[str]) -> Crash:
    """After the heading come the place, the op twice over, the message and a C++ stack."""
    fields: dict[str, str] = {}
    message: list[str] = []
    for line in map(str.strip, lines):
        key, _, value = line.partition(": ")
        if line.startswith(("Exception raised from", "frame #")):
            break
        if key in ("func", "filename", "lineno"):
            fields[key] = value
        elif line and not line.startswith(("/*", "<", "!")):
            message.append(line)
    opcode = re.search(r", \d+, ([A-Z]\w*)\s*$", heading)
    file, number = fields.get("filename", ""), fields.get("lineno", "")
    has_line = file and is_users_file(file) and number.isdecimal() and int(number)
    return Crash(
        " ".join(message[:2]),
        opcode[1] if opcode else None,
        Line(file, int(number)) if has_line else None,
    )
