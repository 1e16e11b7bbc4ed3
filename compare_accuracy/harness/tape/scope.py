"""Notes the values of the names that a kernel uses, so that its source can be read without them."""

import dataclasses
import enum
import numbers
import sys
from collections.abc import Container, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...source.frames import is_users_file

_MAX_DEPTH, _MAX_ITEMS = 5, 64


def describe_function(function: FunctionType, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` are the arguments that are no tensors. `repair.sketch.names` reads the result."""
    describer = _Describer()
    entry = describer.value(function, 0)
    arguments = {name: describer.value(value, 1) for name, value in given.items()}
    return {"entry": entry, "arguments": arguments, "functions": describer.functions}


class _Describer:
    def __init__(self) -> None:
        self.functions: list[dict[str, Any]] = []
        self._places: dict[FunctionType, int] = {}
        self._used: set[str] = set()

    def value(self, value: Any, depth: int) -> Any:
        if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
            return {"enum": value.name}
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        function = getattr(value, "__wrapped__", value)
        if isinstance(function, FunctionType) and is_users_file(function.__code__.co_filename):
            return {"function": self._function(function)}
        if isinstance(value, ModuleType) and not _is_users(value):
            return {"library": value.__name__}
        if isinstance(value, type) and _is_users(value) and depth < _MAX_DEPTH:
            parameters, attributes = _parts_of(value)
            return {"class": parameters, "fields": self._fields(attributes, attributes, depth)}
        if callable(value):
            return {
                "library": f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"
            }
        if (
            depth < _MAX_DEPTH
            and isinstance(value, list | tuple | set)
            and len(value) <= _MAX_ITEMS
        ):
            if not hasattr(value, "_fields"):
                return [self.value(item, depth + 1) for item in value]
            value = value._asdict()  # type: ignore[union-attr]
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        if not isinstance(value, dict | ModuleType):
            fields = {**vars(type(value)), **fields}
        is_whole = isinstance(value, dict) and len(value) <= _MAX_ITEMS
        return {"fields": self._fields(fields, fields if is_whole else self._used, depth)}

    def _fields(self, fields: Mapping[Any, Any], wanted: Container[str], depth: int) -> Any:
        keys = (
            k for k in list(fields) if isinstance(k, str) and k in wanted and depth < _MAX_DEPTH
        )
        return {key: self.value(fields[key], depth + 1) for key in keys}

    def _function(self, function: FunctionType) -> int:
        if function not in self._places:
            code, self._places[function] = function.__code__, len(self.functions)
            self.functions.append(
                described := {"file": code.co_filename, "line": code.co_firstlineno}
            )
            used = set(_names_in(code))
            self._used |= used
            scope = {
                name: value
                for name, value in function.__globals__.items()
                if name in used or isinstance(value, int | float)
            }
            cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
            described["globals"] = {name: self.value(value, 0) for name, value in scope.items()}
            described["closure"] = {n: self.value(c.cell_contents, 0) for n, c in cells.items()}
        return self._places[function]


def _is_users(value: type | ModuleType) -> bool:
    module = sys.modules.get(value.__module__) if isinstance(value, type) else value
    return module is not None and is_users_file(vars(module).get("__file__") or "<")


def _parts_of(given: type) -> tuple[list[str], dict[str, Any]]:
    """The fields that its constructor takes; and its attributes, with those fields' defaults."""
    attributes = {
        name: value
        for base in filter(_is_users, reversed(given.__mro__))
        for name, value in vars(base).items()
        if not name.startswith("__") or name in ("__init__", "__post_init__")
    }
    if not dataclasses.is_dataclass(given):
        defaults = getattr(given, "_field_defaults", {})
        return list(getattr(given, "_fields", ())), attributes | defaults
    for field in dataclasses.fields(given):
        factory = field.default_factory
        # One that uses no name has no side effect.
        if isinstance(factory, FunctionType) and not factory.__code__.co_names:
            attributes[field.name] = factory()
    return [field.name for field in dataclasses.fields(given) if field.init], attributes


def _names_in(code: CodeType) -> Iterator[str]:
    """Of globals and attributes, and the strings that may be keys."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
