"""Notes each time that something computed from an output becomes a bool, a number or a text.

To tell whether a bool says "right" or "wrong", the steps since the meeting are evaluated again
with the golden in place of the output. What that gives is what the test wants to see.
"""

import ast
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...compare.closeness import are_alike, error_between
from ...reference.recording import Output, Value
from ...reference.replay import ReplayError, Variant
from ...reference.tape import COPIES, KERNEL, Ref
from ...source.frames import current_site
from ...source.lines import Site
from ...tensors.dtypes import BY_LIBRARY_NAME
from ..tape.flow import Intent, Meeting, is_exact, tolerance_of
from ..tape.recorder import Recorder, can_record
from .bounds import decisions_ahead
from .guards import (
    Guards,
    Lines,
    Wait,
    asserts_a_difference,
    asserts_values,
    guards_at,
    running_lines,
    wait_at,
)
from .words import Saying

_SAMPLE_BITS = 16
_TESTS_FOR_NAN = ("isnan", "isinf", "isfinite", "ne", "eq")


@dataclass
class Compared:
    """Two tensors that met, with what their values show."""

    meeting: Meeting
    golden: Value
    is_alike: bool
    """Whether they have more than their size in common."""
    is_close: bool
    """By the default tolerance of the output's dtype."""
    is_constant: bool
    error: float
    """Relative to the golden's norm."""
    is_by_element: bool = False
    """Whether they met out of our sight, in Python code that read the elements of both."""

    @property
    def pair(self) -> tuple[Ref, Ref]:
        return self.meeting.ours, self.meeting.theirs


@dataclass
class Observation:
    outputs: frozenset[Output]
    compared: Compared | None
    """None for a check with no golden, such as that nothing is NaN."""
    is_satisfied: bool | None
    """None if it came to no decision that we can see."""
    guards: Guards
    site: Site | None
    is_measured: bool = False
    """Whether it rests on a distance from something, be that only a number."""
    is_exact: bool = False
    """Whether only floats that are equal bit for bit satisfy it."""
    is_worded: bool = False
    """Whether `is_satisfied` is read from the words that it made the test print."""
    is_passed: bool = False
    """Whether the test went on to print PASS."""
    is_called_a_failure: bool = False
    """Whether the test went on to print FAIL, and that can be about it."""
    wait: Wait | None = None


class _Reading(NamedTuple):
    """Of a tensor's elements, one by one."""

    ref: Ref
    guards: Guards


class Observations:
    def __init__(self, recorder: Recorder, go_on: Callable[[frozenset[Output]], bool]) -> None:
        """`go_on` is called before a check of these outputs fails. If true, it must pass."""
        self._recorder, self._go_on = recorder, go_on
        self.open: list[Observation] = []
        """Since the last test ended."""
        self.complaints: list[Saying] = []
        """What the test has said of failures since then."""
        self._compared: dict[tuple[Ref, Ref], Compared | None] = {}
        self._readings: set[_Reading] = set()
        self._unpaired: dict[int, _Reading] = {}
        """The last of each size."""
        self._summed_up = range(0)
        """The places of the open observations that the last PASS or FAIL was about."""

    def of_test(
        self,
        name: str,
        sides: Sequence[Any],
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        outcome: bool,
        *,
        is_asserted: bool = False,
    ) -> bool:
        """Of a function that says whether two tensors agree. Gives the outcome to go on with."""
        recorder, observed = self._recorder, []
        with recorder.aside():
            if all(map(can_record, sides)) and any(map(recorder.is_from_kernel, sides)):
                refs = [recorder.ref(side) for side in sides]
                tolerance = tolerance_of(name, arguments, dict(options))
                meetings = recorder.flows.meetings(name, refs, tolerance)
                observed = self._add(refs, meetings, [bool(outcome)] * len(meetings), is_asserted)
                for observation in observed:
                    observation.is_measured = True
        return True if not outcome and self._goes_on(observed) else outcome

    def of_number(self, tensor: Tensor, result: Any, *, is_from_torch: bool = True) -> Any:
        """Gives the result to go on with."""
        recorder, observed, ideal = self._recorder, [], None
        with recorder.aside():
            caller = _caller()
            is_torchs_message = caller.f_globals.get("__name__", "").startswith("torch.testing")
            if not recorder.is_from_kernel(tensor) or (
                is_torchs_message and not isinstance(result, bool)
            ):
                return result
            ref = recorder.ref(tensor)
            meetings = self._meetings_of(ref)
            verdicts: list[bool | None] = [None] * len(meetings)
            if isinstance(result, bool) and meetings:
                ideal = self._ideal(ref, meetings)
                verdicts = self._verdicts(ref, meetings, result, ideal)
            observed = self._add([ref], meetings, verdicts)
            for observation in observed:
                observation.wait = wait_at(sys._getframe())
                observation.is_exact |= is_exact(recorder.tape.makers[ref.node])
            if isinstance(result, bool) and not meetings and self._rejects_nan(ref, result):
                observed = [replace(s, is_satisfied=False) for s in observed]
                ideal = not result
            elif type(result) in (int, float) and meetings:
                find_ideal = cache(lambda: self._ideal(ref, meetings))
                decided = self._decided(observed, caller, result, find_ideal, is_from_torch)
                observed = [s for s in decided if s.guards.can_end_the_test] or observed
                ideal = find_ideal() if any(map(_may_end_the_test, observed)) else None
        return type(result)(ideal) if ideal is not None and self._goes_on(observed) else result

    def of_golden(self, output: Output, ours: Ref, golden: Tensor) -> None:
        """That was given to PyPTO's own check."""
        theirs = self._recorder.ref(golden)
        meeting = Meeting(ours, theirs, frozenset([output]), Intent.COMPARISON)
        self.open.append(Observation(meeting.outputs, self._compare(meeting), None, Guards(), None))

    def of_elements(self, tensor: Tensor) -> None:
        """Python code reads them. Two tensors that steer the same statement are being compared."""
        with self._recorder.aside():
            reading = _Reading(self._recorder.ref(tensor), guards_at(sys._getframe()))
            if reading in self._readings:
                return
            self._readings.add(reading)
            if meetings := self._meetings_of(reading.ref):  # As a list of the wrong rows does.
                self._add([reading.ref], meetings, [None] * len(meetings))
                return
            earlier = self._unpaired.pop(reading.ref.size, None)
            is_measured = asserts_values(reading.guards)
            if not (earlier and self._pair_readings(earlier, reading)):
                self._unpaired[reading.ref.size] = reading
            elif not is_measured:
                return
            for observation in self._add([reading.ref], [], []):
                observation.is_measured |= is_measured

    def of_saying(self, saying: Saying) -> None:
        lines = running_lines(sys._getframe())
        if not saying.is_pass:
            self.complaints.append(saying)
        if saying.is_plain:
            if len(self.open) > self._summed_up.stop:
                self._summed_up = range(self._summed_up.stop, len(self.open))
            about = self.open[self._summed_up.start : self._summed_up.stop]
            if saying.is_pass:
                for observation in about:
                    observation.is_passed = True
            else:
                tied = [s for s in about if _is_tied(s, lines)]
                untied = [s for s in _latest(about) if not s.guards.can_end_the_test]
                apart = [s for s in untied if _is_unsatisfied_or_apart(s)]
                for observation in _culprits(tied) or _culprits(apart):
                    observation.is_called_a_failure = True
            return
        steering = [s for s in self.open if _is_tied(s, lines)]
        alike = (s for s in _latest(steering) if s.compared and s.compared.is_alike)
        self.open += [
            replace(s, is_satisfied=saying.is_pass, guards=Guards(), is_worded=True)
            for s in (alike if saying.is_pass else _culprits(steering))
        ]

    def close(self) -> list[Observation]:
        closed, self.open, self.complaints = self.open, [], []
        self._compared, self._summed_up = {}, range(0)
        self._readings, self._unpaired = set(), {}
        return closed

    def _pair_readings(self, first: _Reading, second: _Reading) -> bool:
        ending = first.guards.ending & second.guards.ending
        steered = first.guards.steered & second.guards.steered
        flows = self._recorder.flows
        meeting = flows.meeting(first.ref, second.ref, Intent.MAGNITUDE, is_test=False)
        if not (meeting and (ending or steered)) or flows.of(meeting.ours).meetings:
            return False
        if compared := self._compare(meeting):
            guards = second.guards._replace(ending=ending, steered=steered)
            compared = replace(compared, is_by_element=True)
            self.open.append(Observation(meeting.outputs, compared, None, guards, current_site()))
        return compared is not None

    def _goes_on(self, observed: Sequence[Observation]) -> bool:
        failing = [observation for observation in observed if _may_end_the_test(observation)]
        return bool(failing) and self._go_on(frozenset().union(*(s.outputs for s in failing)))

    def _add(
        self,
        refs: Sequence[Ref],
        meetings: Sequence[Meeting],
        verdicts: Sequence[bool | None],
        is_asserted: bool = False,
    ) -> list[Observation]:
        guards, site = guards_at(sys._getframe(), is_asserted=is_asserted), current_site()
        observed = []
        for meeting, verdict in zip(meetings, verdicts, strict=True):
            if compared := self._compare(meeting):
                compared = replace(compared, meeting=meeting)
                observed.append(Observation(meeting.outputs, compared, verdict, guards, site))
                observed[-1].is_exact = (
                    meeting.tolerance == (0, 0) and "float" in meeting.ours.dtype
                )
        flows = [self._recorder.flows.of(ref) for ref in refs]
        outputs = frozenset().union(*(flow.written for flow in flows))
        is_measured = any(flow.is_measured for flow in flows)
        if not outputs and not is_measured and guards.can_end_the_test:
            outputs = frozenset().union(*(flow.unread for flow in flows))  # It may lack its store.
        if not observed and outputs:
            last = self.open[-1] if self.open else None
            if last and (last.outputs, last.compared, last.site) == (outputs, None, site):
                return []  # A loop may look at each of a million elements.
            observed = [Observation(outputs, None, None, guards, site, is_measured)]
        self.open += observed
        return observed

    def _compare(self, meeting: Meeting) -> Compared | None:
        recorder, key = self._recorder, (meeting.ours, meeting.theirs)
        if key not in self._compared:
            self._compared[key] = None
            if meeting.ours.dtype in BY_LIBRARY_NAME and meeting.theirs.dtype in BY_LIBRARY_NAME:
                ours, theirs = recorder.values_of(key)
                golden = recorder.save(theirs, meeting.theirs, is_needed=True)
                self._compared[key] = _measured(meeting, golden, ours, theirs)
        return self._compared[key]

    def _meetings_of(self, ref: Ref) -> list[Meeting]:
        return [m for m in self._recorder.flows.of(ref).meetings if self._compare(m)]

    def _decided(
        self,
        observed: Sequence[Observation],
        frame: FrameType,
        number: float,
        ideal: Callable[[], Any],
        is_from_torch: bool,
    ) -> list[Observation]:
        """Adds a observation for each bound that the test is about to hold the number against."""
        if len(observed) != 1 or (compared := observed[0].compared) is None:
            return []
        # A product is of use only as a cosine: other numbers would have to change along with it.
        is_product = compared.meeting.intent == Intent.PRODUCT
        if is_product and not (abs(number) < 2 and abs((ideal() or 0) - 1) < 0.01):
            return []
        decided = []
        for found in decisions_ahead(frame, number, ideal, is_from_torch=is_from_torch):
            file, line = found.frame.f_code.co_filename, found.comparison.lineno
            observation = replace(
                observed[0],
                is_satisfied=found.is_satisfied,
                guards=guards_at(found.frame, line=line),
                site=Site(file, line, ast.unparse(found.comparison)),
                is_exact=found.is_exact and isinstance(number, float),
            )
            decided.append(observation)
        self.open += decided
        return decided

    def _rejects_nan(self, ref: Ref, outcome: bool) -> bool:
        """Whether this is a test for NaN or Inf, which would come out otherwise without them."""
        recorder = self._recorder
        steps = recorder.tape.behind([ref], lambda step: step.op == KERNEL)
        if not any(step.name in _TESTS_FOR_NAN for step in steps):
            return False
        memories = {}
        try:
            for result in (r for step in steps if step.op == KERNEL for r in step.results):
                whole = Ref(result.ref.node, result.ref.dtype, (result.capacity,), (1,), 0)
                (memory,) = recorder.values_of([whole])
                if memory.is_floating_point() and not memory.float().isfinite().all():
                    memories[whole.node] = memory.nan_to_num(0, 0, 0)
            variant = Variant(memories=memories)
            return bool(memories) and bool(recorder.values_of([ref], variant)[0]) != outcome
        except (ReplayError, RuntimeError):
            return False

    def _verdicts(
        self, ref: Ref, meetings: Sequence[Meeting], outcome: bool, ideal: Any
    ) -> list[bool | None]:
        if ideal is None or bool(ideal) == outcome:
            return [None if ideal is None else True] * len(meetings)
        if len(meetings) == 1:
            return [False]
        # One is at fault if it fails the check though all the others are right.
        alone = [self._ideal(ref, [m for m in meetings if m is not one]) for one in meetings]
        verdicts: list[bool | None] = [result == ideal for result in alone]
        return verdicts if False in verdicts else [False] * len(meetings)

    def _ideal(self, ref: Ref, meetings: Sequence[Meeting]) -> Any:
        """Its value, had these outputs equalled their goldens."""
        recorder = self._recorder
        step = recorder.tape.makers[ref.node]
        if step.name == "all" and [s.name for s in recorder.tape.sources(step)] == ["isclose"]:
            return True
        memories: dict[int, Tensor] = {}
        try:
            for meeting in meetings:
                ours, theirs = self._before_copies(meeting.ours), meeting.theirs
                (result, *_) = recorder.tape.makers[ours.node].results
                whole = Ref(ours.node, ours.dtype, (result.capacity,), (1,), 0)
                memory, golden = recorder.values_of([whole, theirs])
                dtype = (
                    golden.dtype if golden.element_size() > memory.element_size() else memory.dtype
                )
                memory = memories.setdefault(ours.node, memory.to(dtype, copy=True))
                memory.as_strided(ours.shape, ours.strides, ours.offset).copy_(
                    golden.reshape(ours.shape)
                )
            return recorder.values_of([ref], Variant(memories=memories))[0].reshape(()).item()
        except (ReplayError, RuntimeError):
            return None

    def _before_copies(self, ref: Ref) -> Ref:
        """A cosine may read the output once for its product, and once more for its norm."""
        step = self._recorder.tape.makers[ref.node]
        sources = step.operands
        is_copy = step.name in COPIES and len(sources) == 1 and step.results[0].ref == ref
        is_widened = is_copy and sources[0].dtype in (ref.dtype, "float32")
        return (
            self._before_copies(sources[0]) if is_widened and sources[0].size == ref.size else ref
        )


def _latest(observations: Iterable[Observation]) -> list[Observation]:
    """For each pair of tensors, the last that was decided, or else the last."""
    latest: dict[tuple[Ref, Ref], Observation] = {}
    for observation in observations:
        if observation.compared:
            known = latest.get(observation.compared.pair)
            if not known or known.is_satisfied is None or observation.is_satisfied is not None:
                latest[observation.compared.pair] = observation
    return list(latest.values())


def _is_tied(observation: Observation, lines: Lines) -> bool:
    return not observation.guards.steered.isdisjoint(lines)


def _is_unsatisfied_or_apart(observation: Observation) -> bool:
    if observation.is_satisfied is None and observation.compared:
        return observation.guards.is_compared and not observation.compared.is_close
    return observation.is_satisfied is False and not observation.guards.is_dropped


def _culprits(observations: Iterable[Observation]) -> list[Observation]:
    """Those among them that can be why the test speaks of a failure."""
    latest = _latest(observations)
    if unsatisfied := [s for s in latest if s.is_satisfied is False]:
        return [s for s in unsatisfied if not s.is_exact] or unsatisfied
    undecided = [s for s in latest if s.is_satisfied is None]
    return sorted(undecided, key=lambda s: s.compared.error if s.compared else 0.0)[-1:]


def _measured(meeting: Meeting, golden: Value, ours: Tensor, theirs: Tensor) -> Compared:
    stride = max(1, ours.numel() >> _SAMPLE_BITS) | 1  # A sample is enough.
    a, b = (side.reshape(-1)[::stride].double() for side in (ours, theirs))
    rtol, atol = BY_LIBRARY_NAME[meeting.ours.dtype].tolerance
    is_close = bool(torch.allclose(a, b, rtol, atol, equal_nan=True))
    is_constant = len(b) > 1 and bool((b == b[0]).all() and (theirs.double() == b[0]).all())
    sample = a.cpu().numpy(), b.cpu().numpy()
    error, is_alike = error_between(*sample), is_close or are_alike(*sample)
    return Compared(meeting, golden, is_alike, is_close, is_constant, error)


def _may_end_the_test(observation: Observation) -> bool:
    compared = observation.compared
    if observation.site and asserts_a_difference(observation.site.place):
        return False
    is_apart = observation.is_satisfied is None and compared is not None and not compared.is_close
    return observation.guards.can_end_the_test and (observation.is_satisfied is False or is_apart)


def _caller() -> FrameType:
    """The nearest frame that is neither ours nor numpy's dispatcher."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals.get("__name__", "").startswith(__name__.partition(".")[0])
        or frame.f_code.co_filename.startswith("<__array_function__")
    ):
        frame = frame.f_back
    return frame
