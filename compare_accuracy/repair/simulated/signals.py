"""Slips in sets, waits, phases and barriers. Each function gives the narrowest order first."""

import ast
import itertools
from collections.abc import Iterator, Sequence

from ...ir.simulation import Side
from ...source.nodes import called_name, own_parts, statements_in
from ..edits import moved, with_argument
from .text import Changes, KernelText, option, whole_numbers

_WAIT_FOR = {"sync_src": "sync_dst", "set_cross_core": "wait_cross_core"}
_SET_FOR = {wait: signal for signal, wait in _WAIT_FOR.items()}
_SIGNALS = (*_WAIT_FOR, *_SET_FOR)
_PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
_EVENTS, _CROSS_EVENTS = 8, 11
"""sync_all uses those between cores from this one on."""
_REACH = 12
"""Of statements, within which a set or a wait is looked for."""


def _races(kernel: KernelText) -> Iterator[tuple[Side, Side]]:
    """Each in both orders: the one that we ran need not be the one that is meant."""
    sides = [fault["sides"] for fault in kernel.found.faults if fault["kind"] == "race"]
    return ((pair[first], pair[1 - first]) for first in (0, 1) for pair in sides)


def _waits(kernel: KernelText) -> list[Side]:
    deadlocks = (fault for fault in kernel.found.faults if fault["kind"] == "deadlock")
    return [side for fault in deadlocks for side in fault["sides"]]


def _calls(kernel: KernelText, sides: Sequence[Side]) -> list[ast.Call]:
    places = (place for side in sides for place in (side["place"], *side["callers"]))
    return list(dict.fromkeys(filter(None, map(kernel.call_at, places))))


def missing_wait(kernel: KernelText) -> Iterator[Changes]:
    """For a set that nothing takes."""
    for reach, (first, second) in itertools.product((0, _REACH), list(_races(kernel))):
        for signal in kernel.found.outcome.unawaited:
            call, waiter = kernel.call_at(signal["place"]), signal["options"].get("wait_pipe")
            is_between_cores = first["core"] != second["core"]
            if not call or called_name(call) not in _WAIT_FOR:
                continue
            is_from_there = is_between_cores and signal["core"][0] == first["core"][0]
            if not (waiter == second["pipe"] if waiter else is_from_there):
                continue
            pipe = {} if waiter else {"pipe": kernel.pipe(call, second["pipe"])}
            wait = kernel.with_parts(call, _WAIT_FOR[called_name(call)], **pipe)
            for statement in kernel.holding_with(second, call):
                for place in [statement, *kernel.earlier(statement)[:reach]]:
                    yield kernel.before(place, wait)
            if reach and waiter:
                yield kernel.after(kernel.source.statement_of(call), wait)


def missing_set(kernel: KernelText) -> Iterator[Changes]:
    """Beside its wait; for the next iteration; for the first; or in the other kind of core."""
    for call in (c for c in _calls(kernel, _waits(kernel)) if called_name(c) in _SET_FOR):
        wait, name = kernel.source.statement_of(call), _SET_FOR[called_name(call)]
        if name == "sync_src":
            signal = kernel.with_parts(call, name)
            yield kernel.before(wait, signal)
            yield from (kernel.after(later, signal) for later in kernel.source.after(wait))
            loops = (n for n in kernel.source.around(wait) if isinstance(n, ast.For | ast.While))
            yield from (kernel.before(loop, signal) for loop in loops)
            continue
        for other in kernel.calls(*_SET_FOR, "set_cross_core"):
            statement, pipe = kernel.source.statement_of(other), option(other, "pipe")
            if pipe and kernel.section_of(statement) is not kernel.section_of(wait):
                for text in (kernel.text(pipe), *(kernel.pipe(call, p) for p in ("MTE3", "FIX"))):
                    signal = kernel.with_parts(call, name, pipe=text)
                    yield kernel.before(statement, signal)
                    later = kernel.source.after(statement)[:_REACH]
                    yield from (kernel.after(place, signal) for place in later)


def other_event(kernel: KernelText) -> Iterator[Changes]:
    """A set that nothing takes and a wait that nothing ends were meant for each other."""
    sets, waits = _calls(kernel, kernel.found.outcome.unawaited), _calls(kernel, _waits(kernel))
    events_set = {_event(kernel, call) for call in kernel.calls(*_WAIT_FOR)}
    for signal, wait in itertools.product(sets, waits):
        step = 1 if _event(kernel, wait) in events_set else -1
        for wrong, right in [(wait, signal), (signal, wait)][::step]:
            meant = {k.arg: kernel.text(k.value) for k in right.keywords if k.arg != "pipe"}
            yield {k.value: meant[k.arg] for k in wrong.keywords if k.arg in meant}
    texts = dict.fromkeys(_event(kernel, call) for call in kernel.calls(*_SIGNALS))
    for call in [*waits, *sets] or _near_races(kernel):
        if event := option(call, "event_id"):
            yield from ({event: text} for text in texts if text)


def _event(kernel: KernelText, call: ast.Call) -> str | None:
    event = option(call, "event_id")
    return kernel.text(event) if event else None


def _near_races(kernel: KernelText) -> list[ast.Call]:
    """The calls that name a pipe, the nearest to a race first."""
    nearest = (next(kernel.holding(side), None) for _, side in _races(kernel))
    lines = [statement.lineno for statement in nearest if statement]
    values = (getattr(statement, "value", None) for statement in kernel.statements)
    calls = [v for v in values if lines and isinstance(v, ast.Call) and _pipes_in(kernel, v)]
    return sorted(calls, key=lambda call: min(abs(call.lineno - n) for n in lines))[:_REACH]


def _pipes_in(kernel: KernelText, call: ast.Call) -> dict[ast.expr, str]:
    names = {kernel.pipe(call, name): name for name in _PIPES}
    given = (*call.args, *(keyword.value for keyword in call.keywords))
    last = ((node, names.get(kernel.text(node), getattr(node, "attr", ""))) for node in given)
    return {node: name for node, name in last if name in _PIPES}


def other_pipe(kernel: KernelText) -> Iterator[Changes]:
    """In one call, or in a set and its wait together."""
    wanted = dict.fromkeys((first["pipe"], second["pipe"]) for first, second in _races(kernel))
    calls = _near_races(kernel)
    for call, pair in itertools.product(calls, wanted):
        own = _pipes_in(kernel, call)
        if len(own) == 1:
            yield from ({node: kernel.pipe(node, name)} for node in own for name in pair)
        elif set(pair) & set(own.values()) and called_name(call) != "sync_dst":
            both = (_pipes_in(kernel, c).items() for c in (call, *_wait_of(kernel, call)))
            places = (place for pipes in both for place in zip(pipes, pair, strict=False))
            yield {node: kernel.pipe(node, new) for (node, old), new in places if new != old}


def _wait_of(kernel: KernelText, signal: ast.Call) -> list[ast.Call]:
    """The nearest with the same options, if there is one."""
    text = kernel.with_parts(signal, "sync_dst")
    same = (c for c in kernel.calls("sync_dst") if kernel.with_parts(c, "sync_dst") == text)
    return sorted(same, key=lambda wait: abs(wait.lineno - signal.lineno))[:1]


def misplaced_signal(kernel: KernelText) -> Iterator[Changes]:
    """A set that comes before the access which it is for, or a wait that comes after it."""
    for first, second in _races(kernel):
        searches = (first, _WAIT_FOR, kernel.earlier), (second, _SET_FOR, kernel.source.after)
        for side, names, beside in searches:
            for statement in kernel.holding(side):
                for other in beside(statement)[:_REACH]:
                    call = getattr(other, "value", None)
                    if not isinstance(call, ast.Call) or called_name(call) not in names:
                        continue
                    is_of_use = first["core"] != second["core"] or "cross" not in called_name(call)
                    if is_of_use and side["pipe"] in _pipes_in(kernel, call).values():
                        yield kernel.moved(other, statement)


def other_phase(kernel: KernelText) -> Iterator[Changes]:
    sides = [*_waits(kernel), *(side for side, _ in _races(kernel))]
    if not any(side["pipe"] in ("M", "FIX") for side in sides):
        return
    stores = kernel.calls("store", "store_tile")
    calls = [*stores, *kernel.calls("matmul", "matmul_acc", "matmul_bias")[::-1]]
    for call in calls if any(option(call, "phase") for call in calls) else ():
        kind = f"{kernel.library(call)}.{'STPhase' if call in stores else 'AccPhase'}"
        for phase in f"{kind}.Final", f"{kind}.Partial":
            if old := option(call, "phase"):
                yield {old: phase}
            else:
                yield {call: with_argument(kernel.source, call, f"phase={phase}")}


def too_few_signals(kernel: KernelText) -> Iterator[Changes]:
    """A barrier that only some cores reach; or a loop that primes too few slots."""
    for call in _calls(kernel, _waits(kernel)):
        statement = kernel.source.statement_of(call)
        if isinstance(branch := kernel.source.parents[statement], ast.If) and not branch.orelse:
            alone = moved(kernel.source, statement, branch)
            is_all = branch.body == [statement]
            yield {branch: alone} if is_all else {statement: "", **kernel.after(branch, alone)}
    for loop in kernel.statements if _waits(kernel) else ():
        inner = (called_name(getattr(s, "value", None)) for s in statements_in(loop))
        if isinstance(loop, ast.For) and all(name in _SIGNALS for name in inner):
            for node in (n for n in own_parts(loop) if isinstance(n, ast.Constant)):
                yield from ({node: str(n + step)} for n in whole_numbers(node) for step in (1, -1))


def missing_order(kernel: KernelText) -> Iterator[Changes]:
    """A new set and its wait, and for cores of one kind a barrier."""
    for first, second in _races(kernel):
        nearest = [next(kernel.holding(side), None) for side in (first, second)]
        if not (nearest[0] and nearest[1]):
            continue
        places = itertools.product(
            kernel.holding_with(second, nearest[0]), kernel.holding_with(first, nearest[1])
        )
        kinds = {side["core"][0] for side in (first, second)}
        for later, earlier in places:
            system = f"{kernel.library(later)}.system"
            source, target = kernel.pipe(earlier, first["pipe"]), kernel.pipe(later, second["pipe"])
            if first["core"] == second["core"]:
                event = _free_event(kernel, "sync_src", _EVENTS)
                options = f"(set_pipe={source}, wait_pipe={target}, event_id={event})"
                signal, wait = f"{system}.sync_src{options}", f"{system}.sync_dst{options}"
                if earlier in kernel.earlier(later):
                    yield {**kernel.before(later, wait), **kernel.after(earlier, signal)}
                yield kernel.before(later, signal, wait)
                continue
            if len(kinds) == 2 and earlier is not later:
                event = _free_event(kernel, "set_cross_core", _CROSS_EVENTS)
                wait = f"{system}.wait_cross_core(pipe={target}, event_id={event})"
                signal = f"{system}.set_cross_core(pipe={source}, event_id={event})"
                yield {**kernel.before(later, wait), **kernel.after(earlier, signal)}
            elif len(kinds) == 1 and "reads" in (first["verb"], second["verb"]):
                cores = "AIV_ONLY" if "vector" in kinds else "AIC_ONLY"
                barrier = (
                    f"{system}.sync_all(core_type={kernel.library(later)}.SyncCoreType.{cores})"
                )
                local = (
                    s
                    for s in kernel.earlier(later)
                    if kernel.text(s).endswith("bar_all()") and isinstance(s, ast.Expr)
                )
                yield from ({statement: barrier} for statement in itertools.islice(local, 1))
                yield kernel.before(later, barrier)


def _free_event(kernel: KernelText, name: str, count: int) -> int:
    """Kernels count theirs from 0, and often compute them."""
    used = whole_numbers(*(option(call, "event_id") for call in kernel.calls(name)))
    return max(set(range(count)) - used, default=count - 1)
