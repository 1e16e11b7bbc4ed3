"""A kernel as loops, branches and ops over variables, each with its line in the source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from ..base.walk import upstream
from ..source.lines import Line
from ..tensors.boxes import Shape
from ..tensors.dtypes import DType
from .scalars import Scalar, TableEntry, parts_of

VIEW, STORE, CAST, RESHAPE, MATMUL = "VIEW", "ASSEMBLE", "CAST", "RESHAPE", "A_MUL_B"
LOAD, ASSIGN, ALLOCATE = "LOAD", "ASSIGN", "ALLOCATE"
"""Our own opcodes. They pass a whole tensor between loop bodies, or start an empty one."""
CHECKPOINT = "OP_DUMP"
"""Of `pass_verify_save` and `pass_verify_print`."""


@dataclass(frozen=True, eq=False)
class Variable:
    id: int
    dtype: DType
    tile: Shape
    """A dynamic axis has the length -1."""
    valid: tuple[Scalar, ...]
    """The part of the tile that holds data. The evaluator keeps only that part."""
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Op:
    opcode: str
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    """A store's is the tensor that it writes into."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    offset: tuple[Scalar, ...] = ()
    """Of a view or a store."""
    scalars: Mapping[str, Scalar | tuple[Scalar, ...]] = field(default_factory=dict)
    """The attributes that are known only as it runs."""
    line: Line | None = None

    @property
    def output(self) -> Variable:
        return self.outputs[0]

    def all_scalars(self) -> Iterator[Scalar]:
        yield from self.offset
        for variable in self.outputs if self.opcode != STORE else ():
            yield from variable.valid
        for value in self.scalars.values():
            yield from value if type(value) is tuple else (value,)  # type: ignore[misc]


@dataclass(frozen=True, eq=False)
class Loop:
    index: str
    start: Scalar
    stop: Scalar
    step: Scalar
    body: tuple["Statement", ...]
    line: Line | None = None


class Arm(NamedTuple):
    condition: Scalar
    body: tuple["Statement", ...]


@dataclass(frozen=True, eq=False)
class Branch:
    arms: tuple[Arm, ...]
    """The first whose condition holds is taken."""


Statement: TypeAlias = Op | Loop | Branch


class Argument(NamedTuple):
    name: str
    variable: Variable
    fractal: Shape = ()
    """Its last axes are padded with zeros to multiples of these, and a kernel sees them so."""
    is_half_used: bool = False
    """The caller gave a byte to each 4-bit element. A kernel packs them all into the first half."""


@dataclass(frozen=True, eq=False)
class Kernel:
    arguments: tuple[Argument, ...]
    body: tuple[Statement, ...]

    @cached_property
    def ops(self) -> list[Op]:
        """In the order of the source. A line comes up once for each path through its loop."""
        return [statement for statement, _ in nested(self.body) if isinstance(statement, Op)]

    @cached_property
    def loops(self) -> list[Loop]:
        return [statement for statement, _ in nested(self.body) if isinstance(statement, Loop)]

    @cached_property
    def loops_around(self) -> dict[Statement, tuple[Loop, ...]]:
        return dict(nested(self.body))

    @cached_property
    def variables(self) -> dict[int, Variable]:
        results = (variable for op in self.ops for variable in op.outputs)
        return {v.id: v for v in (*results, *(given.variable for given in self.arguments))}

    @cached_property
    def writers(self) -> dict[int, list[Op]]:
        """By the variable's id."""
        return _by_variable(self.ops, lambda op: op.outputs)

    @cached_property
    def readers(self) -> dict[int, list[Op]]:
        return _by_variable(self.ops, lambda op: op.inputs)

    @cached_property
    def scalars(self) -> set[Scalar]:
        """Its offsets, valid shapes, bounds and conditions."""
        scalars = [scalar for op in self.ops for scalar in op.all_scalars()]
        for statement in self.loops_around:
            if isinstance(statement, Loop):
                scalars += [statement.start, statement.stop, statement.step]
            elif isinstance(statement, Branch):
                scalars += [arm.condition for arm in statement.arms]
        return set(scalars)

    @cached_property
    def read_ids(self) -> set[int]:
        """Of the variables whose values an op, an offset or a bound reads."""
        parts = (part for scalar in self.scalars for part in parts_of(scalar))
        return {*self.readers, *(part.variable for part in parts if isinstance(part, TableEntry))}

    def stores_to(self, place: int) -> list[Op]:
        """The ops that write to this argument."""
        return self.writers.get(self.arguments[place].variable.id, [])

    def is_only_stored_to(self, place: int) -> bool:
        """And not written under another name, as by an op that works in place."""
        variable = self.arguments[place].variable.id
        return variable not in self.readers and variable in self.writers

    def sources(self, op: Op) -> list[Op]:
        """The ops that write its operands."""
        return [writer for given in op.inputs for writer in self.writers.get(given.id, ())]

    def upstream(
        self, ops: Iterable[Op], stops_at: Callable[[Op], bool] = lambda op: False
    ) -> list[Op]:
        """These ops and all that they are computed from, the nearest first."""
        return upstream(ops, self.sources, stops_at)


def nested(
    body: Sequence[Statement], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Each statement with the loops around it, the outermost first."""
    for statement in body:
        yield statement, loops
        if isinstance(statement, Loop):
            yield from nested(statement.body, (*loops, statement))
        elif isinstance(statement, Branch):
            for arm in statement.arms:
                yield from nested(arm.body, loops)


def _by_variable(
    ops: Iterable[Op], variables: Callable[[Op], Iterable[Variable]]
) -> dict[int, list[Op]]:
    found: dict[int, list[Op]] = {}
    for op in ops:
        for variable in variables(op):
            found.setdefault(variable.id, []).append(op)
    return found
