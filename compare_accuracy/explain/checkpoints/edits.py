"""Between two runs, finds the first op whose output differs. Ops are matched by their values."""

from functools import cached_property
from typing import NamedTuple

from ...base.walk import parting
from ...compare.measure.counts import measure
from ...errors import UnreadableError
from ...frontends.pypto import codes
from ...frontends.pypto.dumps.graph import Graph
from ...frontends.pypto.dumps.index import OpRow, numbers
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...ir.graph import STORE
from ...tensors.boxes import Shape
from ...tensors.dtypes import DType
from ...tensors.tolerance import Tolerance

_MAX_TRIES = 16  # Of the other run's ops that are alike in all but their values.
_MAX_RELATIVE_L2 = 1e-5  # Two machines may sum in another order.


class _Key(NamedTuple):
    dtype: DType | None
    shape: Shape
    iteration: tuple[int, ...] | None


class EditFinder:
    def __init__(self, ours: VerifyFolder, theirs: VerifyFolder) -> None:
        self._ours, self._theirs = ours, theirs
        self._is_known: dict[int, bool] = {}

    def first_differing(self, graph: Graph, failing: int) -> tuple[int, str] | None:
        """An op counts only if nothing later on the way to the failure agrees again."""
        try:
            nodes = parting([failing], graph.parents, lambda node: self._agrees(graph, node))
        except UnreadableError:
            return None
        differing = [node for node in nodes if graph.user_op(node)]
        if not differing:
            return None
        first = min(differing)
        loops = ", ".join(f"{k}={v}" for k, v in graph.row(first).loop_values.items() if v)
        when = f", at {loops}" if loops else ""
        return first, f"Its output is the first that the other run does not have{when}."

    def differing_inputs(self) -> list[str]:
        try:
            ours, theirs = (_inputs(verify) for verify in (self._ours, self._theirs))
            shared = (name for name in ours if name in theirs)
            return [
                name
                for name in shared
                if not self._are_equal(ours[name], theirs[name], exactly=True)
            ]
        except UnreadableError:
            return []

    def _agrees(self, graph: Graph, node: int) -> bool:
        if node not in self._is_known:
            self._is_known[node] = graph.user_op(node) is not None and self._has_twin(graph, node)
        return self._is_known[node]

    def _has_twin(self, graph: Graph, node: int) -> bool:
        row, other = graph.row(node), self._theirs.graph()
        if row.opcode == STORE:
            # Its file holds the whole destination, with what earlier stores wrote.
            twins = (other.row(twin) for twin in self._alike(row))
            is_placed_alike = any(twin.opcode == STORE and twin.box == row.box for twin in twins)
            return is_placed_alike and all(
                self._agrees(graph, parent) for parent in graph.parents(node)
            )
        return any(self._are_equal(row, other.row(twin)) for twin in self._alike(row)[:_MAX_TRIES])

    def _alike(self, row: OpRow) -> list[int]:
        """In the same iteration if the other run has it, and with the same opcode first."""
        other = self._theirs.graph()
        nodes = self._by_key.get(_key(row)) or self._by_key.get(
            _key(row)._replace(iteration=None), []
        )
        return sorted(nodes[: 16 * _MAX_TRIES], key=lambda n: other.row(n).opcode != row.opcode)

    @cached_property
    def _by_key(self) -> dict[_Key, list[int]]:
        other = self._theirs.graph()
        by_key: dict[_Key, list[int]] = {}
        for node in filter(other.user_op, range(len(other.ops))):
            key = _key(other.row(node))
            for known_as in (key, key._replace(iteration=None)):
                by_key.setdefault(known_as, []).append(node)
        return by_key

    def _are_equal(self, row: OpRow, twin: OpRow, *, exactly: bool = False) -> bool:
        ours, theirs = self._ours.output_of(row), self._theirs.output_of(twin)
        if ours is None or theirs is None:
            if 0 in numbers(row.valid):
                return True
            raise UnreadableError("an op's output file is missing")
        # A default tolerance would pass most of what a fault does to small values.
        if ours.shape != theirs.shape or ours.dtype is not theirs.dtype:
            return False
        measured = measure(ours, theirs, Tolerance(0.0, 0.0))
        allowed = 0.0 if exactly else _MAX_RELATIVE_L2**2 * measured.golden_energy
        return not measured.nonfinite_count and measured.error_energy <= allowed


def _key(row: OpRow) -> _Key:
    """Loops may have been renamed, and a release may add one that runs once."""
    iteration = tuple(sorted(filter(None, row.loop_values.values())))
    return _Key(codes.by_name(row.dtype), numbers(row.valid), iteration)


def _inputs(verify: VerifyFolder) -> dict[str, OpRow]:
    graph = verify.graph()
    return {
        name: graph.first_reads[n] for n, name in graph.arguments.items() if n in graph.first_reads
    }
