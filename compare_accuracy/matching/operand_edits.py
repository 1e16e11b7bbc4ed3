"""The slips that people make in what an op is given, each as the edit that would undo it."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ..base.words import number
from ..dumps.listing import Line
from ..dumps.opcodes import COMPOSITES, MOVERS, STORE, VIEW
from ..dumps.semantics import (
    ARITHMETIC,
    BINARY,
    FILL,
    UNARY,
    WIDE,
    Operation,
    compute,
)
from ..tensors.dtypes import Array
from . import oddness
from .naming import Names
from .program import Site, Step
from .replay import Changed, Edit, Knob, Replayer

_OFTEN_FORGOTTEN = ("NEG", "ABS", "RELU", "EXP", "SQRT", "RECIPROCAL")
_MAX_OTHER_VALUES = 32


class _Other(NamedTuple):
    """A value that an op could have been given."""

    name: str
    at: Callable[[Step], Step | None]
    example: Step


class OperandEditor:
    def __init__(self, replayer: Replayer, names: Names) -> None:
        self._replayer, self._program, self._names = replayer, replayer.program, names
        self._users: dict[object, set[Site | None]] = {}
        for user in (step for step in self._program.steps if step.op):
            for parent in user.inputs():
                self._users.setdefault(parent.site or parent, set()).add(user.site)

    def is_unused(self, step: Step) -> bool:
        """A value that is computed or passed in for nothing was likely meant for something."""
        return (step.site or step) not in self._users

    def _oddness(self, step: Step, parent: Step, given: Step | None, *, is_replaced: bool) -> int:
        extra = oddness.USES_THE_UNUSED if given and self.is_unused(given) else 0
        is_only_use = self._users.get(parent.site or parent) == {step.site}
        if is_replaced and is_only_use and parent.opcode != FILL:
            extra += oddness.LEAVES_UNUSED
        if parent.line == step.line and step.line and parent.computes and parent.opcode != FILL:
            extra += (
                oddness.INSIDE_A_COMPOSITE
                if self._has_a_composite(step.line)
                else oddness.INSIDE_A_LINE
            )
        return extra

    def _is_named_at(self, value: Step, user: Step) -> bool:
        source = self._program.source.at(user.line).source if user.line else None
        return self._names.variable(value) in re.findall(r"\w+", source or "")

    def _can_name(self, user: Step, value: Step) -> bool:
        """Whether both lie in one function. A helper's local is out of its caller's reach."""
        if user.line is None or value.line is None:
            return user.line is not None
        function_at = self._program.source.syntax(user.line.file).function_at
        is_same_file = user.line.file == value.line.file
        return is_same_file and function_at(user.line.number) is function_at(value.line.number)

    def _has_a_composite(self, line: Line) -> bool:
        return any(self._program.calls(line, name) for name in COMPOSITES)

    def additions(
        self, step: Step, scope: Collection[Step], wanted: Callable[[Step], bool] | None
    ) -> Iterator[Edit | Knob]:
        """Of a step that was left out just before this one: with a wanted value, or with any."""
        if step.opcode != STORE and (step.opcode in MOVERS or not self._replayer.operation(step)):
            return
        for place, parent in enumerate(step.parents):
            if parent.dtype.kind != "bool" and parent not in step.parents[:place]:
                yield from self._steps_before(step, scope, place, wanted)

    def _with_operands(
        self,
        step: Step,
        scope: Collection[Step],
        places: Sequence[int],
        new: Callable[[Step, Array, Changed], Array | None],
        words: str,
    ) -> Edit:
        def apply(at: Step, changed: Changed) -> Array | None:
            operands = self._replayer.operands(at, changed)
            if (values := new(at, operands[places[0]], changed)) is None:
                return None
            given = [values if place in places else old for place, old in enumerate(operands)]
            return self._replayer.evaluate(at, changed, operands=given)

        return Edit(step, scope, apply, words)

    def replacements(self, step: Step, scope: Collection[Step]) -> Iterator[Edit]:
        if step.opcode != STORE and (step.opcode == VIEW or not self._replayer.operation(step)):
            return
        groups = [[place] for place in range(len(step.parents))]
        if len(set(step.parents)) < len(step.parents):
            groups.append(list(range(len(step.parents))))
        for places, other in itertools.product(groups, self._others(step)):
            parent = step.parents[places[0]]
            is_alike = (
                _can_broadcast(other.example, step)
                if step.opcode in BINARY
                else other.example.shape == parent.shape
            )
            if is_alike and other.example is not parent:

                def new(
                    at: Step, old: Array, changed: Changed, other: _Other = other
                ) -> Array | None:
                    return (
                        self._replayer.values(source, changed) if (source := other.at(at)) else None
                    )

                words = f"{other.name} in place of {self._names.as_operand(parent, step)}"
                extra = oddness.OTHER_OPERAND + self._oddness(
                    step,
                    parent,
                    other.example,
                    is_replaced=len(places) == step.parents.count(parent),
                )
                yield self._with_operands(step, scope, places, new, words)._replace(oddness=extra)

    def _steps_before(
        self, step: Step, scope: Collection[Step], place: int, wanted: Callable[[Step], bool] | None
    ) -> Iterator[Edit | Knob]:
        parent = step.parents[place]
        name = self._names.as_operand(parent, step)
        places = [at for at, other in enumerate(step.parents) if other is parent]

        def through(
            opcode: str, words: str, scalar: float = 0.0, other: _Other | None = None
        ) -> Edit:
            operation = Operation(opcode, WIDE, (), scalar)

            def new(at: Step, old: Array, changed: Changed) -> Array | None:
                if other is None:
                    return compute(operation, [old])
                source = other.at(at)
                return (
                    compute(operation, [old, self._replayer.values(source, changed)])
                    if source
                    else None
                )

            extra = self._oddness(step, parent, other.example if other else None, is_replaced=False)
            edit = self._with_operands(step, scope, places, new, f"{words} in place of {name}")
            if other and not self._can_name(step, other.example):
                if self._can_name(parent, other.example):
                    return edit._replace(oddness=oddness.ADDED_STEP + extra, blamed=parent)
                extra += oddness.OUT_OF_REACH
            # Unless it is stored under another name: then the step is missing where it got that.
            is_stored = step.opcode == STORE and parent.computes and self._is_named_at(parent, step)
            return edit._replace(
                oddness=oddness.ADDED_STEP + extra, blamed=parent if is_stored else step
            )

        for other, opcode in itertools.product(self._others(step), ARITHMETIC):
            if (
                _can_broadcast(other.example, parent)
                and other.example.dtype.kind == parent.dtype.kind
                and (wanted(other.example) if wanted else not self.is_unused(other.example))
            ):
                yield through(opcode, f"{name} {BINARY[opcode][0]} {other.name}", other=other)
        if wanted is None:
            yield from (
                through(opcode, f"{UNARY[opcode][0]}({name})") for opcode in _OFTEN_FORGOTTEN
            )
            yield Knob(lambda c: through("MULS", f"{name} * {number(c, 5)}", c), 1.0, False)
            yield Knob(lambda c: through("ADDS", f"{name} + {number(c, 5)}", c), 0.0, False)

    def _others(self, step: Step) -> list[_Other]:
        """The values that have a name in the source, the most recent first; and the arguments."""
        others = []
        for site in self._names.named_sites(step.call):
            if example := self._program.latest(site, step) or self._later_example(site, step):
                name = self._names.as_operand(example, step)
                others.append(_Other(name, partial(self._program.latest, site), example))
        others.sort(key=lambda other: abs(step.id - other.example.id))
        arguments = (
            argument
            for argument in self._program.arguments
            if argument.call == step.call and argument.value
        )
        return others[:_MAX_OTHER_VALUES] + [
            _Other(self._names.of(a), partial(_always, a), a) for a in arguments
        ]

    def _later_example(self, site: Site, step: Step) -> Step | None:
        """In a loop's first iteration there is no earlier value yet."""
        steps = self._program.by_site[step.site] if step.site else []
        return self._program.latest(site, steps[-1]) if steps else None


def _always(value: Step, at: Step) -> Step:
    return value


def _can_broadcast(operand: Step, into: Step) -> bool:
    pairs = zip(operand.shape[::-1], into.shape[::-1], strict=False)
    return len(operand.shape) <= len(into.shape) and all(n in (1, length) for n, length in pairs)
