"""A run's verify folder, which holds the op index, the ops' outputs and PyPTO's verdict."""

import math
import os
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ....errors import CompareError, UnreadableError
from ....tensors.boxes import MAX_RANK, Shape, row_major_strides
from ....tensors.disk import DataFile, OnDisk
from .. import codes, releases
from .index import KERNEL_PHASE, OpIndex, OpRow, numbers
from .listing import FILE_NAME as LISTING_NAME
from .listing import Listing, read_listing
from .runs import start_time

if TYPE_CHECKING:
    from .graph import Graph


class VerifyFolder:
    """Reads nothing until asked, so that a passing run does not pay for the index."""

    def __init__(self, run: Path, elsewhere: Path | None = None) -> None:
        """`elsewhere` is where `pass_verify_save_tensor_dir` sent it, or the folder itself."""
        self._run = run
        self.path = _folder_in(run) if elsewhere is None else _moved_folder(elsewhere, run)
        if self.path:
            flush_pyptos_files()

    @cached_property
    def release(self) -> releases.Release | None:
        return releases.of_verify_folder(self.path)

    @property
    def alternates_saves(self) -> bool:
        return bool(self.release and self.release.alternates_saves)

    def _open_index(self) -> OpIndex:
        for name in releases.INDEX_NAMES:
            if self.path and os.path.exists(self.path / name):
                return OpIndex(self.path / name)
        raise UnreadableError("the run has no op index")

    @cached_property
    def listing(self) -> Listing:
        return self._read_listing(kernel_only=False)

    @cached_property
    def signature(self) -> Listing:
        """The start of the listing: enough for the names and shapes of the kernel's arguments."""
        return self._read_listing(kernel_only=True)

    def _read_listing(self, *, kernel_only: bool) -> Listing:
        try:
            return read_listing(self.kernel_file(LISTING_NAME), kernel_only=kernel_only)
        except UnreadableError:
            return Listing()

    @property
    def dumps_ops(self) -> bool:
        """Whether the run shows that `pass_verify_save_tensor` was on."""
        return any(self.kernel_file("").glob("[0-9]*~*.data")) or bool(self.signature.functions)

    @cached_property
    def _graph(self) -> "Graph | UnreadableError":
        from .graph import Graph

        try:
            return Graph(self._open_index(), self.listing)
        except UnreadableError as error:
            return error

    def graph(self) -> "Graph":
        """Raises UnreadableError, whose message is a clause, if there is no usable op index."""
        if isinstance(self._graph, UnreadableError):
            raise self._graph
        return self._graph

    @cached_property
    def _tiles(self) -> dict[Shape, list[Shape]]:
        tiles: dict[Shape, list[Shape]] = {}
        with suppress(UnreadableError):
            for valid, tile in sorted({(row.valid, row.tile) for _, row in self._open_index()}):
                tiles.setdefault(numbers(valid), []).append(numbers(tile))
        return tiles

    def tile_shapes(self, valid: Shape) -> list[Shape]:
        """The tiles of the ops whose output has this valid shape."""
        return self._tiles.get(valid, [])

    def kernel_file(self, name: str) -> Path:
        """A file of the user's kernel's phase. The index cannot name one outside that folder."""
        return (self.path or self._run) / KERNEL_PHASE / os.path.basename(name)

    def output_of(self, row: OpRow) -> OnDisk | None:
        return self.output(row.file, row.dtype, row.valid, row.tile)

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


def flush_pyptos_files() -> None:
    """In the kernel's own process, PyPTO's tables and logs still lie in C's buffers."""
    if "pypto" in sys.modules:
        import ctypes

        ctypes.CDLL(None).fflush(None)


def _folders_in(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("verify*") if os.path.isdir(path))


def _folder_in(run: Path) -> Path | None:
    return max(_folders_in(run), key=lambda path: (any(path.glob("*.csv")), path), default=None)


def _moved_folder(given: Path, run: Path) -> Path:
    """Every run sends its folder there, so take the first that began after this run did."""
    if any(given.glob("verify_*.csv")):
        return given
    began = start_time(run)
    folders = _folders_in(given)
    later = [f for f in folders if not began or (start_time(f) or began) >= began]
    if not later:
        which = "from the time of this run" if folders else "at all"
        raise CompareError(
            f"--verify-dir {given} holds no verify folder {which}. Give the folder that "
            "pass_verify_save_tensor_dir names."
        )
    return later[0] if began else later[-1]
