"""Chooses the golden of each of a traced kernel's outputs. It is never the value that fits best."""

from functools import cached_property
from typing import NamedTuple

from ..files.recording import Argument, Call, Recording, Value
from .reference import COPIES, ancestors, copied_from


class Output(NamedTuple):
    call: int
    argument: Argument
    golden: Value | None
    is_guessed: bool = False
    """Whether it is only the reference's final value of that size, which nothing compares."""
    is_trivial: bool = False
    share: float = 1.0
    feeds_a_call: bool = False


def outputs_of(recording: Recording) -> list[Output]:
    read_later = {
        source.id
        for call in recording.calls
        for argument in call.arguments
        if argument.before is not None and recording.values[argument.before].from_kernel
        for source in copied_from(recording, recording.values[argument.before])
    }
    outputs = [
        _compared(recording, number, argument)._replace(feeds_a_call=argument.after in read_later)
        for number, call in enumerate(recording.calls)
        for argument in call.arguments
        if call.has_finished
        and call.ending != "skipped"
        and (argument.after is not None or argument.comparisons)
    ]
    finals = _FinalValues(recording, outputs)
    return [output if output.golden else finals.guess(output) for output in outputs]


def _compared(recording: Recording, call: int, argument: Argument) -> Output:
    comparisons = argument.comparisons
    if recording.calls[call].ending == "assertion":
        comparisons = comparisons[::-1]  # The one that failed is the last.
    best = max(comparisons, key=lambda c: (not c.is_trivial, c.strength, c.share), default=None)
    if best is None:
        return Output(call, argument, None)
    return Output(call, argument, recording.values[best.golden], False, best.is_trivial, best.share)


class _FinalValues:
    def __init__(self, recording: Recording, outputs: list[Output]) -> None:
        self._recording, self._outputs = recording, outputs

    def guess(self, output: Output) -> Output:
        recording, call = self._recording, self._recording.calls[output.call]
        size = self._size(output)
        siblings = [other for other in self._outputs if other.call == output.call]
        is_one_compared = any(other.golden for other in siblings)
        is_checked_otherwise = call.ending == "ok" and is_one_compared
        has_twin = sum(not other.golden and self._size(other) == size for other in siblings) > 1
        # A script that broke off may not have come to the end of its reference.
        if call.ending == "error" or output.feeds_a_call or is_checked_otherwise or has_twin:
            return output

        computed = self._computed_from(call)
        finals = [value for value in self._by_size.get(size, ()) if value.id in computed]
        if is_one_compared:
            finals = [value for value in finals if value.id not in self._used_in_checks]
            if len(finals) > 1:
                return output
        if len(finals) > 1 and len(recording.calls) > 1:
            edges = [0, *(c.first_later_value for c in recording.calls), len(recording.values)]
            finals = [v for v in finals if edges[output.call] <= v.id < edges[output.call + 2]]
            if len(finals) > 1:
                return output
        return output._replace(golden=finals[-1], is_guessed=True) if finals else output

    def _size(self, output: Output) -> int:
        number = output.argument.before if output.argument.after is None else output.argument.after
        return 0 if number is None else self._recording.values[number].size

    def _computed_from(self, call: Call) -> set[int]:
        """The values that do more than copy what the call was given."""
        recording = self._recording
        given = [recording.values[a.before] for a in call.arguments if a.before is not None]
        reached = {source.id for value in given for source in copied_from(recording, value)}
        if any(value.from_kernel for value in given):
            reached |= {
                a.before for c in recording.calls for a in c.arguments if a.before is not None
            }
        computed: set[int] = set()
        for value in recording.values[min(reached, default=0) :]:
            if not reached.isdisjoint(value.inputs):
                reached.add(value.id)
                if value.op not in COPIES or not computed.isdisjoint(value.inputs):
                    computed.add(value.id)
        return computed

    @cached_property
    def _used_in_checks(self) -> set[int]:
        """Such as the tolerance for each element of another output."""
        return {n for value in self._recording.values if value.from_kernel for n in value.inputs}

    @cached_property
    def _by_size(self) -> dict[int, list[Value]]:
        """The values from which nothing else is computed, and that are no golden or input yet."""
        recording = self._recording
        given = [a.before for c in recording.calls for a in c.arguments if a.before is not None]
        taken = ancestors(recording, [*given, *(o.golden.id for o in self._outputs if o.golden)])
        # A maximum that is only printed does not make its source an intermediate.
        used = {n for v in recording.values if not v.from_kernel and v.size > 1 for n in v.inputs}
        by_size: dict[int, list[Value]] = {}
        for value in recording.values:
            is_final = value.id not in used and value.id not in taken and value.op != "golden"
            if (
                is_final
                and not value.from_kernel
                and not value.is_inner
                and value.start is not None
            ):
                by_size.setdefault(value.size, []).append(value)
        return by_size
