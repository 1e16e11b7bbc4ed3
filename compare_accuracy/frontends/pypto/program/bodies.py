"""Loads the ops of a function that calls no other. Its tensors come from slots and go to slots."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from ....errors import CompareError
from ....ir.graph import ALLOCATE, ASSIGN, CHECKPOINT, LOAD, RESHAPE, STORE, VIEW, Op, Variable
from ....ir.scalars import Apply, Scalar, apply
from ....source.lines import Line
from .. import releases
from ..dumps.listing import is_users_file
from .attributes import attributes_of, lacking_in
from .first_passes import narrowed, stored_in_pieces, widened
from .scope import Json, ProgramScope

_STORE_INTO_VIEW, _ATOMIC_STORE = "ASSEMBLE_SSA", "ATOMIC_RMW"
_ATOMIC_MODES = ("add", "max", "min")
_SCATTER_UPDATE = "INDEX_OUTCAST"
_ND = 0
_MADE_UP = re.compile("_LOCAL_BUF|CAST_SYMBOL")
_EXTRACT, _IMPORT = 0, 3
"""Marks on the ops that PyPTO adds so that a scalar can read a computed tensor."""


class Body:
    def __init__(self, scope: ProgramScope, function: Json, *, keeps_checkpoints: bool) -> None:
        self._scope = scope
        self._recovered = scope.extras["attributes"].get(str(function["funcmagic"]), {})
        self._tensors = {tensor["magic"]: tensor for tensor in function["tensors"]}
        self._raw = {raw["rawmagic"]: raw for raw in function["rawtensors"]}
        self._incasts, self._outcasts = (dict(function[key]) for key in ("incasts", "outcasts"))
        self._operations = [
            operation
            for operation in _in_source_order(_in_plain_layout(function), self._outcasts)
            if keeps_checkpoints or operation["opcode"] != CHECKPOINT
        ]
        self._writers = {magic: op for op in self._operations for magic in op["ooperands"]}
        self._writer_counts = Counter(m for op in self._operations for m in op["ooperands"])
        self._read = {magic for op in self._operations for magic in op["ioperands"]}
        self._stored = {op["ooperands"][0] for op in self._operations if _is_users_store(op)}
        self._aliases = {magic for op in self._operations for magic in self._written_through(op)}
        """The tensors that share their memory with the one that they were made from."""
        self._variables: dict[int, Variable] = {}
        self._skipped: set[int] = set()
        self._concats: set[int] = set()
        # A name is on the copy that leaves the function, and not on the result itself.
        self._names = {
            op["ioperands"][0]: self._symbol(op["ooperands"][0])
            for op in self._operations
            if self._is_copy_out(op)
        }

    def ops(self) -> list[Op]:
        """As the compiler's first passes leave them, where that changes a value."""
        ops, scope = list(self._as_written()), self._scope
        if scope.widened is None:
            return ops
        arguments = {variable.id for variable in scope.arguments.values()}
        if releases.of_program(scope.extras).infers_valid_shapes_again:
            ops = list(narrowed(ops))
        return list(widened(list(stored_in_pieces(ops, self._concats, arguments)), scope))

    def _as_written(self) -> Iterator[Op]:
        for operation in self._operations:
            mark = operation.get("op_attr", {}).get("op_emuop_opc")
            is_extract = mark == _EXTRACT and operation["opcode"] == VIEW
            if not is_extract and (
                mark in (_EXTRACT, _IMPORT) or self._skipped.intersection(operation["ioperands"])
            ):
                self._skipped.update(operation["ooperands"])
                continue
            for op in self._translated(operation):
                for name in lacking_in(op):
                    self._scope.lack(name)
                yield op
            if is_extract:
                number = operation["op_attr"]["op_emuop_GetTensorData_index"]
                element = self._variable(operation["ooperands"][0])
                yield Op(ASSIGN, (element,), (self._scope.extract(number, len(element.tile)),))

    def _translated(self, operation: Json) -> Iterator[Op]:
        inputs = []
        for magic in operation["ioperands"]:
            if magic in self._stored:
                # As if from a slot, so that a read of what is still unwritten is noticed.
                yield from self._start(magic)
                stored = self._variable(magic)
                inputs.append(replace(stored, id=next(self._scope.ids)))
                yield Op(LOAD, (stored,), (inputs[-1],))
            elif self._incasts.get(magic) == []:
                raise CompareError(  # PyPTO's interpreter crashes on such a graph.
                    "The kernel reads an argument that PyPTO's graph has lost. That comes of "
                    "`out[:] = x`, which moves an argument and does not copy it. Store it with "
                    "pypto.assemble."
                )
            elif magic in self._incasts:
                slot = self._scope.slot(self._incasts[magic][0], self._variable(magic))
                if operation["opcode"] == VIEW:
                    result = operation["ooperands"][0]
                    self._names[result] = self._symbol(magic)
                    yield Op(LOAD, (slot,), (self._variable(result),))
                    return
                inputs.append(self._variable(magic))
                yield Op(LOAD, (slot,), (inputs[-1],))
            else:
                inputs.append(self._variable(magic))
        if self._is_copy_out(operation):
            yield from self._copy_out(operation, inputs[0])
        elif operation["opcode"] in (STORE, _ATOMIC_STORE, _STORE_INTO_VIEW):
            yield from self._store(operation, inputs[0])
        else:
            yield from self._op(operation, tuple(inputs))

    def _symbol(self, magic: int) -> str | None:
        symbol = self._raw[self._tensors[magic]["rawtensor"]].get("symbol", "")
        return None if not symbol or _MADE_UP.search(symbol) else str(symbol)

    def _variable(self, magic: int) -> Variable:
        if magic not in self._variables:
            tensor = self._tensors[magic]
            tile, valid = tuple(tensor["shape"]), tensor.get("dynvalidshape")
            self._variables[magic] = Variable(
                next(self._scope.ids),
                self._scope.dtype(self._raw[tensor["rawtensor"]]["datatype"]),
                tile,
                tuple(map(_within, map(self._scope.scalar, valid), tile)) if valid else tile,
                self._names.get(magic) or self._symbol(magic),
            )
        return self._variables[magic]

    def _slots(self, magic: int) -> list[Variable]:
        """Those that it leaves the function in, the arguments first."""
        scope = self._scope
        numbers = sorted(self._outcasts.get(magic, ()), key=lambda n: n not in scope.argument_slots)
        return [scope.slot(number, self._variable(magic)) for number in numbers]

    def _op(self, operation: Json, inputs: tuple[Variable, ...]) -> Iterator[Op]:
        opcode, results = operation["opcode"], operation["ooperands"]
        recovered = self._recovered.get(str(operation["opmagic"]), {})
        attributes, scalars = attributes_of(operation, recovered, self._scope)
        if (place := _place_written(operation)) is not None:
            attributes["inplace_idx"] = place
        if opcode in (VIEW, RESHAPE) and results[0] in self._aliases:
            attributes["isInplace"] = True
        if place is not None or attributes.get("isInplace"):
            self._aliases.update(results)
        outputs = tuple(map(self._variable, results))
        offset = self._offset(operation) if opcode == VIEW else ()
        yield Op(opcode, inputs, outputs, attributes, offset, scalars, line_of(operation))

    def _written_through(self, operation: Json) -> Iterator[int]:
        """The views and reshapes by way of which an op writes in place."""
        if (place := _place_written(operation)) is None:
            return
        magic = operation["ioperands"][place]
        while magic in self._writers and self._writers[magic]["opcode"] in (VIEW, RESHAPE):
            yield magic
            magic = self._writers[magic]["ioperands"][0]

    def _offset(self, operation: Json) -> tuple[Scalar, ...]:
        """`attr` is a memory type, and then each list after its length."""
        _, count, *rest = operation["attr"]
        static, dynamic = rest[:count], rest[count + 1 : count + 1 + rest[count]]
        return tuple(map(self._scope.scalar, dynamic)) or tuple(static)

    def _is_copy_out(self, operation: Json) -> bool:
        return (
            operation["opcode"] == STORE
            and not _is_users_store(operation)
            and self._writer_counts[operation["ooperands"][0]] == 1
            and not any(self._offset(operation))
        )

    def _copy_out(self, operation: Json, source: Variable) -> Iterator[Op]:
        given, result = operation["ioperands"][0], operation["ooperands"][0]
        slot = self._slot_reshaped(given)
        if slot is not None and slot in self._outcasts.get(result, ()):
            self._scope.release(slot)  # As in x = reshape(x, inplace=True).
        targets = self._slots(result) + [self._variable(result)] * (result in self._read)
        for target in targets:
            yield Op(ASSIGN, (source,), (target,), {"is_alias": given in self._aliases})

    def _slot_reshaped(self, magic: int) -> int | None:
        """The slot whose memory this tensor has under another shape."""
        origin = magic
        while origin in self._aliases and self._writers.get(origin, {}).get("opcode") == RESHAPE:
            origin = self._writers[origin]["ioperands"][0]
        if origin == magic:
            return None
        if self._writers.get(origin, {}).get("opcode") == VIEW:
            origin = self._writers[origin]["ioperands"][0]
        return int(self._incasts[origin][0]) if origin in self._incasts else None

    def _start(self, magic: int) -> Iterator[Op]:
        """Makes sure that there is a tensor to store into."""
        if magic in self._variables:
            return
        if slots := self._slots(magic):
            self._variables[magic] = slots[0]
        else:
            yield Op(ALLOCATE, (), (self._variable(magic),))
            if magic not in self._stored:
                self._concats.add(self._variable(magic).id)

    def _store(self, operation: Json, source: Variable) -> Iterator[Op]:
        result = operation["ooperands"][0]
        attributes, _ = attributes_of(operation, {}, self._scope)
        if operation["opcode"] == _STORE_INTO_VIEW:
            viewed = self._writers[operation["ioperands"][attributes.pop("inplace_idx")]]
            self._variables[result] = self._variable(viewed["ioperands"][0])
            self._aliases.add(result)
        if "rmw_mode" in attributes:
            attributes["atomic"] = _ATOMIC_MODES[attributes.pop("rmw_mode")]
        yield from self._start(result)
        target, offset = self._variable(result), self._offset(operation)
        yield Op(STORE, (source,), (target,), attributes, offset, line=line_of(operation))
        for slot in self._slots(result):
            if slot.id != target.id:
                yield Op(ASSIGN, (target,), (slot,), {"is_alias": True})


def _within(valid: Scalar, tile: int) -> Scalar:
    """The device cuts each valid shape to its tile."""
    is_cut = (
        isinstance(valid, Apply)
        and valid.function in ("min", "visible")
        and valid.operands[-1] == tile
    )
    return valid if tile < 0 or is_cut else apply("min", valid, tile)


def line_of(item: Json) -> Line | None:
    file = item.get("file")
    return Line(file, item["line"]) if file and is_users_file(file) else None


def _is_users_store(operation: Json) -> bool:
    is_marked = operation.get("op_attr", {}).get("dassemble")
    return bool(is_marked or operation["opcode"] == _ATOMIC_STORE)


def _place_written(operation: Json) -> int | None:
    """Of the operand that it changes in place."""
    if operation["opcode"] == _SCATTER_UPDATE:
        return 2
    place: int | None = operation.get("op_attr", {}).get("INPLACE_IDX")
    return place


def _in_plain_layout(function: Json) -> list[Json]:
    """Its ops, without the changes of layout around a convolution. They change no value."""
    plain, others = {}, []
    for op in function["operations"]:
        formats = [
            op.get("op_attr", {}).get(f"op_attr_fake_trans_{end}_format") for end in ("in", "out")
        ]
        if formats.count(_ND) == 1:
            ends = op["ioperands"] + op["ooperands"]
            kept = ends.pop(formats.index(_ND))
            plain[ends[0]] = kept
        else:
            others.append(op)
    keys = ("ioperands", "ooperands") if plain else ()
    return [op | {key: [plain.get(m, m) for m in op[key]] for key in keys} for op in others]


def _in_source_order(operations: Sequence[Json], outcasts: Container[int]) -> list[Json]:
    """By their magics. An op that PyPTO added has a late one, and goes before its reader."""

    def turn(operation: Json) -> tuple[bool, int]:
        leaves = operation["opcode"] == STORE and operation["ooperands"][0] in outcasts
        return leaves and not _is_users_store(operation), operation["opmagic"]

    operations = sorted(operations, key=turn)
    writers: dict[int, list[int]] = {}
    for place, operation in enumerate(operations):
        for magic in operation["ooperands"]:
            writers.setdefault(magic, []).append(place)
    ordered: list[Json] = []
    is_seen = [False] * len(operations)
    for root in range(len(operations)):
        pending = [] if is_seen[root] else [root]
        while pending:
            is_seen[pending[-1]] = True
            last = operations[pending[-1]]
            magics = last["ioperands"] + last["ooperands"] * _is_users_store(last)
            sources = (source for magic in magics for source in writers.get(magic, ()))
            # A store that comes later in the source has not happened yet.
            waiting = [s for s in sources if not is_seen[s] and not _is_users_store(operations[s])]
            if waiting:
                pending.append(min(waiting))
            else:
                ordered.append(operations[pending.pop()])
    return ordered
