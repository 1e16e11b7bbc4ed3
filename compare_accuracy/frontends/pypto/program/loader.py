"""Loads a kernel from the tensor graph that PyPTO compiled it to: its program.json.

The recorder adds the key `compare_accuracy`, for what PyPTO leaves out. docs/evaluator.md has it.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ....base.words import joined
from ....errors import CompareError
from ....ir.check import checked
from ....ir.graph import STORE, VIEW, Arm, Branch, Kernel, Loop, Statement
from ....ir.scalars import Scalar, apply
from .bodies import Body, line_of
from .scope import Json, ProgramScope

EXTRAS = "compare_accuracy"

_KERNEL, _LOOP = 2, 3
"""Codes of `functype`."""


class UnsupportedError(CompareError):
    """The kernel uses something that the evaluator lacks. The message names it."""


def load_program(program: Json, *, keeps_checkpoints: bool = False) -> Kernel:
    """A checkpoint is the only op that has no output."""
    loader = _Loader(program, keeps_checkpoints)
    if loader.scope.lacking:
        raise UnsupportedError(joined(loader.scope.lacking, 3))
    return checked(loader.kernel)


def load_outline(program: Json) -> Kernel:
    """A kernel to look at but not to run, as it keeps what the evaluator lacks."""
    return _Loader(program, keeps_checkpoints=False).kernel


def with_arguments_of(call: Json, program: Json) -> dict[str, Any]:
    """The program, for the tensors of a call of another one."""
    pairs = zip(call[EXTRAS]["arguments"], program[EXTRAS]["arguments"], strict=True)
    arguments = [passed | {"slot": own["slot"]} for passed, own in pairs]
    return {**program, EXTRAS: program[EXTRAS] | {"arguments": arguments}}


def entry_of(program: Json) -> Json:
    """The new front end leaves an empty one before it."""
    entries: list[Json] = [f for f in program["functions"] if f["functype"] == _KERNEL]
    return max(entries, key=lambda function: function["funcmagic"])


class _Loader:
    def __init__(self, program: Json, keeps_checkpoints: bool) -> None:
        self._keeps_checkpoints = keeps_checkpoints
        self._uncalled: dict[str, list[Json]] = {}
        for function in sorted(program["functions"], key=lambda function: function["funcmagic"]):
            self._uncalled.setdefault(str(function["hash"]), []).append(function)
        entry = entry_of(program)
        self.scope = ProgramScope(program[EXTRAS])
        if (control := program[EXTRAS].get("control")) is None:
            body = tuple(self._function(entry))
        else:
            body = tuple(self._control(control, iter(_calls(entry))))
        self.kernel = Kernel(self.scope.parameters, body)
        if any(element.id not in self.kernel.writers for element in self.scope.extracts.values()):
            self.scope.lack("a scalar from a tensor that PyPTO left out of the graph")

    def _control(self, items: Sequence[Json], calls: Iterator[Json]) -> Iterator[Statement]:
        """From 9.2.0 on, the kernel's function only lists its calls, and the extras nest them."""
        scalar = self.scope.scalar
        for item in items:
            if item["kind"] == "call":
                yield from self._called(next(calls))
            elif item["kind"] == "loop":
                self.scope.indices.add(item["index"])
                start, stop, step = map(scalar, item["range"])
                body = tuple(self._control(item["body"], calls))
                yield Loop(item["index"], start, stop, step, body, line_of(item))
            elif item["kind"] == "branch":
                condition = scalar(item["condition"])
                then, otherwise = (tuple(self._control(item[k], calls)) for k in ("then", "else"))
                for name, values in item.get("sets", {}).items():
                    self.scope.symbols[name] = apply("if", condition, *map(scalar, values))
                yield Branch((Arm(condition, then), Arm(apply("not", condition), otherwise)))
            else:
                self.scope.lack(item["kind"])

    def _function(self, function: Json) -> list[Statement]:
        calls, loop = _calls(function), function.get("dynamic")
        if not calls:
            return [*Body(self.scope, function, keeps_checkpoints=self._keeps_checkpoints).ops()]
        # Views and stores around a call only hand its slots on.
        if {op["opcode"] for op in function["operations"]} - {"CALL", VIEW, STORE}:
            self.scope.lack("ops in a function that also has loops")
        if function["functype"] != _LOOP or loop is None:
            return [statement for call in calls for statement in self._called(call)]
        self.scope.indices.add(loop["itername"])
        bodies = {call["opmagic"]: tuple(self._called(call)) for call in calls}
        body = tuple(itertools.chain(*bodies.values()))
        if paths := loop.get("paths"):
            body = (Branch(tuple(Arm(self._all_of(tests), bodies[at]) for at, tests in paths)),)
        start, stop, step = (self.scope.scalar(loop[key]) for key in ("begin", "end", "step"))
        return [Loop(loop["itername"], start, stop, step, body, line_of(function))]

    def _called(self, call: Json) -> list[Statement]:
        """Functions with one hash are called in the order in which they were made."""
        functions = self._uncalled[str(call["calleehash"])]
        return self._function(functions.pop(0) if len(functions) > 1 else functions[0])

    def _all_of(self, conditions: Sequence[tuple[Sequence[Any], bool]]) -> Scalar:
        parts = ((self.scope.scalar(code), holds) for code, holds in conditions)
        return apply("and", *(part if holds else apply("not", part) for part, holds in parts))


def _calls(function: Json) -> list[Json]:
    calls = (op for op in function["operations"] if op["opcode"] == "CALL")
    return sorted(calls, key=lambda op: op["opmagic"])
