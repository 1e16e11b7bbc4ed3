"""The result of a comparison, as data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import pandas

    from .tensors.dtypes import Array

Status: TypeAlias = Literal["pass", "fail", "mismatch", "missing", "unreadable"]
Verdict: TypeAlias = Literal["pass", "fail", "error"]
Blame: TypeAlias = Literal["kernel", "reference", "tolerance", "compiler"]
Certainty: TypeAlias = Literal["proven", "likely", "possible"]

RATIO_EDGES = (0.25, 0.5, 1, 2, 4, 8, 32, 128)
"""The inclusive upper ends of the error histogram's bins, in units of the tolerance."""


@dataclass(frozen=True)
class Finding:
    """The cause of a failure, or a notice that a pass proves less than it seems."""

    kind: str
    text: str


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's code."""

    file: str
    line: int
    source: str | None = None


@dataclass(frozen=True)
class SuspectOp:
    """An op that can have caused a failure. File and line are None if the run has none."""

    opcode: str
    file: str | None = None
    line: int | None = None
    source: str | None = None
    """The line's text, if the file was found."""
    composite: str | None = None
    """The function that expands to it and others, such as pypto.softmax."""
    between: tuple[SourceLine, ...] = ()
    """For an op without a line: the lines before and after it, as far as they are known."""
    offset: tuple[int, ...] | None = None
    valid_shape: tuple[int, ...] | None = None
    """Both of a view or a store, in its execution nearest to the failure."""
    related: tuple[SourceLine, ...] = ()
    """The lines that compute its scalar arguments, and that call its helper."""
    evidence: str | None = None
    """What points at it, if more does than its place in the data flow."""


@dataclass(frozen=True)
class Counterpart:
    """A line of a traced kernel, and what it corresponds to in the reference."""

    file: str
    line: int
    source: str | None
    name: str | None
    """Of the variable that it computes."""
    opcode: str
    executions: int
    agreeing: int
    relation: Literal["agrees", "proportional", "differs", "inherited", "unmatched", "untestable"]
    remark: str | None = None
    reference: SourceLine | None = None
    reference_op: str | None = None
    is_inner: bool = False
    """Whether that op is a step inside a fused one, such as the sum in a softmax."""


Relation: TypeAlias = Literal["agrees", "proportional", "differs"]


@dataclass(frozen=True, eq=False)
class Shown:
    """What a line of a traced kernel gave at one iteration; or a whole argument, with no line."""

    values: "Array"
    """Those of the tile that are valid."""
    dtype: str
    line: SourceLine | None = None
    iteration: Mapping[str, int] = field(default_factory=dict)
    offset: tuple[int, ...] = ()
    """Of a view or a store."""
    reference: "Array | None" = None
    """What the reference has in its place, in the same shape."""
    reference_line: SourceLine | None = None
    relation: Relation | None = None
    is_inner: bool = False
    """Whether that is a step inside a fused op, such as the sum in a softmax."""

    def __str__(self) -> str:
        from .render.values import as_text

        return as_text(self)


@dataclass(frozen=True)
class Share:
    """The part of an output's squared error that one line's roundings cause."""

    file: str
    line: int
    source: str | None
    share: float
    remark: str


def location(op: SuspectOp | SourceLine | Counterpart | Share) -> str:
    """kernel.py:31"""
    return f"{os.path.basename(op.file or '')}:{op.line}"


def op_text(op: SuspectOp) -> str:
    name = op.composite or op.opcode
    return f"{name} at {location(op)}" if op.line else name


@dataclass(frozen=True)
class PyptoCheck:
    """PyPTO's own verdict on the final outputs, after one phase of compilation."""

    phase: str
    passed: bool
    finite: bool | None = None
    """Whether the outputs are free of NaN and infinities, if that is known."""
    role: Literal["kernel", "pass", "deciding_pass"] = "pass"
    """A compiler pass may fail and be put right by a later one, so only the last decides."""
    partial: bool = False
    """Whether it may have compared only one tile of an output, as release 0.2.0 does."""


class Element(NamedTuple):
    at: tuple[int, ...]
    actual: float
    golden: float
    ratio: float


class Statistics(NamedTuple):
    """Of one side. The first four are of its finite values."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nan_count: int
    inf_count: int


class ErrorMap(NamedTuple):
    """The tensor as a matrix of cells, each showing its worst element."""

    actual: "Array"
    golden: "Array"
    ratio: "Array"
    """NaN marks an unmatched NaN or infinity."""
    rows: int
    columns: int
    """The size of the matrix before it was cut into cells."""
    cell: tuple[int, int]


@dataclass(frozen=True)
class Details:
    """A closer look at a failure."""

    worst: tuple[Element, ...]
    actual: Statistics
    golden: Statistics
    histogram: tuple[int, ...]
    """A count for each of RATIO_EDGES, then one for larger errors, then the non-finite ones."""
    error_map: ErrorMap | None = field(compare=False, repr=False)


@dataclass(frozen=True)
class Errors:
    """Against the exact result. Infinite after a stray NaN or Inf; NaN if nothing was measured."""

    max_relative: float
    mean_relative: float
    rmse: float


@dataclass(frozen=True)
class Precision:
    """How far each side is from the exact result."""

    actual: Errors
    golden: Errors
    ratios: Errors
    """The actual side's over the golden's. NaN if both are infinite."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Checkpoint:
    """One comparison. A figure that was not measured is None. True only if it passed."""

    name: str
    status: Status | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    rtol: float | None = None
    atol: float | None = None
    tolerance_source: str | None = None
    warn_count: int | None = None
    fail_count: int | None = None
    nonfinite_count: int | None = None
    warn_budget: int | None = None
    mismatch_rate: float | None = None
    max_abs_diff: float | None = None
    max_rel_diff: float | None = None
    max_error_ratio: float | None = None
    cosine: float | None = None
    inherited_from: str | None = None
    message: str | None = None
    findings: tuple[Finding, ...] = ()
    suspect_ops: tuple[SuspectOp, ...] = ()
    dump_file: str | None = None
    golden_file: str | None = None
    dump_count: int | None = None
    iteration: int | None = None
    details: Details | None = None
    relative_l2: float | None = None
    max_ulp: int | None = None
    precision: Precision | None = None

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def failed(self) -> bool:
        """Compared and found different, unlike one that is missing or unreadable."""
        return self.status in ("fail", "mismatch")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        found = "".join(f", {finding.kind}" for finding in self.findings)
        return f"<Checkpoint {self.name!r}: {self.status}{found}, max_abs_diff={self.max_abs_diff}>"

    def _repr_html_(self) -> str:
        from .render.html import fragment

        return fragment(Report(verdict=None, checkpoints=(self,), job="diff"), has_verdict=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """All that the command prints. True only if it passed; `report[name]` is a row of it."""

    run: str | None = None
    golden_dir: str | None = None
    verdict: Verdict | None
    first_failure: str | None = None
    error: str | None = None
    findings: tuple[Finding, ...] = ()
    suspect_ops: tuple[SuspectOp, ...] = ()
    pypto: tuple[PyptoCheck, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    next_step: tuple[str, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    outputs: tuple[Checkpoint, ...] = ()
    """The tensors that the kernel wrote, under its arguments' names."""
    counterparts: tuple[Counterpart, ...] = ()
    job: Literal["checkpoints", "trace", "diff", "lint"] = "checkpoints"
    certainty: Certainty | None = None
    """Of a trace, about its first suspect. "proven" if the test passed with `patch`."""
    blame: Blame | None = None
    patch: str | None = None
    """A unified diff, with paths from the directory in which the test ran, or from the nearest one
    above it that holds the patched files."""
    patch_bytes: bytes = field(default=b"", compare=False)
    """The same, in the encoding of each file."""
    shares: tuple[Share, ...] = ()
    conclusion: str | None = None
    """Of a trace: what was found, in a sentence or two."""
    source_files: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """Of a trace: the lines of the files that its counterparts lie in."""
    has_order: bool = True
    """False if failures are listed only by name. Then `first_failure` names only a lone one."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "error": 2, None: 0}[self.verdict]

    def __bool__(self) -> bool:
        return self.passed

    def __getitem__(self, name: str) -> Checkpoint:
        for checkpoint in rows_of(self):
            if checkpoint.name == name:
                return checkpoint
        raise KeyError(name)

    __iter__ = None  # Or Python would iterate by asking for the names 0, 1, 2...

    def __str__(self) -> str:
        from .render.text import plain_text

        return plain_text(self)

    def __repr__(self) -> str:
        rows = rows_of(self)
        counts = f"{sum(row.passed for row in rows)} of {len(rows)} pass"
        noun = "first failure" if self.has_order else "failure"
        first = "" if self.first_failure is None else f", {noun} {self.first_failure!r}"
        return f"<Report: {self.verdict}, {counts}{first}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython in a terminal shows the table."""
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from .render.html import fragment

        return fragment(self)

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each checkpoint, with the columns of the CSV report."""
        from .render.tabular import data_frame

        return data_frame(self)


def rows_of(report: Report) -> tuple[Checkpoint, ...]:
    return report.checkpoints + report.outputs


def first_row(report: Report) -> Checkpoint | None:
    """The first failure. A checkpoint and an output may have the same name."""
    named = (row for row in rows_of(report) if row.name == report.first_failure)
    return next((row for row in named if row.failed and report.has_order), None)
