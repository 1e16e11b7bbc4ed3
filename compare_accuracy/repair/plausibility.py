"""Tells an edit that mends a fault from one that only happens to give the golden."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from ..errors import CompareError
from ..explain.runner import Runner
from ..ir.arguments import written_places
from ..ir.evaluator import Options
from ..ir.graph import Kernel
from ..tensors.dtypes import Array
from .edits import Edit, Kept

_STRETCH = 32
"""Logits from inputs that are so many times as large overflow exp in fp32, unless shifted."""


def orphaned_names(edit: Edit, loads: Mapping[str, int]) -> set[str]:
    """Those that nothing reads after it. People seldom compute what they do not use."""
    change = Counter(name for new in edit.changes.values() for name in _names_read(new))
    change.subtract(name for old in edit.changes for name in _names_read(old))
    return {name for name, count in change.items() if 0 < loads.get(name, 0) == -count}


def _names_read(node: ast.AST) -> Iterator[str]:
    for inner in ast.walk(node):
        if isinstance(inner, Kept):
            yield from _names_read(inner.node)
        elif isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load):
            yield inner.id


def overflows(runner: Runner, kernel: Kernel, max_iterations: int | None) -> dict[int, Array]:
    """By argument, which elements are NaN or Inf if the inputs are much larger.

    A softmax whose running maximum is stuck hides a missing rescale, but only on small inputs.
    """
    arguments = runner.arguments(kernel, is_wide=True)
    floats = [values for values in arguments if values.dtype.kind == "f" and _has_room(values)]
    distinct = {x.__array_interface__["data"][0]: x for x in floats}.values()
    exponentials = {op for op in kernel.ops if op.opcode == "EXP" and op.output.dtype.bits == 32}
    try:
        for values in distinct:  # In place, as they may be large. A power of two loses nothing.
            values *= _STRETCH
        with suppress(CompareError):  # An index that is computed from them may be out of range.
            runner.run(kernel, exponentials, Options(max_iterations=max_iterations), arguments)
        return {place: ~np.isfinite(arguments[place]) for place in written_places(kernel)}
    finally:
        for values in distinct:
            values /= _STRETCH


def _has_room(values: Array) -> bool:
    limit = np.finfo("f4").max / _STRETCH
    return bool(-limit < values.min(initial=0) and values.max(initial=0) < limit)
