"""Slips in the declarations of tiles: their addresses, their slots and their mutexes."""

import ast
import itertools
from collections.abc import Iterator, Sequence

from ...ir.simulation import Side
from ..edits import with_argument
from .text import Changes, KernelText, option, whole_numbers

_MUTEXES, _ALIGNMENT = 32, 512


def _declared_with(kernel: KernelText, side: Side) -> list[Side]:
    """The slots of its group."""
    return [
        t
        for t in kernel.found.simulator.tiles()
        if list(t["declared"] or ()) == list(side["declared"])
    ]


def _free_address(kernel: KernelText, moving: Sequence[Side], size: int) -> str:
    """The lowest at which so many bytes meet no other tile."""
    tiles = (t for t in kernel.found.simulator.tiles() if t["space"] == moving[0]["space"])
    address = 0
    for start, length in sorted((t["address"], t["size"]) for t in tiles if t not in moving):
        if start < address + size:
            address = max(address, -(-(start + length) // _ALIGNMENT) * _ALIGNMENT)
    return f"0x{address:04X}"


def overlapping_tiles(kernel: KernelText) -> Iterator[Changes]:
    """The one that starts inside the other moves."""
    for overlap in kernel.found.overlaps():
        for side in sorted(overlap["sides"], key=lambda side: -side["address"]):
            call, slots = kernel.call_at(side["declared"]), _declared_with(kernel, side)
            node = call and option(call, "addr", "addrs")
            if isinstance(node, ast.List) and len(node.elts) == len(slots):
                at = [slot["name"] for slot in slots].index(side["name"])
                node, slots = node.elts[at], [slots[at]]
            if node and slots:
                yield {node: _free_address(kernel, slots, sum(slot["size"] for slot in slots))}


def parted_views(kernel: KernelText) -> Iterator[Changes]:
    """A tile that nothing writes may be meant as another view of a tile of its size."""
    for fault in kernel.found.unwritten:
        side = fault["sides"][0]
        call = kernel.call_at(side["declared"])
        tiles = (t for t in kernel.found.simulator.tiles() if t["size"] == side["size"])
        others = (t["address"] for t in tiles if t["space"] == fault["space"])
        nearest = sorted(set(others) - {side["address"]}, key=lambda at: abs(at - side["address"]))
        if call and (node := option(call, "addr", "addrs")):
            yield from ({node: f"0x{address:04X}"} for address in nearest[:1])


def _free_mutexes(kernel: KernelText, count: int) -> list[int]:
    calls = kernel.calls("make_tile_group", "mutex_lock")
    used = whole_numbers(*(option(call, "mutex_ids", "mutex_id") for call in calls))
    return list(itertools.islice((n for n in range(_MUTEXES) if n not in used), count))


def missing_mutexes(kernel: KernelText) -> Iterator[Changes]:
    """A group that has none also takes the locks from the tiles that are moved into it."""
    groups = kernel.calls("make_tile_group")
    has_race = any(fault["kind"] == "race" for fault in kernel.found.faults)
    for call in groups if has_race and any(option(call, "mutex_ids") for call in groups) else ():
        slots = _declared_with(
            kernel, {"declared": kernel.source.line_of(kernel.source.statement_of(call))}
        )
        text = f"mutex_ids={_free_mutexes(kernel, len(slots))}"
        depths = [keyword for keyword in call.keywords if keyword.arg == "depth"]
        if slots and not option(call, "mutex_ids"):
            yield {depths[0]: text} if depths else {call: with_argument(kernel.source, call, text)}


def second_slot(kernel: KernelText) -> Iterator[Changes]:
    """For a group of one tile that is stepped through as if it had more."""
    for call in kernel.calls("make_tile_group"):
        statement = kernel.source.statement_of(call)
        slots = _declared_with(kernel, {"declared": kernel.source.line_of(statement)})
        address, mutexes, depth = (option(call, name) for name in ("addrs", "mutex_ids", "depth"))
        if len(slots) == 1 and address:
            changes = {address: _free_address(kernel, slots, 2 * slots[0]["size"])}
            if isinstance(mutexes, ast.List):
                own = [*map(kernel.text, mutexes.elts), *map(str, _free_mutexes(kernel, 1))]
                changes[mutexes] = f"[{', '.join(own)}]"
            yield changes | ({depth: "2"} if depth else {})
