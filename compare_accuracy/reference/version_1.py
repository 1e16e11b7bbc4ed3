"""Turns the events of a recording of version 1 into today's.

That version saved every value of the reference in place of a tape, and did not note what the test
made of each comparison.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..tensors.dtypes import BY_LIBRARY_NAME
from .tape import INPUT, OPAQUE, Ref

Event = dict[str, Any]
_MOVES = ("view", "_to_copy", "clone", "copy_", "gathered", "cat", "stack", "repeat", "golden")
_TODAYS_NAMES = {"view": "reshape", "gathered": "index", "golden": "clone"}


def migrated(events: Sequence[Event]) -> list[Event]:
    counters = {"value": itertools.count(), "site": itertools.count()}
    values: list[Event] = []
    calls: list[Event] = []
    comparisons: list[Event] = []
    result: list[Event] = []
    for event in events:
        kind = event["kind"]
        if kind in counters:
            event = event | {"id": next(counters[kind])}
        elif kind == "ending":
            if event["ending"] != "skipped":
                open_calls = range(event["first_call"], len(calls))
                result += _checks(comparisons, calls, open_calls, values, event["ending"])
            event, comparisons = event | {"test": ""}, []
        elif kind == "trouble" or (kind == "left_out" and event["count"]):
            event = {"kind": "note", "text": "Some of the reference's values were not recorded."}
        {"value": values, "call": calls, "comparison": comparisons}.get(kind, []).append(event)
        if kind == "call":
            for given in event["arguments"]:
                given["ref"] = None if given["before"] is None else _ref(values[given["before"]])
        result.append(event)
        if kind == "value":
            result += _as_step(event, values)
    return result


def _as_step(value: Event, values: Sequence[Event]) -> Iterator[Event]:
    """One that cannot be taken again, and whose result is saved."""
    op = f"{OPAQUE}.{_TODAYS_NAMES.get(value['op'], value['op'])}" if value["inputs"] else INPUT
    arguments = [*(_ref(values[number]) for number in value["inputs"]), *value.get("scalars", ())]
    options, ref = {"is_inner": bool(value.get("inner"))}, _ref(value)
    yield {
        "kind": "step",
        "fields": [op, value["site"], arguments, options, [(ref, ref.size)], None],
    }
    yield {"kind": "node", "node": ref.node, "value": value["id"]}


def _ref(value: Event) -> Ref:
    dtype = next((n for n, known in BY_LIBRARY_NAME.items() if known.name == value["dtype"]), "")
    return Ref(value["id"] + 1, dtype, tuple(value["shape"]), tuple(value["strides"]), 0)


def _checks(
    comparisons: Sequence[Event],
    calls: Sequence[Event],
    open_calls: range,
    values: Sequence[Event],
    ending: str,
) -> Iterator[Event]:
    best: dict[tuple[int, int], Event] = {}
    # A script stops at the first check that fails, so that is the last one made.
    failed = comparisons[-1] if comparisons and ending == "assertion" else None
    for found in sorted(comparisons, key=lambda c: (c is failed, c["strength"], c["share"])):
        if found is failed or not found["trivial"]:
            best[found["call"], found["argument"]] = found
    for (call, place), found in best.items():
        verdict = "rejected" if found is failed else "shown"
        check = _check(calls, values, call, place, found["golden"], verdict)
        yield check | {"share": found["share"]}
    for call in open_calls if ending != "error" else ():
        for place, argument in enumerate(calls[call]["arguments"]):
            if argument["after"] is not None and not any(call == known for known, _ in best):
                for final in _final_values(values, values[argument["after"]]["shape"])[-1:]:
                    yield _check(calls, values, call, place, final, "guessed")


def _check(
    calls: Sequence[Event],
    values: Sequence[Event],
    call: int,
    place: int,
    golden: int,
    verdict: str,
) -> Event:
    argument, origin = calls[call]["arguments"][place], values[golden]
    while origin["op"] in _MOVES and origin["inputs"]:
        origin = values[origin["inputs"][-1]]
    actual = argument["before"] if argument["after"] is None else argument["after"]
    return {
        "kind": "check",
        "pairs": [(_ref(values[actual]), _ref(values[golden]), None)],
        "output": (call, place),
        "verdict": verdict,
        "actual": actual,
        "golden": golden,
        "golden_site": origin["site"],
    }


def _final_values(values: Sequence[Event], shape: Sequence[int]) -> list[int]:
    """The computed values of this size from which nothing else is computed."""
    used = {n for value in values if math.prod(value["shape"]) > 1 for n in value["inputs"]}
    return [
        value["id"]
        for value in values
        if value["inputs"]
        and value["id"] not in used
        and value["op"] != "golden"
        and math.prod(value["shape"]) == math.prod(shape)
        and not (value.get("from_kernel") or value.get("inner"))
    ]
