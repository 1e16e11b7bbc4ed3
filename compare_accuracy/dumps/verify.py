"""A run's verify folder, which holds the op index, the ops' outputs and PyPTO's verdict."""

import math
import os
from functools import cached_property
from pathlib import Path

from ..errors import UnreadableError
from ..tensors.boxes import MAX_RANK, Shape, row_major_strides
from ..tensors.disk import DataFile, OnDisk
from . import codes
from .index import KERNEL_PHASE, OpRow, numbers, read_index

_INDEX_NAMES = ("verify_graph_data_metainfo.csv", "verify_result_metadata.csv", "verify_result.csv")


class VerifyFolder:
    """Reads nothing until asked, so that a passing run does not pay for the index."""

    def __init__(self, run: Path) -> None:
        self._run = run

    @cached_property
    def path(self) -> Path | None:
        folders = [path for path in self._run.glob("verify*") if os.path.isdir(path)]
        return max(folders, key=lambda path: (any(path.glob("*.csv")), path), default=None)

    @cached_property
    def is_old_release(self) -> bool | None:
        """Whether release 0.2.0 or an earlier one wrote the run, if its files show that."""
        if self.path and any(self.path.glob("verify_result*.csv")):
            return True
        return False if self.path and any(self.path.glob("verify_graph*.csv")) else None

    @cached_property
    def _index(self) -> list[OpRow] | UnreadableError:
        for name in _INDEX_NAMES:
            if self.path and os.path.exists(self.path / name):
                try:
                    return read_index(self.path / name) or UnreadableError("the op index is empty")
                except UnreadableError as error:
                    return error
        return UnreadableError("the run has no op index")

    def ops(self) -> list[OpRow]:
        if isinstance(self._index, UnreadableError):
            raise self._index
        return self._index

    @cached_property
    def _tiles(self) -> dict[Shape, list[Shape]]:
        rows = [] if isinstance(self._index, UnreadableError) else self._index
        tiles: dict[Shape, list[Shape]] = {}
        for valid, tile in sorted({(row.valid, row.tile) for row in rows}):
            tiles.setdefault(numbers(valid), []).append(numbers(tile))
        return tiles

    def tile_shapes(self, valid: Shape) -> list[Shape]:
        """The tiles of the ops whose output has this valid shape."""
        return self._tiles.get(valid, [])

    def kernel_file(self, name: str) -> Path:
        """A file of the user's kernel's phase. The index cannot name one outside that folder."""
        return (self.path or self._run) / KERNEL_PHASE / os.path.basename(name)

    def output(self, file: str, dtype_name: str, *shapes: str) -> OnDisk | None:
        """An op's output, with the first of the shapes that the file has the size of."""
        path, dtype = self.kernel_file(file), codes.by_name(dtype_name)
        if dtype is None or dtype.packed or not os.path.isfile(path):
            return None
        for shape in map(numbers, shapes):
            size = math.prod(shape) * dtype.stored.itemsize
            if 0 < len(shape) <= MAX_RANK and min(shape) > 0 and size == os.path.getsize(path):
                return OnDisk(DataFile(path), 0, dtype, shape, row_major_strides(shape))
        return None
