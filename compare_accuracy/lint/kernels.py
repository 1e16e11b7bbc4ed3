"""Finds the functions that PyPTO compiles, under whatever name it was imported."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

_DECORATORS = ("pypto.jit", "pypto.frontend.jit")
_OBSERVERS = ("pypto.pass_verify_save", "pypto.pass_verify_print", "print")


@dataclass
class Kernel:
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

    def only_observes(self, node: ast.AST) -> bool:
        """Whether it is a call that saves or prints values, and has no other effect."""
        return isinstance(node, ast.Call) and self.name_of(node.func) in _OBSERVERS

    @property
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


def kernels_in(tree: ast.Module) -> Iterator[Kernel]:
    imports: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            imports |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            kernel = Kernel(node, imports)
            called = (d.func if isinstance(d, ast.Call) else d for d in node.decorator_list)
            if any(kernel.name_of(decorator) in _DECORATORS for decorator in called):
                yield kernel


def names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def assignment(node: ast.AST) -> tuple[list[ast.Name], ast.expr] | None:
    """The plain names that a statement binds, and the value that it binds them from."""
    match node:
        case ast.Assign(targets, value):
            return [name for target in targets for name in _bound(target)], value
        case ast.AnnAssign(target, _, ast.expr() as value):
            return _bound(target), value
    return None


def _bound(target: ast.expr) -> list[ast.Name]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in _bound(part)]
    return [target] if isinstance(target, ast.Name) else []
