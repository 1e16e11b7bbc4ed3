"""Reads a pickle as a description of the calls it would make, without making any.

`pickle.Unpickler` is not used, even restricted: a few hostile bytes can make it allocate
gigabytes, hash for ever or overflow the C stack.
"""

import io
import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_BYTES = 4 << 20
MAX_BYTES_WITH_ARRAYS = 256 << 20  # A numpy array's values lie in the pickle itself.
MAX_DEPTH = 100
_MAX_OPCODES = 500_000


class PickleError(Exception):
    """The message completes "The file ..."."""


@dataclass(frozen=True, slots=True)
class Name:
    """A function or class that the pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, slots=True)
class PickledCall:
    """An object that the pickle would build. A plain dict has no function."""

    function: Any
    arguments: Any = ()
    items: list[tuple[Any, Any]] = field(default_factory=list)
    state: Any = None


class Persistent(NamedTuple):
    """A reference to data that lies outside the pickle."""

    key: Any


class Pickle(NamedTuple):
    value: Any
    names: list[Name]
    references: list[Any]
    size: int


_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8"),
}


def read_bounded(read: Callable[[int], bytes]) -> tuple[bytes, int]:
    """A pickle's bytes and its limit, given a function that reads up to so many of them."""
    data = read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES and b"numpy" in data:
        return read(MAX_BYTES_WITH_ARRAYS + 1), MAX_BYTES_WITH_ARRAYS
    return data, MAX_BYTES


def read_pickle(data: bytes, limit: int = MAX_BYTES) -> Pickle:
    """Read the pickle that `data` starts with."""
    machine = _Machine()
    stream = io.BytesIO(data[:limit])
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if count > _MAX_OPCODES:
                raise PickleError(f"has a pickle of more than {_MAX_OPCODES} steps, the limit")
            machine.step(opcode.name, argument)
        (value,) = machine.stack
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, Warning) as error:
        if len(data) > limit and stream.tell() == limit:
            raise PickleError(f"has a pickle over the limit of {limit >> 20} MiB") from error
        raise PickleError("has a damaged pickle") from error
    return Pickle(value, list(machine.names), machine.references, stream.tell())


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.names: dict[Name, None] = {}
        self.references: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS or opcode in _CONSTANTS:
            stack.append(_CONSTANTS.get(opcode, argument))
            return
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                self._below_marks.append(stack)
                self.stack = []
            case "TUPLE" | "FROZENSET":
                items = self._pop_to_mark()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "GLOBAL" | "STACK_GLOBAL":
                name = Name(*(argument.split(" ", 1) if argument else self._pop(2)))
                if not isinstance(name.module, str) or not isinstance(name.name, str):
                    raise TypeError(opcode)
                self.names[name] = None
                stack.append(name)
            case "REDUCE" | "NEWOBJ":
                stack.append(PickledCall(*self._pop(2)))
            case "BINPERSID":
                self.references.append(stack[-1])
                stack[-1] = Persistent(stack[-1])
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append(PickledCall(None))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                self.stack[-1].items.extend(zip(items[::2], items[1::2], strict=True))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise PickleError(f"has a pickle that uses {opcode}, which no saved tensor needs")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items


def check_nesting(value: Any) -> None:
    """Refuse what is too deep, or too large once shared parts are counted each time."""
    level, seen = [value], 0
    for _ in range(MAX_DEPTH):
        deeper: list[Any] = []
        for item in level:
            if isinstance(item, PickledCall):
                deeper += (item.function, item.arguments, item.state)
                deeper += (part for pair in item.items for part in pair)
            elif isinstance(item, list | tuple):
                deeper += item
            if seen + len(deeper) > 4 * _MAX_OPCODES:
                raise PickleError(f"has a pickle of more than {4 * _MAX_OPCODES} parts, the limit")
        if not deeper:
            return
        level, seen = deeper, seen + len(deeper)
    raise PickleError(f"has a pickle nested more than {MAX_DEPTH} deep, the limit")
