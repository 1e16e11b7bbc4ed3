"""Gives the tensors that leave a loop body after a compiler pass, beside the tensor graph's."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ....errors import UnreadableError
from ....ir.graph import STORE, VIEW
from ....tensors.boxes import Box, Shape
from ....tensors.dtypes import Array, DType
from .. import codes
from ..dumps.index import KERNEL_PHASE, numbers
from ..dumps.verify import VerifyFolder
from .index import ComparedRow, Execution, PassIndex, PassOp

_COPY_IN, _COPY_OUT = "COPY_IN", "COPY_OUT"
_OTHER_WRITERS = ("MOVEOUT", "_COPY_OUT", "INDEX_OUTCAST", "INDEX_PUT", "INDEX_ADD")
"""Parts of the opcodes that also write to global memory. Their rows do not say what, or where."""


class PassResult(NamedTuple):
    execution: Execution
    raw: str
    name: str
    dtype: DType
    actual: Array
    expected: Array
    stored: Array
    """The elements that this execution writes, on either side."""


class Gap(NamedTuple):
    """A result that cannot be compared."""

    reason: str


class PassResults:
    def __init__(
        self, verify: VerifyFolder, arguments: Mapping[str, Array], only: Execution | None = None
    ) -> None:
        """`arguments` are as they were before the call. `only` limits it to one execution."""
        if verify.path is None:
            raise UnreadableError("PyPTO wrote no verify folder")
        self._verify, self._folder, self._arguments = verify, verify.path, arguments
        self._only = only
        self.index = PassIndex(verify.path, lambda phase, at: only in (None, at) or _is_own(phase))
        self.phases = sorted((path.name for path in verify.path.glob("Pass_*")), key=numbers)

    def after(self, phase: str) -> Iterator[PassResult | Gap]:
        before = dict(self._arguments)
        for (own, execution), ops in self.index.ops.items():
            if not _is_own(own):
                continue
            function = self._verify.listing.functions.get(int(ops[0].function))
            raws = list(map(str, function.to_slots)) if function else []
            writers = {raw: [op for op in ops if op.raw == raw] for raw in raws}
            if function is None:
                yield Gap("PyPTO's listing lacks a loop body")
            elif self._only in (None, execution):
                yield from self._of_execution(phase, execution, writers, before)
            for last in (found[-1] for found in writers.values() if found):
                if (values := self._output(KERNEL_PHASE, last)) is not None:
                    before[last.symbol] = values

    def _of_execution(
        self,
        phase: str,
        execution: Execution,
        writers: Mapping[str, list[PassOp]],
        before: Mapping[str, Array],
    ) -> Iterator[PassResult | Gap]:
        rows = self.index.compared.get((phase, execution), [])
        if len(rows) != len(writers):
            reason = "PyPTO's interpreter could not run the compiled graph"
            if len(rows) > len(writers):
                reason = "PyPTO's files do not tell the executions of a loop body apart"
            yield from [Gap(reason)] * len(writers)
            return
        for raw, row in zip(writers, rows, strict=True):
            try:
                if row.raw not in ("", raw):
                    raise UnreadableError("a pass changed the order of the results")
                yield self._result(phase, execution, raw, row, writers[raw], before)
            except UnreadableError as error:
                yield Gap(str(error))

    def _result(
        self,
        phase: str,
        execution: Execution,
        raw: str,
        row: ComparedRow,
        writers: list[PassOp],
        before: Mapping[str, Array],
    ) -> PassResult:
        dtype = codes.by_name(row.dtype)
        if dtype is None or dtype.packed:
            raise UnreadableError(f"a result of the dtype {row.dtype} is not read")
        name = writers[-1].symbol if writers else ""
        shape = numbers(writers[-1].valid if writers else row.shape)
        seen = self._read(phase, row.file, row.dtype, numbers(row.valid))
        are_stores = bool(writers) and all(op.opcode == STORE for op in writers)
        stored = np.full(shape, not are_stores)
        for op in writers if are_stores else ():
            stored[_slices(op.stored_box)] = True
        if numbers(row.valid) == shape:
            expected = self._read(phase, row.golden_file, row.dtype, shape)
            if seen is None or expected is None:
                raise UnreadableError("PyPTO's dump of a result is missing")
            stored |= (seen != expected) & ((seen == seen) | (expected == expected))
            return PassResult(execution, raw, name, dtype, seen, expected, stored)

        expected = self._output(KERNEL_PHASE, writers[-1]) if are_stores else None
        if expected is None:
            raise _only_a_tile(name, "no plain store writes it")
        start = before.get(name)
        is_known = start is not None and start.shape == shape
        actual = np.array(start if is_known else np.zeros(shape), expected.dtype)
        written = self._copy_out(phase, execution, raw, name, actual)
        if seen is not None and not _is_corner(seen, actual, written, dtype):
            raise _only_a_tile(name, "its copies do more than copy")
        return PassResult(execution, raw, name, dtype, actual, expected, stored | written)

    def _copy_out(
        self, phase: str, execution: Execution, raw: str, name: str, whole: Array
    ) -> Array:
        """From InferParamIndex on, release 0.2.0 dumps one tile of a result. This puts the operand
        of each COPY_OUT at its offset, and says which elements it wrote."""
        ops = self.index.ops.get((phase, execution), [])
        makers = {op.file: op for op in ops}
        written = np.zeros(whole.shape, bool)
        for op in ops:
            is_to_it = (op.callers_raw or op.raw) == raw and op.opcode not in (_COPY_IN, VIEW)
            if any(part in op.opcode for part in _OTHER_WRITERS) or (
                is_to_it and op.opcode != _COPY_OUT
            ):
                raise _only_a_tile(name, f"{op.opcode} may write it")
            if not is_to_it or not all(box := op.stored_box):
                continue
            maker = makers.get(op.inputs)
            tile = self._output(phase, maker) if maker else None
            part = whole[_slices(box)] if numbers(op.shape) == whole.shape else None
            if maker is None or tile is None or part is None or part.shape != tile.shape:
                raise _only_a_tile(name, "a copy does not fit it")
            if ("INT" in maker.dtype) != ("INT" in op.dtype):
                raise _only_a_tile(name, "a copy also scales it")
            if written[_slices(box)].any():  # The rows do not say which copies add.
                raise _only_a_tile(name, "its tiles overlap, as when partial sums are added")
            part[...], written[_slices(box)] = tile, True
        if not written.any():
            raise _only_a_tile(name, "no copy is seen to write it")
        return written

    def values(self, phase: str, op: PassOp) -> Array:
        """Of an op's output, flat. Empty if it has none."""
        values = self._output(phase, op)
        return np.empty(0) if values is None else values.reshape(-1)

    def _output(self, phase: str, op: PassOp) -> Array | None:
        return self._read(phase, op.file, op.dtype, numbers(op.valid))

    def _read(self, phase: str, file: str, dtype_name: str, shape: Shape) -> Array | None:
        dtype, path = codes.by_name(dtype_name), self._folder / phase / os.path.basename(file)
        if dtype is None or dtype.packed or min(shape, default=0) < 0:
            return None
        if not math.prod(shape):  # PyPTO writes no file for it.
            return dtype.decode(np.zeros(shape, dtype.stored))
        if not path.is_file() or path.stat().st_size != math.prod(shape) * dtype.stored.itemsize:
            return None
        return dtype.decode(np.fromfile(path, dtype.stored).reshape(shape))


def _is_own(phase: str) -> bool:
    return phase == KERNEL_PHASE


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(max(0, span.start), max(0, span.stop)) for span in box)


def _is_corner(seen: Array, whole: Array, written: Array, dtype: DType) -> bool:
    """Whether what was rebuilt agrees with the one tile that PyPTO dumped."""
    corner = tuple(map(slice, seen.shape))
    if seen.ndim != whole.ndim or whole[corner].shape != seen.shape:
        return False
    floor = dtype.tolerance.atol if dtype.kind == "float" else 0
    is_close = np.isclose(whole[corner], seen, dtype.epsilon, floor, equal_nan=True)
    return bool(is_close[written[corner]].all())


def _only_a_tile(name: str, cause: str) -> UnreadableError:
    return UnreadableError(
        f"PyPTO dumps only one tile of {name or 'a result'}, and the rest cannot be rebuilt, as "
        f"{cause}"
    )
