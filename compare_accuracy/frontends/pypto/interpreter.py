"""What to know before a call goes to PyPTO's interpreter: what it costs, and where it errs."""

import itertools
import math
import resource
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...ir.arguments import written_places
from ...ir.functions.casts import SATURATE
from ...ir.graph import ASSIGN, CAST, LOAD, RESHAPE, STORE, Branch, Kernel, Loop, Op, Statement
from ...ir.numbers import CastMode
from ...ir.scalars import State, compiled_all
from ...tensors.dtypes import Array

_COPIES_PER_ITERATION = 2


def _is_cast(op: Op, source: str, target: str) -> bool:
    """Between these kinds of dtype."""
    return op.opcode == CAST and (op.inputs[0].dtype.kind, op.output.dtype.kind) == (source, target)


def _mode(op: Op) -> int:
    return int(op.attributes.get("mode", CastMode.CAST_NONE))


def _rounds_a_mantissa(op: Op) -> bool:
    is_directed = CastMode.CAST_ROUND <= _mode(op) <= CastMode.CAST_TRUNC
    return _is_cast(op, "float", "float") and is_directed and op.inputs[0].dtype != op.output.dtype


def _casts_a_small_float(op: Op) -> bool:
    dtypes = (variable.dtype for variable in (*op.inputs, *op.outputs))
    return op.opcode == CAST and any(dtype.kind == "float" and dtype.bits <= 8 for dtype in dtypes)


def _asks_to_saturate(op: Op) -> bool:
    return op.attributes.get("satmode") == SATURATE and op.output.dtype.kind == "int"


def _has_infinite_scalar(op: Op) -> bool:
    scalars = [op.attributes.get("scalar", 0), *op.attributes.get("scalars", ())]
    return any(scalar in (math.inf, -math.inf) for scalar in scalars)


DEPARTURES: Mapping[str, Callable[[Op], bool]] = {
    "rounds to whole numbers when a cast between floats has a mode": _rounds_a_mantissa,
    "rounds to whole numbers in a cast to or from an 8-bit float": _casts_a_small_float,
    "ignores satmode": _asks_to_saturate,
    "rounds when CAST_NONE goes to an integer, where the device truncates": lambda op: (
        _is_cast(op, "float", "int") and _mode(op) == CastMode.CAST_NONE
    ),
    "rounds the ties of CAST_ROUND to even, and not away from zero": lambda op: (
        op.opcode == CAST
        and _mode(op) == CastMode.CAST_ROUND
        and op.inputs[0].dtype.kind == "float"
    ),
    "takes an infinite scalar for the largest finite one": _has_infinite_scalar,
    "fills with zero when the value of a full is symbolic": lambda op: (
        op.opcode == "VEC_DUP" and "scalar" in op.scalars
    ),
    "ignores the trans_mode of a matmul": lambda op: bool(op.attributes.get("trans_mode")),
}
"""From PyPTO's API docs. docs/evaluator.md has the same list."""


def doubt_about(
    kernel: Kernel, nz_arguments: Sequence[str], memories: Sequence[Array]
) -> str | None:
    """Why wrong results from the interpreter would prove nothing. `memories` are the arguments'."""
    names = [argument.name for argument in kernel.arguments]
    for written, other in itertools.product(written_places(kernel), range(len(names))):
        if written != other and np.may_share_memory(memories[written], memories[other]):
            return (
                f"PyPTO's interpreter gives each argument memory of its own, but {names[written]} "
                f"and {names[other]} share theirs."
            )
    if name := _argument_stored_under_another_shape(kernel):
        return f"PyPTO's interpreter loses stores that reach {name} through a reshape in place."
    if nz_arguments:
        return (
            f"PyPTO's interpreter reads the bytes of {nz_arguments[0]} in the NZ layout, but on "
            "the CPU they are in the plain one."
        )
    for op in kernel.ops:
        for departure, applies_to in DEPARTURES.items():
            if applies_to(op):
                place = f" at {op.line}" if op.line else ""
                return f"PyPTO's interpreter {departure}, and the kernel has such an op{place}."
    return None


def _argument_stored_under_another_shape(kernel: Kernel) -> str | None:
    """Either scratch is reshaped into the argument, or the argument into what is stored to."""

    def is_reshape(op: Op) -> bool:
        return op.opcode == RESHAPE and "isInplace" in op.attributes

    names = {argument.variable.id: argument.name for argument in kernel.arguments}
    written = {kernel.arguments[place].variable.id for place in written_places(kernel)}
    for op in kernel.ops:
        if op.opcode == ASSIGN and op.output.id in names:
            reshapes = filter(is_reshape, kernel.sources(op))
            views = kernel.upstream(reshapes, lambda op: not is_reshape(op) and op.opcode != LOAD)
            writers = (writer for view in views for writer in kernel.sources(view))
            if any(writer.opcode == STORE and writer.output.id not in names for writer in writers):
                return names[op.output.id]
        elif is_reshape(op):
            for load in kernel.sources(op):
                if load.opcode == LOAD and load.inputs[0].id in written - kernel.writers.keys():
                    return names[load.inputs[0].id]
    return None


def bytes_needed(kernel: Kernel, state: State, argument_bytes: int, enough: int) -> int:
    """It keeps copies of every argument for each iteration. Counting stops beyond `enough`."""
    each = max(1, _COPIES_PER_ITERATION * argument_bytes)
    return each * max(1, _iterations(kernel.body, state, enough // each))


def _iterations(body: Sequence[Statement], state: State, enough: int) -> int:
    """A lower bound: a bound that the kernel computes counts as one, a branch as its least arm."""
    count = 0
    for statement in body:
        if isinstance(statement, Branch):
            count += min(_iterations(arm.body, state, enough) for arm in statement.arms)
        elif isinstance(statement, Loop):
            values = range(1)
            with suppress(ArithmeticError, LookupError, ValueError):
                bounds = (statement.start, statement.stop, statement.step)
                values = range(*compiled_all(bounds)(state))
            for state[statement.index] in values:
                count += max(1, _iterations(statement.body, state, enough))
                if count > enough:
                    break
    return count


def bytes_free() -> int:
    """The least that the machine, its control group and this process's limit leave."""
    free = [_number_after("/proc/meminfo", "MemAvailable:") * 1024]
    with suppress(OSError, ValueError):
        group = Path("/sys/fs/cgroup")
        used = _number_after(group / "memory.stat", "anon")
        free.append(int((group / "memory.max").read_text()) - used)
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        free.append(limit - _number_after("/proc/self/status", "VmSize:") * 1024)
    return max(0, min(free))


def _number_after(path: str | Path, key: str) -> int:
    words = Path(path).read_text().split()
    return int(words[words.index(key) + 1])
