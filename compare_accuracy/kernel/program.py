"""Loads a kernel from the tensor graph that PyPTO compiled it to: its program.json.

The recorder adds the key `compare_accuracy`, for what PyPTO leaves out. docs/formats.md has it.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..dumps import codes
from ..dumps.listing import Line, is_users_file
from ..dumps.opcodes import RESHAPE, STORE, VIEW
from ..errors import CompareError
from ..tensors.dtypes import DTYPES, DType
from .graph import (
    ALLOCATE,
    ASSIGN,
    LOAD,
    Argument,
    Arm,
    Branch,
    Kernel,
    Loop,
    Op,
    Statement,
    Variable,
)
from .ops import KINDS
from .scalars import Element, Length, Scalar, apply

EXTRAS = "compare_accuracy"
Json = Mapping[str, Any]

_KERNEL, _LOOP = 2, 3
"""Codes of `functype`."""
_OPERATORS = [
    "pos",
    "neg",
    "not",
    "+",
    "-",
    "*",
    "//",
    "%",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "min",
    "max",
    "call",
    "min",
    "max",
    "and",
    "or",
]
_FIRST_VARIADIC = _OPERATORS.index("call")
_UNREADABLE = "Unsupported type"
_LOWER_CASE = ("SCALAR", "AXIS", "START", "STEP", "SIZE")


class UnsupportedError(CompareError):
    """The kernel uses something that the evaluator lacks. The message names it."""


def load_program(program: Json) -> Kernel:
    return _Loader(program).kernel()


class _Loader:
    def __init__(self, program: Json) -> None:
        self._extras = program[EXTRAS]
        self._functions = {str(function["hash"]): function for function in program["functions"]}
        self._by_code = codes.BY_CODE | (codes.OLD_FP8_CODES if self._extras["old_fp8"] else {})
        self.ids = itertools.count()
        self.arguments = {
            given["name"]: self._argument(given) for given in self._extras["arguments"]
        }
        (self._entry,) = (f for f in self._functions.values() if f["functype"] == _KERNEL)
        self._slots = dict(enumerate(self.arguments.values(), self._first_argument_slot()))
        self.argument_slots = set(self._slots)

    def kernel(self) -> Kernel:
        arguments = tuple(itertools.starmap(Argument, self.arguments.items()))
        return Kernel(arguments, tuple(self._function(self._entry)))

    def _first_argument_slot(self) -> int:
        """The arguments' slots are in a row. A local that reuses a name has a later one."""
        entry, places = self._entry, {name: place for place, name in enumerate(self.arguments)}
        symbols = {raw["rawmagic"]: raw.get("symbol") for raw in entry["rawtensors"]}
        names = {tensor["magic"]: symbols[tensor["rawtensor"]] for tensor in entry["tensors"]}
        votes = Counter(
            slot - places[names[magic]]
            for magic, slots in (*entry["incasts"], *entry["outcasts"])
            for slot in slots
            if names[magic] in places
        )
        return min(votes, key=lambda first: (-votes[first], first), default=-len(places))

    def _argument(self, given: Json) -> Variable:
        shape, number = tuple(given["shape"]), next(self.ids)
        return Variable(number, self._by_code[given["dtype"]], shape, shape, given["name"])

    def dtype(self, code: int) -> DType:
        return self._by_code.get(code, DTYPES["uint8"])

    def slot(self, number: int, like: Variable) -> Variable:
        if number not in self._slots:
            self._slots[number] = replace(like, id=next(self.ids))
        known = self._slots[number]
        return known if number in self.argument_slots else replace(like, id=known.id)

    def _function(self, function: Json) -> list[Statement]:
        calls = [op for op in function["operations"] if op["opcode"] == "CALL"]
        if not calls:
            return list(_Body(self, function).ops())
        calls.sort(key=lambda op: op["opmagic"])
        bodies = {op["opmagic"]: self._called(op) for op in calls}
        body = [statement for statements in bodies.values() for statement in statements]
        if function["functype"] != _LOOP:
            return body
        loop = function["dynamic"]
        if any(conditions for _, conditions in loop.get("paths", ())):
            arms = (
                Arm(self._all_of(conditions), tuple(bodies[call]))
                for call, conditions in loop["paths"]
            )
            body = [Branch(tuple(arms))]
        start, stop, step = (self.scalar(loop[key]) for key in ("begin", "end", "step"))
        place = self._extras["loops"].get(loop["itername"])
        return [Loop(loop["itername"], start, stop, step, tuple(body), place and Line(*place))]

    def _called(self, op: Json) -> list[Statement]:
        return self._function(self._functions[str(op["calleehash"])])

    def _all_of(self, conditions: Sequence[tuple[Sequence[Any], bool]]) -> Scalar:
        parts = ((self.scalar(code), holds) for code, holds in conditions)
        return apply("and", *(part if holds else apply("not", part) for part, holds in parts))

    def scalar(self, code: Sequence[Any]) -> Scalar:
        """From PyPTO's prefix notation."""
        return self._next_scalar(iter(code))

    def _next_scalar(self, words: Iterator[Any]) -> Any:
        kind, word = next(words), next(words)
        if kind < 2:
            return word
        name = _OPERATORS[word]
        count = next(words) if word >= _FIRST_VARIADIC else 1 if word < 3 else 2
        operands = [self._next_scalar(words) for _ in range(count)]
        return self._runtime_call(*operands) if name == "call" else apply(name, *operands)

    def _runtime_call(self, name: str, *operands: Any) -> Scalar:
        name = name.removeprefix("RUNTIME_")
        if name.startswith("GetInput"):
            tensor = self.arguments[operands[0].removeprefix("ARG_")]
            if name == "GetInputShapeDim":
                return Length(tensor.id, operands[1])
            if name == "GetInputShapeDimSize":
                return len(tensor.tile)
            if name.startswith("GetInputData"):
                return Element(tensor.id, operands[-len(tensor.tile) :])
        functions = {"IsLoopBegin": "==", "IsLoopEnd": ">=", "GetViewValidShapeDim": "visible"}
        if name not in functions:
            raise UnsupportedError(name)
        return apply(functions[name], *operands)


class _Body:
    """A function that calls no other. Its tensors come from slots, and go to slots."""

    def __init__(self, loader: _Loader, function: Json) -> None:
        self._loader, self._function = loader, function
        self._tensors = {tensor["magic"]: tensor for tensor in function["tensors"]}
        self._raw = {raw["rawmagic"]: raw for raw in function["rawtensors"]}
        self._incasts, self._outcasts = (dict(function[key]) for key in ("incasts", "outcasts"))
        self._operations = _in_source_order(function["operations"])
        self._variables: dict[int, Variable] = {}
        self._aliases: set[int] = set()
        """The tensors that share their memory with one from a slot."""
        # A name is on the copy that leaves the function, and not on the result itself.
        self._names = {
            op["ioperands"][0]: self._symbol(op["ooperands"][0])
            for op in self._operations
            if op["opcode"] == STORE and not _is_by_user(op)
        }

    def ops(self) -> Iterator[Op]:
        for operation in self._operations:
            if operation["opcode"] == STORE:
                yield from self._store(operation)
            elif operation["opcode"] == VIEW and operation["ioperands"][0] in self._incasts:
                given, result = operation["ioperands"][0], operation["ooperands"][0]
                self._names[result] = self._symbol(given)
                self._aliases.add(result)
                slot = self._loader.slot(self._incasts[given][0], self._variable(given))
                yield Op(LOAD, (slot,), (self._variable(result),))
            else:
                yield self._op(operation)

    def _symbol(self, magic: int) -> str | None:
        symbol = self._raw[self._tensors[magic]["rawtensor"]].get("symbol", "")
        return None if not symbol or "_LOCAL_BUF" in symbol else str(symbol)

    def _variable(self, magic: int) -> Variable:
        if magic not in self._variables:
            tensor = self._tensors[magic]
            tile, valid = tuple(tensor["shape"]), tensor.get("dynvalidshape")
            self._variables[magic] = Variable(
                next(self._loader.ids),
                self._loader.dtype(self._raw[tensor["rawtensor"]]["datatype"]),
                tile,
                tuple(map(self._loader.scalar, valid)) if valid else tile,
                self._names.get(magic) or self._symbol(magic),
            )
        return self._variables[magic]

    def _op(self, operation: Json) -> Op:
        opcode, attributes = operation["opcode"], _attributes(operation)
        if opcode not in KINDS or any(v in (_UNREADABLE, None) for v in attributes.values()):
            raise UnsupportedError(opcode)
        if opcode == RESHAPE and attributes.get("isInplace"):
            self._aliases.update(operation["ooperands"])
        return Op(
            opcode,
            tuple(map(self._variable, operation["ioperands"])),
            tuple(map(self._variable, operation["ooperands"])),
            attributes,
            self._offset(operation) if opcode == VIEW else (),
            line=_line(operation),
        )

    def _offset(self, operation: Json) -> tuple[Scalar, ...]:
        """`attr` is a memory type, and then each list after its length."""
        _, count, *rest = operation["attr"]
        static, dynamic = rest[:count], rest[count + 1 : count + 1 + rest[count]]
        return tuple(map(self._loader.scalar, dynamic)) or tuple(static)

    def _store(self, operation: Json) -> Iterator[Op]:
        (given,), result = operation["ioperands"][:1], operation["ooperands"][0]
        source, line, loader = self._variable(given), _line(operation), self._loader
        slots = sorted(self._outcasts.get(result, ()), key=lambda s: s not in loader.argument_slots)
        if not _is_by_user(operation) and self._writer_count(result) == 1:
            is_alias = given in self._aliases and self._is_reshaped(given)
            targets = [loader.slot(slot, self._variable(result)) for slot in slots]
            if not slots and any(result in op["ioperands"] for op in self._operations):
                targets = [self._variable(result)]
            yield from (Op(ASSIGN, (source,), (t,), {"is_alias": is_alias}) for t in targets)
            return
        if slots:
            self._variables[result] = loader.slot(slots[0], self._variable(result))
        elif result not in self._variables:
            yield Op(ALLOCATE, (), (self._variable(result),))
        target = self._variables[result]
        yield Op(STORE, (source,), (target,), offset=self._offset(operation), line=line)
        for slot in slots[1:]:
            yield Op(ASSIGN, (target,), (loader.slot(slot, target),), {"is_alias": True})

    def _writer_count(self, magic: int) -> int:
        return sum(magic in op["ooperands"] for op in self._operations)

    def _is_reshaped(self, magic: int) -> bool:
        return any(op["opcode"] == RESHAPE and magic in op["ooperands"] for op in self._operations)


def _is_by_user(operation: Json) -> bool:
    return bool(operation.get("line") or operation.get("op_attr", {}).get("dassemble"))


def _line(operation: Json) -> Line | None:
    file = operation.get("file")
    return Line(file, operation["line"]) if file and is_users_file(file) else None


def _attributes(operation: Json) -> dict[str, Any]:
    attributes = {}
    for key, value in operation.get("op_attr", {}).items():
        name = key.removeprefix("op_attr_")
        if name == "validShape":  # Its output has it too.
            continue
        is_element = isinstance(value, dict) and "value" in value
        attributes[name.lower() if name in _LOWER_CASE else name] = (
            value["value"] if is_element else value
        )
    return attributes


def _in_source_order(operations: Sequence[Json]) -> list[Json]:
    """By their magics, but each after the ops that write its operands."""
    writers: dict[int, list[int]] = {}
    for place, operation in enumerate(operations):
        for magic in operation["ooperands"]:
            writers.setdefault(magic, []).append(place)
    ordered: list[Json] = []
    is_placed = [False] * len(operations)
    for root in sorted(range(len(operations)), key=lambda place: operations[place]["opmagic"]):
        pending = [root]
        while pending:
            place = pending[-1]
            sources = (s for m in operations[place]["ioperands"] for s in writers.get(m, ()))
            waiting = [s for s in sources if not is_placed[s] and s not in pending]
            if waiting and not is_placed[place]:
                pending.append(min(waiting, key=lambda s: operations[s]["opmagic"]))
            elif not is_placed[pending.pop()]:
                is_placed[place] = True
                ordered.append(operations[place])
    return ordered
