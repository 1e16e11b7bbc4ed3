"""Loads and stores: between global memory and a tile, or of single elements."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....tensors.dtypes import Array, DType
from ..machine.cores import CUBE, Core
from ..machine.memory import Owner, Region, Scattered
from ..machine.pipes import Call, Pipe
from ..machine.tiles import BLOCK_BYTES, Layout, Pair, Tensor, Tile, aligned, index_of
from ..machine.values import LackedError, bits_of, dtype_named
from .cube import drained
from .sync import begin_phase, end_phase
from .table import Issuer, op
from .vector import pad_value


def _window(issuer: Issuer, tensor: Tensor, tile: Tile, offsets: Sequence[int]) -> Region:
    """The tile's valid part in the tensor. If it passes an edge, that is noted, and it is cut."""
    rank, is_transposed = len(tensor.shape), issuer.call.options.get("is_transpose")
    axes = issuer.call.options.get("tile_dims") or [rank - 2, rank - 1]
    axes = axes[::-1] if is_transposed else axes
    declared = [tensor.strides[axis] for axis in axes]
    # A transfer moves runs of adjacent elements, whatever the stride along them is said to be.
    strides, shape = list(tensor.tile_strides or declared), list(tile.valid)
    strides[0 if is_transposed or tile.shape[1] == 1 else 1] = 1
    follows_axes = all(n == 1 or a == b for n, a, b in zip(shape, strides, declared, strict=True))
    for axis, (start, length) in enumerate(zip(offsets, tensor.shape, strict=False)):
        stop = start + (shape[axes.index(axis)] if axis in axes else 1)
        if follows_axes and min(shape) > 0 and (start < 0 or stop > length):
            span = axis, start, stop, length
            issuer.core.outside(issuer.call, issuer.pipe, tensor.owner.name, span)
            if axis in axes and 0 <= start < length:
                shape[axes.index(axis)] = length - start
            else:
                shape = [0, 0]
    width = tensor.dtype.stored.itemsize
    address = tensor.address + width * sum(map(operator.mul, offsets, tensor.strides))
    place = tensor.buffer, tensor.owner, tensor.dtype, address
    if tensor.is_nz:
        layout = Layout("NZ", (tensor.shape[-2], tensor.shape[-1]), BLOCK_BYTES // width)
        return issuer.checked(Scattered(*place, index_of(layout, tuple(shape), (0, 0))))
    return issuer.checked(Region(*place, tuple(shape), tuple(strides)))


def _pair(region: Region) -> Pair:
    return region.shape[0], region.shape[1]


@op("block.load", options="tile_dims is_transpose")
def load(core: Core, call: Call, tile: Tile, tensor: Tensor, offsets: Sequence[int]) -> None:
    if tile.layout.name in ("ZZ", "NN"):
        raise LackedError(f"the layout {tile.layout.name}")
    if tile.dtype.bits != tensor.dtype.bits:
        raise LackedError("a tile and a tensor with elements of different sizes")
    issuer = Issuer(core, call, "MTE2")
    issuer.part(tile)
    source = _window(issuer, tensor, tile, offsets)
    shape, along = list(source.shape), 0 if tile.layout.name in ("DN", "ZN") else 1
    if tile.layout.name in ("NZ", "ZN") or tile.pad != "null":  # A run's last block is filled up.
        shape[along] = min(aligned(shape[along], BLOCK_BYTES // source.width), tile.shape[along])
    if not issuer.is_sound or tuple(shape) == source.shape:
        issuer.copy(issuer.part(tile, _pair(source)), source)
        return
    filler = bits_of(pad_value(tile) if tile.space == "Vec" else 0, tile.dtype)[0]
    widths = [(0, new - old) for new, old in zip(shape, source.shape, strict=True)]
    padded = partial(np.pad, pad_width=widths, constant_values=filler)
    issuer.copy(issuer.part(tile, (shape[0], shape[1])), source, padded)


@op("block.store", options="tile_dims atomic relu_pre_mode phase")
def store(
    core: Core, call: Call, tensor: Tensor, tile: Tile, offsets: Sequence[int], scale: Any = None
) -> None:
    issuer = Issuer(core, call, "FIX" if tile.space == "Acc" else "MTE3")
    issuer.part(tile)
    target = _window(issuer, tensor, tile, offsets)
    source, is_atomic = issuer.part(tile, _pair(target)), call.options.get("atomic") == "AtomicAdd"
    if tile.space != "Acc" and tile.dtype.bits != tensor.dtype.bits:
        raise LackedError("a tile and a tensor with elements of different sizes")
    if isinstance(scale, Tile):
        scale = issuer.part(scale, (1, source.shape[1]))

    def drain(pipe: Pipe) -> None:
        values = drained(pipe, source, target.dtype, scale)
        pipe.add(target, values) if is_atomic else pipe.write(target, values)

    if tile.space == "Acc":
        begin_phase(core, call, "FIX", tile.address)
        issuer.issue(drain)
        end_phase(core, call, "FIX", tile.address)
    elif is_atomic:
        issuer.issue(lambda pipe: pipe.add(target, pipe.read(source)))
    else:
        issuer.copy(target, source)


@op("block.store_fp", options="tile_dims")
def store_scaled(core: Core, call: Call, tensor: Tensor, tile: Tile, scale: Tile, at: Any) -> None:
    store(core, call, tensor, tile, at, scale)


def _element(core: Core, call: Call, whole: Tile | Tensor, offset: int) -> Region | None:
    width = whole.dtype.stored.itemsize
    region = Region(whole.buffer, whole.owner, whole.dtype, whole.address + offset * width, (1,))
    end = whole.owner.address + whole.owner.size
    if isinstance(whole, Tile) and not whole.owner.address <= region.address < end:
        length = (end - whole.address) // width
        core.outside(call, core.scalar.name, whole.owner.name, (0, offset, offset + 1, length))
        return None
    return region if core.fits(call, core.scalar.name, region) else None


@op("block.getval")
def get_element(core: Core, call: Call, whole: Tile | Tensor, offset: int) -> Any:
    region = _element(core, call, whole, offset)
    return core.scalar_at(call).read(region).item() if region else 0


@op("block.setval")
def set_element(core: Core, call: Call, whole: Tile | Tensor, offset: int, value: Any) -> None:
    if region := _element(core, call, whole, offset):
        core.scalar_at(call).write(region, value)


def _shared_fields(core: Core, call: Call, address: int) -> Iterator[Region]:
    """Where each field of a struct lies in the scalar buffer that a block's cores share."""
    buffer = next(iter(core.partners(CUBE)), core).buffer("Shared")
    offset = 0
    for field in call.type["items"]:
        items = field.get("items", [field])
        dtype: DType = dtype_named(items[0]["dtype"])
        offset = aligned(offset, dtype.stored.itemsize)
        yield Region(buffer, Owner("the scalar buffer"), dtype, address + offset, (len(items),))
        offset += len(items) * dtype.stored.itemsize


@op("block.ssbuf_store")
def share_struct(core: Core, call: Call, struct: list[Any], address: int) -> None:
    for region, value in zip(_shared_fields(core, call, address), struct, strict=True):
        if core.fits(call, "S", region):
            core.scalar_at(call).write(region, value)


@op("block.ssbuf_load")
def fetch_struct(core: Core, call: Call, struct: list[Any], address: int) -> None:
    for at, region in enumerate(_shared_fields(core, call, address)):
        if core.fits(call, "S", region):
            values: Array = core.scalar_at(call).read(region)
            struct[at] = values.tolist() if isinstance(struct[at], list) else values.item()
