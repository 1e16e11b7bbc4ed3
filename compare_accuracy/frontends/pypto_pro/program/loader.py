"""Runs a program on a call's arguments."""

import bisect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ....base.facts import Fact
from ....errors import CompareError, InternalError
from ....ir.arguments import Passed
from ....ir.simulation import Outcome, Side, Written
from ....ir.undefined import OTHERS, USUAL
from ....source.lines import Line
from ....tensors.dtypes import Array
from ..machine.accesses import Access, Accesses
from ..machine.cores import Machine
from ..machine.memory import GLOBAL, Buffer, Owner, Region
from ..machine.pipes import Call
from ..machine.tiles import Tensor
from ..machine.values import LackedError, dtype_named, values_of
from ..ops.declarations import owner_of
from .scalars import cast
from .translation import Translation, lacking

CALL = "call"
"""In a program: the kernel's `place`, the number of `blocks`, and the `arguments`. A tensor is its
place among the tensors, and its shape."""
_ONLY_MOVING = ("block.move", "block.insert", "block.cast", "block.transpose", "block.expands")


def with_arguments_of(call: Mapping[str, Any], program: Mapping[str, Any]) -> dict[str, Any]:
    return {**program, CALL: call[CALL]}


def load_program(program: Mapping[str, Any]) -> "Program":
    return Program(program)


class Program:
    """Implements `Simulator`."""

    def __init__(self, program: Mapping[str, Any]) -> None:
        functions, self._call = program["functions"], program[CALL]
        self.place = Line(*self._call["place"])
        self._parameters = next(iter(program["sides"].values()))["parameters"]
        self._sides = {k: Translation(f["body"], functions) for k, f in program["sides"].items()}
        inner = {name: Translation(f["body"], functions) for name, f in functions.items()}
        self._functions = {
            name: ([given["name"] for given in functions[name]["parameters"]], found.steps)
            for name, found in inner.items()
        }
        parts = (*self._sides.values(), *inner.values())
        self._stored_to = {name for part in parts for name in part.stored_to}
        self.calls: list[Call] = [call for part in parts for call in part.calls]

    def run(self, passed: Sequence[Passed], max_steps: int | None = None) -> Outcome:
        machine, memory = self._ran(passed, Accesses(USUAL), max_steps)
        faults, outputs = machine.faults(), memory.outputs()
        undefined = memory.never_written(outputs)
        for garbage in OTHERS if machine.accesses.unwritten and not faults else ():
            others = self._ran(passed, Accesses(garbage), max_steps)[1]
            for place, values in outputs.items():
                undefined[place] = undefined.get(place, False) | (others.content(place) != values)
        if faults and not outputs:  # A fault fails a call through its outputs.
            places = {name: given["place"] for name, given in self._tensors()}
            meant = [places[name] for name in self._stored_to if name in places]
            outputs = {at: memory.content(at) for at in meant or list(places.values())[-1:]}
        undefined = {at: mask for at, mask in undefined.items() if mask.any() and not faults}
        blank = [read for _, read in machine.accesses.unwritten.values() if read["is_whole"]]
        return Outcome(outputs, faults, undefined, blank, machine.unawaited(), machine.steps)

    def unwritten_read(self, passed: Sequence[Passed], wanted: Mapping[int, Array]) -> Fact | None:
        machine, clean = self._ran(passed, Accesses(USUAL, 0))
        reads = [found for _, found in machine.accesses.unwritten.values()]

        def reaches(count: int) -> bool:
            runs = (self._ran(passed, Accesses(garbage, count))[1] for garbage in (USUAL, *OTHERS))
            return any(
                (memory.content(at) != clean.content(at)).ravel()[mask.ravel()].any()
                for memory in runs
                for at, mask in wanted.items()
            )

        first = bisect.bisect_left(range(1, len(reads) + 1), True, key=reaches)
        return reads[first] if first < len(reads) else None

    def watch(self, passed: Sequence[Passed], watcher: Callable[[Written], None]) -> list[Fact]:
        names = {name: given["place"] for name, given in self._tensors()}
        first = {at: given.start - _start(passed, given.memory) for at, given in enumerate(passed)}

        def on_write(access: Access, region: Region, bits: Array, sources: list[Access]) -> None:
            place = names.get(region.owner.name) if region.buffer.space == GLOBAL else None
            elements = None
            if place is not None:
                elements = (region.addresses() - first[place]) // passed[place].stored.itemsize
            values = values_of(np.broadcast_to(bits, region.shape).copy(), region.dtype)
            sides = [source.described() for source in sources]
            computes = access.pipe.name in ("V", "M") and access.call.name not in _ONLY_MOVING
            watcher(Written(access.described(), values, region.dtype, computes, sides, elements))

        self._ran(passed, accesses := Accesses(USUAL, on_write=on_write))
        return list(accesses.overwritten.values())

    def tiles(self) -> list[Side]:
        made = (call for call in self.calls if call.name == "block.make_tile")
        owners = dict.fromkeys((owner_of(call), call.type["space"]) for call in made)
        return [owner.described() | {"space": space} for owner, space in owners]

    def _tensors(self) -> Iterator[tuple[str, Any]]:
        pairs = zip(self._parameters, self._call["arguments"], strict=True)
        return ((known["name"], given) for known, given in pairs if isinstance(given, dict))

    def _ran(
        self, passed: Sequence[Passed], accesses: Accesses, max_steps: int | None = None
    ) -> tuple[Machine, "_GlobalMemory"]:
        sides = {kind: side.steps for kind, side in self._sides.items()}
        machine, memory = (
            Machine(sides, self._call["blocks"], accesses, max_steps),
            _GlobalMemory(passed),
        )
        machine.functions = self._functions
        try:
            for core in machine.cores:
                core.variables = dict(self._variables(memory))
            with np.errstate(all="ignore"):
                machine.run()
        except LackedError as error:
            raise lacking(str(error), None) from None
        except ZeroDivisionError:
            raise CompareError("The kernel divides an integer by zero.") from None
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InternalError(error) from error
        return machine, memory

    def _variables(self, memory: "_GlobalMemory") -> Iterator[tuple[str, Any]]:
        for known, given in zip(self._parameters, self._call["arguments"], strict=True):
            name = known["name"]
            if known["kind"] == "tuple":
                yield name, [list(field) if isinstance(field, list) else field for field in given]
            elif known["kind"] == "scalar":
                yield name, cast(given, dtype_named(known["dtype"]))
            else:
                declared = known.get("shape", ())
                shape = given["shape"] if given else [n * isinstance(n, int) or 0 for n in declared]
                yield from (
                    (n, size)
                    for n, size in zip(declared, shape, strict=False)
                    if isinstance(n, str)
                )
                buffer, address = memory.place(given and given["place"], name)
                layout = (
                    shape if declared else (),
                    known.get("strides", ()),
                    known.get("layout") == "NZ",
                )
                yield (
                    name,
                    Tensor(buffer, Owner(name), dtype_named(known["dtype"]), address, *layout),
                )


def _start(passed: Sequence[Passed], memory: Hashable) -> int:
    return min(given.start for given in passed if given.memory == memory)


class _GlobalMemory:
    """Arguments that lie in one memory share a buffer."""

    def __init__(self, passed: Sequence[Passed]) -> None:
        self._passed, self._names = passed, dict[int, str]()
        self._starts = [given.start - _start(passed, given.memory) for given in passed]
        self._buffers = {key: self._buffer(key) for key in {given.memory for given in passed}}

    def _buffer(self, memory: Hashable) -> Buffer:
        own = [
            (s, g) for s, g in zip(self._starts, self._passed, strict=True) if g.memory == memory
        ]
        parts = [(start, given.stored.reshape(-1).view("u1")) for start, given in own]
        content = parts[0][1]
        if len(parts) > 1:
            content = np.zeros(max(start + part.size for start, part in parts), "u1")
            for start, part in parts:
                content[start : start + part.size] = part
        is_unset = all(given.is_unset for _, given in own) and content.min(initial=255) == 255
        return Buffer(GLOBAL, content, np.zeros(content.size, "u1") if is_unset else None)

    def place(self, place: int | None, name: str) -> tuple[Buffer, int]:
        if place is None:
            return Buffer(GLOBAL, np.zeros(0, "u1"), None), 0
        self._names[place] = name
        return self._buffers[self._passed[place].memory], self._starts[place]

    def content(self, place: int, *, of_written: bool = False) -> Array:
        like, start = self._passed[place].stored, self._starts[place]
        buffer = self._buffers[self._passed[place].memory]
        memory = buffer.written if of_written else buffer.content
        assert memory is not None
        return memory[start : start + like.nbytes].view(f"u{like.itemsize}").reshape(like.shape)

    def outputs(self) -> dict[int, Array]:
        buffers = (self._buffers[given.memory] for given in self._passed)
        stored = (at for at, b in enumerate(buffers) if Owner(self._names[at]) in b.stored_through)
        return {place: self.content(place) for place in stored}

    def never_written(self, outputs: Mapping[int, Array]) -> dict[int, Array]:
        unset = (at for at in outputs if self._buffers[self._passed[at].memory].written is not None)
        return {place: self.content(place, of_written=True) == 0 for place in unset}
