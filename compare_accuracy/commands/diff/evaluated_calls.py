"""A traced run as a side of `diff`. Its values are in the recording, as nothing is dumped."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...compare.judgement import Judgement
from ...reference.recording import RecordedCall, Recording
from ...reference.traced_runs import recording_of
from ...tensors.sources import NamedEntries, Ready, Source


class EvaluatedCall(NamedTuple):
    recording: Recording
    number: int

    @property
    def call(self) -> RecordedCall:
        return self.recording.calls[self.number]

    def outputs(self) -> Source:
        tensors = {given.name: self.recording.tensor(given.after) for given in self.call.arguments}
        entries = {name: Ready(tensor) for name, tensor in tensors.items() if tensor is not None}
        return NamedEntries(str(self.recording.run_of(self.call)), entries)

    def differing_inputs(self, other: "EvaluatedCall | None") -> list[str]:
        if other is None:
            return []
        theirs = {given.name: given for given in other.call.arguments if not given.is_unread}
        return [
            given.name
            for given in self.call.arguments
            if given.name in theirs and not given.is_unread
            if not np.array_equal(
                self.recording.stored(given.before).view("u1"),
                other.recording.stored(theirs[given.name].before).view("u1"),
            )
        ]

    def with_parting(
        self, judgements: Sequence[Judgement], other: "EvaluatedCall | None"
    ) -> Sequence[Judgement]:
        """Each failing output gets the first op whose values the other call does not have."""
        if other is None:
            return judgements
        from ...explain.lines.rivals import fingerprints, parting_op
        from ...source.index import SourceIndex
        from ..trace.answers import suspect_op

        source = SourceIndex(self.recording.sources)
        ours, theirs = fingerprints(*self), fingerprints(*other)
        places = {given.name: place for place, given in enumerate(self.call.arguments)}

        def explained(judgement: Judgement) -> Judgement:
            if not judgement.row.failed or judgement.argument not in places:
                return judgement
            place = places[judgement.argument]
            found = parting_op(ours, theirs, place, "the other run")
            return judgement.with_row(suspect_ops=tuple(suspect_op(s, source) for s in found))

        return list(map(explained, judgements))


def evaluated_call(run: Path) -> EvaluatedCall | None:
    if (folder := recording_of(run)) is None:
        return None
    recording = Recording(folder)
    calls = enumerate(recording.calls)
    number = next((n for n, call in calls if call.run == run.name and call.program), None)
    return None if number is None else EvaluatedCall(recording, number)
