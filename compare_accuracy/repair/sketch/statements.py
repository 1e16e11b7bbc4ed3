"""Reads a kernel's statements. Like PyPTO, it reads a loop once and unrolls Python's loops."""

import ast
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir.graph import ASSIGN, Argument, Arm, Branch, Kernel, Loop, Op, Statement
from ...ir.scalars import Scalar, apply
from ...source.index import SourceIndex
from ...source.lines import Line
from ...tensors.boxes import Shape
from ...tensors.dtypes import DType
from .builder import with_own_shape
from .expressions import MISREADINGS, EvaluatedExpr, Expressions, full_key, truth
from .library import starts_of
from .names import Names
from .values import (
    Builtin,
    Fields,
    Function,
    Scope,
    SketchError,
    Symbolic,
    Tensor,
    Unknown,
    scalar_of,
)

_MAX_STATEMENTS = 20_000
_MAX_DEPTH = 16


class Parameter(NamedTuple):
    """A tensor that the kernel was called with."""

    name: str
    dtype: DType
    shape: Shape


class _Return(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


class _Jump(Exception):
    """A `break` or a `continue`."""

    def __init__(self, statement: ast.stmt) -> None:
        self.statement = statement


class Sketcher:
    def __init__(self, sources: SourceIndex, names: Names, parameters: Sequence[Parameter]) -> None:
        self._sources, self._names, self._parameters = sources, names, parameters
        self.seen: dict[ast.expr, EvaluatedExpr] = {}
        reader = _Reader(sources, {})
        reader.seen = self.seen
        self.kernel = self._read(reader)
        """As it is written."""

    def edited(self, changes: Mapping[ast.expr, ast.expr]) -> Kernel:
        """Raises SketchError if the edited source makes no sense."""
        return self._read(_Reader(self._sources, changes))

    def resized(self, changes: Mapping[ast.expr, ast.expr], shapes: Sequence[Shape]) -> Kernel:
        return self._read(_Reader(self._sources, changes), shapes)

    def _read(self, reader: "_Reader", shapes: Sequence[Shape] = ()) -> Kernel:
        entry, tensors = self._names.entry, {}
        declared = {given.arg: given.annotation for given in entry.node.args.args}
        for place, (name, dtype, shape) in enumerate(self._parameters):
            shape = shapes[place] if shapes else shape
            tensors[name] = tensor = reader.builder.tensor(dtype, shape, shape)
            tensor.variable = replace(tensor.variable, name=name)
            tensor.dynamic_axes = _dynamic_axes(declared.get(name))
        arguments = tuple(Argument(name, tensor.variable) for name, tensor in tensors.items())
        reader.call(entry, [], self._names.arguments | tensors)
        return Kernel(arguments, tuple(reader.builder.body))


def _dynamic_axes(annotation: ast.expr | None) -> frozenset[int]:
    match annotation:
        case ast.Call(_, [ast.List(lengths) | ast.Tuple(lengths), *_]):
            names = (getattr(length, "attr", getattr(length, "id", "")) for length in lengths)
            return frozenset(axis for axis, name in enumerate(names) if name.startswith("DYN"))
    return frozenset()


def _cause(error: Exception, node: ast.stmt | ast.expr) -> str:
    """Where an Unknown is used, the cause lies where it was made."""
    if isinstance(used := getattr(error, "obj", None), Unknown):
        return used.reason
    return str(error) if isinstance(error, SketchError) else f"line {node.lineno}"


class _Reader(Expressions):
    def __init__(self, sources: SourceIndex, changes: Mapping[ast.expr, ast.expr]) -> None:
        super().__init__(sources, changes)
        self._statement_count = self._depth = 0
        self._loop_numbers = itertools.count()

    def call(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any:
        signature, scope = function.node.args, Scope(function.scope.file, outer=function.scope)
        positional = [given.arg for given in (*signature.posonlyargs, *signature.args)]
        arguments, options = list(arguments), dict(options)
        if signature.vararg:
            scope.names[signature.vararg.arg] = arguments[len(positional) :]
            del arguments[len(positional) :]
        if signature.kwarg:
            named = {*positional, *(given.arg for given in signature.kwonlyargs)}
            others = {key: options.pop(key) for key in list(options) if key not in named}
            scope.names[signature.kwarg.arg] = Fields(others)
        scope.names |= dict(zip(positional[: len(arguments)], arguments, strict=True)) | options
        defaults = [
            *zip(positional[::-1], signature.defaults[::-1], strict=False),
            *zip((given.arg for given in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        for name, default in defaults:
            if default and name not in scope.names:
                scope.names[name] = self.value(default, function.scope)
        if self._depth >= _MAX_DEPTH:
            raise SketchError("calls that are nested so deeply")
        line, self._depth = self.builder.line, self._depth + 1
        try:
            self._block(function.node.body, scope)
        except _Return as returned:
            return returned.value
        finally:
            self.builder.line, self._depth = line, self._depth - 1
        return None

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            self._statement_count += 1
            if self._statement_count > _MAX_STATEMENTS:
                raise SketchError(f"over {_MAX_STATEMENTS} statements")
            self.builder.line = Line(scope.file, statement.lineno)
            try:
                self._statement(statement, scope)
            except MISREADINGS as error:
                raise SketchError(_cause(error, statement)) from error

    def _statement(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.Assign(targets, value):
                assigned = self._value_or_unknown(value, scope)
                for target in targets:
                    self.assign(target, assigned, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self._value_or_unknown(value, scope), scope)
            case ast.AugAssign(target, op, value):
                old = self._plain_value(target, scope)
                self.assign(target, self.operate(op, old, self.value(value, scope)), scope)
            case ast.Expr(value):
                self.value(value, scope)
            case ast.For():
                self._for(statement, scope)
            case ast.While(test):
                while truth(self.value(test, scope)) and self._goes_on(statement.body, scope):
                    pass
            case ast.Break() | ast.Continue():
                raise _Jump(statement)
            case ast.If(_, [ast.Raise()], []):
                pass  # PyPTO got past it.
            case ast.If():
                self._if(statement, scope)
            case ast.With(_, body):
                self._block(body, scope)
            case ast.Return(value):
                raise _Return(value and self.value(value, scope))
            case ast.FunctionDef(name):
                scope.names[name] = Function(statement, scope)
            case ast.Assert() | ast.Pass() | ast.Delete() | ast.Import() | ast.ImportFrom():
                pass
            case _:
                raise SketchError(f"the statement on line {statement.lineno}")

    def _value_or_unknown(self, node: ast.expr, scope: Scope) -> Any:
        """Much of a real kernel only works out tile shapes and options."""
        try:
            return self.value(node, scope)
        except (SketchError, *MISREADINGS) as error:
            if any(
                outer is node for edited in self.changes for outer in self.sources.around(edited)
            ):
                raise
            return Unknown(_cause(error, node))

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if self.seen is not None and isinstance(target, ast.Name):
            self.seen.setdefault(target, EvaluatedExpr(target, value, self.visible(scope)))
        match self.changes.get(target, target):
            case ast.Name(name):
                scope.names[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                values = [value] * len(targets) if isinstance(value, Unknown) else value
                for part, item in zip(targets, values, strict=True):
                    self.assign(part, item, scope)
            case ast.Attribute(owner, name):
                self.value(owner, scope).values[name] = value
            case ast.Subscript(owner, key):
                self._put(self.value(owner, scope), self.value(key, scope), value)
            case _:
                raise SketchError(f"`{ast.unparse(target)}` as a target")

    def _put(self, owner: Any, key: Any, value: Any) -> None:
        if not isinstance(owner, Tensor):
            (owner.values if isinstance(owner, Fields) else owner)[key] = value
        elif key == slice(None):
            self.builder.move(owner, value)
        else:
            parts = full_key(owner, key)
            for axis, part in enumerate(parts):
                if not isinstance(part, slice):
                    value = self.library.unsqueeze(value, axis)
            self.builder.store(value, starts_of(owner, parts), owner)

    def _for(self, loop: ast.For, scope: Scope) -> None:
        call = loop.iter
        function = self.value(call.func, scope) if isinstance(call, ast.Call) else None
        name = function.name if isinstance(function, Builtin) else ""
        if not isinstance(call, ast.Call) or name not in ("pypto.loop", "pypto.loop_unroll"):
            for item in self.value(call, scope):
                self.assign(loop.target, item, scope)
                if not self._goes_on(loop.body, scope):
                    break
            return
        given = [scalar_of(self.value(bound, scope)) for bound in call.args]
        start, stop, step = (*((0,) if len(given) == 1 else ()), *given, 1)[:3]
        if name == "pypto.loop":
            self._loop(loop, (start, stop, step), None, scope)
            return
        listed = [k.value for k in call.keywords if k.arg == "unroll_list"]
        factors = {1, *(self._plain_value(listed[0], scope) if listed else ())}
        first, span = start, apply("-", stop, start)
        for factor in sorted(factors, reverse=True):
            stride = apply("*", step, factor)
            last = apply("-", stop, apply("%", span, stride))
            self._loop(loop, (first, last, stride), factor, scope)
            first = last

    def _goes_on(self, body: Sequence[ast.stmt], scope: Scope) -> bool:
        """Reads one round of a loop of Python's."""
        try:
            self._block(body, scope)
        except _Jump as jump:
            return isinstance(jump.statement, ast.Continue)
        return True

    def _loop(
        self, loop: ast.For, bounds: tuple[Scalar, Scalar, Scalar], factor: int | None, scope: Scope
    ) -> None:
        index = Symbolic(name := f"loop {next(self._loop_numbers)}", bounds)
        self.assign(loop.target, index if factor is None else (index, factor), scope)
        with self.builder.block() as body:
            if not self._goes_on(loop.body, scope):
                raise SketchError("a break from a pypto.loop")
        self.builder.body.append(Loop(name, *bounds, tuple(body), Line(scope.file, loop.lineno)))

    def _if(self, statement: ast.If, scope: Scope) -> None:
        condition = self._condition(statement.test, scope)
        if not isinstance(condition, Symbolic):
            self._block(statement.body if truth(condition) else statement.orelse, scope)
            return
        before, bodies, afters = scope.names, [], []
        for statements in (statement.body, statement.orelse):
            scope.names = dict(before)
            with self.builder.block() as body:
                try:
                    self._block(statements, scope)
                except (_Return, _Jump):
                    raise SketchError("a jump out of a branch") from None
            bodies.append(body)
            afters.append(scope.names)
        scope.names = afters[0] | afters[1]
        for name in afters[0].keys() & afters[1].keys():
            if afters[0][name] is not afters[1][name]:
                scope.names[name] = self._merged(condition, [a[name] for a in afters], bodies)
        arms = Arm(condition.scalar, tuple(bodies[0])), Arm(1, tuple(bodies[1]))
        self.builder.body.append(Branch(arms))

    def _condition(self, test: ast.expr, scope: Scope) -> Any:
        if not isinstance(test, ast.BoolOp):
            return self.value(test, scope)
        word, parts = "or" if isinstance(test.op, ast.Or) else "and", []
        for operand in test.values:
            if isinstance(part := self._condition(operand, scope), Symbolic):
                parts.append(part.scalar)
            elif truth(part) == (word == "or"):
                return part
        return Symbolic(apply(word, *parts)) if parts else word == "and"

    def _merged(self, condition: Symbolic, values: list[Any], bodies: list[list[Statement]]) -> Any:
        """What a name stands for after a branch, each of whose arms gave it another value."""
        if all(isinstance(value, int | Symbolic) for value in values):
            return Symbolic(apply("if", condition.scalar, *map(scalar_of, values)))
        if not all(isinstance(value, Tensor) for value in values):
            return (
                values[0] if values[0] == values[1] else Unknown("a value that depends on a branch")
            )
        merged = with_own_shape(self.builder.like(values[0]).variable)
        for value, body in zip(values, bodies, strict=True):
            body.append(Op(ASSIGN, (value.variable,), (merged,), {"is_alias": True}))
        return Tensor(merged, is_declared=True)
