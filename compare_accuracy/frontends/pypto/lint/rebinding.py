"""Finds a tensor that is rebound (`out = x + 1`) where it should be written."""

import ast
from collections import ChainMap
from collections.abc import Iterator
from typing import TypeAlias

from ....source.nodes import assignment, names_in
from .kernels import LintedFunction

_METADATA = ("shape", "dtype", "dim", "format", "name", "valid_shape")
_WRITERS = ("move", "assemble", "scatter_update")
_SCALAR_MAKERS = ("pypto.min", "pypto.max", "pypto.symbolic_scalar", "pypto.SymbolicScalar")
_DECLARERS = ("pypto.tensor", "pypto.Tensor", "pypto.full", "pypto.zeros", "pypto.ones")
_RESHAPERS = ("view", "reshape", "cast", "transpose", "unsqueeze")

_Loops: TypeAlias = tuple[ast.stmt, ...]
_Rebound: TypeAlias = ChainMap[str, _Loops]
"""The names that are rebound on every path so far, each with the loops that it happened in."""


def rebound_tensors(function: LintedFunction) -> Iterator[tuple[int, str]]:
    uses = _Uses(function)
    uses.follow(function.node.body, ChainMap(), ())
    lines: dict[int, str] = {}
    for name, line in uses.rebound_parameters.items():
        # Where other branches write it, only a value that goes nowhere is sure to be lost.
        if name not in uses.excused and not (name in uses.written and name in uses.read_rebound):
            lines[line] = (
                f"'{name}' is rebound, so the caller's tensor is not written: use "
                f"{name}[:] = ..., {name}.move(...) or pypto.assemble"
            )
    for name, loop, line in uses.rebound_state:
        if (name, loop) in uses.carried:
            lines[line] = (
                f"'{name}' is rebound in a loop, so the next iteration does not see it: use "
                f"{name}[:] = ..."
            )
    for name, line in (pair for pair in uses.carried_numbers if pair[0] in uses.used):
        lines[line] = (
            f"'{name}' is carried round a pypto.loop, whose body is built once, so each iteration "
            "sees its first value: use range, or compute it from the index"
        )
    yield from lines.items()


class _Uses:
    def __init__(self, function: LintedFunction) -> None:
        self._function = function
        self._parameters = function.tensors
        self._tensors = set(self._parameters)
        self._declared: dict[str, _Loops] = {}
        self.written = {name for node in ast.walk(function.node) for name in self._written_by(node)}
        self.rebound_parameters: dict[str, int] = {}
        self.excused: set[str] = set()
        """Read while the name may still mean the caller's tensor, or not a tensor at all."""
        self.read_rebound: set[str] = set()
        self._numbers: dict[str, _Loops] = {}
        self.carried_numbers: list[tuple[str, int]] = []
        self.used: set[str] = set()
        """Read for more than to update themselves, or to be printed."""
        self.rebound_state: list[tuple[str, ast.stmt, int]] = []
        self.carried: set[tuple[str, ast.stmt]] = set()
        """Read in a loop, where the value can be that of an earlier iteration."""

    def follow(self, body: list[ast.stmt], rebound: _Rebound, loops: _Loops) -> None:
        for node in body:
            match node:
                case ast.If(test, first, second):
                    self._read(test, rebound, loops)
                    branches = rebound.new_child(), rebound.new_child()
                    self.follow(first, branches[0], loops)
                    self.follow(second, branches[1], loops)
                    in_first, in_second = (branch.maps[0] for branch in branches)
                    rebound.update({n: at for n, at in in_first.items() if n in in_second})
                case ast.For(_, head, inner) | ast.While(head, inner):
                    self._read(head, rebound, loops)
                    is_traced = self._function.is_traced_loop(node)
                    self.follow(inner, rebound, (*loops, node) if is_traced else loops)
                case ast.With(items, inner):
                    for item in items:
                        self._read(item, rebound, loops)
                    self.follow(inner, rebound, loops)
                case ast.FunctionDef(args=arguments, body=inner):
                    own = [a.arg for a in ast.walk(arguments) if isinstance(a, ast.arg)]
                    self._read(arguments, rebound, loops)
                    self.follow(inner, rebound.new_child(dict.fromkeys(own, loops)), loops)
                case ast.Return(ast.expr() as value):
                    self.excused.update(self._values_read(value))
                    self.used.update(self._values_read(value))
                case _:
                    self._read(node, rebound, loops)
                    if bound := assignment(node):
                        self._bind(*bound, rebound, loops)

    def _bind(
        self, targets: list[ast.Name], value: ast.expr, rebound: _Rebound, loops: _Loops
    ) -> None:
        is_tensor = self._makes_tensor(value)
        mentioned = names_in(value)
        callee = self._function.callee_of(value)
        for target in targets:
            name = target.id
            if name in self._parameters and name not in rebound:
                if name in mentioned or not (is_tensor or self._parameters[name]):
                    self.excused.add(name)
                self.rebound_parameters.setdefault(name, target.lineno)
            is_reshaped = name in mentioned and callee.rpartition(".")[2] in _RESHAPERS
            outer = self._numbers.get(name)
            if not is_tensor and name in mentioned and outer is not None and loops[len(outer) :]:
                self.carried_numbers.append((name, target.lineno))
            elif not is_tensor:
                self._numbers[name] = loops
            if callee in _DECLARERS:
                self._declared[name] = loops
            elif is_tensor and not is_reshaped and (outer := self._state_loops(name)) is not None:
                self.rebound_state += [(name, loop, target.lineno) for loop in loops[len(outer) :]]
            if is_tensor:
                self._tensors.add(name)
            rebound[name] = loops

    def _state_loops(self, name: str) -> _Loops | None:
        """For a tensor that is there to be written: the loops that it is declared in."""
        is_output = name in self._parameters and name in self.written
        return self._declared.get(name, () if is_output else None)

    def _read(self, node: ast.AST, rebound: _Rebound, loops: _Loops) -> None:
        bound = assignment(node) if isinstance(node, ast.stmt) else None
        names = set(self._values_read(node))
        self.used |= names - {name.id for name in (bound or [[]])[0]}
        for name in names:
            (self.read_rebound if name in rebound else self.excused).add(name)
            self.carried.update((name, loop) for loop in loops if loop not in rebound.get(name, ()))

    def _values_read(self, node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        is_metadata = isinstance(node, ast.Attribute) and node.attr in _METADATA
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield from self._values_read(node.slice)
        elif not is_metadata and not self._function.only_observes(node):
            for child in ast.iter_child_nodes(node):
                yield from self._values_read(child)

    def _makes_tensor(self, value: ast.expr) -> bool:
        calls = map(self._function.callee_of, ast.walk(value))
        by_pypto = any(name.startswith("pypto.") and name not in _SCALAR_MAKERS for name in calls)
        return by_pypto or not self._tensors.isdisjoint(self._values_read(value))

    def _written_by(self, node: ast.AST) -> Iterator[str]:
        targets: list[ast.expr] = []
        match node:
            case ast.Subscript(target, _, ast.Store()) | ast.AugAssign(target):
                targets = [target]
            case ast.Call(function, arguments, keywords):
                owner, _, verb = self._function.name_of(function).rpartition(".")
                if isinstance(function, ast.Attribute) and owner != "pypto":
                    is_writer = function.attr in _WRITERS or function.attr.endswith("_")
                    targets = [function.value] if is_writer else []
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
