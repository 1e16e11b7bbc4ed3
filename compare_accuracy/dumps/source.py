"""A run's checkpoints, as a source."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path

from ..tensors.boxes import Shape
from ..tensors.dtypes import DType
from ..tensors.sources import Description, Entry, Readings, Source
from ..tensors.tensor import Tensor
from .checkpoints import Dump, list_checkpoints
from .header import Header, read_header
from .reader import ambiguity_message, open_dump, possible_dtypes
from .verify import VerifyFolder


class DumpEntry(Entry):
    def __init__(self, dump: Dump, verify: VerifyFolder, raw_shape: Shape | None) -> None:
        self.dump, self.path = dump, dump.data
        self._verify, self._raw_shape = verify, raw_shape

    @cached_property
    def _header(self) -> Header:
        return read_header(self.dump.csv)

    def describe(self) -> Description:
        dtype, *others = possible_dtypes(self._header, self._verify)
        return Description("fp8" if others else dtype.name, self._header.shape)

    def open(self) -> Tensor | Readings:
        options = [self._open_as(dtype) for dtype in possible_dtypes(self._header, self._verify)]
        if len(options) == 1:
            return options[0]
        explanation = f"{self.path.name} may be E4M3 or E5M2, and the run does not show which."
        return Readings("format", options, explanation)

    def _open_as(self, dtype: DType) -> Tensor | Readings:
        by_buffer = open_dump(self.dump, self._header, dtype, self._verify, self._raw_shape)
        tensors = list(by_buffer.values())
        if len(tensors) == 1:
            return tensors[0]
        return Readings("padding", tensors, ambiguity_message(self.dump, list(by_buffer)))


class RunCheckpoints(Source):
    def __init__(
        self, run: Path, verify: VerifyFolder, raw_shape_for: Callable[[str], Shape | None]
    ) -> None:
        self.run, self.verify = run, verify
        self._raw_shape_for = raw_shape_for
        self._dumps = list_checkpoints(run)

    @property
    def names(self) -> Collection[str]:
        return self._dumps.keys()

    def dumps(self, name: str) -> list[Dump]:
        return self._dumps.get(name, [])

    def entries(self, name: str) -> Sequence[DumpEntry]:
        raw_shape = self._raw_shape_for(name)
        return [DumpEntry(dump, self.verify, raw_shape) for dump in self.dumps(name)]

    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        return f"{self.run} has no checkpoint {name}. Save it there with pass_verify_save."
