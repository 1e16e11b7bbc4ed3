"""The words for what goes wrong between the pipes and the cores of a kernel."""

import os
from collections.abc import Callable, Mapping
from typing import Any

TEMPLATES = {
    "race": "{sides[0]:access}, and {sides[1]:access}. No flag, lock or barrier orders the two",
    "race_found": "the kernel has a race: {fault:say}",
    "deadlock_found": "the kernel would hang: {fault:say}",
    "outside_found": "the kernel goes out of bounds: {fault:say}",
    "unwritten_read_found": "{name} depends on memory that nothing wrote: {fault:say}",
    "deadlock": "{waits:and}",
    "waits": "{side:pipe} waits for ever {side:when} for {side[signal]:say}",
    "outside": "the {sides[0][op]} {sides[0]:when}, on {sides[0]:pipe}, reaches {span:reach} "
    "{sides[0][name]}, whose length is {span[3]}",
    "unwritten_read": "{sides[0]:access}",
    "reads_unwritten": "{fault:say}, where nothing has written it.",
    "overwritten": "{sides[0]:access}, and then {sides[1]:access}.",
    "tiles_overlap": "{sides[0]:tile} overlaps {sides[1]:tile}.",
    "flag_signal": "event {event} from {source}",
    "cores_signal": "event {event} from another core",
    "all_signal": "the other cores to reach this barrier",
    "full_signal": "a matmul with the phase Final",
    "empty_signal": "a store with the phase Final",
    "mutex_signal": "mutex {event} to be unlocked",
    "barrier_signal": "the core's other pipes",
    "one_side": "{side:pipe} {side[verb]} {side[name]} here.",
    "waits_here": "It never gets {signal:say}.",
    "never_awaited": "Nothing waits for this signal.",
    "declares": "It puts {name} at {address:#x}.",
    "calls_it": "It calls the helper.",
    "other_fault_too": "Also, {fault:say}.",
}


def place_name(line: Any) -> str:
    return f"{os.path.basename(line[0])}:{line[1]}"


def _pipe(side: Mapping[str, Any]) -> str:
    kind, number = side["core"]
    return f"{side['pipe']} of {kind} core {number}"


def _when(side: Mapping[str, Any]) -> str:
    details = [f"called at {place_name(line)}" for line in side["callers"][-1:]]
    details += (f"{name}={value}" for name, value in side["iteration"])
    place = f"at {place_name(side['place'])}" if side["place"] else "in the kernel"
    return f"{place} ({', '.join(details)})" if details else place


def _tile(side: Mapping[str, Any]) -> str:
    start, declared = side["address"], f", from {place_name(side['declared'])}"
    return f"{side['name']} (bytes {start:#x}:{start + side['size']:#x}{declared})"


def _reach(span: Any) -> str:
    axis, start, stop, _ = span
    is_in_bytes = axis is None
    return (
        f"bytes {start}:{stop} of the memory of"
        if is_in_bytes
        else f"{start}:{stop} of axis {axis} of"
    )


FORMS: dict[str, Callable[[Any], str]] = {
    "pipe": _pipe,
    "when": _when,
    "access": lambda side: f"{_pipe(side)} {side['verb']} {side['name']} {_when(side)}",
    "tile": _tile,
    "reach": _reach,
}
