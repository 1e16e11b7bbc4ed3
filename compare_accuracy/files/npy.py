"""Opens a .npy file."""

import math
import warnings
from pathlib import Path
from typing import BinaryIO

from ..errors import UnreadableError
from ..tensors.boxes import MAX_RANK, Shape, row_major_strides
from ..tensors.disk import DataFile, OnDisk
from ..tensors.dtypes import BY_LIBRARY_NAME, DType
from ..tensors.sources import Untyped
from ..tensors.tensor import Retyped, Tensor

NPY_MAGIC = b"\x93NUMPY"
_REMEDY = "Save a plain array of the kernel's dtype again with numpy.save."


def open_npy(path: Path, file: BinaryIO, size: int) -> Tensor | Untyped:
    from numpy.lib import format as npy

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            major, _ = npy.read_magic(file)
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, column_major, stored = read_header(file)
    except Exception as error:  # numpy's parser raises half a dozen kinds.
        raise UnreadableError(f"{path.name} has a damaged header. {_REMEDY}") from error

    # numpy saves types that it does not own, such as ml_dtypes' bfloat16, as opaque bytes.
    is_opaque = stored.kind == "V" and not stored.names
    dtype = BY_LIBRARY_NAME.get(f"uint{8 * stored.itemsize}" if is_opaque else stored.name)
    if dtype is None:
        raise UnreadableError(f"{path.name} holds {stored.name}, which PyPTO lacks. {_REMEDY}")
    if len(shape) > MAX_RANK or not all(0 <= length < 1 << 48 for length in shape):
        raise UnreadableError(f"{path.name} has over {MAX_RANK} axes, or is damaged. {_REMEDY}")
    needed = file.tell() + math.prod(shape) * stored.itemsize
    if size != needed:
        raise UnreadableError(f"{path.name} has {size} bytes, but needs {needed}. {_REMEDY}")

    strides = row_major_strides(shape[::-1])[::-1] if column_major else row_major_strides(shape)
    big_endian = stored.byteorder == ">"
    array = OnDisk(DataFile(path), file.tell(), dtype, shape, strides, big_endian)
    return _Bits(array) if is_opaque else array


class _Bits(Untyped):
    def __init__(self, array: OnDisk) -> None:
        self._array = array

    def read_as(self, dtype: DType, shape: Shape) -> Tensor:
        if dtype.stored != self._array.dtype.stored:
            name = self._array.source.path.name
            raise UnreadableError(f"{name} holds opaque bytes, not {dtype.name}. {_REMEDY}")
        return Retyped(self._array, dtype)
