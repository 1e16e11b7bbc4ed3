"""Finds a view without `valid_shape`, in a loop that reads a length and then ignores it."""

import ast
import re
from collections.abc import Iterator

from .kernels import Kernel, assignment, names_in

_NOT_A_LENGTH = re.compile(r"scale|bias|weight|offset|start|table|index|indices|(^|_)(idx|ids?)$")
_FLOAT = re.compile(r"DT_(FP|BF|HF|DOUBLE)")
_ARITHMETIC = ("min", "max", "int", "ceildiv", "ceil_div", "as_variable", "symbolic_scalar")


def unbounded_views(kernel: Kernel) -> Iterator[tuple[int, str]]:
    for loop in (node for node in ast.walk(kernel.node) if isinstance(node, ast.For | ast.While)):
        for name, source in _lengths_read(loop, kernel):
            if _has_effect(name, kernel):
                continue
            for line in _views_without_valid_shape(loop, kernel, source):
                yield (
                    line,
                    f"pypto.view has no valid_shape, and the length '{name}' read from "
                    f"'{source}' bounds nothing: pass valid_shape, or the padding is computed too",
                )


def _lengths_read(loop: ast.For | ast.While, kernel: Kernel) -> Iterator[tuple[str, str]]:
    """Names bound to one element of a tensor parameter, each with that parameter."""
    tensors = kernel.tensors
    for node in _own_nodes(loop.body):
        match assignment(node):
            case [ast.Name(id=name)], value if _is_arithmetic(value):
                for part in ast.walk(value):
                    match part:
                        case ast.Subscript(ast.Name(id=source), index) if (
                            source in tensors
                            and not _FLOAT.search(tensors[source])
                            and not any(isinstance(n, ast.Slice) for n in ast.walk(index))
                            and not any(_NOT_A_LENGTH.search(n.lower()) for n in (name, source))
                        ):
                            yield name, source


def _own_nodes(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """A loop's statements, but for those of the loops inside it."""
    for statement in body:
        yield statement
        if not isinstance(statement, ast.For | ast.While):
            yield from _own_nodes(getattr(statement, "body", []) + getattr(statement, "orelse", []))


def _has_effect(length: str, kernel: Kernel) -> bool:
    """Whether the length, or a number computed from it, is put to any use at all."""
    derived = {length}
    formulas = [
        bound
        for node in ast.walk(kernel.node)
        if (bound := assignment(node)) and _is_arithmetic(bound[1])
    ]
    while (
        more := {t.id for ts, value in formulas if derived & names_in(value) for t in ts} - derived
    ):
        derived |= more

    def is_use(node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                return name in derived
            case ast.Assign([ast.Name()], value) | ast.Expr(value) if _is_arithmetic(value):
                indices = (n.slice for n in ast.walk(value) if isinstance(n, ast.Subscript))
                return any(map(is_use, indices))
        return not kernel.only_observes(node) and any(map(is_use, ast.iter_child_nodes(node)))

    return is_use(kernel.node)


def _is_arithmetic(value: ast.expr) -> bool:
    functions = (node.func for node in ast.walk(value) if isinstance(node, ast.Call))
    return all(getattr(f, "attr", getattr(f, "id", "")) in _ARITHMETIC for f in functions)


def _views_without_valid_shape(loop: ast.stmt, kernel: Kernel, source: str) -> Iterator[int]:
    views = [
        node
        for node in ast.walk(loop)
        if isinstance(node, ast.Call) and kernel.name_of(node.func) == "pypto.view"
    ]

    def is_bounded(view: ast.Call) -> bool:
        given = (k.value for k in view.keywords if k.arg in ("valid_shape", None))
        is_cast = len(view.args) + len(view.keywords) < 3
        unpacks = len(view.args) > 3 or any(isinstance(a, ast.Starred) for a in view.args)
        return is_cast or unpacks or any(ast.unparse(value) != "None" for value in given)

    # A view that is bounded by the tensor of lengths itself shows that they are heeded.
    if not any(source in names_in(k.value) for view in views for k in view.keywords):
        for view in views:
            if not is_bounded(view) and not (view.args and source in names_in(view.args[0])):
                yield view.lineno
