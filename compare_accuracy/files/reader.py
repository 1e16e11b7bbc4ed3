"""Opens a file of one tensor. Its first bytes tell the format, not its name."""

import math
import os
from pathlib import Path

from ..base.inputs import open_input
from ..base.words import shape_text
from ..errors import UnreadableError
from ..tensors.boxes import Shape, row_major_strides
from ..tensors.disk import DataFile, OnDisk
from ..tensors.dtypes import DType
from ..tensors.sources import Entry, Untyped
from ..tensors.tensor import Tensor
from .npy import NPY_MAGIC, open_npy
from .torch_file import ZIP_MAGIC, is_legacy, open_torch_file


class FileEntry(Entry):
    def __init__(self, path: Path) -> None:
        self.path = path

    def open(self) -> Tensor | Untyped:
        path = self.path
        with open_input(path) as file:
            head, size = file.read(512), os.fstat(file.fileno()).st_size
            file.seek(0)
            if head.startswith(NPY_MAGIC):
                return open_npy(path, file, size)
            # Raw values can begin with the same four bytes as a zip.
            is_zip = head.startswith(ZIP_MAGIC) and (path.suffix != ".bin" or b"data.pkl" in head)
            if is_zip or is_legacy(head):
                return open_torch_file(path, file, size)

        if path.suffix == ".bin":
            return RawBytes(path, size)
        if head.startswith(b"version https://git-lfs"):
            raise UnreadableError(f"{path.name} is only a Git LFS pointer. Run git lfs pull.")
        writer = "numpy.save" if path.suffix == ".npy" else "torch.save"
        problem = f"was not written by {writer}" if size else "is empty"
        raise UnreadableError(f"{path.name} {problem}. Save it again with {writer}.")


class RawBytes(Untyped):
    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size

    def read_as(self, dtype: DType, shape: Shape) -> Tensor:
        needed = math.prod(shape) * dtype.stored.itemsize
        if self._size != needed:
            raise UnreadableError(
                f"{self._path.name} has {self._size} bytes, but raw {dtype.name} "
                f"{shape_text(shape)} needs {needed}. Save it with the dump's dtype and shape, or "
                "with torch.save."
            )
        return OnDisk(DataFile(self._path), 0, dtype, shape, row_major_strides(shape))
