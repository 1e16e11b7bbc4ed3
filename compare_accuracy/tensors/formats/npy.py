"""Opens a .npy file, or such a member of a .npz."""

import math
import re
from typing import NamedTuple

from ...errors import ForeignDtypeError, UnreadableError
from ..boxes import MAX_RANK, Shape, row_major_strides
from ..disk import DataFile, OnDisk
from ..dtypes import DTYPES, DType
from ..sources import Untyped
from ..tensor import Retyped, Tensor

NPY_MAGIC = b"\x93NUMPY"
MAX_HEADER = 1 << 16
_REMEDY = "Save a plain array of the kernel's dtype again with numpy.save."
_KINDS = {"f": "fp", "i": "int", "u": "uint", "V": "uint"}
_FOREIGN_KINDS = {"c": "complex", "f": "float"}

# numpy's own parser allocates whatever length the header claims, and changes the warning filters.
_FIELDS = (
    re.compile(r"""['"]descr['"]\s*:\s*['"]([<>|=]?)([a-zA-Z])(\d{0,9})"""),
    re.compile(r"""['"]fortran_order['"]\s*:\s*(True|False)"""),
    re.compile(r"""['"]shape['"]\s*:\s*\(([\d\s,L]{0,1000})\)"""),
)


class ArrayType(NamedTuple):
    dtype: DType
    is_opaque: bool
    """numpy saves a type that it does not own, such as bfloat16, as void or as "<f1"."""


def array_type(file_name: str, kind: str, width: int) -> ArrayType:
    """From numpy's code for it, such as "f" and 4."""
    if (kind, width) == ("b", 1):
        return ArrayType(DTYPES["bool"], False)
    is_opaque = kind == "V" or (kind, width) == ("f", 1)
    if dtype := DTYPES.get(f"{'uint' if is_opaque else _KINDS.get(kind)}{8 * width}"):
        return ArrayType(dtype, is_opaque)
    if kind in _FOREIGN_KINDS:
        name = f"{_FOREIGN_KINDS[kind]}{8 * width}"
        raise ForeignDtypeError(f"{file_name} holds {name}, which no dump can have. {_REMEDY}")
    raise UnreadableError(f"{file_name} holds objects, text or records, not numbers. {_REMEDY}")


def open_npy(data: DataFile, start: int, size: int, head: bytes) -> Tensor | Untyped:
    """`head` is the first MAX_HEADER of the `size` bytes that lie at `start`."""
    name = data.path.name
    length_end = 10 if head[6:7] == b"\1" else 12
    header_end = length_end + int.from_bytes(head[8:length_end], "little")
    text = head[length_end:header_end].decode("latin-1")
    code, order, lengths = (field.search(text) for field in _FIELDS)
    if header_end > len(head) or not order or not lengths or not head.startswith(NPY_MAGIC):
        raise UnreadableError(
            f"{name} has a damaged header, or one over {MAX_HEADER >> 10} KiB. {_REMEDY}"
        )
    byte_order, kind, width = code.groups() if code else ("", "", "")
    dtype, is_opaque = array_type(name, kind, int(width or 0))
    shape = tuple(map(int, re.findall(r"\d+", lengths[1])))
    if len(shape) > MAX_RANK or max(shape, default=0) >= 1 << 48:
        raise UnreadableError(f"{name} has over {MAX_RANK} axes, or is damaged. {_REMEDY}")
    # numpy reads the first array and ignores the rest, as after two saves into one open file.
    if size < (needed := header_end + math.prod(shape) * dtype.stored.itemsize):
        raise UnreadableError(f"{name} has {size} bytes, but needs {needed}. {_REMEDY}")

    is_column_major = order[1] == "True"
    strides = row_major_strides(shape[::-1])[::-1] if is_column_major else row_major_strides(shape)
    array = OnDisk(data, start + header_end, dtype, shape, strides, byte_order == ">")
    return possibly_bits(name, array, is_opaque=is_opaque)


def possibly_bits(file_name: str, array: Tensor, *, is_opaque: bool) -> Tensor | Untyped:
    """numpy lacks bf16 and the 8-bit floats, so people save their bits."""
    if is_opaque or array.dtype.name in ("uint8", "uint16"):
        return _Bits(file_name, array, is_opaque)
    return array


class _Bits(Untyped):
    def __init__(self, file_name: str, array: Tensor, is_opaque: bool) -> None:
        self._file_name, self._array, self._is_opaque = file_name, array, is_opaque

    def read_as(self, dtype: DType, shape: Shape) -> Tensor:
        return Retyped(self._array, dtype) if self._can_be(dtype) else self.as_saved()

    def as_saved(self) -> Tensor:
        if self._is_opaque:
            raise UnreadableError(
                f"{self._file_name} holds {self._array.dtype.bits}-bit values of a type that numpy "
                "lacks, and the other side does not show which. Save it with torch.save."
            )
        return self._array

    def remark(self, dtype: DType) -> str | None:
        if not self._can_be(dtype) or dtype.kind != "float":
            return None
        return f"numpy lacks {dtype.name}, so {self._file_name} is taken to hold its bits."

    def _can_be(self, dtype: DType) -> bool:
        is_same_width = dtype.stored == self._array.dtype.stored
        return is_same_width and (self._is_opaque or dtype.kind == "float")
