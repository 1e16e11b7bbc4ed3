"""Finds an output that is rebound (`out = x + 1`) where it should be written."""

import ast
from collections.abc import Iterator

from .kernels import Kernel, assignment, names_in

_METADATA = ("shape", "dtype", "dim", "format", "name", "valid_shape")
_WRITERS = ("move", "assemble", "scatter_update")
_SCALAR_MAKERS = ("pypto.min", "pypto.max", "pypto.symbolic_scalar", "pypto.SymbolicScalar")


def rebound_outputs(kernel: Kernel) -> Iterator[tuple[int, str]]:
    uses = _Uses(kernel)
    uses.follow(kernel.node.body, set())
    for name, line in uses.first_rebound.items():
        if name not in uses.excused:
            yield (
                line,
                f"'{name}' is rebound, so the caller's tensor is never written: use "
                f"{name}[:] = ..., {name}.move(...) or pypto.assemble",
            )


class _Uses:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._parameters = kernel.tensors
        self._tensors = set(self._parameters)
        self.first_rebound: dict[str, int] = {}
        self.excused = {name for node in ast.walk(kernel.node) for name in self._written_by(node)}
        """Written, or read while the name may still mean the caller's tensor."""

    def follow(self, body: list[ast.stmt], rebound: set[str]) -> set[str]:
        """Returns the names that no longer mean the caller's tensor, on any path."""
        for statement in body:
            rebound = self._step(statement, rebound)
        return rebound

    def _step(self, node: ast.stmt, rebound: set[str]) -> set[str]:
        match node:
            case ast.If(test, body, other):
                self._read(test, rebound)
                return self.follow(body, rebound) & self.follow(other, rebound)
            case ast.For(_, head, body, other) | ast.While(head, body, other):
                self._read(head, rebound)
                return self.follow(other, self.follow(body, rebound))
            case ast.With(items, body):
                for item in items:
                    self._read(item, rebound)
                return self.follow(body, rebound)
            case ast.FunctionDef(args=arguments, body=body):
                own = {a.arg for a in ast.walk(arguments) if isinstance(a, ast.arg)}
                self._read(arguments, rebound)
                self.follow(body, rebound | own)
                return rebound

        self._read(node, rebound)
        if (bound := assignment(node)) is None:
            return rebound
        targets, value = bound
        is_tensor = self._makes_tensor(value)
        for target in targets:
            name = target.id
            if name in self._parameters and name not in rebound:
                if name in names_in(value) or not (is_tensor or self._parameters[name]):
                    self.excused.add(name)
                self.first_rebound.setdefault(name, target.lineno)
            if is_tensor:
                self._tensors.add(name)
        return rebound | {target.id for target in targets}

    def _read(self, node: ast.AST, rebound: set[str]) -> None:
        self.excused |= set(self._values_read(node)) - rebound

    def _values_read(self, node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        is_metadata = isinstance(node, ast.Attribute) and node.attr in _METADATA
        if not is_metadata and not self._kernel.only_observes(node):
            for child in ast.iter_child_nodes(node):
                yield from self._values_read(child)

    def _makes_tensor(self, value: ast.expr) -> bool:
        calls = (self._kernel.name_of(n.func) for n in ast.walk(value) if isinstance(n, ast.Call))
        by_pypto = any(name.startswith("pypto.") and name not in _SCALAR_MAKERS for name in calls)
        return by_pypto or not self._tensors.isdisjoint(self._values_read(value))

    def _written_by(self, node: ast.AST) -> Iterator[str]:
        targets: list[ast.expr] = []
        match node:
            case ast.Subscript(target, _, ast.Store()) | ast.AugAssign(target):
                targets = [target]
            case ast.Call(function, arguments, keywords):
                owner, _, verb = self._kernel.name_of(function).rpartition(".")
                if isinstance(function, ast.Attribute) and owner != "pypto":
                    is_writer = function.attr in _WRITERS or function.attr.endswith("_")
                    targets = [function.value] * is_writer
                elif verb == "assemble":
                    targets = arguments[1:][-1:]
                elif verb in _WRITERS or verb.endswith("_"):
                    targets = arguments[:1]
                targets += [k.value for k in keywords if k.arg in ("out", "dst")]
        for target in targets:
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Name):
                yield target.id
