"""Looks at the dumped outputs of ops: for the golden's values, and for NaN and Inf."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable
from functools import cache

from ...base.walk import parting, upstream
from ...compare.judge import would_pass
from ...compare.pairing import Pairer
from ...errors import UnreadableError
from ...frontends.pypto.dumps.graph import Graph
from ...frontends.pypto.dumps.index import OpRow, numbers
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...ir.graph import STORE
from ...report import Checkpoint, Finding, SuspectOp, op_text
from ...tensors.nonfinite import Nonfinite, count_nonfinite
from ...tensors.sources import Untyped
from ...tensors.tensor import Tensor, zeros_like
from ...tensors.tolerance import Tolerance
from .dependencies import neighbours

_REACH = 3
_MAX_NEIGHBOURS = 24


class OpOutputs:
    def __init__(
        self, graph: Graph, verify: VerifyFolder, describe: Callable[[int], SuspectOp]
    ) -> None:
        self._graph, self._verify, self._describe = graph, verify, describe
        self.some_missing = False
        self._nonfinite = cache(self._count_nonfinite)

    def other_stage(self, checkpoint: Checkpoint, node: int, pairer: Pairer) -> Finding | None:
        for other, is_later in itertools.islice(
            neighbours(self._graph, node, _REACH), _MAX_NEIGHBOURS
        ):
            if (output := self._output(other)) is None:
                continue
            try:
                golden = pairer.golden.entries(checkpoint.name)[-1].open()
                if isinstance(golden, Untyped):
                    golden = golden.read_as(output.dtype, output.shape)
                if not isinstance(golden, Tensor):
                    return None
                tolerance = pairer.settings.allowance_for(checkpoint.name, output.dtype).tolerance
                if not would_pass(output, golden, tolerance):
                    continue
                if would_pass(zeros_like(golden), golden, tolerance):
                    return None  # Anything small would match.
            except UnreadableError:
                continue
            op = op_text(self._describe(other))
            remedy = (
                "Save the kernel's value after it, or the golden's before it."
                if is_later
                else "Save the golden after the steps in between, if the kernel should take them."
            )
            when = "later" if is_later else "earlier"
            return Finding(
                "other_stage",
                f"The golden matches the {when} output of {op}: the two sides are saved at "
                f"different stages. {remedy}",
            )
        return None

    def nonfinite_origin(self, node: int, suspects: Collection[int]) -> str | None:
        """A sentence that names the ops whose outputs first hold NaN and Inf."""
        nan_origin = self._origin(node, suspects, "nan")
        inf_origin = self._origin(node if nan_origin is None else nan_origin, suspects, "inf")
        if nan_origin is not None and inf_origin in (None, nan_origin):
            sources = self._computed_from(nan_origin, suspects)
            origins = (self._origin(source, suspects, "inf") for source in sources)
            inf_origin = next((origin for origin in origins if origin is not None), None)
        first_nan, first_inf = (
            None if origin is None else op_text(self._describe(origin))
            for origin in (nan_origin, inf_origin)
        )
        if first_nan and first_inf:
            return f"Inf first appears in the output of {first_inf}, and NaN in {first_nan}."
        if first_nan:
            return f"NaN first appears in the output of {first_nan}: check its input's domain."
        return first_inf and f"Inf first appears in the output of {first_inf}: check for overflow."

    def _origin(self, node: int, suspects: Collection[int], kind: str) -> int | None:
        """Follow one kind of value back to an op that has it, though none of its inputs do."""
        starts = [node] if self._has_own_output(node) else self._computed_from(node, suspects)
        unknown: list[int] = []

        def is_free(near: int) -> bool:
            unknown.extend([near] if (counts := self._nonfinite(near)) is None else [])
            return not getattr(counts, kind, 0)

        having = parting(starts, lambda near: self._computed_from(near, suspects), is_free)
        return None if unknown else min(having, default=None)

    def _computed_from(self, node: int, suspects: Collection[int]) -> list[int]:
        """The suspect ops that feed a node, looking through assembled tensors."""

        def sources(near: int) -> Iterable[int]:
            return () if near != node and self._has_own_output(near) else self._graph.parents(near)

        _, *feeding = upstream([node], sources, lambda near: near not in suspects)
        return sorted(filter(self._has_own_output, feeding))

    def _has_own_output(self, node: int) -> bool:
        op = self._graph.user_op(node)
        return op is not None and op.opcode != STORE

    def _count_nonfinite(self, node: int) -> Nonfinite | None:
        if 0 in numbers(self._graph.row(node).valid):
            return Nonfinite()
        try:
            output = self._output(node)
            return count_nonfinite(output) if output else None
        except UnreadableError:
            return None

    def _output(self, node: int) -> Tensor | None:
        row = self._graph.row(node)
        self.some_missing |= not os.path.isfile(self._verify.kernel_file(row.file))
        return self._verify.output_of(row)


def has_values_of(dump: Tensor, op: OpRow, verify: VerifyFolder) -> bool | None:
    """None if the op's shape rules it out."""
    if numbers(op.valid) != dump.shape:
        return None
    try:
        output = verify.output_of(op)
        return output is not None and would_pass(output, dump, Tolerance(0, 0))
    except UnreadableError:
        return False
