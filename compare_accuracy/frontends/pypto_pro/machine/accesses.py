"""Reads and writes memory for a pipe, and notes each pair of accesses that nothing orders.

A pipe runs its ops in order, so its last access to a footprint stands for all its earlier ones.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....base.facts import Fact, fact
from ....ir.undefined import Garbage
from ....tensors.dtypes import Array, DType
from .memory import Footprint, Owner, Region
from .values import bits_of

if TYPE_CHECKING:
    from .pipes import Call, Iteration, Pipe

_ZEROS = Garbage(0, 0)


class Access(NamedTuple):
    pipe: "Pipe"
    time: int
    call: "Call"
    iteration: "Iteration"
    owner: Owner
    verb: str
    """One of "reads", "writes" and "adds to"."""
    order: int
    """Among all accesses, in the one schedule that we run."""
    version: int = 0
    """Of the footprint, after a write."""
    since: int = 0
    """When this pipe first wrote that version."""

    def described(self) -> dict[str, Any]:
        where = self.pipe.described(self.call, self.iteration)
        return where | self.owner.described() | {"verb": self.verb}


class Accesses:
    def __init__(
        self,
        garbage: Garbage,
        until: int | None = None,
        on_write: Callable[[Access, Region, Array, list[Access]], None] | None = None,
    ) -> None:
        """With `until`, only so many ops get garbage from unwritten memory, and the rest zeros."""
        self._garbage, self._until, self._count = garbage, until, 0
        self.races: dict[object, Fact] = {}
        self.unwritten: dict[object, tuple[int, Fact]] = {}
        """Of each op and tile, the first such read, after its number."""
        self.overwritten: dict[object, Fact] = {}
        """With `on_write`: reads of a tile that was written, and then written over by another."""
        self._on_write, self._sources = on_write, dict[int, dict[object, Access]]()

    def read(self, pipe: "Pipe", region: Region) -> Array:
        """Gives bit patterns."""
        if region.is_empty:
            return np.zeros(region.shape, f"u{region.width}")
        buffer, access = region.buffer, self._access(pipe, region, "reads")
        bits = region.get(buffer.content)
        if buffer.unindexed is not None:
            buffer.unindexed.append((region, access))
            if self._on_write:
                self._sources.setdefault(pipe.index, {})[access.call] = access
            return bits if buffer.written is None else self._with_garbage(access, region, bits)
        footprint, clock = region.footprint, pipe.clock
        for other in footprint.overlapping:
            for index, write in other.writes.items():
                if write.time > clock[index] and not _has_seen_its_value(pipe, other, write):
                    self._race(write, access, region)
        footprint.reads[pipe.index] = access
        if self._on_write:
            self._note_sources(access, footprint)
        if footprint.is_written or buffer.written is None:
            return bits
        footprint.is_written = (filled := self._with_garbage(access, region, bits)) is bits
        return filled

    def write(self, pipe: "Pipe", region: Region, bits: Array, verb: str = "writes") -> None:
        if region.is_empty:
            return
        buffer = region.buffer
        for earlier, read in buffer.unindexed or ():
            earlier.footprint.reads[read.pipe.index] = read
        if buffer.unindexed is not None:  # So far, it is the caller's memory.
            buffer.unindexed, buffer.content = None, buffer.content.copy()
        footprint = region.footprint
        changed = region.get(buffer.content) != bits
        if buffer.written is not None and not footprint.is_written:
            changed |= ~region.get(buffer.written) != 0
            region.put(buffer.written, np.iinfo(bits.dtype).max)
            footprint.is_written = True
        access = self._access(pipe, region, verb)
        for other, rival in _unordered(pipe, footprint):
            is_stale = rival.verb != "reads" and rival.version != other.version
            if verb == "adds to" or rival.verb == "adds to":
                is_race = verb != rival.verb
            else:
                starts = region.addresses()[changed]
                is_race = is_stale or other.meets(starts, starts + region.width)
            if is_race:
                self._race(rival, access, region)
        footprint.version += bool(changed.any())
        last = footprint.writes.get(pipe.index)
        since = last.since if last and last.version == footprint.version else access.time
        footprint.writes[pipe.index] = Access(*access[:7], footprint.version, since)
        region.put(buffer.content, bits)
        buffer.stored_through.add(region.owner)
        if self._on_write:
            self._on_write(access, region, bits, list(self._sources.pop(pipe.index, {}).values()))

    def _access(self, pipe: "Pipe", region: Region, verb: str) -> Access:
        self._count += 1
        return Access(pipe, pipe.time, pipe.call, pipe.iteration, region.owner, verb, self._count)

    def _race(self, first: Access, second: Access, region: Region) -> None:
        """Of two ops, one race is kept: the first between cores, or else the first."""
        known = self.races.get(key := frozenset((first.call, second.call)))
        is_within_a_core = known and known["sides"][0]["core"] == known["sides"][1]["core"]
        if not known or (is_within_a_core and first.pipe.core != second.pipe.core):
            sides = [first.described(), second.described()]
            self.races[key] = fact("race", sides=sides, space=region.buffer.space)

    def _with_garbage(self, access: Access, region: Region, bits: Array) -> Array:
        """`bits` itself, if all of them were written."""
        assert region.buffer.written is not None
        if not (missing := ~region.get(region.buffer.written) != 0).any():
            return bits
        if (key := (access.call, access.owner)) not in self.unwritten:
            about = {"space": region.buffer.space, "is_whole": bool(missing.all())}
            found = fact("unwritten_read", sides=[access.described()], **about)
            self.unwritten[key] = len(self.unwritten), found
        is_real = self._until is None or self.unwritten[key][0] < self._until
        return np.where(
            missing, _garbage_bits(self._garbage if is_real else _ZEROS, region.dtype), bits
        )

    def _note_sources(self, read: Access, place: Footprint) -> None:
        writes = [write for other in place.overlapping for write in other.writes.values()]
        last = max(writes, key=lambda write: write.order, default=read)
        self._sources.setdefault(read.pipe.index, {})[last.call] = last
        if last.owner.address != read.owner.address and read.owner in _owners(writes):
            sides = [last.described(), read.described()]
            self.overwritten.setdefault((last.owner, read.owner), fact("overwritten", sides=sides))


def _owners(accesses: list[Access]) -> set[Owner]:
    return {access.owner for access in accesses}


def _unordered(pipe: "Pipe", footprint: Footprint) -> Iterator[tuple[Footprint, Access]]:
    clock = pipe.clock
    for other in footprint.overlapping:
        for accesses in other.writes, other.reads:
            for index, access in accesses.items():
                if access.time > clock[index]:
                    yield other, access


def _has_seen_its_value(pipe: "Pipe", footprint: Footprint, write: Access) -> bool:
    """Whether a write only repeats what is known to have been there for this pipe."""
    if write.verb != "writes" or write.version != footprint.version:
        return False
    return footprint.version == 0 or any(
        other.version == footprint.version and other.since <= pipe.clock[index]
        for index, other in footprint.writes.items()
    )


def _garbage_bits(garbage: Garbage, dtype: DType) -> Array:
    return bits_of(garbage.real if dtype.kind == "float" else garbage.whole, dtype)
