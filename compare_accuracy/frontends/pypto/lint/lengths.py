"""Finds a view without `valid_shape`, in a loop whose data ends at a length that it reads.

PyPTO clips a view at its tensor's edge, so only a length that comes from the data needs one.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ....source.nodes import assignment, names_in
from .kernels import LintedFunction

_NOT_A_LENGTH = re.compile(r"scale|bias|weight|offset|start|table|index|indices|(^|_)(idx|ids?)$")
_FLOAT = re.compile(r"DT_(FP|BF|HF|DOUBLE)")
_ARITHMETIC = ("min", "max", "int", "ceildiv", "ceil_div", "as_variable", "symbolic_scalar")
_REMEDY = "pass valid_shape, or the padding is computed too"


@dataclass
class _Loop:
    node: ast.For | ast.While
    bound: list[str] = field(default_factory=list)
    """The names that its own statements give a number."""
    views: list[ast.Call] = field(default_factory=list)
    """Those of the loops inside it too, as for `used`."""
    used: set[str] = field(default_factory=set)


def unbounded_views(function: LintedFunction) -> Iterator[tuple[int, str]]:
    numbers = _Numbers(function)
    lines: dict[int, str] = {}
    for loop in numbers.loops:
        for view, reason in _problems(loop, numbers):
            lines.setdefault(view.lineno, f"pypto.view has no valid_shape, {reason}: {_REMEDY}")
    yield from lines.items()


def _problems(loop: _Loop, numbers: "_Numbers") -> Iterator[tuple[ast.Call, str]]:
    tensors = {numbers.lengths[name] for name in numbers.lengths.keys() & loop.bound}
    unbounded = [v for v in loop.views if not _is_bounded(v) and not tensors & names_in(v.args[0])]
    by_length = [view for view in loop.views if numbers.bounds_by_length(view)]

    twins = {_block_of(view) for view in by_length}
    for view in unbounded:
        if _block_of(view) in twins:
            yield view, "though another view of the same block is bounded by a length"

    reason = None
    if idle := next((n for n in loop.bound if numbers.is_idle_length(n)), None):
        reason = f"and the length '{idle}' read from '{numbers.lengths[idle]}' bounds nothing"
    elif (length := numbers.rounded_up_count(loop.node)) and numbers.lengths.keys().isdisjoint(
        loop.used
    ):
        reason = f"though the loop's last tile can go beyond the length read from '{length}'"
    if reason and not by_length:
        yield from ((view, reason) for view in unbounded)


class _Numbers:
    """What a function does with its scalars, from one walk over it."""

    def __init__(self, function: LintedFunction) -> None:
        self._function = function
        self.loops: list[_Loop] = []
        self.lengths: dict[str, str] = {}
        """Names computed from one element of a tensor parameter, each with that parameter."""
        self._formulas: dict[str, list[ast.expr]] = {}
        self._idle_if_unused: set[str] = set()
        self._used: set[str] = set()
        self._visit(function.node, [])

        sources = {name: set().union(*map(names_in, f)) for name, f in self._formulas.items()}
        users: dict[str, list[str]] = {}
        for name, names in sources.items():
            for source in names:
                users.setdefault(source, []).append(name)
        for source, name in _spread(self.lengths, users):
            self.lengths[name] = self.lengths[source]
        self._used |= {name for _, name in _spread(self._used, sources)}

    def is_idle_length(self, name: str) -> bool:
        return name in self.lengths and name in self._idle_if_unused and name not in self._used

    def bounds_by_length(self, view: ast.Call) -> bool:
        names = {n for k in view.keywords if k.arg == "valid_shape" for n in names_in(k.value)}
        reads = (self._element_source("", k.value) for k in view.keywords if k.arg == "valid_shape")
        return not self.lengths.keys().isdisjoint(names) or any(reads)

    def rounded_up_count(self, loop: ast.For | ast.While) -> str | None:
        """The tensor of lengths, if the loop runs for one of them in tiles, rounded up."""
        if not isinstance(loop, ast.For) or not isinstance(loop.iter, ast.Call):
            return None
        for count in loop.iter.args:
            formula = self._formulas.get(getattr(count, "id", ""), [count])[-1]
            if _rounds_up(formula) and (lengths := sorted(self.lengths.keys() & names_in(formula))):
                return self.lengths[lengths[0]]
        return None

    def _visit(self, node: ast.AST, loops: list[_Loop]) -> None:
        children: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, ast.For | ast.While):
            self._visit(node.iter if isinstance(node, ast.For) else node.test, loops)
            self.loops.append(_Loop(node))
            children, loops = node.body, [*loops, self.loops[-1]]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self._used.add(node.id)
            for loop in loops:
                loop.used.add(node.id)
        elif self._function.only_observes(node):
            return
        elif isinstance(node, ast.Call) and self._function.callee_of(node) == "pypto.view":
            for loop in loops if node.args else ():
                loop.views.append(node)
        elif value := self._formula(node, loops):
            # Computing a number from another is no use of it, but indexing with it is.
            children = [part.slice for part in ast.walk(value) if isinstance(part, ast.Subscript)]
        for child in children:
            self._visit(child, loops)

    def _formula(self, node: ast.AST, loops: list[_Loop]) -> ast.expr | None:
        if isinstance(node, ast.Expr) and _is_arithmetic(node.value):
            return node.value
        match assignment(node):
            case [ast.Name(id=name)], value if _is_arithmetic(value):
                self._formulas.setdefault(name, []).append(value)
                if source := self._element_source(name, value):
                    self.lengths[name] = source
                if source or _is_clamped(value):
                    self._idle_if_unused.add(name)
                for loop in loops[-1:]:
                    loop.bound.append(name)
                return value
        return None

    def _element_source(self, name: str, value: ast.expr) -> str | None:
        tensors = self._function.tensors
        for part in ast.walk(value):
            match part:
                case ast.Subscript(ast.Name(id=source), index) if (
                    source in tensors
                    # A helper's parameter may be a list of tile sizes.
                    and (self._function.is_kernel or names_in(index))
                    and not _FLOAT.search(tensors[source])
                    and not any(isinstance(n, ast.Slice) for n in ast.walk(index))
                    and not any(_NOT_A_LENGTH.search(n.lower()) for n in (name, source))
                ):
                    return source
        return None


def _spread(start: Iterable[str], links: Mapping[str, Iterable[str]]) -> Iterator[tuple[str, str]]:
    """Each name that the links lead to, after the one that first led to it."""
    pending = list(start)
    seen = set(pending)
    for source in pending:
        for name in links.get(source, ()):
            if name not in seen:
                seen.add(name)
                pending.append(name)
                yield source, name


def _called(value: ast.expr) -> set[str]:
    functions = (node.func for node in ast.walk(value) if isinstance(node, ast.Call))
    return {getattr(f, "attr", getattr(f, "id", "")) for f in functions}


def _is_arithmetic(value: ast.expr) -> bool:
    return _called(value).issubset(_ARITHMETIC)


def _is_clamped(value: ast.expr) -> bool:
    return "min" in _called(value)


def _rounds_up(value: ast.expr) -> bool:
    match value:
        case ast.BinOp(
            ast.BinOp(ast.BinOp(op=ast.Add()), ast.Sub(), ast.Constant(1)), ast.FloorDiv()
        ):
            return True
    return isinstance(value, ast.Call) and bool(_called(value) & {"ceildiv", "ceil_div"})


def _is_bounded(view: ast.Call) -> bool:
    given = (k.value for k in view.keywords if k.arg in ("valid_shape", None))
    is_cast = len(view.args) + len(view.keywords) < 3
    unpacks = len(view.args) > 3 or any(isinstance(a, ast.Starred) for a in view.args)
    return is_cast or unpacks or any(ast.unparse(value) != "None" for value in given)


def _block_of(view: ast.Call) -> tuple[str, ...]:
    """Its shape and offsets, as they are written."""
    keywords = (k.value for k in view.keywords if k.arg != "valid_shape")
    return tuple(map(ast.unparse, (*view.args[1:], *keywords)))
