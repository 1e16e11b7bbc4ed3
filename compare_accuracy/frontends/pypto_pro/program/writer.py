"""Writes the IR of a kernel as JSON. `program.translation` reads it.

An expression is a number, a variable's name, a call (an object), or a list that starts with its
kind. A statement is such a list too.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from ....errors import CompareError
from ....source.lines import Line

_ENUMS = {
    **dict.fromkeys(("pipe", "set_pipe", "wait_pipe"), "PipeType"),
    "cmp_mode": "CmpMode",
    "dist": "LoadDist",
    "layout": "CastLayout",
    "pattern": "MaskPattern",
    "merge_mode": "MergeMode",
    "gather_mode": "SqueezeMode",
    "bin_type": "BinType",
    "hist_type": "HistType",
}
"""For the options that the parser may pass as numbers."""


class Origin(NamedTuple):
    """What the parser knew of a call, and the IR does not keep."""

    call: Any
    """Is kept, so that no other call gets its id."""
    options: Mapping[str, Any]
    callers: list[Line]
    """The lines that call the helper which it stands in, the innermost first."""
    statement: Line | None


class Writer:
    def __init__(self, ir: Any, program: Any, origins: Mapping[Any, Origin]) -> None:
        """`origins` are by the id of the call."""
        self._ir, self._fields, self._origins = ir, program.debug_info.get_tuple_fields, origins

    def function(self, function: Any) -> dict[str, Any]:
        parameters = [{"name": given.name, **self._type(given.type)} for given in function.params]
        return {"parameters": parameters, "body": self._block(function.body)}

    def _block(self, node: Any) -> list[Any]:
        if type(node).__name__ == "SeqStmts":
            return [statement for inner in node.stmts for statement in self._block(inner)]
        return [] if node is None else [self._statement(node)]

    def _statement(self, node: Any) -> list[Any]:
        value, block = self._value, self._block
        if getattr(node, "iter_args", None):
            raise self._unknown(node)
        match type(node).__name__:
            case "AssignStmt":
                return ["assign", node.var.name, value(node.value)]
            case "EvalStmt":
                return ["do", value(node.expr)]
            case "IfStmt":
                results = [result.name for result in node.return_vars]
                branches = block(node.then_body), block(node.else_body)
                return ["if", value(node.condition), *branches, results]
            case "ForStmt":
                bounds = list(map(value, (node.start, node.stop, node.step)))
                return ["for", node.loop_var.name, bounds, block(node.body), _line(node.span)]
            case "WhileStmt":
                return ["while", value(node.condition), block(node.body), _line(node.span)]
            case "SectionStmt":
                return ["section", node.section_kind.name, block(node.body), _line(node.span)]
            case "YieldStmt" | "ReturnStmt" | "BreakStmt" | "ContinueStmt" as kind:
                return [kind.removesuffix("Stmt").lower(), list(map(value, node.value))]
        raise self._unknown(node)

    def _value(self, node: Any) -> Any:
        ir, kind = self._ir, type(node).__name__
        if isinstance(node, ir.ConstInt | ir.ConstFloat | ir.ConstBool):
            return node.value
        if isinstance(node, ir.Var):
            return None if isinstance(node.type, ir.NoneType) else node.name
        if isinstance(node, ir.BinaryExpr):
            return [kind, _plain(node.type.dtype), self._value(node.left), self._value(node.right)]
        if isinstance(node, ir.UnaryExpr):
            return [kind, _plain(node.type.dtype), self._value(node.operand)]
        if isinstance(node, ir.MakeTuple):
            return ["tuple", *map(self._value, node.elements)]
        if isinstance(node, ir.GetItemExpr):
            return ["item", self._value(node.value), self._value(node.slice), _line(node.span)]
        if not isinstance(node, ir.Call):
            raise self._unknown(node)
        origin = self._origins.get(id(node)) or Origin(node, node.kwargs, [], None)
        options = {key: self._option(key, given) for key, given in origin.options.items()}
        call = {
            "op": node.name,
            "arguments": list(map(self._value, node.args)),
            "options": {key: given for key, given in options.items() if given is not None},
            "type": self._type(node.type),
            "line": _line(node.span) or origin.statement,
            "callers": origin.callers,
        }
        if node.name == "struct.set":
            call["options"]["place"] = list(self._fields(node.args[0].type)).index(options["field"])
        if node.name.startswith("block.ssbuf"):
            call["type"] = self._type(node.args[0].type)
        elif node.name != "block.make_tile" and call["type"].get("kind") == "tile":
            call["type"] = {}
        return call

    def _option(self, key: str, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._option(key, item) for item in given]
        if type(given) is int and key in _ENUMS:
            return getattr(self._ir, _ENUMS[key])(given).name
        return self._value(given) if isinstance(given, self._ir.Expr) else _plain(given)

    def _type(self, type_: Any) -> dict[str, Any]:
        kind = type(type_).__name__.removesuffix("Type").lower()
        if kind == "tuple":
            return {"kind": kind, "items": list(map(self._type, type_.types))}
        if not hasattr(type_, "dtype"):
            return {}
        found = {"kind": kind, "dtype": _plain(type_.dtype)}
        if kind in ("tensor", "tile"):
            found["shape"] = list(map(self._value, type_.shape))
        if kind == "tensor" and (view := type_.tensor_view):
            found |= {"layout": view.layout.name, "strides": list(map(self._value, view.stride))}
        if kind == "tile" and (view := type_.tile_view):
            found["valid"] = list(map(self._value, view.valid_shape))
        if kind == "tile" and (memory := type_.memref):
            found |= {"space": memory.memory_space.name, "address": self._value(memory.addr)}
        if kind == "tile" and (hardware := type_.hardware_info):
            names = ("blayout", "slayout", "fractal", "pad", "compact")
            found |= {name: _plain(getattr(hardware, name)) for name in names}
        return found

    def _unknown(self, node: Any) -> CompareError:
        place = f", at {line}" if (line := _line(node.span)) else ""
        return CompareError(f"trace does not know this form of {type(node).__name__}{place}.")


def _line(span: Any) -> Line | None:
    return Line(span.filename, span.begin_line) if span.begin_line > 0 else None


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        return value.name
    return value if value is None or isinstance(value, int | float | str) else str(value)
