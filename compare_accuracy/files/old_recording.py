"""Turns the events of a recording of version 1 into today's.

That version saved every value of the reference in place of a tape, and did not note what the test
made of each comparison.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

Event = dict[str, Any]
_MOVES = ("view", "_to_copy", "clone", "copy_", "gathered", "cat", "stack", "repeat", "golden")


def migrated(events: Sequence[Event]) -> list[Event]:
    """A value keeps the keys that say how it was computed, for `reference.stored`."""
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
        result.append(event)
    return result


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
    return {
        "kind": "check",
        "output": (call, place),
        "verdict": verdict,
        "actual": argument["before"] if argument["after"] is None else argument["after"],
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
