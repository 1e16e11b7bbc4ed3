"""Opens a file of one tensor. Its first bytes tell the format, not its name."""

import math
import os
from pathlib import Path

from ...base.inputs import open_input
from ...base.words import joined, shape_text
from ...errors import UnreadableError
from ..boxes import Shape, row_major_strides
from ..disk import DataFile, OnDisk
from ..dtypes import BY_LIBRARY_NAME, DType
from ..sources import Entry, Untyped
from ..tensor import Tensor
from .foreign import BY_SUFFIX, LFS_MAGIC, refuse_foreign
from .npy import MAX_HEADER, NPY_MAGIC, open_npy
from .torch_file import ZIP_MAGIC, TorchFile, is_legacy


def is_from_torch(path: Path, head: bytes) -> bool:
    # Raw values can begin with the same four bytes as a zip.
    is_zip = head.startswith(ZIP_MAGIC) and (
        b"data.pkl" in head or (path.suffix != ".bin" and path.suffix not in BY_SUFFIX)
    )
    return is_zip or is_legacy(head)


class FileEntry(Entry):
    def __init__(self, path: Path) -> None:
        self.path = path

    def open(self) -> Tensor | Untyped:
        path = self.path
        with open_input(path) as file:
            head, size = file.read(512), os.fstat(file.fileno()).st_size
            file.seek(0)
            if head.startswith(NPY_MAGIC):
                return open_npy(DataFile(path), 0, size, file.read(MAX_HEADER))
            if is_from_torch(path, head):
                return TorchFile(path, file, size).only_tensor()

        refuse_foreign(path, head)
        if path.suffix == ".bin":
            return RawBytes(path, size)
        if head.startswith(LFS_MAGIC):
            raise UnreadableError(f"{path.name} is only a Git LFS pointer. Run git lfs pull.")
        writer = {".npy": "numpy.save", ".npz": "numpy.savez"}.get(path.suffix, "torch.save")
        problem = f"was not written by {writer}" if size else "is empty"
        raise UnreadableError(f"{path.name} {problem}. Save it again with {writer}.")


class RawBytes(Untyped):
    def __init__(
        self, path: Path, size: int, dtype: DType | None = None, shape: Shape | None = None
    ) -> None:
        self._path, self._size, self._dtype, self._shape = path, size, dtype, shape

    def declared(self, dtype: DType | None, shape: Shape | None) -> "RawBytes":
        """What the user says of them beats what the other side has."""
        return RawBytes(self._path, self._size, dtype, shape)

    def read_as(self, dtype: DType, shape: Shape) -> Tensor:
        dtype, shape = self._dtype or dtype, self._shape or shape
        needed = math.prod(shape) * dtype.stored.itemsize
        if self._size != needed:
            fitting = [other.name for other in self._fitting_dtypes(shape)]
            guess = f" That is the size of {joined(fitting, 3, 'or')}." if fitting else ""
            raise UnreadableError(
                f"{self._path.name} has {self._size} bytes, but raw {dtype.name} "
                f"{shape_text(shape)} needs {needed}.{guess} Save it with the other side's dtype "
                "and "
                "shape, or with torch.save."
            )
        return OnDisk(DataFile(self._path), 0, dtype, shape, row_major_strides(shape))

    def as_saved(self) -> Tensor:
        if self._dtype:
            return self.read_as(self._dtype, (self._size // self._dtype.stored.itemsize,))
        raise UnreadableError(
            f"{self._path.name} is raw bytes, and the other side has no dtype either. Give "
            "--dtype and --shape."
        )

    def other_readings(self, dtype: DType, shape: Shape) -> list[Tensor]:
        others = (other for other in self._fitting_dtypes(shape) if other is not dtype)
        return (
            [] if dtype.packed or self._dtype else [self.read_as(other, shape) for other in others]
        )

    def _fitting_dtypes(self, shape: Shape) -> list[DType]:
        """Floats first, as they are what people mix up."""
        dtypes = sorted(BY_LIBRARY_NAME.values(), key=lambda dtype: dtype.kind != "float")
        count = math.prod(shape)
        return [d for d in dtypes if not d.packed and count * d.stored.itemsize == self._size]
