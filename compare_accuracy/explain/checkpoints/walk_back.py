"""Traces a run's failures back to the ops and source lines that can have caused them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ...base.walk import upstream
from ...base.words import joined
from ...compare.judgement import Judgement
from ...compare.pairing import Pairer, only_reading
from ...compare.patterns.facts import Noise, Zeros
from ...errors import UnreadableError
from ...frontends.pypto import codes
from ...frontends.pypto.dumps.checkpoints import Dump
from ...frontends.pypto.dumps.graph import Graph
from ...frontends.pypto.dumps.listing import ListedOp
from ...frontends.pypto.dumps.source import RunCheckpoints
from ...ir.graph import STORE
from ...ir.ops import AT_AN_OFFSET, MOVERS
from ...report import Finding, SuspectOp, op_text
from ...source.finding import SourceFinder
from ...source.index import SourceIndex
from ...source.lines import Line
from .. import ranking
from .dependencies import Walk, behind, failures_upstream
from .describing import Describer
from .limits import no_graph_note, partial_graph_notes
from .nonfinite_history import with_nonfinite_history
from .op_outputs import OpOutputs, has_values_of
from .upstream import Upstream

_MAX_TRACED = 50  # Each walk may cover the whole graph.
_MAX_SUSPECTS = 1000
_MAX_IN_FULL = 40

FirstSuspect: TypeAlias = Callable[[Graph, int], tuple[int, str] | None]
"""From a failing node, an op that other evidence puts first, and that evidence in words."""


class Traced(NamedTuple):
    judgements: list[Judgement]
    upstreams: dict[int, Upstream]
    """By position, for the failures that have suspects of their own."""
    notes: list[str]


def trace_failures(
    judgements: Sequence[Judgement],
    dumps: RunCheckpoints,
    pairer: Pairer,
    folders: Sequence[Path],
    first_suspect: FirstSuspect | None = None,
) -> Traced:
    """`folders` are where the kernel's source may be."""
    try:
        traced = _Tracer(list(judgements), dumps, pairer, folders, first_suspect).trace()
    except UnreadableError as error:
        traced = Traced(list(judgements), {}, [no_graph_note(error, dumps)])
    except Exception as error:  # Whatever a new PyPTO release writes, the verdict must stand.
        note = f"No op can be named, as tracing met {error!r}. Please report this."
        traced = Traced(list(judgements), {}, [note])
    return traced._replace(judgements=with_nonfinite_history(traced.judgements))


class _Tracer:
    def __init__(
        self,
        judgements: list[Judgement],
        dumps: RunCheckpoints,
        pairer: Pairer,
        folders: Sequence[Path],
        first_suspect: FirstSuspect | None,
    ) -> None:
        self._judgements, self._dumps, self._pairer = judgements, dumps, pairer
        self._first_suspect = first_suspect
        self._graph = graph = dumps.verify.graph()
        self._nodes = [self._nodes_of(judgement) for judgement in judgements]
        self._row_at = {
            n: place for place, nodes in list(enumerate(self._nodes))[::-1] for n in nodes
        }
        self._trusted = {
            n
            for j, nodes in zip(judgements, self._nodes, strict=True)
            if j.is_trusted
            for n in nodes
        }
        """The nodes of the checkpoints that pass without a notice."""

        bodies = graph.listing.functions.values()
        save_lines = (body.ops[save.magic].line for body in bodies for save in body.saves)
        self._finder = SourceFinder(folders, list(filter(None, save_lines)))
        self._describer = Describer(graph, SourceIndex(read=self._finder))
        self._outputs = OpOutputs(
            graph, dumps.verify, partial(self._describer.describe, in_full=False)
        )
        self._has_gaps = False

    def trace(self) -> Traced:
        judgements = self._judgements
        wrong = [place for place, judgement in enumerate(judgements) if judgement.has_wrong_values]
        failing = {place: self._nodes[place][0] for place in wrong if self._nodes[place]}
        first_at = {node: place for place in reversed(wrong) for node in self._nodes[place]}
        roots = failures_upstream(self._graph, first_at, self._trusted)
        for place, node in failing.items():
            if (root := roots.get(node, first_at[node])) != place:
                judgements[place] = judgements[place].with_row(
                    inherited_from=judgements[root].row.name
                )

        upstreams: dict[int, Upstream] = {}
        roots_first = sorted(failing, key=lambda p: judgements[p].row.inherited_from is not None)
        for place in roots_first[:_MAX_TRACED]:
            judgement, node = (
                self._with_other_stage(judgements[place], failing[place]),
                failing[place],
            )
            if judgement.row.inherited_from is None:
                walk = self._behind(node)
                judgement = self._with_cause_checked(judgement, walk)
                ops, facts = self._suspects(judgement, walk)
                # Past a gap it may be fallout, and suspects of its own would say that it is not.
                if not (upstreams and facts.has_gaps):
                    judgement, upstreams[place] = judgement.with_row(suspect_ops=ops), facts
            is_fallout = node in roots and judgements[roots[node]].makes_nonfinite
            if judgement.makes_nonfinite and not is_fallout:
                suspects = set(self._behind(node).nodes)
                if origin := self._outputs.nonfinite_origin(node, suspects):
                    judgement = judgement.with_sentence("nonfinite", origin)
            judgements[place] = judgement

        notes = partial_graph_notes(
            self._graph,
            untied=[judgements[place].row.name for place in wrong if place not in failing],
            has_gaps=self._has_gaps,
            lacks_files=self._outputs.some_missing,
            changed_files=self._finder.changed,
        )
        return Traced(judgements, upstreams, notes)

    def _behind(self, node: int) -> Walk:
        return behind(self._graph, [node], self._trusted.__contains__)

    def _nodes_of(self, judgement: Judgement) -> list[int]:
        row = judgement.row
        if not row.passed and not row.failed:
            return []
        if judgement.is_output:
            nodes = [self._graph.finals.get(judgement.argument or "")]
        else:
            dumps = self._dumps.dumps(row.name)
            positions = judgement.iterations or [row.iteration or 0]
            nodes = [self._node_of(dumps, position, row.dtype) for position in positions]
        return [node for node in nodes if node is not None]

    def _node_of(self, dumps: list[Dump], position: int, dtype: str | None) -> int | None:
        nodes = self._dumps.locator.by_name(dumps, position)
        if len(nodes) == 1:
            return nodes[0]
        if not nodes and self._graph.is_listed and self._graph.executed_saves:
            return None
        if (values := only_reading(self._dumps.entry(dumps[position]), dtype)) is None:
            return None
        same = partial(has_values_of, values, verify=self._dumps.verify)
        return self._dumps.locator.by_values(dumps[position], nodes, same)

    def _with_other_stage(self, judgement: Judgement, node: int) -> Judgement:
        """Between two runs, or of an output, the stage is not the user's choice."""
        if judgement.is_output or self._first_suspect:
            return judgement
        stage = self._outputs.other_stage(judgement.row, node, self._pairer)
        return judgement.with_row(findings=(*judgement.row.findings, stage)) if stage else judgement

    def _with_cause_checked(self, judgement: Judgement, walk: Walk) -> Judgement:
        """Add what only the data flow knows about the cause."""
        graph, cause = self._graph, judgement.cause
        if isinstance(cause, Zeros) and not judgement.is_output and not judgement.iterations:
            if not any(map(self._can_be_unwritten, walk.nodes)):
                computed = Finding(cause.kind, cause.text_if_computed)
                findings = (computed if f.kind == cause.kind else f for f in judgement.row.findings)
                return replace(judgement.with_row(findings=tuple(findings)), cause=None)
        elif isinstance(cause, Noise):
            nodes = list(ranking.nearest_executions(graph, walk.nodes).items())[:_MAX_SUSPECTS]
            narrow = [
                op_text(self._describer.describe(node, in_full=False))
                for op, node in nodes
                if op.opcode not in MOVERS
                and getattr(codes.by_name(graph.row(node).dtype), "name", None) in cause.dtypes
            ]
            if narrow and cause.dtypes != ("fp32",):
                sentence = f"Upstream, {joined(dict.fromkeys(narrow), 4)} round so."
                return judgement.with_sentence(cause.kind, sentence)
        return judgement

    def _can_be_unwritten(self, node: int) -> bool:
        """A tensor that is assembled, or one that is only declared, or one of unknown origin."""
        graph = self._graph
        if op := graph.ops[node]:
            return op.opcode == STORE
        return node not in graph.arguments or node in graph.gaps or not graph.is_listed

    def _suspects(self, judgement: Judgement, walk: Walk) -> tuple[tuple[SuspectOp, ...], Upstream]:
        graph, describer = self._graph, self._describer
        on_the_way = [self._judgements[self._row_at[n]] for n in walk.nodes if n in self._row_at]
        weak = [other for other in on_the_way if other.row.passed and other.row.findings]
        pointed_at = ranking.opcodes_for(j.cause.kind for j in (judgement, *weak) if j.cause)
        if judgement.is_too_large:
            pointed_at |= set(AT_AN_OFFSET)
        nearest = ranking.nearest_executions(graph, walk.nodes)
        if judgement.cause and judgement.cause.kind == "other_block":
            nearest |= ranking.nearest_executions(graph, self._stores_after(walk.nodes[0]))
        first = self._first_suspect(graph, walk.nodes[0]) if self._first_suspect else None
        shown, evidence = first or (None, None)
        nodes = ranking.ranked(nearest, pointed_at, self._is_cleared, shown)[:_MAX_SUSPECTS]

        ops = [describer.describe(n, in_full=place < _MAX_IN_FULL) for place, n in enumerate(nodes)]
        ops[:1] = [replace(op, evidence=evidence) for op in ops[:1]]
        is_open = {op: not self._is_cleared(graph.ops[n]) for op, n in zip(ops, nodes, strict=True)}
        distinct: dict[object, SuspectOp] = {}
        for op in ops:
            distinct.setdefault((op.opcode, op.file, op.line, op.between), op)

        has_gaps = not graph.gaps.isdisjoint(walk.nodes) if graph.gaps else False
        self._has_gaps |= has_gaps
        halfway = ranking.halfway(graph, walk.nodes, self._open_line)
        return tuple(distinct.values()), Upstream(
            list(
                dict.fromkeys(
                    self._judgements[self._row_at[n]].row.name for n in sorted(walk.stops)
                )
            ),
            list(dict.fromkeys(other.row.name for other in weak)),
            None if halfway is None else describer.describe(halfway, in_full=False),
            has_gaps,
            list({(op.file, op.line): op for op in ops if op.line and is_open.get(op)}.values()),
            self._uncompared(walk),
        )

    def _stores_after(self, node: int) -> list[int]:
        """One of them may have placed the tile."""
        reached = [node]
        for current in itertools.islice(reached, _MAX_SUSPECTS):
            reached += [
                n for n in self._graph.children(current, within_frame=True) if n not in reached
            ]
        return [n for n in reached if (op := self._graph.ops[n]) and op.opcode == STORE]

    def _uncompared(self, walk: Walk) -> list[str]:
        graph = self._graph

        def pattern(node: int) -> str | None:
            return graph.saved_ops.get(op) if (op := graph.ops[node]) else None

        rows = [(node, self._judgements[place].row) for node, place in self._row_at.items()]
        of_one_iteration = {pattern(node) for node, row in rows if row.iteration is not None}
        patterns = {pattern(node) for node in walk.nodes if node not in self._row_at}
        return sorted(name.replace("{S}", "*") for name in patterns & of_one_iteration if name)

    def _open_line(self, op: ListedOp) -> Line | None:
        return None if self._is_cleared(op) else self._describer.line_of(op)

    def _is_cleared(self, op: ListedOp | None) -> bool:
        return op is not None and (self._describer.line_of(op) or op) in self._feeding_a_pass

    @cached_property
    def _feeding_a_pass(self) -> set[Line | ListedOp]:
        nodes = upstream(self._trusted, self._graph.parents)
        ops = set(filter(None, map(self._graph.ops.__getitem__, nodes)))
        return {self._describer.line_of(op) or op for op in ops}
