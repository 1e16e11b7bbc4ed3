"""Learns the value of each expression in a kernel's source, by having it built with a probe round
each. `repair.values` reads what it reports."""

import ast
import dataclasses
import enum
import inspect
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from ...frontends.interface import Build
from ...source.frames import is_users_file
from ...source.nodes import bound_names, position_of

PROBE = "_compare_accuracy_probe"
_MAX_ITEMS, _MAX_DEPTH = 32, 3
_PROBED = (ast.Attribute, ast.BinOp, ast.BoolOp, ast.Call, ast.Compare, ast.IfExp, ast.Subscript)
_OWN_SCOPES = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp, ast.Lambda)


class Probe:
    __module__ = "builtins"
    """So that a front end calls it, and does not look for its source."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._places: list[tuple[str, list[Any]]] = []
        self._values: dict[int, Any] = {}
        self._is_in_an_object = False

    def __call__(self, number: int, value: Any = None) -> Any:
        if self._is_in_an_object:  # One of its properties has probes too.
            return value
        new = self.described(value)
        varies = type(new) is int and self._values.get(number, new) != new
        self._values[number] = {"varying": number} if varies else new
        return value

    def seen(self) -> list[tuple[str, list[Any], Any]]:
        """Each node that has run since this was last asked: its file, position and last value."""
        values, self._values = self._values, {}
        return [(*self._places[number], value) for number, value in values.items()]

    def described(self, value: Any, depth: int = 0) -> Any:
        if (own := self._build.described(value)) is not None:
            return own
        if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
            return {"enum": value.name, "of": type(value).__name__}
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            is_small = len(value) <= _MAX_ITEMS and depth < _MAX_DEPTH
            return [self.described(item, depth + 1) for item in value] if is_small else {}
        if isinstance(value, dict) and len(value) <= _MAX_ITEMS and depth < _MAX_DEPTH - 1:
            entries = {f'["{key}"]': item for key, item in value.items() if isinstance(key, str)}
            return {"fields": self.all_described(entries, depth + 1)}
        if isinstance(value, ModuleType) and not is_users_file(vars(value).get("__file__") or ""):
            return {"library": value.__name__}
        if inspect.isroutine(value) and hasattr(value, "__name__"):
            return {"library": f"{getattr(value, '__module__', '')}.{value.__name__}"}
        self._is_in_an_object = True
        fields = dict(_fields_of(value)) if depth < _MAX_DEPTH - 1 else {}
        self._is_in_an_object = False
        return {"fields": self.all_described(fields, depth + 1)}

    def all_described(self, values: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
        public = (name for name in list(values) if not str(name).startswith("__"))
        return {name: self.described(values[name], depth) for name in public}

    def round(self, node: ast.AST, file: str) -> Any:
        """A copy of a module or a statement, with the probe put in."""
        return ast.fix_missing_locations(self._probed(node, file, has_own_names=False))

    def _call(self, node: ast.AST, file: str, *value: ast.expr) -> ast.Call:
        self._places.append((file, position_of(node)))
        number = ast.Constant(len(self._places) - 1)
        return ast.Call(ast.Name(PROBE, ast.Load()), [number, *value], [])

    def _probed(self, node: Any, file: str, *, has_own_names: bool, is_bare: bool = False) -> Any:
        """A store's target and a called function stay bare: a front end goes by their form."""
        if isinstance(node, list):
            return [part for item in node for part in self._in_block(item, file, has_own_names)]
        if not isinstance(node, ast.AST) or isinstance(node, ast.JoinedStr | ast.arguments):
            return node
        is_store = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        has_own_names |= isinstance(node, _OWN_SCOPES)
        fields = dict(ast.iter_fields(node))
        for name in fields.keys() - {"decorator_list", "annotation", "returns", "pattern"}:
            stays = name == "func" or (name == "value" and (is_store or isinstance(node, ast.Expr)))
            fields[name] = self._probed(
                fields[name], file, has_own_names=has_own_names, is_bare=stays
            )
        copy = type(node)(**fields)
        if isinstance(node, ast.FunctionDef | ast.For):
            fields["body"][:0] = self._bindings(node, file)
        is_probed = isinstance(node, _PROBED + _OWN_SCOPES[:1]) or (
            has_own_names and isinstance(node, ast.Name)
        )
        return self._call(node, file, copy) if is_probed and not (is_bare or is_store) else copy  # type: ignore[arg-type]

    def _in_block(self, node: Any, file: str, has_own_names: bool) -> list[Any]:
        copy = self._probed(node, file, has_own_names=has_own_names)
        if not isinstance(node, ast.stmt) or isinstance(
            node, ast.ImportFrom | ast.Global | ast.Nonlocal
        ):
            return [copy]
        after = [] if isinstance(node, ast.FunctionDef | ast.For) else self._bindings(node, file)
        return [ast.Expr(self._call(node, file)), copy, *after]

    def _bindings(self, statement: ast.stmt, file: str) -> list[ast.stmt]:
        return [
            ast.Expr(self._call(node, file, ast.Name(name, ast.Load())))
            for name, node in bound_names(statement)
        ]


def _fields_of(value: Any) -> Iterator[tuple[str, Any]]:
    """Of an object or a module of the user's, properties included."""
    module = inspect.getmodule(value if isinstance(value, type | ModuleType) else type(value))
    is_users = module is None or is_users_file(vars(module).get("__file__") or "")
    if is_users or dataclasses.is_dataclass(value) or type(value).__name__ == "SimpleNamespace":
        for name in [name for name in dir(value) if not name.startswith("_")][: 4 * _MAX_ITEMS]:
            with suppress(Exception):
                if not callable(field := getattr(value, name)):
                    yield name, field
