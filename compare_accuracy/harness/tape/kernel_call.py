"""One call of a kernel: it is computed, its results are written back, and it is recorded."""

import json
import zlib
from dataclasses import asdict
from typing import Any

import torch

from ...base.facts import Fact
from ...frontends.interface import CallResult, Launch
from ...reference.recording import Output, Value
from ...reference.tape import KERNEL, Ref
from ..verdict.checks import Checks, Watched
from .flow import Flow
from .recorder import Recorder, can_record, unseen


class KernelCall:
    def __init__(self, launch: Launch) -> None:
        launch.result = CallResult()  # A captured graph launches it again.
        self._launch, self._tensors, self.result = launch, launch.tensors, launch.result
        self._before: list[tuple[Ref, Value]] = []
        self._has_finished = False

    def note_arguments(self, recorder: Recorder) -> None:
        if all(map(can_record, self._tensors)):
            refs = list(map(recorder.ref, self._tensors))
            values = map(recorder.save, self._tensors, refs)
            self._before = list(zip(refs, values, strict=True))
            self._launch.unset = [at for at, ref in enumerate(refs) if recorder.is_unset(ref)]
        recorder.journal.flush()  # PyPTO may take the process down.

    def run(self) -> None:
        with unseen():
            self._launch.compute()
        if self._launch.on_device:
            self._launch.on_device()
        else:
            with unseen(), torch.inference_mode():  # Only so can any tensor be written to.
                for place, result in self.result.outputs.items():
                    self._tensors[place].copy_(result)
        self._has_finished = True

    def record(self, recorder: Recorder, checks: Checks, number: int) -> None:
        outcome, journal = self.result, recorder.journal
        written = sorted(outcome.outputs) if self._has_finished and self._before else []
        arguments: list[dict[str, Any]] = [
            {"name": name, "before": value.id, "after": None, "device": None, "ref": ref}
            for name, (ref, value) in zip(self._launch.names, self._before, strict=False)
        ]
        refs = [ref for ref, _ in self._before]
        tensors = [self._tensors[place] for place in written]
        step = recorder.add(KERNEL, refs, {}, written=tensors, state=number)
        recorder.results[number] = []
        for place, tensor, result in zip(written, tensors, step.results, strict=True):
            seen = recorder.save(tensor, result.ref, is_needed=True)
            arguments[place]["after"] = seen.id
            if self._launch.on_device:
                ours = recorder.save(outcome.outputs[place], is_needed=True)
                arguments[place] |= {"after": ours.id, "device": seen.id}
            if (mask := outcome.undefined.get(place)) is not None:
                saved = recorder.save(torch.from_numpy(mask), is_needed=True)
                arguments[place]["undefined"] = saved.id
            recorder.results[number].append(seen)
            watched = Watched(self._launch.identity, result.ref, seen, refs[place], True)
            _watch(recorder, checks, Output(number, place), watched)
        for place, (ref, value) in enumerate(self._before if self._has_finished else ()):
            arguments[place]["unread"] = place in outcome.unread
            arguments[place]["unset"] = place in self._launch.unset
            if place not in written and recorder.node_of(self._tensors[place]) == ref.node:
                watched = Watched(self._launch.identity, ref, value, ref, False)
                _watch(recorder, checks, Output(number, place), watched, place in outcome.unread)

        for file in (*outcome.source_files, *files_named_in(outcome.refusal)):
            recorder.add_source(file)
        for text in outcome.notes:
            recorder.note(text)
        journal.add(
            "call",
            kernel=self._launch.kernel,
            run=outcome.run and str(outcome.run),
            arguments=arguments,
            finished=self._has_finished,
            program=_saved_program(recorder, outcome),
            simulated=outcome.is_simulated,
            standby=outcome.standby,
            chip=outcome.chip,
            faults=outcome.faults,
            refusal=outcome.refusal,
            stale=outcome.stale,
            doubt=outcome.doubt,
        )
        if outcome.passes:
            journal.add("passes", call=number, **asdict(outcome.passes))
        journal.flush()


def files_named_in(refusal: Fact | None) -> list[str]:
    places = [refusal["place"], *(t["place"] for t in refusal["tilings"])] if refusal else []
    return [place[0] for place in places if place]


def _saved_program(recorder: Recorder, outcome: CallResult) -> int | None:
    if outcome.program is None:
        return None
    content = bytearray(zlib.compress(json.dumps(outcome.program).encode(), 1))
    return recorder.save(torch.frombuffer(content, dtype=torch.uint8), is_needed=True).id


def _watch(
    recorder: Recorder, checks: Checks, output: Output, watched: Watched, is_unread: bool = False
) -> None:
    flows = recorder.flows
    checks.watched[output] = watched

    def others(outputs: frozenset[Output]) -> frozenset[Output]:
        """It takes the place of earlier calls' arguments in just the same memory."""
        place = watched.ref.offset, watched.ref.size
        refs = ((known, checks.watched[known].ref) for known in outputs)
        return frozenset(o for o, ref in refs if (ref.offset, ref.size) != place)

    old = flows.get(watched.ref.node) or flows.of(watched.before)
    if watched.is_written:
        flows[watched.ref.node] = Flow(
            others(old.written if old.is_moved else frozenset()) | {output}
        )
    elif not old.written:  # An output of an earlier call stays one when a later call reads it.
        flows[watched.ref.node] = (
            Flow(unread=others(old.unread) | {output})
            if is_unread
            else Flow(read=others(old.read) | {output})
        )
