"""What the passes go by: the kernel's expressions with their values, and the reference's steps."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

from ...reference.values import ReferenceValue
from ...source.index import SourceIndex
from ...source.nodes import called_name, names_in
from ...tensors.dtypes import DType
from ..edits import Edit, Kept
from ..sketch.expressions import EvaluatedExpr
from ..sketch.values import Builtin, Symbolic, Tensor

_SHAPE_PLACES = {
    **dict.fromkeys(("view", "reshape", "expand_clone"), 1),
    **dict.fromkeys(("full", "tensor", "Tensor", "zeros", "ones"), 0),
}
_BINARY_FUNCTIONS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


class Hints(NamedTuple):
    steps: Sequence[ReferenceValue] = ()
    """The reference's, one for each expression and op."""
    left_out: Sequence[ReferenceValue] = ()
    """Those without which the reference gives the kernel's output."""
    has_nan: bool = False
    """Whether that output has one where the golden does not."""


SLIPS: list[Callable[["Context"], Iterator[Edit]]] = []


def slip(propose: Callable[["Context"], Iterator[Edit]]) -> Callable[["Context"], Iterator[Edit]]:
    SLIPS.append(propose)
    return propose


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float)


def is_index(value: Any) -> bool:
    return type(value) is int or isinstance(value, Symbolic)


def rebuilt(node: ast.expr, others: Mapping[Any, ast.AST]) -> Any:
    """A copy in which some of the children are others."""

    def child(item: Any) -> Any:
        if isinstance(item, list):
            return [child(part) for part in item]
        if isinstance(item, ast.keyword):
            return ast.keyword(item.arg, child(item.value))
        if isinstance(item, ast.AST) and item in others:
            return others[item]
        return Kept(item) if isinstance(item, ast.expr) else item

    copy = type(node)(**{key: child(value) for key, value in ast.iter_fields(node)})
    vars(copy)["is_new"] = True
    return copy


class Context:
    def __init__(
        self, sources: SourceIndex, seen: Mapping[ast.expr, EvaluatedExpr], hints: Hints
    ) -> None:
        self.sources, self.hints, self.all_seen = sources, hints, seen
        self.seen = [known for known in seen.values() if self._may_be_edited(known.node)]
        self.loads = Counter(n.id for n in seen if isinstance(n, ast.Name) and _is_read(n))
        """How often the kernel reads each name."""

    def value(self, node: ast.AST | None) -> Any:
        known = self.all_seen.get(node) if isinstance(node, ast.expr) else None
        return known and known.value

    @cached_property
    def tensors(self) -> list[EvaluatedExpr]:
        """The expressions that give one."""
        return [s for s in self.seen if isinstance(s.value, Tensor) and self._is_operand(s.node)]

    @cached_property
    def tensor_names(self) -> set[str]:
        return {known.node.id for known in self.tensors if isinstance(known.node, ast.Name)}

    @cached_property
    def local_loads(self) -> dict[str, int]:
        """How often it reads each of its arguments and variables."""
        own = {n.id for n in self.all_seen if isinstance(n, ast.Name) and not _is_read(n)}
        return {name: self.loads[name] for name in own | self.tensor_names}

    @cached_property
    def scalars(self) -> list[EvaluatedExpr]:
        """The expressions that give a number, but for those in the shape of a tile."""
        numbers = (s for s in self.seen if is_number(s.value) or isinstance(s.value, Symbolic))
        return [s for s in numbers if _is_read(s.node) and not self._is_shape(s.node)]

    def is_factor(self, node: ast.expr) -> bool:
        """Whether it goes into the values of a tensor, and not into an index or an option."""
        for outer in self.sources.around(node):
            if type(value := self.value(outer)) is float:
                return True
            if not is_number(value):
                takes_it = isinstance(outer, ast.BinOp) or called_name(outer) in (
                    *_BINARY_FUNCTIONS,
                    "maximum",
                    "minimum",
                    "clip",
                    "where",
                    "pow",
                    "full",
                )
                return takes_it and isinstance(value, Tensor)
        return False

    def operands(self, node: ast.expr) -> list[ast.expr]:
        """Those that are tensors."""
        children = [node.left, node.right] if isinstance(node, ast.BinOp) else []
        children += [node.operand] if isinstance(node, ast.UnaryOp) else []
        children += node.args if isinstance(node, ast.Call) else []
        return [child for child in children if isinstance(self.value(child), Tensor)]

    def pypto_function(self, node: ast.AST) -> str:
        """The name of the function of PyPTO's that it calls, or else nothing."""
        function = self.value(node.func) if isinstance(node, ast.Call) else None
        is_pyptos = isinstance(function, Builtin) and function.name.startswith("pypto.")
        return called_name(node) if is_pyptos else ""

    def binary(self, node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
        if isinstance(node, ast.BinOp):
            return node.left, node.right
        if isinstance(node, ast.Call) and self.pypto_function(node) in _BINARY_FUNCTIONS:
            return (node.args[0], node.args[1]) if len(node.args) == 2 else None
        return None

    def definition(self, name: ast.Name) -> ast.expr | None:
        """The expression that gave it its value."""
        value = self.value(name)
        for known in self.seen:
            statement = self.sources.parents[known.node]
            targets = statement.targets if isinstance(statement, ast.Assign) else []
            if known.value is value and name.id in names_in(*targets) and known.node not in targets:
                return known.node
        return None

    def named(self, known: EvaluatedExpr, wanted: Any, factor: str = "") -> list[tuple[str, Any]]:
        """The names in scope whose values are wanted: those that are used nearest to it first.

        `factor` is a name that they are to be multiplied with.
        """
        places = self._lines_of_names
        line = known.node.lineno

        def distance(name: str) -> int:
            return min((abs(line - other) for other in places.get(name, ())), default=1 << 30)

        found = ((n, v) for n, v in known.names.items() if wanted(v) and not n.startswith("_"))
        partners = self._partners(known.node, factor)
        return sorted(found, key=lambda pair: (pair[0] not in partners, distance(pair[0])))

    def _partners(self, node: ast.expr, factor: str) -> set[str]:
        """The names that are multiplied elsewhere with what this is, or that size its axis."""
        parent = self.sources.parents[node]
        product = parent if isinstance(parent, ast.BinOp) else node
        beside = {factor} if factor else names_in(product)
        partners = {name for pair in self._products if pair & beside for name in pair}
        for inner in self.sources.around(node):
            offsets = self.sources.parents.get(inner)
            view = self.sources.parents.get(offsets) if offsets else None
            if isinstance(offsets, ast.List) and isinstance(view, ast.Call):
                tile = getattr(view.args[1], "elts", []) if view.args[2:] == [offsets] else []
                partners |= names_in(*tile[offsets.elts.index(inner) :][:1])  # type: ignore[arg-type]
        return {name for name in partners if name not in self.tensor_names}

    @cached_property
    def _products(self) -> list[set[str]]:
        nodes = (known.node for known in self.seen if isinstance(known.value, Symbolic))
        products = (n for n in nodes if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Mult))
        pairs = [names_in(node) for node in products]
        for known in self.seen:  # A loop's index goes with the tile that its count is divided by.
            if isinstance(loop := self.sources.parents[known.node], ast.For):
                counts = [
                    self.definition(n) for n in ast.walk(loop.iter) if isinstance(n, ast.Name)
                ]
                parts = (n for count in (loop.iter, *counts) if count for n in ast.walk(count))
                divisions = (n for n in parts if isinstance(getattr(n, "op", 0), ast.FloorDiv))
                pairs += (names_in(loop.target, getattr(n, "right", n)) for n in divisions)
        return pairs

    @cached_property
    def reference_words(self) -> Collection[str]:
        texts = (step.site.text for step in self.hints.steps if step.site and step.scalars)
        return {word for text in texts for word in re.findall(r"\w+", text)}

    @cached_property
    def library(self) -> str:
        """What the kernel calls PyPTO."""
        names = (s.node for s in self.all_seen.values() if s.value == Builtin("pypto"))
        return next((node.id for node in names if isinstance(node, ast.Name)), "pypto")

    def dtype_text(self, dtype: DType) -> str:
        return f"{self.library}.DT_{dtype.name.upper().replace('_', '')}"

    def calls(self, *names: str) -> Iterator[tuple[ast.Call, EvaluatedExpr]]:
        for known in self.seen:
            if isinstance(known.node, ast.Call) and self.pypto_function(known.node) in names:
                yield known.node, known

    @cached_property
    def _lines_of_names(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for node in self.all_seen:
            if isinstance(node, ast.Name):
                lines.setdefault(node.id, []).append(node.lineno)
        return lines

    def _is_operand(self, node: ast.expr) -> bool:
        """And not only looked at for its shape, or written to."""
        parent = self.sources.parents[node]
        if isinstance(parent, ast.Attribute) and parent.attr in ("shape", "dtype", "dim"):
            return False
        return _is_read(node)

    def _is_shape(self, node: ast.expr) -> bool:
        inner: ast.AST = node
        for outer in self.sources.around(node):
            if isinstance(outer, ast.keyword) and outer.arg in ("shape", "size", "unroll_list"):
                return True
            if isinstance(outer, ast.Call) and outer is not node:
                place = _SHAPE_PLACES.get(called_name(outer))
                if place is not None and outer.args[place : place + 1] == [inner]:
                    return True
            inner = outer
        return False

    def _may_be_edited(self, node: ast.expr) -> bool:
        """A module's constant only if nothing but the kernel uses it."""
        if node not in self.sources.files:
            return False
        if self.sources.function_of(node):
            return True
        statement = self.sources.statement_of(node)
        names = {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and not _is_read(n)}
        return names.isdisjoint(self._used_elsewhere)

    @cached_property
    def _used_elsewhere(self) -> set[str]:
        nodes = (node for file in self.sources.known for node in ast.walk(self.sources.tree(file)))
        others = (node for node in nodes if node not in self.all_seen and _is_read(node))
        return {str(getattr(node, "id", getattr(node, "attr", ""))) for node in others}


def _is_read(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", None), ast.Store)
