"""Moves from one tile to another, which may be another core's."""

from dataclasses import replace
from typing import Any

from ..machine.cores import VECTOR, Core
from ..machine.memory import Region
from ..machine.pipes import Call, Pipe
from ..machine.tiles import Layout, Pair, Tile, aligned
from ..machine.values import LackedError
from .cube import drained
from .sync import begin_phase, end_phase
from .table import Issuer, op

_SPLIT_COLUMNS = 32


def _least(first: Pair, second: Pair) -> Pair:
    return min(first[0], second[0]), min(first[1], second[1])


@op("block.move", "block.move_fp", options="acc_to_vec_mode relu_pre_mode phase")
def move(core: Core, call: Call, target: Tile, source: Tile, *more: Any) -> None:
    start = next((tuple(given) for given in more if isinstance(given, list)), (0, 0))
    scale = next((given for given in more if not isinstance(given, list)), None)
    room = source.shape[0] - start[0], source.shape[1] - start[1]
    if source.space == "Acc":
        shape = target.valid if any(isinstance(given, list) for given in more) else source.valid
        _drain(Issuer(core, call, "FIX"), target, source, (shape, start, (0, 0)), scale)
    elif source.space == "Mat":
        issuer = Issuer(core, call, "FIX" if target.space == "Scaling" else "MTE1")
        is_cut = target.is_compact and target.space in ("Left", "Right")
        shape = _least(target.valid if is_cut else target.shape, room)
        issuer.part(source, _least(target.valid, (1, 1)), start)
        _convert(issuer, issuer.part(target, shape), issuer.part(source, shape, start))
    elif target.space == "Mat":
        issuer, target = Issuer(core, call, "MTE3"), _laid_out_as(core, target, source)
        shape = _least(target.valid, room)
        issuer.copy(issuer.part(target, shape), issuer.part(source, shape, start))
    else:
        issuer, names = Issuer(core, call), {target.layout.name, source.layout.name}
        if "DN" in names and len(names) > 1 and 1 not in target.shape:
            raise LackedError("a move between the layout DN and another")
        shape = target.valid if more else _least(target.valid, source.valid)
        _convert(issuer, issuer.part(target, shape), issuer.part(source, shape, start))


def _convert(issuer: Issuer, target: Region, source: Region) -> None:
    if target.width == source.width:
        issuer.copy(target, source)
    else:
        issuer.compute(target, lambda values: values, source)


@op("block.insert")
def insert(core: Core, call: Call, target: Tile, source: Tile, row: int, column: int) -> None:
    if source.space == "Acc":
        _drain(Issuer(core, call, "FIX"), target, source, (source.valid, (0, 0), (row, column)))
        return
    issuer = Issuer(core, call, "MTE3" if target.space == "Mat" else "V")
    target = _laid_out_as(core, target, source)
    issuer.copy(issuer.part(target, source.valid, (row, column)), issuer.part(source))


def _laid_out_as(core: Core, target: Tile, source: Tile) -> Tile:
    """A copy into L1 keeps its source's layout. So NZ that lands in ZN is transposed."""
    name = source.layout.name
    if target.layout.name == name:
        return target
    if (key := (target, name)) not in core.state:
        core.state[key] = replace(target, regions={})
    view: Tile = core.state[key]
    step = -1 if {name, target.layout.name} == {"NZ", "ZN"} else 1
    shape, view.valid = (tuple(pair[::step]) for pair in (target.shape, target.valid))  # type: ignore[assignment]
    view.layout = Layout(name, shape, source.layout.strip)  # type: ignore[arg-type]
    return view


def _drain(
    issuer: Issuer, target: Tile, source: Tile, window: tuple[Any, Any, Any], scale: Any = None
) -> None:
    """`window` has a shape, and where it starts in the source and in the target."""
    core, call, ((rows, columns), (top, left), place) = issuer.core, issuer.call, window
    mode, pieces = call.options.get("acc_to_vec_mode", "SingleModeVec0"), {0: (top, left)}
    if mode == "SingleModeVec1":
        pieces = {1: (top, left)}
    elif mode == "DualModeSplitM":
        source.valid = aligned(source.valid[0], 2), source.valid[1]
        rows = aligned(rows, 2) // 2
        pieces[1] = top + rows, left
    elif mode == "DualModeSplitN":
        source.valid = source.valid[0], aligned(source.valid[1], _SPLIT_COLUMNS)
        columns = aligned(columns, _SPLIT_COLUMNS) // 2
        pieces[1] = top, left + columns
    if isinstance(scale, Tile):
        scale = issuer.part(scale, (1, columns))
    begin_phase(core, call, "FIX", source.address)
    for subblock, start in pieces.items():
        there = _in_core(core, target, subblock) if target.space == "Vec" else target
        parts = (
            issuer.part(there, (rows, columns), place),
            issuer.part(source, (rows, columns), start),
        )
        issuer.issue(_write_drained, *parts, scale)
    end_phase(core, call, "FIX", source.address)


def _write_drained(pipe: Pipe, target: Region, source: Region, scale: Any) -> None:
    pipe.write(target, drained(pipe, source, target.dtype, scale))


def _in_core(core: Core, tile: Tile, subblock: int) -> Tile:
    """The same place in one of its block's vector cores."""
    if (key := (tile, subblock)) not in core.state:
        home = [*core.partners(VECTOR), core, core][subblock]
        core.state[key] = replace(tile, buffer=home.buffer("Vec"), regions={})
    found: Tile = core.state[key]
    return found
