"""The steps that a traced script took in torch and numpy, as data.

A node is one state of a tensor's memory. A step reads nodes and makes new ones; a write in place
makes a new node from the old. Views are no steps, as each operand has its own shape and strides.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from ..base.names import name_set
from ..base.walk import upstream
from ..source.lines import Site
from ..tensors.boxes import Shape
from ..tensors.dtypes import BY_LIBRARY_NAME

INPUT, UNSET, KERNEL = "input", "unset", "kernel"
"""The ops of our own: a value of unknown origin, memory that was only allocated, and a call."""
OPAQUE = "opaque"
"""How the op of a step starts that cannot be evaluated again. Its results are saved."""
COPIES = name_set("_to_copy clone copy_ astype copy flatten ravel reshape array ascontiguousarray")
MOVES = COPIES | name_set(
    "cat stack index index_select gather flip roll repeat masked_select take concatenate "
    "__getitem__ permute_copy transpose_copy"
)


@dataclass(frozen=True, slots=True)
class Ref:
    """A tensor in a node's memory."""

    node: int
    dtype: str
    """As torch names it."""
    shape: Shape
    strides: Shape
    offset: int

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, slots=True)
class Named:
    """One of torch's constants, such as a dtype."""

    name: str


class Result(NamedTuple):
    ref: Ref
    capacity: int
    """The elements in the whole of its memory."""
    previous: int | None = None
    """The node that it overwrote."""


@dataclass(frozen=True, eq=False)
class Step:
    op: str
    """As in aten.add.Tensor or numpy.add."""
    site: Site | None
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    results: Sequence[Result]
    state: int | None = None
    """For a random op, the value that holds the generator's state; for a kernel, its call."""

    @property
    def name(self) -> str:
        return self.op.split(".")[1] if "." in self.op else self.op

    @cached_property
    def operands(self) -> list[Ref]:
        return [x for x in leaves([self.arguments, self.options]) if isinstance(x, Ref)]

    @property
    def operands_like_result(self) -> list[int]:
        """The places of the arguments that could stand for its result."""
        shapes = [result.ref.shape for result in self.results]
        return [
            at for at, x in enumerate(self.arguments) if isinstance(x, Ref) and [x.shape] == shapes
        ]

    @property
    def rounds(self) -> bool:
        """Whether its result can be inexact."""
        dtype = self.results[0].ref.dtype if self.results else ""
        if dtype not in ("float16", "bfloat16", "float32") or not self.operands:
            return False
        bits = {
            ref.dtype: getattr(BY_LIBRARY_NAME.get(ref.dtype), "bits", 64) for ref in self.operands
        }
        is_kept = all(name == dtype or n < BY_LIBRARY_NAME[dtype].bits for name, n in bits.items())
        return not (self.name in MOVES and (is_kept or self.name == "index"))


class Tape:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.makers: dict[int, Step] = {}
        self.places: dict[Step, int] = {}

    def add(self, step: Step) -> None:
        self.places[step] = len(self.steps)
        self.steps.append(step)
        self.makers.update({result.ref.node: step for result in step.results})

    @property
    def is_computable(self) -> bool:
        """Whether any of its steps can be taken again. The results of the others are saved."""
        return any(step.operands and not step.op.startswith(OPAQUE) for step in self.steps)

    def sources(self, step: Step) -> list[Step]:
        return [self.makers[ref.node] for ref in step.operands]

    def behind(
        self, refs: Iterable[Ref], stops_at: Callable[[Step], bool] = lambda step: False
    ) -> list[Step]:
        """The steps that these come from, in order. Those that it stops at are among them."""
        starts = (self.makers[ref.node] for ref in refs)
        found = upstream(starts, lambda step: () if stops_at(step) else self.sources(step))
        return sorted(found, key=self.places.__getitem__)


def by_site(steps: Iterable[Step]) -> dict[tuple[Site, str], list[Step]]:
    """The executions of each expression and op."""
    groups: dict[tuple[Site, str], list[Step]] = {}
    for step in steps:
        if step.site:
            groups.setdefault((step.site, step.op), []).append(step)
    return groups


def leaves(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple | dict):
        for part in item.values() if isinstance(item, dict) else item:
            yield from leaves(part)
    else:
        yield item


def mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    """The same lists, tuples and dicts, with other leaves."""
    if type(item) is list:
        return [mapped(part, function) for part in item]
    if isinstance(item, tuple):
        return tuple([mapped(part, function) for part in item])
    if type(item) is dict:
        return {key: mapped(part, function) for key, part in item.items()}
    return function(item)


def to_json(event: Any) -> bytes:
    return json.dumps(event, separators=(",", ":"), default=_plain).encode() + b"\n"


def from_json(line: bytes) -> Any:
    return json.loads(line, object_hook=_typed)


def _plain(item: Any) -> Any:
    if isinstance(item, Ref):
        return {"$ref": [item.node, item.dtype, item.shape, item.strides, item.offset]}
    if isinstance(item, slice):
        return {"$slice": [item.start, item.stop, item.step]}
    if isinstance(item, complex):
        return {"$complex": [item.real, item.imag]}
    return {"$name": item.name}


def _typed(fields: dict[str, Any]) -> Any:
    match fields:
        case {"$ref": [node, dtype, shape, strides, offset]}:
            return Ref(node, dtype, tuple(shape), tuple(strides), offset)
        case {"$slice": bounds}:
            return slice(*bounds)
        case {"$complex": parts}:
            return complex(*parts)
        case {"$name": name}:
            return Named(name)
    return fields
