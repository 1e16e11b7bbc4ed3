"""The ops that give a tile, a tensor, a struct or a core's number, and touch no memory."""

import math
import re
from dataclasses import replace
from typing import Any

from ..machine.cores import CUBE, VECTOR, Core
from ..machine.memory import Owner
from ..machine.pipes import Call
from ..machine.tiles import BLOCK_BYTES, Layout, Tensor, Tile
from ..machine.values import LackedError, dtype_named
from .table import op

_LAYOUTS = {
    ("row_major", "none_box"): "ND",
    ("col_major", "none_box"): "DN",
    ("col_major", "row_major"): "NZ",
    ("row_major", "col_major"): "ZN",
    ("row_major", "row_major"): "ZZ",
    ("col_major", "col_major"): "NN",
}
_OF_A_GROUP = re.compile(r"_tg_(?:__inline_\d+_)*(.+)_tiles_(\d+)")
_IN_ITS_TYPE = "dtype target_memory blayout slayout fractal pad compact"


@op("block.make_tile", options=f"{_IN_ITS_TYPE} memref_addr memref_size memref_id")
def make_tile(core: Core, call: Call, _: Any, valid: Any = ()) -> Tile:
    """It is declared once, at the kernel's start, wherever it stands."""
    if call not in core.state:
        core.state[call] = _declared(core, call, valid)
    tile: Tile = core.state[call]
    return tile


def owner_of(call: Call) -> Owner:
    size = math.prod(call.type["shape"]) * dtype_named(call.type["dtype"]).stored.itemsize
    return Owner(_OF_A_GROUP.sub(r"\1[\2]", call.target), call.line, call.type["address"], size)


def _declared(core: Core, call: Call, valid: Any) -> Tile:
    given = call.type
    if "address" not in given or len(given["shape"]) != 2:
        raise LackedError("a tile with no address, or with other than two axes")
    dtype, (rows, columns), space = dtype_named(given["dtype"]), given["shape"], given["space"]
    width, address = dtype.stored.itemsize, given["address"]
    name = _LAYOUTS[given.get("blayout", "row_major"), given.get("slayout", "none_box")]
    strip = BLOCK_BYTES * given.get("fractal", 512) // 512 // width
    home = next(iter(core.partners(VECTOR if space == "Vec" else CUBE)), core)
    home = core if home.kind == core.kind else home
    height, length = valid or (-1, -1)
    return Tile(
        home.buffer(space),
        owner_of(call),
        dtype,
        address,
        Layout(name, (rows, columns), strip),
        (rows if height < 0 else height, columns if length < 0 else length),
        given.get("pad", "null"),
        given.get("compact", "null") != "null",
    )


@op("block.subview")
def subview(core: Core, call: Call, tile: Tile, start: Any, valid: Any = None) -> Tile:
    """The offset ignores fractals, as the generated code does."""
    if isinstance(start, list):
        (row, column), (rows, columns) = start, tile.shape
        is_by_columns = tile.layout.name in ("DN", "NZ", "NN")
        start = column * rows + row if is_by_columns else row * columns + column
    address = tile.address + start * tile.dtype.stored.itemsize
    if (key := (call, tile, address)) not in core.state:
        core.state[key] = replace(tile, address=address, regions={})
    view: Tile = core.state[key]
    view.valid = (valid[0], valid[1]) if valid else tile.valid
    return view


@op("block.set_validshape")
def set_valid_shape(core: Core, call: Call, tile: Tile, rows: int, columns: int) -> None:
    tile.valid = rows, columns


@op("block.tile_valid_shape", options="axis")
def valid_length(core: Core, call: Call, tile: Tile) -> int:
    return int(tile.valid[call.options["axis"]])


@op("block.set_stride")
def set_stride(core: Core, call: Call, tensor: Tensor, rows: int, columns: int) -> None:
    tensor.tile_strides = rows, columns


@op("ptr.make_tensor", "ptr.make_ptr", options="dtype")
def make_tensor(core: Core, call: Call, base: Tensor, shape: Any = (), strides: Any = ()) -> Tensor:
    dtype, is_nz = dtype_named(call.type["dtype"]), call.type.get("layout") == "NZ"
    return Tensor(base.buffer, base.owner, dtype, base.address, shape, strides, is_nz)


@op("ptr.addptr")
def add_to_pointer(core: Core, call: Call, base: Tensor, offset: int) -> Tensor:
    return replace(base, address=base.address + offset * base.dtype.stored.itemsize)


@op("struct.create", options="name fields")
def make_struct(core: Core, call: Call, *fields: Any) -> list[Any]:
    return [list(field) if isinstance(field, list) else field for field in fields]


@op("struct.set", options="field place")
def set_field(core: Core, call: Call, struct: list[Any], *given: Any) -> None:
    *index, value = given
    items, at = (
        (struct[call.options["place"]], index[0]) if index else (struct, call.options["place"])
    )
    if 0 <= at < len(items):
        items[at] = value
    else:
        core.outside(call, "S", call.options["field"], (0, at, at + 1, len(items)))


op("get_block_idx")(lambda core, _: core.rank)
op("get_block_num")(lambda core, _: core.machine.block_count)
op("get_subblock_idx")(lambda core, _: core.subblock)
op("get_subblock_num")(lambda core, _: core.subblocks)
