"""What the functions of one compiled program share: its arguments, slots and symbols."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ....base.words import shape_text
from ....errors import CompareError
from ....ir.graph import Argument, Variable
from ....ir.scalars import Length, Scalar, TableEntry, apply, parts_of, substituted
from ....tensors.dtypes import DTYPES, DType
from .. import releases
from . import notation

Json: TypeAlias = Mapping[str, Any]

_NZ_ROWS, _NZ_ROW_BITS = 16, 256


class ProgramScope:
    def __init__(self, extras: Json) -> None:
        self.extras = extras
        self.lacking: dict[str, None] = {}
        """The names of what the program uses and the evaluator lacks, as an ordered set."""
        self.indices: set[str] = set()
        """Of the loops so far."""
        self.symbols: dict[str, Scalar] = {}
        """The scalars that branches have set so far."""
        self._scalars: dict[Hashable, Any] = {}
        self.ids = itertools.count()
        self._by_code = releases.of_program(extras).dtypes
        self.widened = releases.widened_opcodes(extras)
        self.parameters = tuple(map(self._argument, extras["arguments"]))
        self.arguments = {given.name: given.variable for given in self.parameters}
        slots = [given["slot"] for given in extras["arguments"]]
        self._slots = dict(zip(slots, self.arguments.values(), strict=True))
        if any(slots.count(slot) > 1 for slot in slots if slot is not None):
            self.lack("two arguments in one slot")
        self.argument_slots = set(self._slots)
        self.extracts: dict[int, Variable] = {}

    def lack(self, name: str) -> None:
        self.lacking[name] = None

    def dtype(self, code: int) -> DType:
        if code not in self._by_code:
            self.lack(f"the dtype with the code {code}")
        return self._by_code.get(code, DTYPES["uint8"])

    def _argument(self, given: Json) -> Argument:
        name, shape, dtype = given["name"], tuple(given["shape"]), self.dtype(given["dtype"])
        size = math.prod(shape) * dtype.bits // 8
        is_half_used = dtype.packed and 2 * size == given["bytes"]
        if size != given["bytes"] and not is_half_used:
            raise CompareError(
                f"The kernel declares {name} as {dtype.name}, and {shape_text(shape)} of that "
                f"takes {size} bytes, but the tensor passed has {given['bytes']}. Make their "
                "dtypes agree."
            )
        is_padded = given.get("is_nz") and releases.of_program(self.extras).pads_nz
        fractal = (_NZ_ROWS, _NZ_ROW_BITS // dtype.bits) if is_padded else ()
        variable = Variable(next(self.ids), dtype, shape, shape, name)
        return Argument(name, variable, fractal, is_half_used)

    def slot(self, number: int, like: Variable) -> Variable:
        """A slot passes a tensor from one function to another."""
        if number not in self._slots:
            self._slots[number] = replace(like, id=next(self.ids))
        known = self._slots[number]
        return known if number in self.argument_slots else replace(like, id=known.id)

    def release(self, number: int) -> None:
        """From now on, an argument's slot holds another tensor than the argument."""
        if number in self.argument_slots:
            self.argument_slots.remove(number)
            del self._slots[number]

    def extract(self, number: int, rank: int) -> Variable:
        """The one element of a computed tensor that a scalar reads."""
        if number not in self.extracts:
            ones = (1,) * rank
            self.extracts[number] = Variable(next(self.ids), DTYPES["int32"], ones, ones)
        return self.extracts[number]

    def scalar(self, code: str | Sequence[Any]) -> Any:
        """Text may give a tuple of scalars."""
        key = repr(code), *self.symbols.items()
        if key not in self._scalars:
            self._scalars[key] = self._scalar(code)
        return self._scalars[key]

    def _scalar(self, code: str | Sequence[Any]) -> Any:
        try:
            if isinstance(code, str):
                found = notation.from_text(code, self._call)
            else:
                found = notation.from_list(code, self._call)
        except (LookupError, StopIteration, SyntaxError, ValueError):
            self.lack(f"the scalar {code}")
            return 1
        is_list = type(found) is tuple
        scalars = tuple(substituted(x, self.symbols) for x in (found if is_list else (found,)))
        names = {part for scalar in scalars for part in parts_of(scalar) if isinstance(part, str)}
        for name in sorted(names - self.indices):
            self.lack(f"the symbol {name}")
        return scalars if is_list else scalars[0]

    def _call(self, name: str, *operands: Any) -> Scalar:
        name = name.removeprefix("RUNTIME_")
        if name in notation.RUNTIME_FUNCTIONS:
            return apply(notation.RUNTIME_FUNCTIONS[name], *operands)
        if name.startswith("GetTensorData"):
            rank = int(name[-1])
            return TableEntry(self.extract(operands[0], rank).id, (0,) * rank)
        if name.startswith("GetInput"):
            tensor = self.arguments[operands[0].removeprefix("ARG_")]
            if name == "GetInputShapeDim":
                return Length(tensor.id, operands[1])
            if name == "GetInputShapeDimSize":
                return len(tensor.tile)
            if name.startswith("GetInputData"):
                return TableEntry(tensor.id, operands[-len(tensor.tile) :])
        self.lack(name)
        return 1
