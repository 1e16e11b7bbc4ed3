"""The kernel's final outputs and their goldens, as two sources."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ....base.words import shape_text
from ....errors import UnreadableError
from ....tensors.sources import Description, Entry, Source
from ....tensors.tensor import Tensor
from .. import codes
from .index import numbers
from .verdicts import VerdictRow, Verdicts
from .verify import VerifyFolder

_FINAL_VALUE = re.compile(r"tensor_graph~(\d{1,9})~(\d+)\.data")


class DumpedOutput(NamedTuple):
    file: str
    golden_file: str
    dtype: str
    shape: str
    passed_pypto: bool
    """Under the tolerance that the user gave PyPTO."""


def final_value_files(verify: VerifyFolder) -> dict[int, Path]:
    """By the argument's position. PyPTO writes one for each argument that has a golden."""
    paths = sorted(verify.kernel_file("").glob("tensor_graph~*"))
    return {int(m[1]): path for path in paths if (m := _FINAL_VALUE.fullmatch(path.name))}


def last_stored_file(verify: VerifyFolder, argument: str) -> Path | None:
    """For an argument that cannot have a golden. A store's file holds its whole destination."""
    graph = verify.graph()
    node = graph.finals.get(argument)
    while node is not None and graph.ops[node] is None:
        node = max(graph.parents(node), default=None)
    return None if node is None else verify.kernel_file(graph.row(node).file)


def remove_stand_in_goldens(verify: VerifyFolder, keep: Collection[int]) -> None:
    """Of a traced run. Also the final values of all arguments but those in `keep`."""
    folder = verify.kernel_file("")
    unchanged = (
        path for position, path in final_value_files(verify).items() if position not in keep
    )
    for path in (*folder.glob("tensor_graph~*~golden~*"), *folder.glob("usergolden~*"), *unchanged):
        path.unlink()


def read_outputs(
    verify: VerifyFolder, verdicts: Verdicts, *, with_goldens: bool = True
) -> dict[str, DumpedOutput]:
    """By the argument's name. Those whose files are gone are left out."""
    rows = {int(m[1]): row for row in verdicts.output_rows if (m := _FINAL_VALUE.match(row.file))}
    if untabled := verdicts.passes_by_position.keys() - rows.keys():
        rows |= dict(_rows_from_listing(verify, verdicts, untabled))
    outputs = {}
    for position, row in sorted(rows.items()):
        files = (row.file, row.golden_file) if with_goldens else (row.file,)
        if all(os.path.isfile(verify.kernel_file(file)) for file in files):
            name = verify.signature.arguments.get(position) or row.symbol or f"arg{position}"
            passed = row.result == "PASS"
            outputs[name] = DumpedOutput(row.file, row.golden_file, row.dtype, row.shape, passed)
    return outputs


def _rows_from_listing(
    verify: VerifyFolder, verdicts: Verdicts, positions: Collection[int]
) -> Iterator[tuple[int, VerdictRow]]:
    """What the table would say, had it been flushed."""
    declared = {tensor.name: tensor for tensor in verify.signature.declared.values()}
    for position, path in final_value_files(verify).items():
        tensor = declared.get(verify.signature.arguments.get(position, ""))
        if position not in positions or not tensor or not (dtype := codes.by_name(tensor.dtype)):
            continue
        known = math.prod(length for length in tensor.shape if length > 0) * dtype.stored.itemsize
        shape = [length if length > 0 else path.stat().st_size // known for length in tensor.shape]
        stem, _, time = path.name.rpartition("~")
        is_by_dump = verify.release and verify.release.names_goldens_by_dump
        golden = f"{stem}~golden~{time}" if is_by_dump else f"usergolden~{position}.data"
        result = "PASS" if verdicts.passes_by_position[position] else "FAIL"
        yield position, VerdictRow("", result, "", path.name, golden, tensor.dtype, str(shape), "")


class _OutputEntry(Entry):
    def __init__(self, verify: VerifyFolder, file: str, output: DumpedOutput) -> None:
        self.path, self._verify, self._output = verify.kernel_file(file), verify, output

    def describe(self) -> Description:
        dtype = codes.by_name(self._output.dtype)
        return Description(dtype.name if dtype else None, numbers(self._output.shape))

    def open(self) -> Tensor:
        dtype, shape = self._output.dtype, self._output.shape
        if tensor := self._verify.output(self.path.name, dtype, shape):
            return tensor
        raise UnreadableError(
            f"{self.path.name} does not hold {dtype} {shape_text(numbers(shape))}, as PyPTO's "
            "verdict says. Give set_verify_golden_data that dtype and shape, and run it again."
        )


class RunOutputs(Source):
    def __init__(
        self, verify: VerifyFolder, outputs: Mapping[str, DumpedOutput], *, goldens: bool = False
    ) -> None:
        self._verify, self._outputs, self._goldens = verify, outputs, goldens

    @property
    def names(self) -> Collection[str]:
        return self._outputs.keys()

    def entries(self, name: str) -> Sequence[Entry]:
        if not (output := self._outputs.get(name)):
            return []
        file = output.golden_file if self._goldens else output.file
        return [_OutputEntry(self._verify, file, output)]

    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        return f"{self._verify.path} has no output {name}. Give it to set_verify_golden_data."
