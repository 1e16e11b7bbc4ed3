"""Traces a run's failures back to the ops and source lines that can have caused them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..base.words import joined
from ..dumps.graph import Graph
from ..dumps.locator import DumpLocator
from ..dumps.source import RunCheckpoints
from ..errors import UnreadableError
from ..judging.judgement import Judgement
from ..judging.pairing import Pairer, only_reading
from ..report import Checkpoint, Report, SuspectOp
from .flow import Flow
from .op_outputs import OpOutputs, has_values_of
from .source_text import SourceText
from .upstream import Upstream

_MAX_TRACED = 50  # Each walk may cover the whole graph.
_HOW = "run the kernel again with the verify option pass_verify_save_tensor=True"


def with_failures_traced(
    report: Report,
    judgements: Sequence[Judgement],
    dumps: RunCheckpoints,
    pairer: Pairer,
    folders: Sequence[Path],
) -> tuple[Report, Upstream | None]:
    """Add the first failure, what the op index says about it."""
    nonfinite = {j.row.name for j in judgements if j.makes_nonfinite}
    checkpoints, leads = list(report.checkpoints), {}
    try:
        tracer = _Tracer(checkpoints, nonfinite, dumps, pairer, folders)
        leads, notes = tracer.trace(), tracer.notes()
    except UnreadableError as error:
        notes = [f"No op can be named, as {str(error).rstrip('.')}. For that, {_HOW}."]
    except Exception as error:  # Whatever a new PyPTO release writes, the verdict must stand.
        checkpoints, leads = list(report.checkpoints), {}
        notes = [f"No op can be named, as tracing met {error!r}. Please report this."]

    checkpoints = _with_nonfinite_history(checkpoints, nonfinite)
    first = next(c for c in checkpoints if c.failed and c.inherited_from is None)
    report = replace(
        report,
        checkpoints=tuple(checkpoints),
        first_failure=first.name,
        suspect_ops=first.suspect_ops,
        notes=(*report.notes, *notes),
    )
    return report, leads.get(first.name)


class _Tracer:
    """Changes the list of checkpoints in place."""

    def __init__(
        self,
        checkpoints: list[Checkpoint],
        nonfinite: Collection[str],
        dumps: RunCheckpoints,
        pairer: Pairer,
        folders: Sequence[Path],
    ) -> None:
        self._checkpoints, self._nonfinite = checkpoints, nonfinite
        self._dumps, self._pairer = dumps, pairer
        self._graph = graph = Graph(dumps.verify)
        locator = DumpLocator(graph)
        nodes = {place: self._node_of(c, locator) for place, c in enumerate(checkpoints)}
        self._nodes = {place: node for place, node in nodes.items() if node is not None}
        self._passes = {
            node: checkpoints[place].name
            for place, node in self._nodes.items()
            if checkpoints[place].passed and not checkpoints[place].findings
        }
        self._flow = Flow(graph, self._passes)
        self._outputs = OpOutputs(self._flow, dumps.verify, self._op)

        saves = (save for f in graph.functions.values() for save in f.saves.values())
        self._sources = SourceText(folders, [save.line for save in saves if save.line])
        self._is_cut_short = False

    def trace(self) -> dict[str, Upstream]:
        checkpoints = self._checkpoints
        failing = {place: node for place, node in self._nodes.items() if checkpoints[place].failed}
        first_at = {node: place for place, node in reversed(failing.items())}
        upstream = self._flow.failures_upstream(first_at)
        for place, node in failing.items():
            if (root := upstream.get(node, first_at[node])) != place:
                root_name = checkpoints[root].name
                checkpoints[place] = replace(checkpoints[place], inherited_from=root_name)

        leads: dict[str, Upstream] = {}
        roots_first = sorted(failing, key=lambda p: checkpoints[p].inherited_from is not None)
        for place in roots_first[:_MAX_TRACED]:
            checkpoint, node = checkpoints[place], failing[place]
            if stage := self._outputs.other_stage(checkpoint, node, self._pairer):
                checkpoint = replace(checkpoint, findings=(*checkpoint.findings, stage))
            if checkpoint.inherited_from is None:
                ops, lead = self._suspects(node)
                # Past a gap it may be fallout, and suspects of its own would say that it is not.
                if not (leads and lead.has_gaps):
                    checkpoint, leads[checkpoint.name] = replace(checkpoint, suspect_ops=ops), lead
            is_fallout = node in upstream and checkpoints[upstream[node]].name in self._nonfinite
            if checkpoint.name in self._nonfinite and not is_fallout:
                suspects, _ = self._flow.walk_back(node)
                if origin := self._outputs.nonfinite_origin(node, set(suspects)):
                    checkpoint = _with_nonfinite_text(checkpoint, origin)
            checkpoints[place] = checkpoint
        return leads

    def notes(self) -> list[str]:
        untied = [
            checkpoint.name
            for place, checkpoint in enumerate(self._checkpoints)
            if checkpoint.failed and place not in self._nodes
        ]
        lacks = []
        if not self._graph.is_listed:
            lacks.append("the graph listing, with the source lines, is missing or damaged")
        elif self._is_cut_short:
            lacks.append("the op index has gaps, so there may be more suspects")
        if untied:
            lacks.append(f"no op could be tied to {joined(untied, 3)}")
        if self._outputs.some_missing:
            lacks.append("some ops' output files are missing")
        notes = []
        if lacks:
            notes.append(f"Op-level answers are limited: {'; '.join(lacks)}. For more, {_HOW}.")
        if changed := joined(self._sources.changed):
            notes.append(f"The text of {changed} is not shown, as it has changed since the run.")
        return notes

    def _node_of(self, checkpoint: Checkpoint, locator: DumpLocator) -> int | None:
        if not checkpoint.passed and not checkpoint.failed:
            return None
        dumps, position = self._dumps.dumps(checkpoint.name), checkpoint.iteration or 0
        nodes = locator.by_name(dumps, position)
        if len(nodes) == 1:
            return nodes[0]
        if not nodes and self._graph.is_listed and self._graph.executed_saves:
            return None
        if (
            values := only_reading(self._dumps.entries(checkpoint.name)[position], checkpoint.dtype)
        ) is None:
            return None
        same = partial(has_values_of, values, verify=self._dumps.verify)
        return locator.by_values(dumps[position], nodes, same)

    def _suspects(self, node: int) -> tuple[tuple[SuspectOp, ...], Upstream]:
        suspects, stops = self._flow.walk_back(node)
        among = set(suspects)
        has_gaps = not self._graph.gaps.isdisjoint(suspects)
        self._is_cut_short |= has_gaps

        # In the order of the source: PyPTO may run a body's independent ops in any order.
        function_order: dict[str, int] = {}
        by_order = {
            (function_order.setdefault(op.function, suspect), len(op.magic), op.magic): suspect
            for suspect in suspects
            if (op := self._graph.ops[suspect])
        }
        ops = tuple(dict.fromkeys(self._op(by_order[key]) for key in sorted(by_order)))

        halfway = self._flow.halfway(suspects)
        on_the_way = (self._checkpoints[p] for p, at in self._nodes.items() if at in among)
        passes = (other.name for other in on_the_way if other.passed and other.findings)
        return ops, Upstream(
            [self._passes[stop] for stop in sorted(stops)],
            list(passes),
            None if halfway is None else self._op(halfway),
            has_gaps,
        )

    def _op(self, node: int) -> SuspectOp:
        op, line = self._graph.ops[node], self._graph.line_of(node)
        opcode = op.opcode if op else ""
        if line is None:
            return SuspectOp(opcode)
        return SuspectOp(opcode, line.file, line.number, self._sources.text(line))


def _with_nonfinite_history(
    checkpoints: list[Checkpoint], names: Collection[str]
) -> list[Checkpoint]:
    """Say of each output with NaN or Inf whether it is the first one."""
    affected = [c for c in checkpoints if c.name in names]
    roots = [c.name for c in affected if c.inherited_from not in names]

    def history(checkpoint: Checkpoint) -> str:
        if checkpoint.inherited_from in names:
            return f"It is computed from {checkpoint.inherited_from}, which has some too."
        if checkpoint.name == roots[0]:
            return "This is the first checkpoint with any."
        return f"The first checkpoint with any is {roots[0]}."

    return [_with_nonfinite_text(c, history(c)) if c.name in names else c for c in checkpoints]


def _with_nonfinite_text(checkpoint: Checkpoint, sentence: str) -> Checkpoint:
    findings = (
        replace(finding, text=f"{finding.text} {sentence}")
        if finding.kind == "nonfinite"
        else finding
        for finding in checkpoint.findings
    )
    return replace(checkpoint, findings=tuple(findings))
