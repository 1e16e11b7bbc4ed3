"""Notes each time that something computed from an output becomes a bool, a number or a text.

To tell whether a bool says "right" or "wrong", the steps since the meeting are evaluated again
with the golden in place of the output. What that gives is what the test wants to see.
"""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..files.recording import Output, Value
from ..files.tape import COPIES, Ref, Site
from ..reference.replay import ReplayError, Variant
from ..tensors.dtypes import BY_LIBRARY_NAME
from .flow import Certainty, Meeting, tolerance_of
from .guards import Guards, guards_at
from .recorder import Recorder, can_record
from .sites import current_site

_VERDICT_WORDS = re.compile(r"\b(?:(FAIL(?:ED)?)|PASS(?:ED)?)\b(?!\W*[:=]\s*0\b)")
_MIN_COSINE = 0.5
_ORDERINGS = frozenset(["lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal"])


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


@dataclass
class Sighting:
    outputs: frozenset[Output]
    compared: Compared | None
    """None for a check with no golden, such as that nothing is NaN."""
    is_satisfied: bool | None
    """None if it came to no decision that we can see."""
    guards: Guards
    site: Site | None
    is_weighed: bool = False
    """Whether it was held against another error, as by max()."""
    said_pass: bool | None = None
    """If the test went on to print PASS or FAIL."""


class Sightings:
    def __init__(self, recorder: Recorder, go_on: Callable[[frozenset[Output]], bool]) -> None:
        """`go_on` is called before a check of these outputs fails. If true, it must pass."""
        self._recorder, self._go_on = recorder, go_on
        self.open: list[Sighting] = []
        """Since the last test ended."""
        self._compared: dict[tuple[Ref, Ref], Compared | None] = {}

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
        recorder, sighted = self._recorder, []
        with recorder.aside():
            if all(map(can_record, sides)) and any(map(recorder.is_from_kernel, sides)):
                refs = [recorder.ref(side) for side in sides]
                tolerance = tolerance_of(name, arguments, dict(options))
                meetings = recorder.flows.meetings(name, refs, tolerance)
                sighted = self._add(refs, meetings, [bool(outcome)] * len(meetings), is_asserted)
        return True if not outcome and self._goes_on(sighted) else outcome

    def of_number(self, tensor: Tensor, result: Any) -> Any:
        """Gives the result to go on with."""
        recorder, sighted, ideal = self._recorder, [], None
        with recorder.aside():
            if not recorder.is_from_kernel(tensor) or (
                not isinstance(result, bool) and _is_torchs_own_business()
            ):
                return result
            ref = recorder.ref(tensor)
            meetings = [m for m in recorder.flows.of(ref).meetings if self._compare(m)]
            verdicts: list[bool | None] = [None] * len(meetings)
            is_weighed = self._weighs_errors(ref)
            if isinstance(result, bool) and meetings and not is_weighed:
                ideal = self._ideal(ref, meetings)
                verdicts = self._verdicts(ref, meetings, result, ideal)
            sighted = self._add([ref], meetings, verdicts)
            for sighting in sighted:
                sighting.is_weighed = is_weighed
            if type(result) in (int, float) and any(map(_may_end_the_test, sighted)):
                ideal = self._ideal(ref, meetings)
        return type(result)(ideal) if ideal is not None and self._goes_on(sighted) else result

    def of_golden(self, output: Output, ours: Ref, golden: Tensor) -> None:
        """That was given to PyPTO's own check."""
        theirs = self._recorder.ref(golden)
        meeting = Meeting(ours, theirs, frozenset([output]), Certainty.COMPARISON)
        self.open.append(Sighting(meeting.outputs, self._compare(meeting), None, Guards(), None))

    def of_text(self, text: str) -> None:
        if words := _VERDICT_WORDS.findall(text):
            for sighting in reversed(self.open):
                if sighting.said_pass is not None:
                    break
                sighting.said_pass = not any(words)

    def close(self) -> list[Sighting]:
        closed, self.open, self._compared = self.open, [], {}
        return closed

    def _goes_on(self, sighted: Sequence[Sighting]) -> bool:
        failing = [sighting for sighting in sighted if _may_end_the_test(sighting)]
        return bool(failing) and self._go_on(frozenset().union(*(s.outputs for s in failing)))

    def _add(
        self,
        refs: Sequence[Ref],
        meetings: Sequence[Meeting],
        verdicts: Sequence[bool | None],
        is_asserted: bool = False,
    ) -> list[Sighting]:
        guards, site = guards_at(sys._getframe()), current_site()
        if is_asserted and site:
            guards = guards._replace(lines=guards.lines | {(site.file, site.line)})
        sighted = [
            Sighting(meeting.outputs, replace(compared, meeting=meeting), verdict, guards, site)
            for meeting, verdict in zip(meetings, verdicts, strict=True)
            if (compared := self._compare(meeting))
        ]
        outputs = frozenset().union(*(self._recorder.flows.of(ref).written for ref in refs))
        if not sighted and outputs:
            last = self.open[-1] if self.open else None
            if last and (last.outputs, last.compared, last.site) == (outputs, None, site):
                return []  # A loop may look at each of a million elements.
            sighted = [Sighting(outputs, None, None, guards, site)]
        self.open += sighted
        return sighted

    def _compare(self, meeting: Meeting) -> Compared | None:
        recorder, key = self._recorder, (meeting.ours, meeting.theirs)
        if key not in self._compared:
            self._compared[key] = None
            if meeting.ours.dtype in BY_LIBRARY_NAME and meeting.theirs.dtype in BY_LIBRARY_NAME:
                ours, theirs = recorder.values_of(key)
                golden = recorder.save(theirs, meeting.theirs, is_needed=True)
                self._compared[key] = _measured(meeting, golden, ours, theirs)
        return self._compared[key]

    def _weighs_errors(self, ref: Ref) -> bool:
        step = self._recorder.tape.makers[ref.node]
        meetings = [set(self._recorder.flows.of(given).meetings) for given in step.operands]
        return (
            step.name in _ORDERINGS
            and len(meetings) == 2
            and all(meetings)
            and (meetings[0] != meetings[1])
        )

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


def _measured(meeting: Meeting, golden: Value, ours: Tensor, theirs: Tensor) -> Compared:
    stride = max(1, ours.numel() >> 16) | 1  # A sample is enough for all three.
    a, b = (side.reshape(-1)[::stride].double() for side in (ours, theirs))
    rtol, atol = BY_LIBRARY_NAME[meeting.ours.dtype].tolerance
    is_close = bool(torch.allclose(a, b, rtol, atol, equal_nan=True))
    is_constant = len(b) > 1 and bool((theirs.double() == b[0]).all() if (b == b[0]).all() else 0)
    a, b = (side.nan_to_num(0, 0, 0) for side in (a, b))
    a, b = (side - side.mean() for side in (a, b))
    is_alike = is_close or bool(a @ b > _MIN_COSINE * a.norm() * b.norm())
    return Compared(meeting, golden, is_alike, is_close, is_constant)


def _may_end_the_test(sighting: Sighting) -> bool:
    compared = sighting.compared
    if compared is None or not sighting.guards.can_end_the_test:
        return False
    return sighting.is_satisfied is False or (
        sighting.is_satisfied is None and not compared.is_close
    )


def _is_torchs_own_business() -> bool:
    """As when assert_close words its message."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(__package__):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__", "").startswith("torch.testing"))
