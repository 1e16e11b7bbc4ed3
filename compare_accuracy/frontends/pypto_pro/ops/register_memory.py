"""`vf`: between registers and the vector buffer."""

import operator
from typing import Any

import numpy as np

from ....tensors.dtypes import DTYPES, Array
from ..machine.cores import Core
from ..machine.memory import Region, Scattered
from ..machine.pipes import Call, Pipe
from ..machine.tiles import BLOCK_BYTES, Tile
from ..machine.values import LackedError
from .indexing import picked
from .registers import BYTES, POINTERS, SQUEEZED, Register
from .table import op

_WRITTEN_ON = "written on"
_STRIDES = "data_copy_mode block_stride repeat_stride"


def _address(core: Core, call: Call, tile: Tile, offset: Any, unit: int | None = None) -> int:
    """With `post_update`, the offset is how far the pointer then moves on."""
    elements = offset[0] * tile.shape[1] + offset[1] if isinstance(offset, list) else offset
    distance: int = elements * (unit or tile.dtype.stored.itemsize)
    moves_on = call.options.get("post_update")
    return _moved_on(core, tile, distance) if moves_on else tile.address + distance


def _moved_on(core: Core, tile: Tile, distance: int) -> int:
    """Where its pointer was."""
    pointers, key = core.state.setdefault(POINTERS, {}), (tile.owner, tile.address)
    address: int = pointers.get(key, tile.address)
    pointers[key] = address + distance
    return address


def _run_of(tile: Tile, address: int, count: int, width: int) -> Region:
    if (key := (address, count, width)) not in tile.regions:
        dtype = tile.dtype if tile.dtype.stored.itemsize == width else DTYPES[f"uint{8 * width}"]
        tile.regions[key] = Region(tile.buffer, tile.owner, dtype, address, (count,))
    return tile.regions[key]


def _loaded(core: Core, pipe: Pipe, tile: Tile, address: int, length: int) -> Array:
    """So many bytes. A load has no mask, so it is usual for it to pass its tile's end: what lies
    there is not taken for an access."""
    owner, width = tile.owner, tile.dtype.stored.itemsize
    room = owner.address + owner.size - address
    own = min(length, room) if room > 0 else length
    region = _run_of(tile, address, -(-own // width), width)
    if not core.fits(pipe.call, pipe.name, region):
        return np.zeros(length, "u1")
    found = pipe.read_bits(region).view("u1")[:own]
    if own == length:
        return found
    return np.resize(
        np.append(found, tile.buffer.content[address + own : address + length]), length
    )


def _distribution(call: Call, register: Register, default: str) -> tuple[str, int]:
    """Its kind, and the width of the elements that it is about."""
    kind, _, bits = call.options.get("dist", default).partition("_B")
    return kind, int(bits) // 8 if bits else min(register.width, 4)


@op("vf.load_align", options="dist post_update dtype")
def load(core: Core, call: Call, *given: Any) -> None:
    place = next(at for at, argument in enumerate(given) if isinstance(argument, Tile))
    results, (tile, offset, *_) = given[:place], (*given[place:], 0)
    kind, width = _distribution(call, results[0], "DINTLV" if place == 2 else "NORM")
    width = 1 if kind == "UNPK4" else min(width, 2) if kind in ("US", "DS") else width
    if results[0].is_mask:
        address = _address(core, call, tile, offset, 1)
        core.issue("V", call, lambda pipe: _load_mask(core, pipe, results[0], tile, address))
        return
    address, lanes = _address(core, call, tile, offset), BYTES // width
    lengths = {"BRC": width, "BLK": BLOCK_BYTES, "E2B": 8 * width, "UNPK4": BYTES // 4}
    lengths |= {"US": BYTES // 2, "UNPK": BYTES // 2, "DS": 2 * BYTES, "DINTLV": 2 * BYTES}

    def run(pipe: Pipe) -> None:
        bits = _loaded(core, pipe, tile, address, lengths.get(kind, BYTES)).view(f"u{width}")
        if kind in ("DS", "DINTLV"):
            for first, result in enumerate(results):
                result.put(bits[first::2])
        elif kind in ("UNPK", "UNPK4"):
            results[0].put(bits.astype(f"u{BYTES // len(bits)}"))
        elif kind == "BLK":
            results[0].put(np.tile(bits, lanes // len(bits)))
        else:
            results[0].put(bits.repeat(lanes // len(bits)) if kind in ("US", "E2B") else bits)

    core.issue("V", call, run)


def _load_mask(core: Core, pipe: Pipe, mask: Register, tile: Tile, address: int) -> None:
    kind = pipe.call.options.get("dist", "NORM")
    packed = _loaded(core, pipe, tile, address, {"US": 16, "DS": 64}.get(kind, 32))
    bits = np.unpackbits(packed, bitorder="little")
    mask.put(bits.repeat(2) if kind == "US" else bits[:: len(bits) // BYTES])


def _store(core: Core, pipe: Pipe, tile: Tile, address: int, bits: Array, index: Array) -> None:
    """`index` has the place of each element, in rising order."""
    if not len(index):
        return
    if index[-1] - index[0] == len(index) - 1:
        region = _run_of(tile, address + int(index[0]) * bits.itemsize, len(bits), bits.itemsize)
    elif (key := (address, bits.itemsize, index.tobytes())) in tile.regions:
        region = tile.regions[key]
    else:
        dtype = _run_of(tile, address, 1, bits.itemsize).dtype
        region = tile.regions[key] = Scattered(tile.buffer, tile.owner, dtype, address, index)
    if core.fits(pipe.call, pipe.name, region):
        pipe.write_bits(region, bits)


@op("vf.store_align", options=f"dist post_update {_STRIDES}")
def store(core: Core, call: Call, tile: Tile, source: Register, *given: Any) -> None:
    if source.is_mask:
        raise LackedError("a mask as the source")
    *seconds, mask = [argument for argument in given if isinstance(argument, Register)]
    numbers, options = [x for x in given if not isinstance(x, Register)], call.options
    (kind, width), stride = _distribution(call, source, "NORM"), 1
    if options.get("data_copy_mode", "NORM") != "NORM":
        defaults = [options.get(name, 0) for name in ("block_stride", "repeat_stride")]
        stride, step = [*numbers, *defaults[len(numbers) :]]
        address = _address(core, call, tile, step * bool(options.get("post_update")), BLOCK_BYTES)
    else:
        address = _address(core, call, tile, numbers[0] if numbers else 0)
    width = max(width, 2) if kind == "PACK" else 4 if kind == "PACK4" else width

    def run(pipe: Pipe) -> None:
        bits, is_active = source.bits(width), mask.lanes(width)
        if kind == "FIRST_ELEMENT":
            is_active = np.arange(len(bits)) == 0
        elif kind in ("PACK", "PACK4"):
            bits = bits.astype(f"u{width // 2 if kind == 'PACK' else 1}")
        elif kind == "INTLV":  # It ignores its mask.
            bits = np.stack([bits, seconds[0].bits(width)], axis=1).ravel()
            is_active = np.ones(len(bits), bool)
        index = is_active.nonzero()[0]
        block = BLOCK_BYTES // bits.itemsize
        places = index if stride == 1 else index + index // block * (stride - 1) * block
        _store(core, pipe, tile, address, bits[index], places)

    core.issue("V", call, run)


@op("vf.store_unalign", options="post_update")
def store_anywhere(
    core: Core, call: Call, tile: Tile, source: Register, _: Register, count: int | None = None
) -> None:
    """With no count, it appends what the last squeeze has kept."""
    if source.is_mask:
        raise LackedError("a mask as the source")
    start = tile.address if count is None else _address(core, call, tile, count, source.width)
    start = start if call.options.get("post_update") else tile.address

    def run(pipe: Pipe) -> None:
        address, length = start, count
        if length is None:
            address, length = (
                start + core.counts[_WRITTEN_ON],
                core.counts[SQUEEZED] // source.width,
            )
            core.counts[_WRITTEN_ON] += core.counts[SQUEEZED]
        _store(core, pipe, tile, address, source.bits()[:length], np.arange(length))

    core.issue("V", call, run)


@op("vf.store_unalign_post", options="post_update")
def end_stores(core: Core, call: Call, tile: Tile, _: Register, count: int = 0) -> None:
    """Nothing is held back here, so it only moves the pointer."""
    _address(core, call, tile, count)


@op("vf.clear_spr")
def begin_stores(core: Core, call: Call) -> None:
    core.issue("V", call, lambda _: operator.setitem(core.counts, _WRITTEN_ON, 0))


@op("vf.gather", options="dtype")
def gather(
    core: Core, call: Call, result: Register, source: Any, index: Register, *masks: Register
) -> None:
    def run(pipe: Pipe) -> None:
        if isinstance(source, Register):
            bits = source.bits(result.width)
            result.put(bits[index.bits(result.width) % len(bits)])
            return
        is_active = masks[0].lanes(result.width)
        bits = np.zeros(len(is_active), f"u{result.width}")
        places = index.bits(result.width)[is_active].astype("i8")
        bits[is_active] = pipe.read_bits(picked(core, pipe, source, places))
        result.put(bits)

    if masks and not result.width == index.width == source.dtype.stored.itemsize > 1:
        raise LackedError("elements and indices of different sizes")
    core.issue("V", call, run)


@op("vf.scatter")
def scatter(
    core: Core, call: Call, tile: Tile, source: Register, index: Register, mask: Register
) -> None:
    def run(pipe: Pipe) -> None:
        is_active = mask.lanes(source.width)
        region = picked(core, pipe, tile, index.bits(source.width)[is_active].astype("i8"))
        pipe.write_bits(region, source.bits()[is_active])

    if not source.width == index.width == tile.dtype.stored.itemsize:
        raise LackedError("elements and indices of different sizes")
    core.issue("V", call, run)


@op("vf.load", "vf.load_unalign", options="dtype")
def load_anywhere(core: Core, call: Call, result: Register, *given: Any) -> None:
    """With a step, its pointer then moves on."""
    tile, *steps = (argument for argument in given if not isinstance(argument, Register))
    address = _moved_on(core, tile, steps[0] * result.width) if steps else tile.address
    core.issue("V", call, lambda pipe: result.put(_loaded(core, pipe, tile, address, BYTES).copy()))


@op("vf.store", options="count")
def store_next(
    core: Core, call: Call, tile: Tile, source: Register, count: int | None = None
) -> None:
    count = call.options.get("count", BYTES // source.width) if count is None else count
    address, index = _moved_on(core, tile, count * source.width), np.arange(count)
    core.issue(
        "V", call, lambda pipe: _store(core, pipe, tile, address, source.bits()[index], index)
    )


@op("vf.create_addr_reg", options="dtype")
def offset_in_loops(core: Core, call: Call, *given: int) -> int:
    return sum(map(operator.mul, given[::2], given[1::2]))
