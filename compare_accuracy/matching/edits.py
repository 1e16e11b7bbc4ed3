"""The slips that people make in one op, each as the edit that would undo it."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.words import number
from ..dumps.listing import Line
from ..dumps.opcodes import CAST, COMPOSITES, MATMUL, MOVERS, STORE, TRANSPOSES, VIEW
from ..dumps.semantics import (
    BINARY,
    CAST_MODES,
    FILL,
    REDUCTIONS,
    TOP_K,
    UNARY,
    WIDE,
    WITH_SCALAR,
    Operation,
    compute,
)
from ..tensors.dtypes import Array
from .naming import Names
from .program import Site, Step
from .replay import Changed, Edit, Replayer

_ARITHMETIC = ("MUL", "ADD", "SUB", "DIV")
_OFTEN_FORGOTTEN = ("NEG", "ABS", "RELU", "EXP", "SQRT", "RECIPROCAL")
_MAX_OTHER_VALUES = 32

# An edit's oddness is the sum of these. That of a wrong operator, constant, axis or flag is 0.
_OTHER_OPERAND, _ADDED_STEP, _REMOVED_STEP = 1, 2, 3
_OUT_OF_REACH, _OTHER_KIND_OF_OPERATOR = 2, 4
_USES_THE_UNUSED, _LEAVES_UNUSED = -2, 2
_INSIDE_A_LINE, _INSIDE_A_COMPOSITE = 1, 3


class Knob(NamedTuple):
    """Edits that differ only in a constant."""

    edit_with: Callable[[float], Edit]
    start: float
    is_in_the_source: bool


class _Other(NamedTuple):
    """A value that an op could have been given."""

    name: str
    at: Callable[[Step], Step | None]
    example: Step


class Editor:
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
        oddness = _USES_THE_UNUSED if given and self.is_unused(given) else 0
        is_only_use = self._users.get(parent.site or parent) == {step.site}
        if is_replaced and is_only_use and parent.opcode != FILL:
            oddness += _LEAVES_UNUSED
        if parent.line == step.line and step.line and parent.computes and parent.opcode != FILL:
            oddness += _INSIDE_A_COMPOSITE if self._composite_at(step.line) else _INSIDE_A_LINE
        return oddness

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

    def _composite_at(self, line: Line) -> str | None:
        return next((name for name in COMPOSITES if self._calls(line, name)), None)

    def _calls(self, line: Line, name: str) -> bool:
        return line.number in self._program.source.syntax(line.file).library_calls_of(name)

    def changes(self, step: Step, scope: Collection[Step]) -> Iterator[Edit | Knob]:
        """Of what is written."""
        operation = self._replayer.operation(step) if step.opcode not in (VIEW, STORE) else None
        if operation:
            yield from self._other_operations(step, scope, operation)
        if operation or step.opcode == STORE:
            yield from self._other_operands(step, scope)

    def additions(
        self, step: Step, scope: Collection[Step], *, of_the_unused: bool
    ) -> Iterator[Edit | Knob]:
        """Of a step that was left out just before this one: with an unused value, or any other."""
        if step.opcode != STORE and (step.opcode in MOVERS or not self._replayer.operation(step)):
            return
        for place, parent in enumerate(step.parents):
            if parent.dtype.kind != "bool" and parent not in step.parents[:place]:
                yield from self._steps_before(step, scope, place, of_the_unused)

    def _with(self, step: Step, scope: Collection[Step], words: str, **fields: Any) -> Edit:
        def apply(at: Step, changed: Changed) -> Array | None:
            operation = self._replayer.operation(at)
            return (
                self._replayer.evaluate(at, changed, operation._replace(**fields))
                if operation
                else None
            )

        composite = self._composite_at(step.line) if step.line else None
        return Edit(step, scope, apply, f"{words} inside pypto.{composite}" if composite else words)

    def _other_operations(
        self, step: Step, scope: Collection[Step], operation: Operation
    ) -> Iterator[Edit | Knob]:
        opcode = operation.opcode

        def edit(words: str, **fields: Any) -> Edit:
            return self._with(step, scope, words, **fields)

        if opcode in WITH_SCALAR or opcode == FILL:
            yield Knob(
                lambda c: edit(
                    f"{number(c, 5)} in place of {number(operation.scalar, 5)}", scalar=c
                ),
                operation.scalar,
                True,
            )
        if opcode == "SQRT" and step.line and self._calls(step.line, "rsqrt"):
            # PyPTO's rsqrt divides ones by the root.
            yield edit("sqrt in place of rsqrt", opcode="RSQRT")
        for family in (BINARY, UNARY, REDUCTIONS):
            for other in family if opcode in family else ():
                if other != opcode:
                    swap = edit(f"{family[other][0]} in place of {family[opcode][0]}", opcode=other)
                    is_alike = (other in _ARITHMETIC) == (opcode in _ARITHMETIC)
                    yield swap if is_alike else swap._replace(oddness=_OTHER_KIND_OF_OPERATOR)
        for other in WITH_SCALAR if opcode in WITH_SCALAR else ():
            if other != opcode:
                signs = [BINARY[WITH_SCALAR[name]][0] for name in (other, opcode)]
                yield edit(f"{signs[0]} in place of {signs[1]}", opcode=other)
        if opcode in ("SUBS", "DIVS"):
            yield edit("the operands swapped", is_flipped=not operation.is_flipped)
        if opcode == TOP_K:
            which = "largest" if operation.is_flipped else "smallest"
            yield edit(f"the {which} taken", is_flipped=not operation.is_flipped)
        if opcode in REDUCTIONS:
            for axis in set(range(len(step.shape))) - {operation.axis % len(step.shape)}:
                words = f"axis {axis} reduced in place of axis {operation.axis}"
                yield edit(words, axis=axis)
                # A softmax reduces twice.
                twins = {
                    s for s in self._program.steps if s.line == step.line and s.opcode in REDUCTIONS
                }
                if len(twins) > len(scope):
                    yield self._with(step, twins, words, axis=axis)
        if opcode == MATMUL:
            for flags in itertools.product((False, True), repeat=2):
                pairs = zip("ab", flags, operation.transposed, strict=True)
                if words := " and ".join(
                    f"{side}_trans={new}" for side, new, old in pairs if new != old
                ):
                    yield edit(words, transposed=flags)
        if opcode == CAST and step.computes:
            for mode in CAST_MODES.keys() - {operation.mode}:
                yield edit(CAST_MODES[mode][0], mode=mode)
            if operation.wraps:
                yield edit("saturation in place of wrapping around", wraps=False)
        if step.dtype.kind == "float" and step.dtype.bits < WIDE.bits and opcode not in MOVERS:
            yield edit(
                f"the result of {opcode} kept in fp32, not rounded to {step.dtype.name}", dtype=WIDE
            )
        yield from self._rearrangements(step, scope)

    def _rearrangements(self, step: Step, scope: Collection[Step]) -> Iterator[Edit]:
        replayer = self._replayer
        if step.opcode in ("SUB", "DIV", MATMUL):

            def swapped(at: Step, changed: Changed) -> Array:
                return replayer.evaluate(at, changed, operands=replayer.operands(at, changed)[::-1])

            yield Edit(step, scope, swapped, "the operands swapped")
        if step.opcode in BINARY or step.opcode in UNARY or step.opcode in TRANSPOSES:
            for place, parent in enumerate(step.parents):
                words = (
                    f"just {self._names.as_operand(parent, step)} in place of this {step.opcode}"
                )
                yield Edit(
                    step,
                    scope,
                    partial(self._just_operand, place),
                    words,
                    _REMOVED_STEP,
                )

    def _just_operand(self, place: int, step: Step, changed: Changed) -> Array:
        return self._replayer.values(step.parents[place], changed)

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

    def _other_operands(self, step: Step, scope: Collection[Step]) -> Iterator[Edit]:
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
                oddness = _OTHER_OPERAND + self._oddness(
                    step,
                    parent,
                    other.example,
                    is_replaced=len(places) == step.parents.count(parent),
                )
                yield self._with_operands(step, scope, places, new, words)._replace(oddness=oddness)

    def _steps_before(
        self, step: Step, scope: Collection[Step], place: int, of_the_unused: bool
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

            oddness = self._oddness(
                step, parent, other.example if other else None, is_replaced=False
            )
            edit = self._with_operands(step, scope, places, new, f"{words} in place of {name}")
            if other and not self._can_name(step, other.example):
                if self._can_name(parent, other.example):
                    return edit._replace(oddness=_ADDED_STEP + oddness, blamed=parent)
                oddness += _OUT_OF_REACH
            # Unless it is stored under another name: then the step is missing where it got that.
            is_stored = step.opcode == STORE and parent.computes and self._is_named_at(parent, step)
            return edit._replace(
                oddness=_ADDED_STEP + oddness, blamed=parent if is_stored else step
            )

        for other, opcode in itertools.product(self._others(step), _ARITHMETIC):
            if (
                _can_broadcast(other.example, parent)
                and other.example.dtype.kind == parent.dtype.kind
                and self.is_unused(other.example) == of_the_unused
            ):
                yield through(opcode, f"{name} {BINARY[opcode][0]} {other.name}", other=other)
        if not of_the_unused:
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

    def carried(self, source: Step, users: Sequence[Step]) -> Iterator[Edit]:
        """Of which value one iteration hands to the next. That line leaves no op of its own."""

        def is_handed_over(parent: Step, user: Step) -> bool:
            return parent.site == source.site and parent.frame != user.frame

        steps = (step for step in self._program.steps if step.opcode != VIEW and step.op)
        scope = {step for step in steps if any(is_handed_over(p, step) for p in step.parents)}

        def so_far(last: Step | None, changed: Changed) -> Array:
            tiles = []
            while last and last.site:
                tiles.append(self._replayer.values(last, changed))
                last = self._program.latest(last.site, last)
            self._replayer.cost += len(tiles)
            return np.asarray(np.sum(tiles, axis=0))

        def accumulated(at: Step, changed: Changed) -> Array:
            operands = [
                (so_far if is_handed_over(p, at) else self._replayer.values)(p, changed)
                for p in at.parents
            ]
            return self._replayer.evaluate(at, changed, operands=operands)

        words = f"{self._names.of(source)} added to what was handed on before"
        yield Edit(users[0], scope, accumulated, words, _ADDED_STEP, handed_on=source)

        for site in self._names.named_sites(source.call):
            by_frame = {step.frame: step for step in self._program.by_site[site]}
            example = by_frame.get(source.frame) or self._program.by_site[site][-1]
            if site == source.site or example.shape != source.shape:
                continue

            def apply(at: Step, changed: Changed, by_frame: dict[int, Step] = by_frame) -> Array:
                parents = (
                    by_frame.get(p.frame, p) if is_handed_over(p, at) else p for p in at.parents
                )
                operands = [self._replayer.values(parent, changed) for parent in parents]
                return self._replayer.evaluate(at, changed, operands=operands)

            words = f"{self._names.of(example)} handed on in place of {self._names.of(source)}"
            yield Edit(users[0], scope, apply, words, _OTHER_OPERAND, handed_on=source)


def _always(value: Step, at: Step) -> Step:
    return value


def _can_broadcast(operand: Step, into: Step) -> bool:
    pairs = zip(operand.shape[::-1], into.shape[::-1], strict=False)
    return len(operand.shape) <= len(into.shape) and all(n in (1, length) for n, length in pairs)
