"""SIMT: a function runs once for each thread, one after another, as one op of the vector pipe."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..machine.cores import Core
from ..machine.pipes import Call, Pipe
from .table import op

RESULT = "the result"
_WARP = 32


def _run(thread: Core, name: str, arguments: Sequence[Any]) -> Any:
    parameters, steps = thread.machine.functions[name]
    outer = thread.variables, thread.iteration
    thread.variables, at = outer[0] | dict(zip(parameters, arguments, strict=True)), 0
    while at < len(steps):
        at = at + 1 if (jump := steps[at](thread)) is None else jump
        thread.machine.count_steps(1)
    result = thread.variables.get(RESULT)
    thread.variables, thread.iteration = outer
    return result


def call_function(thread: Core, call: Call, *arguments: Any) -> Any:
    return _run(thread, call.name, arguments)


@op("simt.launch", options="callee max_threads")
def launch(core: Core, call: Call, *given: Any) -> None:
    sizes, arguments = given[:3], list(map(copy.copy, given[3:]))
    thread = copy.copy(core)
    thread.variables = {name: v for name, v in core.variables.items() if isinstance(v, int)}

    def run(pipe: Pipe) -> None:
        thread.scalar, outer = pipe, pipe.iteration
        for number, index in enumerate(itertools.product(*map(range, sizes[::-1]))):
            thread.state = {"index": index[::-1], "sizes": sizes}
            thread.iteration = (*outer, ("thread", number))
            _run(thread, call.options["callee"], arguments)

    core.issue("V", call, run)


@op("simt.linear_thread_idx")
def linear_index(thread: Core, call: Call) -> int:
    index, sizes = thread.state["index"], thread.state["sizes"]
    return sum(index[axis] * math.prod(sizes[:axis]) for axis in range(len(sizes)))


@op("simt.thread_idx", "simt.block_dim", "simt.block_idx", "simt.grid_dim", options="axis")
def coordinate(thread: Core, call: Call) -> Any:
    triples = {
        "simt.thread_idx": thread.state["index"],
        "simt.block_dim": thread.state["sizes"],
        "simt.block_idx": (thread.rank, 0, 0),
        "simt.grid_dim": (thread.machine.block_count * thread.subblocks, 1, 1),
    }
    return triples[call.name][call.options["axis"]]


op("simt.warp_size")(lambda *_: _WARP)
