"""Flags, locks and barriers. Each is a signal that one pipe sets and another waits for."""

from typing import Any

from ..machine.cores import CUBE, VECTOR, Core
from ..machine.pipes import Call, Channel, Pipe
from ..machine.values import LackedError
from .table import op

_FLAG, _CROSS = "set_pipe wait_pipe event_id", "pipe event_id sync_mode"
_LOCK = "pipe mutex_id mode max_mutex_id mutex_ids mutex_id_owner_indices"
_SECOND_VECTOR = 16
"""A cube core's events from this one on are for its second vector core."""


def _pipe(core: Core, call: Call, option: str = "pipe") -> str:
    if (name := call.options[option]) not in core.pipes:
        raise LackedError(f"the pipe {name}")
    return str(name)


def _event(call: Call, given: Any) -> int:
    return int(call.options.get("event_id", given))


def _flag(core: Core, call: Call, event: Any) -> Channel:
    pipes = _pipe(core, call, "set_pipe"), _pipe(core, call, "wait_pipe")
    return Channel("flag", core.number, pipes, _event(call, event))


@op("system.sync_src", "system.sync_src_dyn", options=_FLAG)
def set_flag(core: Core, call: Call, event: Any = None) -> None:
    core.signal(call.options["set_pipe"], call, _flag(core, call, event))


@op("system.sync_dst", "system.sync_dst_dyn", options=_FLAG)
def wait_flag(core: Core, call: Call, event: Any = None) -> None:
    core.wait(call.options["wait_pipe"], call, _flag(core, call, event))


def _counterparts(core: Core, call: Call, event: int) -> list[Core]:
    match call.options["sync_mode"]:
        case "INTER_BLOCK":
            return [other for other in core.machine.cores if other.kind == core.kind]
        case "INTER_SUBBLOCK":
            return core.partners(core.kind)
        case "UNICAST_BLOCK" if core.kind == CUBE:
            found = core.partners(VECTOR)[event // _SECOND_VECTOR :][:1]
        case _:
            found = core.partners(VECTOR if core.kind == CUBE else CUBE)
    if not found:
        raise LackedError("a signal to a kind of core that the kernel has no section for")
    return found


@op("system.set_cross_core", "system.set_cross_core_dyn", options=_CROSS)
def set_cross_core(core: Core, call: Call, given: Any = None) -> None:
    others = _counterparts(core, call, event := _event(call, given))
    channels = (Channel("cores", to.number, core.number, event % _SECOND_VECTOR) for to in others)
    core.signal(_pipe(core, call), call, *channels)


@op("system.wait_cross_core", "system.wait_cross_core_dyn", options=_CROSS)
def wait_cross_core(core: Core, call: Call, given: Any = None) -> None:
    for other in _counterparts(core, call, event := _event(call, given)):
        channel = Channel("cores", core.number, other.number, event % _SECOND_VECTOR)
        core.wait(_pipe(core, call), call, channel)


def _mutexes(call: Call, given: tuple[int, ...]) -> Any:
    if call.options.get("mode"):
        raise LackedError("a mode other than 0")
    return dict.fromkeys(given or [call.options["mutex_id"]])


@op("system.mutex_lock", "system.mutex_lock_dyn", options=_LOCK)
def lock(core: Core, call: Call, *given: int) -> None:
    """Pipes get a mutex in the order in which the core has asked for it."""
    pipe = _pipe(core, call)
    for mutex in _mutexes(call, given):
        if turn := core.counts["locks", mutex]:
            core.wait(pipe, call, Channel("mutex", core.number, turn, mutex))
        core.counts["locks", mutex] += 1


@op("system.mutex_unlock", "system.mutex_unlock_dyn", options=_LOCK)
def unlock(core: Core, call: Call, *given: int) -> None:
    channels = []
    for mutex in _mutexes(call, given):
        core.counts["unlocks", mutex] += 1
        channels.append(Channel("mutex", core.number, core.counts["unlocks", mutex], mutex))
    core.signal(_pipe(core, call), call, *channels)


@op("system.bar_all")
def barrier(core: Core, call: Call) -> None:
    """All that follows is issued by the scalar pipe, so it is enough for that one to wait."""
    channels = {
        name: Channel("barrier", core.number, name, 0) for name in core.pipes if name != "S"
    }
    for name, channel in channels.items():
        core.signal(name, call, channel)
    for channel in channels.values():
        core.wait("S", call, channel)


@op("system.sync_all", options="mode core_type")
def barrier_of_cores(core: Core, call: Call, workspaces: Any = ()) -> None:
    kinds = {"AIV_ONLY": [VECTOR], "AIC_ONLY": [CUBE]}.get(
        call.options["core_type"], [CUBE, VECTOR]
    )
    if any(isinstance(given, int) and given for given in workspaces):
        raise LackedError("used_cores")
    barrier(core, call)
    others = [other for other in core.machine.cores if other.kind in kinds]
    if core in others:
        core.signal("S", call, *(Channel("all", to.number, core.number, 0) for to in others))
        for other in others:
            core.wait("S", call, Channel("all", core.number, other.number, 0))


def begin_phase(core: Core, call: Call, pipe: str, address: int) -> None:
    """With a phase, M and FIX hand an accumulator to and fro. A Final one gives it up."""
    if (phase := call.options.get("phase", "Unspecified")) == "Unspecified":
        return
    is_first = pipe == "M" and not core.counts["finals", address]
    if not is_first:
        channel = Channel("empty" if pipe == "M" else "full", core.number, address, 0)
        core.issue(pipe, call, Pipe.take if phase == "Final" else Pipe.look, channel, gate=channel)


def end_phase(core: Core, call: Call, pipe: str, address: int) -> None:
    if call.options.get("phase") == "Final":
        core.counts["finals", address] += pipe == "M"
        core.signal(
            pipe, call, Channel("full" if pipe == "M" else "empty", core.number, address, 0)
        )


@op("debug.dump_tile", options="show_location dump_flag")
def dump_tile(core: Core, call: Call, _: Any, *window: Any) -> None:
    if window:
        barrier(core, call)


@op(*(f"system.bar_{pipe}" for pipe in ("m", "mte1", "mte2", "mte3", "fix")))
@op("system.dcci", "vf.mem_bar", "vf.load_unalign_pre", options="cache_line dst mode")
@op("system.set_mm_layout_transform", options="enabled")
@op("system.set_mask_count", "system.set_mask_norm", "system.set_vec_mask", "system.reset_mask")
@op("debug.printf", "debug.assert", options="format show_location condition_text")
@op("debug.dump_tensor", options="show_location dump_flag")
def no_effect(*_: Any) -> None:
    """A pipe keeps its order here, there is no cache, and ops on tiles set their own masks."""
