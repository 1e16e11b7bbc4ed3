"""A run's checkpoints, as a source."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ....errors import UnreadableError
from ....tensors.boxes import Box, Shape, size_of
from ....tensors.dtypes import DType
from ....tensors.sources import Description, Entry, Readings, Source
from ....tensors.tensor import Tensor
from .checkpoints import Dump, list_checkpoints
from .header import Header, read_header
from .reader import ambiguity_message, open_dump, possible_dtypes
from .verify import VerifyFolder

if TYPE_CHECKING:
    from .locator import DumpLocator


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
        """In the order of the loop, which is not always that of the clock."""
        dumps = self._dumps.get(name, [])
        if len(dumps) > 1 and self._may_be_out_of_order:
            with suppress(UnreadableError):
                return self.locator.in_loop_order(dumps)
        return dumps

    @cached_property
    def _may_be_out_of_order(self) -> bool:
        """Only the saves of one body can be."""
        if not self.verify.alternates_saves:
            return False
        bodies = self.verify.listing.functions.values()
        return any(len({save.pattern for save in body.saves}) < len(body.saves) for body in bodies)

    def entries(self, name: str) -> Sequence[DumpEntry]:
        return [self.entry(dump) for dump in self.dumps(name)]

    def entry(self, dump: Dump) -> DumpEntry:
        return DumpEntry(dump, self.verify, self._raw_shape_for(dump.name))

    @cached_property
    def locator(self) -> "DumpLocator":
        """Raises UnreadableError if the run has no usable op index."""
        from .locator import DumpLocator

        return DumpLocator(self.verify.graph())

    def places(self, name: str, whole_shape: Shape) -> Sequence[Box] | None:
        from .placing import places_of

        dumps = self.dumps(name)
        try:
            nodes = [self.locator.by_name(dumps, position) for position in range(len(dumps))]
            if any(len(possible) != 1 for possible in nodes):
                return None
            boxes = places_of(self.verify.graph(), [node for (node,) in nodes], whole_shape)
            shapes = (entry.describe().shape or () for entry in self.entries(name))
            sizes_agree = boxes and list(map(size_of, boxes)) == list(map(math.prod, shapes))
            return boxes if sizes_agree else None
        except UnreadableError:
            return None

    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        return f"{self.run} has no checkpoint {name}. Save it there with pass_verify_save."
