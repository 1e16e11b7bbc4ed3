"""Turns a function of a program into a flat list of steps, so that a core can stop at any."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ....errors import CompareError
from ....source.lines import Line
from ..machine.cores import Core, Step
from ..machine.pipes import Call
from ..machine.values import LackedError, dtype_named
from ..ops import OPS
from ..ops.registers import POINTERS
from ..ops.threads import RESULT, call_function
from .scalars import OPERATORS, cast

Value: TypeAlias = Callable[[Core], Any]
_INLINED = re.compile(r"^(__inline_\d+_)+")
_END = 1 << 40


class _Label:
    """A place among the steps, which is known only once they are all there."""

    place = 0


class Translation:
    def __init__(self, body: Sequence[Any], functions: Mapping[str, Any]) -> None:
        self._functions = functions
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        self.stored_to: set[str] = set()
        """The variables that stores name."""
        self._loops: list[tuple[_Label, _Label]] = []
        """Where `continue` and `break` go."""
        self._results: list[Sequence[str]] = []
        self._line: Line | None = None
        self._is_on_registers = False
        self._block(body)

    def _block(self, statements: Sequence[Any]) -> None:
        for kind, *parts in statements:
            match kind:
                case "assign":
                    self._assign([parts[0]], [parts[1]])
                case "do":
                    self._do(self._value(parts[0]))
                case "yield":
                    self._assign(self._results[-1] if parts[0] else (), parts[0])
                case "if":
                    self._branch(*parts)
                case "for":
                    self._count(*parts[:3])
                case "while":
                    self._repeat(self._value(parts[0]), parts[1], _Label())
                case "section":
                    self._section(*parts[:2])
                case "return":
                    self._assign([RESULT] * len(parts[0]), parts[0])
                    self.steps.append(lambda _: _END)
                case _:
                    self._jump(self._loops[-1][("continue", "break").index(kind)])

    def _do(self, action: Value) -> None:
        def step(core: Core) -> None:
            action(core)

        self.steps.append(step)

    def _assign(self, names: Sequence[str], nodes: Sequence[Any]) -> None:
        for name, node in zip(names, nodes, strict=True):
            self.steps.append(_assignment(name, self._value(node, name)))

    def _jump(self, label: _Label, unless: Value | None = None) -> None:
        self.steps.append(lambda core: None if unless and unless(core) else label.place)

    def _mark(self, label: _Label) -> None:
        label.place = len(self.steps)

    def _branch(self, condition: Any, then: Any, otherwise: Any, results: Sequence[str]) -> None:
        other, end = _Label(), _Label()
        self._results.append(results)
        self._jump(other, unless=self._value(condition))
        self._block(then)
        if otherwise:
            self._jump(end)
        self._mark(other)
        self._block(otherwise)
        self._mark(end)
        self._results.pop()

    def _repeat(self, goes_on: Value, body: Sequence[Any], end: _Label) -> None:
        self._mark(start := _Label())
        self._jump(end, unless=goes_on)
        self._loops.append((start, end))
        self._block(body)
        self._loops.pop()
        self._jump(start)
        self._mark(end)

    def _count(self, name: str, nodes: Sequence[Any], body: Sequence[Any]) -> None:
        """A loop runs while its index is below its end, whatever the step."""
        bounds, key, shown = list(map(self._value, nodes)), f"loop {len(self.steps)}", _plain(name)
        is_short = self._is_on_registers

        def begin(core: Core) -> None:
            start, stop, step = (bound(core) for bound in bounds)
            core.variables[key] = [start, stop & 0xFFFF if is_short else stop, step, core.iteration]

        def goes_on(core: Core) -> bool:
            index, stop, step, outer = loop = core.variables[key]
            if index >= stop:
                return False
            core.variables[name], loop[0] = index, index + step
            core.iteration = (*outer, (shown, index))
            return True

        def end(core: Core) -> None:
            core.iteration = core.variables[key][3]

        self.steps.append(begin)
        self._repeat(goes_on, body, _Label())
        self.steps.append(end)

    def _section(self, kind: str, body: Sequence[Any]) -> None:
        outer, self._is_on_registers = self._is_on_registers, kind == "VF"
        if self._is_on_registers:
            self._do(lambda core: core.state.pop(POINTERS, None))
        self._block(body)
        self._is_on_registers = outer

    def _value(self, node: Any, target: str = "") -> Value:
        match node:
            case str():
                return _variable(node, self._line)
            case dict():
                return self._call(node, target)
            case ["tuple", *nodes]:
                items = list(map(self._value, nodes))
                return lambda core: [item(core) for item in items]
            case ["item", whole, index, line]:
                self._line = Line(*line) if line else self._line
                return _item(self._value(whole), self._value(index), self._line)
            case [kind, dtype, *nodes]:
                return self._operation(kind, dtype, *map(self._value, nodes))
        return lambda _: node

    def _operation(self, kind: str, name: str, left: Value, right: Value | None = None) -> Value:
        dtype = dtype_named(name)
        if kind == "Cast":
            return lambda core: cast(left(core), dtype)
        if right and kind == "And":
            return lambda core: bool(left(core) and right(core))
        if right and kind == "Or":
            return lambda core: bool(left(core) or right(core))
        if kind not in OPERATORS:
            raise lacking(f"the operator {kind}", self._line)
        function = OPERATORS[kind]
        if right is None:
            return lambda core: function(left(core))
        if dtype.kind == "float":
            return lambda core: cast(function(left(core), right(core)), dtype)
        return lambda core: function(left(core), right(core))

    def _call(self, node: Mapping[str, Any], target: str) -> Value:
        name, options = node["op"], node["options"]
        self._line = line = Line(*node["line"]) if node["line"] else self._line
        callers = [Line(*caller) for caller in node["callers"]]
        call = Call(name, line, callers, options, node["type"], _plain(target))
        self.calls.append(call)
        if name == "block.store":
            self.stored_to.add(str(node["arguments"][0]))
        if name not in OPS and name not in self._functions:
            raise lacking(f"the op {name}", line)
        run, known = OPS.get(name) or (call_function, set())
        if unknown := options.keys() - known:
            raise lacking(f"the option {min(unknown)} of {name}", line)
        arguments = list(map(self._value, node["arguments"]))

        def value(core: Core) -> Any:
            try:
                return run(core, call, *[argument(core) for argument in arguments])
            except LackedError as error:
                raise lacking(f"{error} in {name}", line) from None

        return value


def lacking(what: str, line: Line | None) -> CompareError:
    place = f", at {line}" if line else ""
    return CompareError(f"trace cannot run {what}{place}, so there is no verdict.")


def _variable(name: str, line: Line | None) -> Value:
    def value(core: Core) -> Any:
        try:
            return core.variables[name]
        except KeyError:
            raise lacking(f"a use of {_plain(name)} before it has a value", line) from None

    return value


def _assignment(name: str, value: Value) -> Step:
    def step(core: Core) -> None:
        core.variables[name] = value(core)

    return step


def _item(whole: Value, index: Value, line: Line | None) -> Value:
    call = Call("index", line)

    def item(core: Core) -> Any:
        items, at = whole(core), index(core)
        if not 0 <= at < len(items):
            core.outside(call, "S", "a list", (0, at, at + 1, len(items)))
        return items[at % len(items)]

    return item


def _plain(name: str) -> str:
    """As the source has it."""
    return _INLINED.sub("", name)
