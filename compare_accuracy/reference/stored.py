"""The reference of a recording of version 1, which saved every value."""

import math
from collections.abc import Collection, Iterable

from ..base.walk import upstream
from ..files.recording import Recording
from .values import Known, Reference, Visitor


class StoredReference(Reference):
    def __init__(
        self, recording: Recording, goldens: Iterable[int], given: Collection[int]
    ) -> None:
        self._recording = recording
        self._events = {e["id"]: e for e in recording.events if e["kind"] == "value"}

        def inputs(number: int) -> list[int]:
            return list(self._events[number]["inputs"])

        prepared = set(upstream(given, inputs))
        super().__init__(map(self._known, sorted(upstream(goldens, inputs, prepared.__contains__))))

    def _known(self, number: int) -> Known:
        event, value = self._events[number], self._recording.values[number]
        return Known(
            number,
            event["op"],
            self._recording.sites.get(event["site"]),
            tuple(event["inputs"]),
            value.dtype,
            math.prod(value.shape),
            tuple(map(float, event.get("scalars", ()))),
            bool(event.get("inner")),
        )

    def visit(self, visitor: Visitor) -> None:
        for known in filter(self.is_worth_searching, self.values.values()):
            value = self._recording.values[known.id]
            if known.op != "golden" and (tensor := self._recording.tensor(value)):
                order = sorted(range(len(value.shape)), key=lambda axis: -value.strides[axis])
                visitor(known, tensor.values().transpose(order))
