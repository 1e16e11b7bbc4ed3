"""What the expressions of a kernel can stand for, beside Python's own numbers and lists."""

import ast
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...errors import CompareError
from ...ir.graph import Variable
from ...ir.scalars import Scalar


class SketchError(CompareError):
    """The source uses something that we cannot read, or that PyPTO would refuse."""


@dataclass(frozen=True)
class Symbolic:
    """An integer that PyPTO knows only as the kernel runs."""

    scalar: Scalar
    bounds: tuple[Scalar, Scalar, Scalar] | None = None
    """Of the loop that it is the index of."""


@dataclass(eq=False)
class Tensor:
    variable: Variable
    dynamic_axes: frozenset[int] = frozenset()
    is_declared: bool = False
    """Whether it was only declared, and so takes the valid shape of what is put into it."""

    @property
    def shape(self) -> list[int | Symbolic]:
        tile = enumerate(self.variable.tile)
        return [Symbolic(n) if axis in self.dynamic_axes else n for axis, n in tile]


@dataclass(frozen=True, eq=False)
class Builtin:
    """A module, function or constant that is not the user's, such as pypto.sum or DT_FP32."""

    name: str
    receiver: Any = None
    """For a method."""

    def __eq__(self, other: object) -> bool:
        """A constant has several paths, such as pypto.DT_FP32 and pypto.DataType.DT_FP32."""
        return isinstance(other, Builtin) and self.last_name == other.last_name

    def __hash__(self) -> int:
        return hash(self.last_name)

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(eq=False)
class Scope:
    file: str
    names: dict[str, Any] = field(default_factory=dict)
    outer: "Scope | None" = None
    """None for a module."""


class Function(NamedTuple):
    node: ast.FunctionDef
    scope: Scope
    bound: tuple[Any, ...] = ()
    """A method's `self`."""


@dataclass(frozen=True)
class Class:
    parameters: list[str]
    """The fields of a dataclass or a named tuple."""
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Fields:
    """An object, a dict or a module of the user's."""

    values: dict[Any, Any]


@dataclass(frozen=True)
class Unknown:
    """It matters only if it is used."""

    reason: str


def scalar_of(value: Any) -> Scalar:
    if isinstance(value, Symbolic):
        return value.scalar
    if isinstance(value, int):
        return int(value)
    raise SketchError(value.reason if isinstance(value, Unknown) else f"{value!r} as an integer")


def constant_of(value: Any) -> int:
    if not isinstance(scalar := scalar_of(value), int):
        raise SketchError("a tile whose shape is known only as the kernel runs")
    return scalar
