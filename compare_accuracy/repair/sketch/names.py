"""The names that a kernel takes from outside itself: from the recording or the source."""

import ast
from collections.abc import Mapping
from typing import Any

from ...source.index import SourceIndex
from .values import Builtin, Class, Fields, Function, Scope, SketchError, Unknown


class Names:
    """`described` is as `recording.scope` wrote it. A recording of version 1 has none."""

    def __init__(
        self, sources: SourceIndex, kernel: str, described: Mapping[str, Any] | None
    ) -> None:
        self._sources = sources
        self._described = described["functions"] if described else []
        self._functions: dict[int, Function | Unknown] = {}
        self._modules: dict[str, Scope] = {}
        if described:
            entry = self._value(described["entry"])
            self.arguments = {k: self._value(v) for k, v in described["arguments"].items()}
        else:
            named = (
                f for file in sources.known for f in sources.functions(file) if f.name == kernel
            )
            node, self.arguments = next(named, None), {}
            entry = node and Function(node, self.module(sources.files[node]))
        if not isinstance(entry, Function):
            raise SketchError(f"the source of {kernel}, which was not found")
        self.entry = entry

    def module(self, file: str) -> Scope:
        return self._modules.setdefault(file, Scope(file))

    def _value(self, described: Any) -> Any:
        match described:
            case list():
                return [self._value(item) for item in described]
            case {"enum": name} | {"library": name}:
                is_pyptos = name.startswith("pypto.")  # It names the module that defines it.
                return Builtin(f"pypto.{name.rpartition('.')[2]}" if is_pyptos else name)
            case {"function": place}:
                return self._function(place)
            case {"fields": fields}:
                values = {key: self._value(value) for key, value in fields.items()}
                return Class(described["class"], values) if "class" in described else Fields(values)
        return described

    def _function(self, place: int) -> Function | Unknown:
        if place not in self._functions:
            described = self._described[place]
            file = described["file"]
            module = self.module(file)
            scope = Scope(file, outer=module)
            node = next(
                (f for f in self._sources.functions(file) if _first_line(f) == described["line"]),
                None,
            )
            self._functions[place] = Function(node, scope) if node else Unknown("a lambda")
            for names, key in ((module.names, "globals"), (scope.names, "closure")):
                names.update({name: self._value(value) for name, value in described[key].items()})
        return self._functions[place]


def _first_line(function: ast.FunctionDef) -> int:
    return min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])
