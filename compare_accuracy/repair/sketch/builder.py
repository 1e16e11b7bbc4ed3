"""Collects a sketch's statements, and works out each result's tile and valid shape."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...ir.graph import ALLOCATE, ASSIGN, RESHAPE, STORE, Op, Statement, Variable
from ...ir.ops import opcode_of
from ...ir.scalars import Length, Scalar
from ...source.lines import Line
from ...tensors.dtypes import DTYPES, DType
from .values import SketchError, Symbolic, Tensor, Unknown, scalar_of


class Builder:
    def __init__(self) -> None:
        self.ids = itertools.count()
        self.body: list[Statement] = []
        self.line: Line | None = None

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        outer, self.body = self.body, []
        try:
            yield self.body
        finally:
            self.body = outer

    def tensor(self, dtype: DType, tile: Sequence[int], valid: Sequence[Scalar]) -> Tensor:
        if len(tile) != len(valid) or min(tile, default=0) <= 0:
            raise SketchError(f"a tile of the shape {list(tile)}")
        return Tensor(Variable(next(self.ids), dtype, tuple(tile), tuple(valid)))

    def like(self, given: Tensor, dtype: DType | None = None) -> Tensor:
        variable = given.variable
        return self.tensor(dtype or variable.dtype, variable.tile, variable.valid)

    def add(
        self,
        opcode: str,
        inputs: Sequence[Tensor],
        *outputs: Tensor,
        offset: Sequence[Scalar] = (),
        **attributes: Any,
    ) -> Tensor:
        """Gives the first output."""
        scalars = {k: v.scalar for k, v in attributes.items() if isinstance(v, Symbolic)}
        constants = {key: value for key, value in attributes.items() if key not in scalars}
        given, made = (tuple([t.variable for t in side]) for side in (inputs, outputs))
        self.body.append(Op(opcode, given, made, constants, tuple(offset), scalars, self.line))
        return outputs[0]

    def of_one_rank(self, *operands: Any) -> list[Any]:
        """Each tensor among them gets as many axes as the one with the most."""
        rank = max((len(x.shape) for x in operands if isinstance(x, Tensor)), default=0)

        def raised(x: Any) -> Any:
            if not isinstance(x, Tensor) or not (ones := (1,) * (rank - len(x.shape))):
                return x
            given = x.variable
            return self.add(
                RESHAPE, [x], self.tensor(given.dtype, ones + given.tile, ones + given.valid)
            )

        return list(map(raised, operands))

    def broadcast(self, operands: Sequence[Tensor], dtype: DType) -> Tensor:
        """As in PyPTO, the first operand that is long on an axis gives its valid length."""
        variables = [operand.variable for operand in operands]
        tile, valid = [], []
        for axis in range(len(variables[0].tile)):
            long = [variable for variable in variables if variable.tile[axis] > 1] or variables[:1]
            if any(variable.tile[axis] != long[0].tile[axis] for variable in long):
                raise SketchError("operands that do not broadcast")
            tile.append(long[0].tile[axis])
            valid.append(long[0].valid[axis])
        return self.tensor(dtype, tile, valid)

    def binary(self, name: str, left: Any, right: Any) -> Tensor:
        if isinstance(left, Tensor) and isinstance(right, Tensor):
            if (dtype := left.variable.dtype) is not right.variable.dtype:
                raise SketchError("operands of different dtypes")
            operands = self.of_one_rank(left, right)
            result = self.broadcast(operands, DTYPES["bool"] if name == "logical_and" else dtype)
            return self.add(opcode_of(name) or "", operands, result)
        tensor, number = (left, right) if isinstance(left, Tensor) else (right, left)
        opcode = opcode_of(name, with_scalar=True)
        if not (
            opcode and isinstance(tensor, Tensor) and isinstance(number, int | float | Symbolic)
        ):
            raise SketchError(number.reason if isinstance(number, Unknown) else f"{name} of these")
        result = self.like(tensor)
        return self.add(opcode, [tensor], result, scalar=number, reverseOperand=tensor is right)

    def declare(self, dtype: DType, tile: Sequence[int]) -> Tensor:
        tensor = self.add(ALLOCATE, (), self.tensor(dtype, tile, tile))
        return Tensor(with_own_shape(tensor.variable), is_declared=True)

    def move(self, target: Tensor, value: Any) -> None:
        """`target[:] = value`"""
        if not isinstance(value, Tensor) or value.variable.dtype is not target.variable.dtype:
            raise SketchError(getattr(value, "reason", "a value of another dtype"))
        if not target.dynamic_axes and value.variable.tile != target.variable.tile:
            raise SketchError("a value of another shape")
        self.add(ASSIGN, [value], target, is_alias=target.is_declared)

    def store(self, tile: Tensor, offsets: Sequence[Any], target: Tensor) -> None:
        ours, theirs = tile.variable, target.variable
        if ours.dtype is not theirs.dtype or not len(ours.tile) == len(offsets) == len(theirs.tile):
            raise SketchError("a tile of another dtype or rank than its tensor")
        self.add(STORE, [tile], target, offset=list(map(scalar_of, offsets)))


def with_own_shape(variable: Variable) -> Variable:
    """Its valid shape is that of whatever it holds."""
    axes = enumerate(variable.tile)
    return replace(
        variable, valid=tuple(1 if n == 1 else Length(variable.id, at) for at, n in axes)
    )
