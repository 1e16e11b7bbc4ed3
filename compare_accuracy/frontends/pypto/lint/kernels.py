"""A function of the user's, and what its names mean under the file's imports."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_DECORATORS = ("pypto.jit", "pypto.frontend.jit")
_OBSERVERS = ("pypto.pass_verify_save", "pypto.pass_verify_print", "print")
_LOOPS = ("pypto.loop", "pypto.loop_unroll")


@dataclass
class LintedFunction:
    node: ast.FunctionDef
    imports: dict[str, str]

    def name_of(self, node: ast.expr) -> str:
        """The full dotted name, or "" for anything else."""
        match node:
            case ast.Name(id=name):
                return self.imports.get(name, name)
            case ast.Attribute(value, attribute) if owner := self.name_of(value):
                return f"{owner}.{attribute}"
        return ""

    def callee_of(self, node: ast.AST) -> str:
        return self.name_of(node.func) if isinstance(node, ast.Call) else ""

    def only_observes(self, node: ast.AST) -> bool:
        """Whether it is a call that saves or prints values, and has no other effect."""
        return self.callee_of(node) in _OBSERVERS

    def is_traced_loop(self, node: ast.AST) -> bool:
        """PyPTO records its body once, whereas Python runs that of any other loop each time."""
        if not isinstance(node, ast.For) or not isinstance(node.iter, ast.Call):
            return False
        runs_once = [ast.unparse(bound) for bound in node.iter.args] in (
            ["1"],
            ["0", "1"],
            ["0", "1", "1"],
        )
        return self.callee_of(node.iter) in _LOOPS and not runs_once

    @property
    def is_kernel(self) -> bool:
        called = (d.func if isinstance(d, ast.Call) else d for d in self.node.decorator_list)
        return any(self.name_of(decorator) in _DECORATORS for decorator in called)

    @property
    def callees(self) -> set[str]:
        return set(filter(None, map(self.callee_of, ast.walk(self.node))))

    @cached_property
    def tensors(self) -> dict[str, str]:
        """The parameters that may be tensors, each with its annotation's text."""
        arguments = self.node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        required = positional[: len(positional) - len(arguments.defaults)]
        tensors = {}
        for parameter in (*positional, *arguments.kwonlyargs):
            annotation = ast.unparse(parameter.annotation) if parameter.annotation else ""
            if "tensor" in annotation.lower() if annotation else parameter in required:
                tensors[parameter.arg] = annotation
        return tensors


def functions_in(tree: ast.Module) -> Iterator[LintedFunction]:
    """A function inside a kernel is checked as a part of it, and any other on its own."""
    imports: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            imports |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    pending: list[ast.AST] = [tree]
    while pending:
        if isinstance(node := pending.pop(), ast.FunctionDef):
            yield (function := LintedFunction(node, imports))
            if function.is_kernel:
                continue
        pending += (
            child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)
        )
