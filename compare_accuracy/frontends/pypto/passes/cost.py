"""Estimates what it costs PyPTO to interpret a call's tensor graph, and its graph after passes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....ir.arguments import Passed, held
from ....ir.evaluator import Evaluator, Options
from ....ir.graph import LOAD, STORE, Kernel, Op
from ....ir.scalars import State

# Fitted on release 0.2.0 with two cores. The tilings, which are not known yet, change the count
# of ops after a pass.
_OPS_AFTER_A_PASS = 3
_SECONDS_PER_OP, _SECONDS_PER_BYTE, _SECONDS_PER_RESULT_BYTE = 1.5e-3, 5e-9, 2e-7
_DISK_PER_OP, _DUMPS_PER_RESULT = 6000, 4


class Cost(NamedTuple):
    seconds: float
    disk: int


class Work:
    """What one run of the kernel does, as our evaluator counts it."""

    def __init__(self, kernel: Kernel, passed: Sequence[Passed]) -> None:
        self._ops = self._bytes = self._result_bytes = 0
        Evaluator(kernel).run(held(kernel, passed), Options(watcher=self._count))

    def _count(self, op: Op, state: State) -> None:
        for variable in op.outputs:
            size = (
                math.prod(getattr(state.get(variable.id), "shape", ())) * variable.dtype.bits // 8
            )
            self._ops += op.opcode != LOAD
            self._bytes += size
            self._result_bytes += size if op.opcode == STORE else 0

    def cost(self, passes: int) -> Cost:
        """Each op's output is dumped, and for a store that is its whole destination."""
        graphs = 1 + _OPS_AFTER_A_PASS * passes
        seconds = graphs * (self._ops * _SECONDS_PER_OP + self._bytes * _SECONDS_PER_BYTE)
        disk = graphs * (self._ops * _DISK_PER_OP + self._bytes)
        return Cost(
            seconds + passes * self._result_bytes * _SECONDS_PER_RESULT_BYTE,
            disk + passes * self._result_bytes * _DUMPS_PER_RESULT,
        )


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{math.ceil(size / 2**20)} MiB"


def time_text(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} s"
