"""What to know before a call goes to PyPTO's interpreter: what it costs, and where it errs."""

import resource
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..dumps.opcodes import CAST
from ..kernel import casts
from ..kernel.graph import Branch, Kernel, Loop, Op, Statement
from ..kernel.numbers import CastMode
from ..kernel.scalars import State, compiled_all
from ..report import SourceLine, location

_COPIES_PER_ITERATION = 2


def _cast(test: Callable[[Any, Any, int, Any], bool]) -> Callable[[Op], bool]:
    """`test` gets the two dtypes, the mode and the satmode."""
    return lambda op: (
        op.opcode == CAST
        and test(
            op.inputs[0].dtype,
            op.output.dtype,
            op.attributes.get("mode", 0),
            op.attributes.get("satmode"),
        )
    )


DEPARTURES: Mapping[str, Callable[[Op], bool]] = {
    "does not saturate a cast": _cast(
        lambda source, target, _, satmode: (
            satmode == casts.SATURATE
            and casts.saturates(satmode, source, target)
            and target.bits < source.bits
        )
    ),
    "rounds to whole numbers when CAST_ROUND goes from one float type to another": _cast(
        lambda source, target, mode, _: (
            mode == CastMode.CAST_ROUND
            and source is not target
            and source.kind == target.kind == "float"
        )
    ),
    "ignores the mode of a cast to a narrower float": _cast(
        lambda source, target, mode, _: (
            mode > CastMode.CAST_ROUND and target.kind == "float" and target.bits < source.bits
        )
    ),
    "rounds when CAST_NONE goes to an integer, where the device truncates": _cast(
        lambda source, target, mode, _: not mode and (source.kind, target.kind) == ("float", "int")
    ),
}
"""From PyPTO's API docs. docs/evaluator.md has the same list."""


def doubt_about(kernel: Kernel, nz_arguments: Sequence[str]) -> str | None:
    """Why wrong results from the interpreter would prove nothing."""
    if nz_arguments:
        return (
            f"PyPTO's interpreter reads the bytes of {nz_arguments[0]} in the NZ layout, but on "
            "the CPU they are in the plain one."
        )
    for op in kernel.ops:
        for departure, applies_to in DEPARTURES.items():
            if applies_to(op):
                place = f" at {location(SourceLine(*op.line))}" if op.line else ""
                return f"PyPTO's interpreter {departure}, and the kernel has such an op{place}."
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
