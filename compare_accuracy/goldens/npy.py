"""Opens a .npy file."""

import math
import warnings
from pathlib import Path
from typing import BinaryIO

from ..boxes import MAX_RANK, row_major_strides
from ..disk import OnDisk, Source
from ..dtypes import BY_LIBRARY_NAME, DType
from ..errors import UnreadableError

_REMEDY = "Save a plain array of the kernel's dtype again with numpy.save."


def open_npy(path: Path, file: BinaryIO, size: int, dump_dtype: DType) -> tuple[OnDisk, bool]:
    """The array, and whether the file says what dtype it has."""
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
    opaque = stored.kind == "V" and not stored.names and dump_dtype.stored.kind == "u"
    opaque = opaque and stored.itemsize == dump_dtype.stored.itemsize
    dtype = dump_dtype if opaque else BY_LIBRARY_NAME.get(stored.name)
    if dtype is None:
        raise UnreadableError(f"{path.name} holds {stored.name}, which PyPTO lacks. {_REMEDY}")
    if len(shape) > MAX_RANK or not all(0 <= length < 1 << 48 for length in shape):
        raise UnreadableError(f"{path.name} has over {MAX_RANK} axes, or is damaged. {_REMEDY}")
    needed = file.tell() + math.prod(shape) * stored.itemsize
    if size != needed:
        raise UnreadableError(f"{path.name} has {size} bytes, but needs {needed}. {_REMEDY}")

    strides = row_major_strides(shape[::-1])[::-1] if column_major else row_major_strides(shape)
    big_endian = stored.byteorder == ">"
    return OnDisk(Source(path), file.tell(), dtype, shape, strides, big_endian), not opaque
