"""Follows each output through the tape, to where it meets a value that it is compared with."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from ...base.names import name_set
from ...reference.recording import Output
from ...reference.tape import KERNEL, MOVES, Ref, Step
from ...tensors.tolerance import Tolerance

ORDERINGS = frozenset(["lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal"])
_TESTS = frozenset(["isclose", "allclose", "equal", "array_equal"])
_EQUALITIES = frozenset(["eq", "ne", "not_equal"])
_DISTANCES = frozenset(["dist", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"])
_DIFFERENCES = frozenset(["sub", "sub_", "rsub", "subtract"])
_MEASURES = _TESTS | _DISTANCES | _DIFFERENCES
_PRODUCTS = frozenset(["mul", "multiply", "dot", "vdot", "div", "divide", "true_divide"])
_MAGNITUDES = name_set(
    "abs abs_ absolute fabs pow pow_ power square linalg_vector_norm norm count_nonzero"
)
_DEFAULT_TOLERANCE = Tolerance(1e-5, 1e-8)
"""Of isclose and allclose, in torch as in numpy."""


class Intent(IntEnum):
    """How surely two tensors met in order to be compared."""

    PRODUCT = 0
    """As in a cosine, but also in a mask or a weight."""
    DIFFERENCE = 1
    """As in an error, but also in a residual."""
    MAGNITUDE = 2
    """Of a difference."""
    COMPARISON = 3


class Meeting(NamedTuple):
    ours: Ref
    theirs: Ref
    outputs: frozenset[Output]
    intent: Intent
    tolerance: Tolerance | None = None


class Flow(NamedTuple):
    """What a node has to do with the kernels."""

    written: frozenset[Output] = frozenset()
    """The outputs that it is computed from, with no kernel in between."""
    unread: frozenset[Output] = frozenset()
    """The same, for arguments that a kernel neither wrote nor read. It may have meant to write."""
    read: frozenset[Output] = frozenset()
    """The arguments that a kernel only read, if it holds just their elements."""
    is_moved: bool = True
    """Whether it only holds an argument's elements, in whatever order or dtype."""
    meetings: tuple[Meeting, ...] = ()
    is_measured: bool = False
    """Whether it rests on a distance from something, be that only a number."""


_NONE = Flow()


class Flows(dict[int, Flow]):
    """By node, for those that come from a kernel's argument."""

    def of(self, ref: Ref) -> Flow:
        return self.get(ref.node, _NONE)

    def follow(self, step: Step) -> None:
        operands = step.operands
        if step.op == KERNEL or not any(ref.node in self for ref in operands):
            return
        is_move = step.name in MOVES
        if step.name == "copy_" and operands[0].size == step.results[0].capacity:
            operands = operands[1:]
        flows = [self.of(ref) for ref in operands]
        flow = Flow(
            _union(flow.written for flow in flows),
            _union(flow.unread for flow in flows),
            _union(flow.read for flow in flows if is_move),
            is_move and all(flow.is_moved for flow in flows),
            self.meetings(
                step.name, operands, tolerance_of(step.name, step.arguments, step.options)
            ),
            step.name in _MEASURES or any(flow.is_measured for flow in flows),
        )
        if flow.written or flow.unread or flow.read or flow.meetings:
            self.update({result.ref.node: flow for result in step.results})

    def meetings(
        self, name: str, operands: Sequence[Ref], tolerance: Tolerance | None
    ) -> tuple[Meeting, ...]:
        """Those that the result of this op rests on."""
        inherited = tuple(dict.fromkeys(m for ref in operands for m in self.of(ref).meetings))
        is_squared = name in _PRODUCTS and len(operands) == 2 and operands[0] == operands[1]
        if name in _MAGNITUDES or is_squared or (name in _EQUALITIES and len(operands) == 1):
            return tuple(map(_with_magnitude, inherited))
        intent = _intent_of(name)
        if intent is None or len(operands) < 2:
            return inherited
        meeting = self.meeting(operands[0], operands[1], intent, is_test=name in _TESTS)
        if meeting is None:
            return inherited
        earlier = self.of(meeting.ours).meetings
        most = max((known.intent for known in earlier), default=Intent.PRODUCT)
        # A measure of the error is compared with its bound, and is no output any more.
        if most >= Intent.MAGNITUDE or most > intent:
            return earlier
        return (meeting._replace(tolerance=tolerance),)

    def meeting(self, a: Ref, b: Ref, intent: Intent, *, is_test: bool) -> Meeting | None:
        """None unless one side comes from an output that the other has nothing of."""
        if a.size != b.size or not a.size:
            return None
        first, second = self.of(a), self.of(b)
        # A reference computes with the kernel's inputs, so only a test makes an output of one.
        for kind in ("written", "unread", "read") if is_test else ("written", "unread"):
            ours, theirs = getattr(first, kind), getattr(second, kind)
            sides = [(ours - theirs, first.is_moved, a, b), (theirs - ours, second.is_moved, b, a)]
            if sides := [side for side in sides if side[0]]:
                outputs, _, a, b = max(sides, key=lambda side: (side[1], max(side[0])))
                return Meeting(a, b, outputs, intent)
            if ours:
                return None
        return None


def is_exact(step: Step) -> bool:
    """Whether it holds a float against zero, as `error > 0` does."""
    is_zero = any(type(given) in (int, float) and given == 0 for given in step.arguments)
    is_float = any("float" in ref.dtype for ref in step.operands)
    return step.name in ORDERINGS | _EQUALITIES | {"equal"} and is_zero and is_float


def tolerance_of(name: str, arguments: Sequence[object], options: object) -> Tolerance | None:
    if name in _EQUALITIES or name in ("equal", "array_equal"):
        return Tolerance(0.0, 0.0)
    if name not in _TESTS or not isinstance(options, dict):
        return None
    given = _DEFAULT_TOLERANCE._asdict() | dict(zip(("rtol", "atol"), arguments[2:], strict=False))
    rtol, atol = (options.get(key, given[key]) for key in ("rtol", "atol"))
    is_plain = all(isinstance(number, int | float) for number in (rtol, atol))
    return Tolerance(float(rtol), float(atol)) if is_plain else None


def _intent_of(name: str) -> Intent | None:
    if name in _TESTS or name in _EQUALITIES:
        return Intent.COMPARISON
    if name in _DISTANCES:
        return Intent.MAGNITUDE
    if name in _DIFFERENCES:
        return Intent.DIFFERENCE
    return Intent.PRODUCT if name in _PRODUCTS else None


def _with_magnitude(meeting: Meeting) -> Meeting:
    is_difference = meeting.intent == Intent.DIFFERENCE
    return meeting._replace(intent=Intent.MAGNITUDE) if is_difference else meeting


def _union(sets: Iterable[frozenset[Output]]) -> frozenset[Output]:
    return frozenset().union(*sets)
