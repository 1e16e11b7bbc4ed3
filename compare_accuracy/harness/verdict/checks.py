"""Writes the checks of a test that has ended: each output's golden, and the test's verdict."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...reference.recording import CheckVerdict, Output, Value
from ...reference.replay import ReplayError
from ...reference.tape import COPIES, INPUT, KERNEL, MOVES, UNSET, Ref, Step
from ...source.lines import Site
from ...tensors.dtypes import BY_LIBRARY_NAME
from ..tape.recorder import Recorder, can_record
from .guards import Lines
from .observations import Compared, Observation
from .positions import Positions
from .rulings import Ruling, rulings


class Watched(NamedTuple):
    """An argument of a kernel call, as it was after the call."""

    kernel: object
    ref: Ref
    value: Value
    before: Ref
    is_written: bool


@dataclass
class _CheckedPart:
    """Some or all elements of an output, with their goldens."""

    ruling: Ruling
    golden: Tensor
    places: Tensor | None = None
    """In the flattened output. None for all of it, in order."""
    sources: Tensor | None = None
    """The same elements' places in the tensor that was compared."""


@dataclass
class _Assembly:
    """A test may compare an output row by row."""

    parts: list[_CheckedPart] = field(default_factory=list)
    mask: Tensor | None = None


class Checks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.watched: dict[Output, Watched] = {}
        self.checked: set[Output] = set()
        self._with_golden: set[Output] = set()
        self._rejected: set[Output] = set()
        self._accepted_calls: set[int] = set()
        self._golden_nodes: set[int] = set()

    def write(self, observations: Sequence[Observation], failed_at: Lines) -> bool:
        """Says whether the test has rejected an output."""
        assemblies: dict[tuple[Output, CheckVerdict], _Assembly] = {}
        found = rulings(observations, failed_at, self._is_golden)
        for ruling in found:
            outputs, compared = sorted(ruling.observation.outputs), ruling.observation.compared
            if ruling.verdict != "rejected" and not self._may_be_outputs(outputs):
                continue
            if compared is None or self._is_rejected_without_golden(ruling, compared):
                for output in outputs:
                    self._add(output, [ruling], self.watched[output].value, None)
            elif parts := list(self._parts(ruling, compared)):
                for output, part in parts:
                    self._gather(assemblies, output, part)
            else:
                (ours,) = self._recorder.values_of([compared.meeting.ours])
                actual = self._recorder.save(ours, is_needed=True)
                golden = self._recorder.save(
                    self._golden(compared).view(ours.shape), is_needed=True
                )
                for output in outputs:
                    self._add(output, [ruling], actual, golden, direct=False)
        for (output, _), assembly in assemblies.items():
            self._add_assembly(output, assembly)
        lost = {o for s in observations if s.compared is None for o in s.outputs} - self.checked
        lost = {output for output in lost if self.watched[output].is_written}
        self._recorder.journal.add("lost", outputs=sorted(lost))
        return any(ruling.verdict == "rejected" for ruling in found)

    def accept(self, calls: Collection[int]) -> bool:
        """Whether the test has accepted an output of each of these calls."""
        return self._accepted_calls.issuperset(calls)

    def guess(
        self, calls: Collection[int], passed: Sequence[Sequence[Any]], *, has_failed: bool
    ) -> None:
        """For an output with no golden: what was passed beside it to a function that failed, or
        else the last value of its size that leads nowhere."""
        recorder, tape = self._recorder, self._recorder.tape
        settled = self._with_golden | (self.checked - self._rejected)
        outputs = (o for o, w in self.watched.items() if w.is_written or o in self._rejected)
        open_outputs = [o for o in outputs if o.call in calls and o not in settled]
        if has_failed:  # A test stops at its first failure.
            rejected = [output for output in open_outputs if output in self._rejected]
            open_outputs = rejected or open_outputs
            open_outputs = [o for o in open_outputs if o.call == open_outputs[-1].call]
        if len(open_outputs) != 1:
            return
        watched = self.watched[output := open_outputs[0]]
        is_large = [bool(s.results) and s.results[0].ref.size > 1 for s in tape.steps]
        steps = list(itertools.compress(tape.steps, is_large))
        # What only meets an output is still the end of the reference.
        own = [step for step in steps if not recorder.flows.of(step.results[0].ref).written]
        used = {ref.node for step in steps if step.op == KERNEL for ref in step.operands}
        used |= {ref.node for step in own for ref in step.operands} | self._golden_nodes
        ends = [step for step in reversed(own) if step.results[0].ref.node not in used]
        ends = [step for step in ends if step.results[0].ref.size == watched.ref.size]
        refs = [step.results[0].ref for step in ends if self._computes(step)]
        refs = [ref for ref in refs if ref.dtype in BY_LIBRARY_NAME]
        given = set(tape.behind([watched.ref]))
        related = (ref for ref in refs if not given.isdisjoint(tape.behind([ref])))
        if ref := next(itertools.chain(self._beside(output, passed), related, refs), None):
            (values,) = recorder.values_of([ref])
            golden = recorder.save(values.reshape(watched.ref.shape), is_needed=True)
            pairs = [(watched.ref, ref, None)]
            self._write(output, "guessed", watched.value, golden, pairs, self._origin(ref))

    def _beside(self, output: Output, passed: Sequence[Sequence[Any]]) -> Iterator[Ref]:
        recorder, size = self._recorder, self.watched[output].ref.size
        for given in passed:
            known = (x for x in given if can_record(x) and recorder.node_of(x) is not None)
            refs = [recorder.ref(tensor) for tensor in known if tensor.numel() == size]
            flows = {ref: recorder.flows.of(ref) for ref in refs}
            others = [ref for ref, own in flows.items() if output not in own.written | own.unread]
            if len(refs) == 2 and len(others) == 1 and not flows[others[0]].written:
                yield others[0]

    def _computes(self, step: Step) -> bool:
        steps = self._recorder.tape.behind([step.results[0].ref], lambda s: s.name not in COPIES)
        return bool(steps[0].operands) and steps[0].op != KERNEL and steps[0].state is None

    def _may_be_outputs(self, outputs: Sequence[Output]) -> bool:
        """That an input is unchanged says nothing of a kernel that writes its outputs."""
        calls = {output.call for output in outputs}
        written = {
            o for o, watched in self.watched.items() if watched.is_written and o.call in calls
        }
        return not written or not written.isdisjoint(outputs)

    def _is_golden(self, compared: Compared, is_found_equal: bool) -> bool:
        """An output is often held against zeros, its old value, an input or a second run."""
        meeting = compared.meeting
        if rival := self._rival(compared):
            kernels = (self.watched[output].kernel for output in meeting.outputs)
            return any(kernel is not self.watched[rival].kernel for kernel in kernels)
        if compared.is_close or is_found_equal:
            return True
        calls = {output.call for output in meeting.outputs}
        given = (w.before for output, w in self.watched.items() if output.call in calls)
        is_given = self._source(meeting.theirs) in map(self._source, given)
        return not (compared.is_constant or is_given)

    def _is_rejected_without_golden(self, ruling: Ruling, compared: Compared) -> bool:
        if ruling.verdict != "rejected":
            return False
        if compared.is_by_element:  # The other tensor may be an input of a reference in Python.
            return not self._is_golden(compared, False)
        # It equals a constant, and the test wanted it not to.
        return compared.is_constant and bool(ruling.observation.is_satisfied)

    def _source(self, ref: Ref) -> int:
        """The node that it is a copy of."""
        while (step := self._recorder.tape.makers[ref.node]).name in COPIES and step.operands:
            ref = step.operands[-1]
        return ref.node

    def _rival(self, compared: Compared) -> Output | None:
        flow = self._recorder.flows.of(compared.meeting.theirs)
        return max(flow.written) if flow.written and flow.is_moved else None

    def _golden(self, compared: Compared) -> Tensor:
        return self._recorder.value(compared.golden.id).reshape(-1)

    def _parts(self, ruling: Ruling, compared: Compared) -> Iterator[tuple[Output, _CheckedPart]]:
        ours, golden = compared.meeting.ours, self._golden(compared)
        if not self._recorder.flows.of(ours).is_moved:
            return
        refs = {output: self.watched[output].ref for output in sorted(compared.meeting.outputs)}
        is_small_float = (ref.dtype.startswith(("float8", "float4")) for ref in refs.values())
        if ours.dtype in ("uint8", "int8") and any(is_small_float):
            return  # Those are its codes, and not its values.
        positions = Positions(self._recorder, refs)
        if output := positions.whole_output(ours):
            yield output, _CheckedPart(ruling, golden)
            return
        try:
            found = list(positions.of(ours))
        except (ReplayError, RuntimeError, IndexError):
            return  # As when the output's bytes are read as another dtype.
        yield from (
            (o, _CheckedPart(ruling, golden[there], here, there)) for o, there, here in found
        )

    def _gather(
        self,
        assemblies: dict[tuple[Output, CheckVerdict], _Assembly],
        output: Output,
        part: _CheckedPart,
    ) -> None:
        if part.places is None:
            self._add_assembly(output, _Assembly([part]))
            return
        key, size = (output, part.ruling.verdict), self.watched[output].ref.size
        known = assemblies.get(key)
        if known and known.mask is not None and known.mask[part.places].any():
            self._add_assembly(output, assemblies.pop(key))
        assembly = assemblies.setdefault(key, _Assembly([], torch.zeros(size, dtype=torch.bool)))
        assembly.parts.append(part)
        if assembly.mask is not None:
            assembly.mask[part.places] = True

    def _add_assembly(self, output: Output, assembly: _Assembly) -> None:
        recorder, watched = self._recorder, self.watched[output]
        golden, fields = assembly.parts[0].golden, {}
        if assembly.mask is not None:
            # What was not compared equals the output exactly.
            actual = recorder.value(watched.value.id).reshape(-1)
            is_whole = bool(assembly.mask.all())
            is_plain = actual.element_size() > 1 and (is_whole or actual.dtype == golden.dtype)
            golden = actual.to(golden.dtype if is_plain else torch.float64, copy=True)
            for part in assembly.parts:
                golden[part.places] = part.golden.to(golden.dtype)
            if not is_whole:
                mask = recorder.save(assembly.mask.view(watched.ref.shape), is_needed=True)
                fields = {"mask": mask.id, "share": float(assembly.mask.double().mean())}
        saved = recorder.save(golden.view(watched.ref.shape), is_needed=True)
        places = [
            recorder.save(torch.stack([part.places, part.sources]).int(), is_needed=True).id
            for part in assembly.parts
            if part.places is not None and part.sources is not None
        ]
        found = [part.ruling for part in assembly.parts]
        self._add(output, found, watched.value, saved, places, **fields)

    def _add(
        self,
        output: Output,
        found: Sequence[Ruling],
        actual: Value,
        golden: Value | None,
        places: Sequence[int] = (),
        **fields: Any,
    ) -> None:
        observation, verdict = found[-1]
        compared = [r.observation.compared for r in found if r.observation.compared and golden]
        pairs = [(*c.pair, places[at] if places else None) for at, c in enumerate(compared)]
        if compared:
            fields |= {
                "tolerance": compared[-1].meeting.tolerance,
                "rival": self._rival(compared[-1]),
            }
        origin = self._origin(compared[-1].meeting.theirs) if compared else None
        fields["site"] = self._recorder.journal.site_id(observation.site)
        self._write(output, verdict, actual, golden, pairs, origin, **fields)

    def _write(
        self,
        output: Output,
        verdict: CheckVerdict,
        actual: Value,
        golden: Value | None,
        pairs: Sequence[tuple[Ref, Ref, int | None]],
        origin: Site | None,
        **fields: Any,
    ) -> None:
        journal = self._recorder.journal
        self.checked.add(output)
        self._with_golden.update([output] if golden else [])
        self._rejected.update([output] if verdict == "rejected" else [])
        self._accepted_calls.update([output.call] if verdict == "accepted" else [])
        self._golden_nodes.update(theirs.node for _, theirs, _ in pairs)
        journal.add(
            "check",
            output=output,
            verdict=verdict,
            actual=actual.id,
            golden=golden and golden.id,
            pairs=pairs,
            golden_site=journal.site_id(origin),
            **fields,
        )

    def _origin(self, ref: Ref) -> Site | None:
        """The line that computes it, and not the one that casts it for the comparison."""
        while (step := self._recorder.tape.makers[ref.node]).name in MOVES and step.operands:
            ref = step.operands[-1 if step.name in COPIES else 0]
        return None if step.op in (INPUT, UNSET) else step.site
