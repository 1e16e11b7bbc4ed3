"""Slips in what a simulated kernel computes: its ops, operands, offsets and valid shapes."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

from ...base.words import setting
from ...source.nodes import bound_names, called_name, names_in, own_parts, statements_in
from .text import Changes, KernelText

_ALIKE = [
    group.split()
    for group in (
        "add sub mul div maximum minimum",
        "adds subs muls maxs mins",
        "max min",
        "sum maximum minimum",
        "relu abs neg exp",
        "sqrt rsqrt recip log",
        "expand_add expand_sub expand_mul expand_div expand_max expand_min",
        "reduce_sum reduce_max reduce_min",
        "argmax argmin",
        "gt ge lt le eq ne",
        "get_block_idx get_subblock_idx get_block_num get_subblock_num",
        "next current",
        "load load_tile",
        "store store_tile",
    )
]
_SIGNS: dict[type, str] = {
    ast.Add: "-",
    ast.Sub: "+",
    ast.Mult: "+",
    ast.FloorDiv: "%",
    ast.Mod: "//",
    ast.Div: "*",
}
_RELATIONS: dict[type, str] = {
    ast.Lt: "<= >",
    ast.LtE: "< >=",
    ast.Gt: ">= <",
    ast.GtE: "> <=",
    ast.Eq: "!=",
    ast.NotEq: "==",
}
_DECLARING = ("TileType", "make_tile", "make_tile_group")
_MOST_NAMES = 10

Costed = tuple[float, Changes]
"""The less it costs, the sooner it is tried."""


class Arithmetic:
    def __init__(self, kernel: KernelText, numbers: Sequence[float]) -> None:
        """`numbers` are the reference's."""
        self._kernel, self._text, self._numbers = kernel, kernel.text, numbers
        self._tensors = [given.name for given in kernel.found.case.call.arguments]

    def of_statement(self, statement: ast.stmt) -> Iterator[Costed]:
        call = getattr(statement, "value", None)
        is_tuning = called_name(call) in _DECLARING or ".system." in self._text(statement)[:24]
        if is_tuning or isinstance(statement, ast.With):
            return
        for node in own_parts(statement):
            if isinstance(node, ast.Call):
                yield from self._of_call(node, statement)
            elif isinstance(node, ast.expr) and self._is_scalar(node):
                yield from self._of_scalar(node, statement)
        for other in self._kernel.source.after(statement)[:1]:
            if isinstance(statement, ast.Expr) and isinstance(other, ast.Expr):
                yield 2, self._kernel.moved(other, statement)

    def _of_call(self, call: ast.Call, statement: ast.stmt) -> Iterator[Costed]:
        name, texts = called_name(call), list(map(self._text, call.args))
        owner = self._text(call.func).removesuffix(name)
        for group in (group for group in _ALIKE if name in group):
            yield from ((0, {call.func: owner + other}) for other in group if other != name)
        if name == "get_block_idx":  # Beside a cube core, it counts the vector cores.
            yield 0, {call: f"{self._text(call)} // {owner}get_subblock_num()"}
        elif name == "matmul" and len(texts) == 3:
            yield 0, {call.func: f"{owner}matmul_acc", call.args[0]: f"{texts[0]}, {texts[0]}"}
        elif name == "matmul_acc":
            yield 0, {call: self._kernel.with_parts(call, "matmul").replace(f"{texts[0]}, ", "", 1)}
        operands = [
            node for node in call.args if self._text(node) in (*self._tiles, *self._tensors)
        ]
        for node in operands[::-1]:
            if self._text(node) in self._tensors:
                yield from ((3, {node: other}) for other in self._tensors)
                continue
            near = [name for name in self._nearest(statement) if name in self._tiles]
            others = list(dict.fromkeys([*(t for t in texts if t in self._tiles), *near]))
            yield from ((1 + at / 2, {node: n}) for at, n in enumerate(others[:_MOST_NAMES]))
        for first, second in itertools.pairwise(operands[1:]):
            yield 1, {first: self._text(second), second: self._text(first)}

    @cached_property
    def _tiles(self) -> set[str]:
        """The names of tiles and of registers: whatever an op takes that is no number."""
        values = (getattr(statement, "value", None) for statement in self._kernel.statements)
        calls = (v for v in values if isinstance(v, ast.Call) and called_name(v) not in _DECLARING)
        given = (node for call in calls for node in call.args if isinstance(node, ast.Name))
        return {node.id for node in given} - self._scalars - set(self._tensors)

    @cached_property
    def _scalars(self) -> set[str]:
        found = set(self._constants)
        for statement in self._kernel.statements:
            value = getattr(statement, "value", None)
            is_number = isinstance(value, ast.BinOp | ast.Constant) or self._is_asking(value)
            is_alias = isinstance(value, ast.Name) and value.id in found
            if is_number or is_alias or isinstance(statement, ast.For):
                found.update(name for name, _ in bound_names(statement))
            for items in (n.elts for n in own_parts(statement) if isinstance(n, ast.List)):
                found.update(item.id for item in items if isinstance(item, ast.Name))
        return found

    def _is_asking(self, value: ast.AST | None) -> bool:
        is_length = isinstance(value, ast.Subscript) and getattr(value.value, "attr", "") == "shape"
        return is_length or called_name(value).startswith(("get_", "min", "max"))

    @cached_property
    def _constants(self) -> list[str]:
        source = self._kernel.source
        files = dict.fromkeys(source.files[function] for function in self._kernel.functions)
        defined = (pair for file in files for pair in source.definitions(file).items())
        return [n for n, d in defined if isinstance(d, ast.Constant | ast.BinOp) and n.isupper()]

    def _nearest(self, statement: ast.stmt) -> list[str]:
        """The names that its function binds or uses up to there, the latest first."""
        function = self._kernel.source.function_of(statement)
        earlier = [s for s in statements_in(function or statement) if s.lineno < statement.lineno]
        parts = (part for other in reversed(earlier) for part in own_parts(other))
        return list(dict.fromkeys(part.id for part in parts if isinstance(part, ast.Name)))

    def _is_scalar(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self._scalars and isinstance(node.ctx, ast.Load)
        is_number = isinstance(node, ast.Constant) and isinstance(node.value, int | float)
        return is_number or isinstance(node, ast.BinOp | ast.Compare)

    def _of_scalar(self, node: ast.expr, statement: ast.stmt) -> Iterator[Costed]:
        text, parent = self._text(node), self._kernel.source.parents[node]
        near = [
            n for n in self._nearest(statement) if n in self._scalars and n not in self._constants
        ]
        is_offset = isinstance(parent, ast.List)
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            left, right = self._text(node.left), self._text(node.comparators[0])
            signs = _RELATIONS.get(type(node.ops[0]), "").split()
            yield from ((1, {node: f"{left} {sign} {right}"}) for sign in signs)
        elif isinstance(node, ast.BinOp):
            yield from ((1, {node: self._text(kept)}) for kept in (node.left, node.right))
            if sign := _SIGNS.get(type(node.op)):
                left, right = (self._bracketed(side) for side in (node.left, node.right))
                yield 2, {node: f"{left} {sign} {right}"}
        elif isinstance(node, ast.Constant) and isinstance(node.value, bool):
            yield 0, {node: str(not node.value)}
        elif isinstance(parent, ast.keyword | ast.Subscript) and text in ("0", "1"):
            yield 0, {node: str(1 - int(text))}
        else:
            is_constant = text in self._constants or (text[0].isdigit() and not is_offset)
            names = [*self._constants, *near] if is_constant else [*near, *self._constants]
            yield from ((1 + at / 3, {node: n}) for at, n in enumerate(names[:_MOST_NAMES]))
            yield from ((4, {node: f"{text} {sign} 1"}) for sign in "+-" if not text[0].isdigit())
            yield from ((3, {node: n}) for n in ("0", "1") if is_offset or text.isdigit())
        if is_offset or isinstance(parent, ast.Assign):
            added = (name for name in near[:_MOST_NAMES] if name not in names_in(node))
            yield from ((2 + at / 3, {node: f"{text} + {n}"}) for at, n in enumerate(added))
        if isinstance(parent, ast.Call) and not is_offset and called_name(parent) != "range":
            yield from ((3, {node: setting(float(n))}) for n in self._numbers)

    def _bracketed(self, node: ast.expr) -> str:
        return f"({self._text(node)})" if isinstance(node, ast.BinOp) else self._text(node)

    def of_faults(self) -> Iterator[Changes]:
        for fault in self._kernel.found.faults:
            side = fault["sides"][0]
            if (call := self._kernel.call_at(side["place"])) is None:
                continue
            if fault["kind"] == "outside":
                yield from self._valid_shapes(call)
                yield from self._tails(call, side["name"], fault["span"][0])
            elif fault["kind"] == "unwritten_read":
                yield from self._valid_shapes(call)
                yield from self._first_values(call)

    def _valid_shapes(self, call: ast.Call) -> Iterator[Changes]:
        """A tile gets the valid shape of another, or gets its own in time."""
        kernel, statement = self._kernel, self._kernel.source.statement_of(call)
        others = sorted(kernel.calls("set_validshape"), key=lambda c: abs(c.lineno - call.lineno))
        for tile, other in itertools.product(sorted(names_in(call) & self._tiles), others):
            setter, shape = kernel.source.statement_of(other), self._text(other.args[-1])
            if self._text(other.args[0]) != tile:
                users = (s for s in kernel.source.after(setter) if isinstance(s, ast.Expr))
                first = next((s for s in users if tile in names_in(s)), statement)
                yield kernel.before(first, f"{self._text(other.func)}({tile}, {shape})")
            elif setter in kernel.source.after(statement):
                yield kernel.moved(setter, statement)

    def _tails(self, call: ast.Call, tensor: str, axis: int | None) -> Iterator[Changes]:
        """A length is cut to what is left of the axis."""
        offsets = next((node.elts for node in call.args if isinstance(node, ast.List)), [])
        if axis is None or axis >= len(offsets):
            return
        starts = [offsets[axis], *(n for n in ast.walk(offsets[axis]) if isinstance(n, ast.Name))]
        statement, library = self._kernel.source.statement_of(call), self._kernel.library(call)
        earlier = (s for s in self._kernel.statements if s.lineno < statement.lineno)
        for other in reversed(list(earlier)):
            value = getattr(other, "value", None)
            lengths = [value] if isinstance(other, ast.Assign) else []
            if isinstance(value, ast.Call) and called_name(value) == "set_validshape":
                lengths = getattr(value.args[-1], "elts", [])
            known = {*self._nearest(other), *self._constants}
            for node, start in itertools.product(lengths, starts):
                if isinstance(node, ast.Name | ast.Constant) and names_in(start) <= known:
                    rest = f"{tensor}.shape[{axis}] - {self._bracketed(start)}"
                    yield {node: f"{library}.min({self._text(node)}, {rest})"}

    def _first_values(self, call: ast.Call) -> Iterator[Changes]:
        """A sum starts at zero, and an argument that the kernel never names is loaded."""
        kernel, library = self._kernel, self._kernel.library(call)
        around = kernel.source.around(kernel.source.statement_of(call))
        loops = [node for node in around if isinstance(node, ast.For)]
        unused = sorted(set(self._tensors) - names_in(*kernel.statements))
        for loop, tile in itertools.product(loops, sorted(names_in(call) & self._tiles)):
            if [self._text(node) for node in call.args].count(tile) > 1:
                yield kernel.before(loop, f"{library}.expands({tile}, 0.0)")
            for tensor in unused:
                yield kernel.before(loop, f"{library}.load({tile}, {tensor}, [0, 0])")
