"""Opens a golden as a tensor. Its first bytes tell the format, not its name."""

import math
import os
from pathlib import Path

from ..boxes import Shape, row_major_strides
from ..disk import OnDisk, Source
from ..dtypes import DType
from ..errors import UnreadableError
from ..inputs import open_input
from ..tensor import Tensor
from ..words import shape_text
from .npy import open_npy
from .torch_file import ZIP_MAGIC, is_legacy, open_torch_file


def open_golden(path: Path, dtype: DType, shape: Shape) -> tuple[Tensor, bool]:
    """The golden, and whether the file itself says what dtype it has.

    `dtype` and `shape` are the dump's, which a file of raw bytes is taken to share.
    """
    with open_input(path) as file:
        head, size = file.read(512), os.fstat(file.fileno()).st_size
        file.seek(0)
        raw_size = math.prod(shape) * dtype.stored.itemsize
        could_be_raw = path.suffix == ".bin" and size == raw_size
        if head.startswith(b"\x93NUMPY"):
            return open_npy(path, file, size, dtype)
        # Raw values can begin with the same four bytes as a zip.
        is_zip = head.startswith(ZIP_MAGIC) and (not could_be_raw or b"data.pkl" in head)
        if is_zip or is_legacy(head):
            return open_torch_file(path, file, size, math.prod(shape)), True

    if could_be_raw:
        return OnDisk(Source(path), 0, dtype, shape, row_major_strides(shape)), False
    if path.suffix == ".bin":
        raise UnreadableError(
            f"{path.name} has {size} bytes, but raw {dtype.name} {shape_text(shape)} needs "
            f"{raw_size}. Save it with the dump's dtype and shape, or with torch.save."
        )
    if head.startswith(b"version https://git-lfs"):
        raise UnreadableError(f"{path.name} is only a Git LFS pointer. Run git lfs pull.")
    writer = "numpy.save" if path.suffix == ".npy" else "torch.save"
    problem = f"was not written by {writer}" if size else "is empty"
    raise UnreadableError(f"{path.name} {problem}. Save it again with {writer}.")
