"""The ops on tiles that put elements in another order."""

from typing import Any

import numpy as np

from ....tensors.dtypes import Array
from ..machine.cores import Core
from ..machine.memory import Region, Scattered
from ..machine.pipes import Call, Pipe
from ..machine.tiles import BLOCK_BYTES, Tile
from ..machine.values import LackedError, values_of
from .table import Issuer, op

_PATTERNS = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}
"""The first column that each picks, and its step."""
_RECORD_BYTES, _SORTED_RUN, _MERGED_RUNS = 8, 32, 4


@op("block.transpose", options="axis1 axis2")
def transpose(core: Core, call: Call, result: Tile, source: Tile) -> None:
    issuer = Issuer(core, call)
    issuer.copy(issuer.part(result, source.valid[::-1]), issuer.part(source), np.transpose)


@op("block.fill_index")
def count_up(core: Core, call: Call, result: Tile, start: int) -> None:
    issuer, length = Issuer(core, call), result.valid[1]
    issuer.compute(issuer.part(result, (1, length)), np.arange, start, start + length)


def picked(core: Core, pipe: Pipe, tile: Tile, index: Array, address: int | None = None) -> Region:
    """Elements of a tile, by indices that are known only as the pipe runs."""
    address, width = tile.address if address is None else address, tile.dtype.stored.itemsize
    length = (tile.buffer.content.size - address) // width
    if index.size and not 0 <= index.min() <= index.max() < length:
        worst = int(index.min() if index.min() < 0 else index.max())
        core.outside(pipe.call, pipe.name, tile.owner.name, (0, worst, worst + 1, length))
    return Scattered(tile.buffer, tile.owner, tile.dtype, address, np.clip(index, 0, length - 1))


@op("block.gather", options="cmp_mode offset")
def gather(core: Core, call: Call, result: Tile, source: Tile, index: Tile, *more: Tile) -> None:
    if len(more) > 1:
        raise LackedError("a comparison")
    issuer = Issuer(core, call)
    target, places = issuer.part(result), issuer.part(index, result.valid)

    def run(pipe: Pipe) -> None:
        region = picked(core, pipe, source, pipe.read(places).astype("i8"))
        pipe.write_bits(target, pipe.read_bits(region))

    issuer.issue(run)


@op("block.gatherb")
def gather_blocks(core: Core, call: Call, result: Tile, source: Tile, offsets: Tile) -> None:
    issuer, (rows, columns), width = Issuer(core, call), result.valid, result.dtype.stored.itemsize
    block = np.arange(BLOCK_BYTES // width)
    target, places = issuer.part(result), issuer.part(offsets, (rows, -(-columns // len(block))))

    def run(pipe: Pipe) -> None:
        index = (pipe.read(places).astype("i8")[..., None] // width + block).reshape(rows, -1)
        pipe.write_bits(target, pipe.read_bits(picked(core, pipe, source, index[:, :columns])))

    issuer.issue(run)


@op("block.scatter")
def scatter(core: Core, call: Call, result: Tile, source: Tile, index: Tile) -> None:
    issuer = Issuer(core, call)
    values, places = issuer.part(source, index.valid), issuer.part(index)

    def run(pipe: Pipe) -> None:
        region = picked(core, pipe, result, pipe.read(places).astype("i8"))
        pipe.write_bits(region, pipe.read_bits(values))

    issuer.issue(run)


@op("block.gathermask", options="pattern_mode")
def pick_columns(core: Core, call: Call, result: Tile, source: Tile) -> None:
    issuer, (first, step) = Issuer(core, call), _PATTERNS[call.options["pattern_mode"]]
    count = source.valid[0] * len(range(first, source.valid[1], step))
    target = issuer.checked(
        Region(result.buffer, result.owner, result.dtype, result.address, (count,))
    )
    issuer.copy(target, issuer.part(source), lambda bits: bits[:, first::step].ravel())


def _sorted(bits: Array, like: Tile, run: int) -> Array:
    """Records of a value and an index, with each run of so many in falling order."""
    records = bits.reshape(len(bits), -1, _RECORD_BYTES // bits.itemsize)
    keys = -values_of(np.ascontiguousarray(records[..., 0]), like.dtype)
    runs = np.broadcast_to(np.arange(keys.shape[1]) // run, keys.shape)
    order = np.lexsort((keys, runs))
    return np.take_along_axis(records, order[..., None], 1).reshape(bits.shape)


@op("block.sort32")
def sort_runs(core: Core, call: Call, result: Tile, source: Tile, index: Tile, *_: Any) -> None:
    issuer, (rows, columns) = Issuer(core, call), source.valid
    target = issuer.part(result, (rows, columns * _RECORD_BYTES // source.dtype.stored.itemsize))
    values, places = issuer.part(source), issuer.part(index, (min(index.valid[0], rows), columns))

    def run(pipe: Pipe) -> None:
        records = np.stack(np.broadcast_arrays(pipe.read_bits(values), pipe.read_bits(places)), -1)
        bits = records.reshape(rows, -1).view(f"u{target.width}")
        pipe.write_bits(target, _sorted(bits, source, _SORTED_RUN))

    issuer.issue(run)


@op("block.mrgsort", options="block_len")
def merge_runs(core: Core, call: Call, result: Tile, source: Tile) -> None:
    issuer = Issuer(core, call)
    run = _MERGED_RUNS * call.options["block_len"] * source.dtype.stored.itemsize // _RECORD_BYTES
    target = issuer.part(result, source.valid)
    issuer.copy(target, issuer.part(source), lambda bits: _sorted(bits, source, run))


@op("block.mrgsort2", options="exhausted")
def merge_tiles(core: Core, call: Call, result: Tile, first: Tile, _: Tile, *others: Tile) -> None:
    if call.options["exhausted"]:
        raise LackedError("exhausted=True")
    issuer = Issuer(core, call)
    sources = [issuer.part(tile) for tile in (first, *others)]
    target = issuer.part(result, (1, min(result.valid[1], sum(s.shape[1] for s in sources))))

    def run(pipe: Pipe) -> None:
        bits = np.concatenate(list(map(pipe.read_bits, sources)), axis=1)
        pipe.write_bits(target, _sorted(bits, first, bits.size)[:, : target.shape[1]])

    issuer.issue(run)


@op("block.histogram", options="is_msb")
def count_bytes(core: Core, call: Call, result: Tile, source: Tile, highs: Tile) -> None:
    """Running counts of the high bytes; or of the low ones, where the high one is the row's."""
    issuer, rows, is_high = Issuer(core, call), source.valid[0], call.options["is_msb"]
    if source.dtype.bits != 16 and not is_high:
        raise LackedError("the low byte of a 32-bit element")

    def counts(values: Array, wanted: Array | None = None) -> Array:
        high = values >> source.dtype.bits - 8
        keys = high if wanted is None else np.where(high == wanted, values & 255, 256)
        return np.array([np.bincount(row, minlength=256)[:256].cumsum() for row in keys])

    filters = [] if is_high else [issuer.part(highs, (rows, 1))]
    issuer.compute(issuer.part(result, (rows, 256)), counts, issuer.part(source), *filters)
