"""Opens a dump as a tensor, without its padding."""

import itertools
import math
import os

from ....base.inputs import open_descriptor
from ....base.words import joined, shape_text, shell_glob
from ....errors import UnreadableError
from ....tensors.boxes import Shape, row_major_strides
from ....tensors.disk import DataFile, OnDisk
from ....tensors.dtypes import DType
from ..releases import SWAPPED_FP8_CODES
from . import padding
from .checkpoints import Dump
from .header import Header
from .verify import VerifyFolder

_MAX_BUFFERS = 20_000
_MAX_READINGS = 64


def possible_dtypes(header: Header, verify: VerifyFolder) -> tuple[DType, ...]:
    """One dtype, or both FP8 formats where the run does not show which numbering it uses."""
    if header.code not in SWAPPED_FP8_CODES:
        return (header.dtype,)
    if verify.release is None:
        return (header.dtype, SWAPPED_FP8_CODES[header.code])
    return (verify.release.dtypes[header.code],)


def stored_shape(shape: Shape, dtype: DType) -> Shape:
    """4-bit values are stored two a byte. Only the "x2" types' shapes count bytes already."""
    if not dtype.packed or dtype.name.endswith("x2") or not shape:
        return shape
    return (*shape[:-1], (shape[-1] + 1) // 2)


def open_dump(
    dump: Dump, header: Header, dtype: DType, verify: VerifyFolder, raw_shape: Shape | None
) -> dict[Shape, OnDisk]:
    """Each way of reading the dump that gives other values, by the buffer's shape.

    There is just one, unless the dump is padded and nothing shows how.
    """
    with open_descriptor(dump.data) as descriptor:
        byte_count = os.fstat(descriptor).st_size
    valid = stored_shape(header.shape, dtype)
    flat = OnDisk(DataFile(dump.data), 0, dtype, (byte_count // dtype.stored.itemsize,), (1,))
    _check_size(dump, header, dtype, byte_count)

    if flat.size == math.prod(valid) or 0 in valid:
        buffers = [header.shape]
    elif raw_shape is not None:
        buffers = [_checked_raw_shape(dump, header, flat, raw_shape)]
    else:
        buffers = _infer_buffers(dump, header, flat, verify)
    return {
        buffer: OnDisk(flat.source, 0, dtype, valid, row_major_strides(stored_shape(buffer, dtype)))
        for buffer in buffers
    }


def ambiguity_message(dump: Dump, buffers: list[Shape]) -> str:
    return (
        f"{dump.data.name} is padded, and its buffer could be "
        f"{joined(map(shape_text, buffers), conjunction='or')}. {_raw_shape_remedy(dump)}"
    )


def _raw_shape_remedy(dump: Dump) -> str:
    return f"Give the tile's shape with --raw-shape {shell_glob(dump.name, 'AxB')}."


def _check_size(dump: Dump, header: Header, dtype: DType, byte_count: int) -> None:
    width, count = dtype.stored.itemsize, header.element_count
    least = math.prod(stored_shape(header.shape, dtype)) * width
    what = f"{dtype.name} {shape_text(header.shape)}"
    if count is not None and count < math.prod(header.shape):
        raise UnreadableError(
            f"{dump.csv.name} gives the shape {shape_text(header.shape)}, but only {count} "
            "elements. Run the kernel again to rewrite it."
        )
    if count is None:
        expected = max(least, byte_count - byte_count % width)
    elif count == math.prod(header.shape):
        expected = least
    else:
        what = f"a tile of {count} {dtype.name} elements"
        expected = stored_shape((count,), dtype)[0] * width
        if expected < byte_count <= count and dtype.packed:
            expected = byte_count  # Odd rows are filled to whole bytes; the layout must fit.
    if byte_count != expected:
        cause = (
            "The kernel may have stopped while writing it: run it again."
            if byte_count < expected
            else "It does not belong to its .csv: run the kernel again."
        )
        raise UnreadableError(
            f"{dump.data.name} has {byte_count} bytes, but {what} needs {expected}. {cause}"
        )


def _checked_raw_shape(dump: Dump, header: Header, flat: OnDisk, raw_shape: Shape) -> Shape:
    if not _can_be_buffer(raw_shape, header, flat):
        raise UnreadableError(
            f"--raw-shape {shape_text(raw_shape)} does not fit {dump.data.name}, whose buffer has "
            f"{header.element_count or flat.size} elements and holds {shape_text(header.shape)}. "
            "Give the shape of the tile that the kernel saves."
        )
    return raw_shape


def _can_be_buffer(buffer: Shape, header: Header, flat: OnDisk) -> bool:
    return (
        len(buffer) == len(header.shape)
        and all(outer >= inner for outer, inner in zip(buffer, header.shape, strict=True))
        and math.prod(stored_shape(buffer, flat.dtype)) == flat.size
    )


def _infer_buffers(dump: Dump, header: Header, flat: OnDisk, verify: VerifyFolder) -> list[Shape]:
    """Ask the element count, then the zero padding, then the op index, until one is left."""
    dtype = flat.dtype
    valid = stored_shape(header.shape, dtype)
    count = header.element_count or flat.size * 2 // stored_shape((2,), dtype)[0]
    shapes = list(itertools.islice(padding.buffer_shapes(header.shape, count), _MAX_BUFFERS))

    def layout(buffer: Shape) -> Shape:
        return padding.layout(valid, stored_shape(buffer, dtype))

    groups: list[list[Shape]] = []
    if len(shapes) < _MAX_BUFFERS:
        by_layout = {
            layout(shape): shape for shape in shapes if _can_be_buffer(shape, header, flat)
        }
        stored = {stored_shape(shape, dtype): shape for shape in by_layout.values()}
        if len(stored) == 1:
            return list(stored.values())
        found = padding.with_zero_padding(flat, valid, list(stored)) if stored else []
        groups = [[stored[shape] for shape in group] for group in found]

    if len(groups) != 1:
        indexed = {
            layout(t): t
            for t in verify.tile_shapes(header.shape)
            if _can_be_buffer(t, header, flat)
        }
        named = [group for group in groups if any(layout(shape) in indexed for shape in group)]
        groups = named or groups or [[tile] for tile in indexed.values()]
    if not 0 < len(groups) <= _MAX_READINGS:
        raise UnreadableError(
            f"{dump.data.name} holds {shape_text(header.shape)} values in a buffer of {count}, "
            f"whose shape the padding does not show. {_raw_shape_remedy(dump)}"
        )
    return [group[0] for group in groups]
