"""Looks for one edit with which the kernel, replayed in numpy, gives the goldens."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base import progress
from ..dumps.opcodes import VIEW
from ..dumps.semantics import FILL
from ..tensors.dtypes import Array
from .closeness import FLOOR, error_between
from .handover_edits import handover_edits
from .naming import Names
from .offset_edits import view_edits
from .operand_edits import OperandEditor
from .operation_edits import OperationEditor
from .program import Program, Step, upstream
from .replay import Changed, Edit, Knob, Replayer
from .tiles import StoredTile

_BUDGET = 4_000_000  # In the replayer's units, for the search.
_AFTER_THE_FIRST = 500_000
_LIKELIEST = 4
_MAX_REPAIRS, _MAX_EXAMPLES = 16, 32
_MAX_PROOF_ELEMENTS = 1 << 25
_GAIN = 0.4  # A repair leaves at most this share of the error.
_CLEARLY_BETTER = 0.6
_ROUNDING = 0.4  # The error of rounding the result once, in units of its dtype's epsilon.
_NEAR_ZERO = 1e-6  # Of the constant that is written.
_SECANT_STEPS = 8
_NEAR = 0.02  # A fitted constant that lies so near one of the reference's is taken to be it.
_MAX_FAILED_PROOFS = 8


class Repair(NamedTuple):
    edit: Edit
    error_before: float
    error_after: float
    is_whole: bool
    """Whether it was checked on every tile of the outputs, and not only on some."""
    freezes: bool
    """Whether it makes some op's every value the same."""
    examples: dict[Step, Array]
    """The new values of the ops that it changes, in one execution of each."""


class RepairSearch:
    def __init__(
        self,
        program: Program,
        names: Names,
        tiles: Sequence[StoredTile],
        wrong: Sequence[StoredTile],
        scalars: Sequence[float],
    ) -> None:
        """It works on one of the `wrong` tiles, and checks what it finds on all `tiles`."""
        self._program, self._names, self._tiles, self._scalars = program, names, tiles, scalars
        self._replayer = Replayer(program)
        self._operations = OperationEditor(self._replayer, names)
        self._operands = OperandEditor(self._replayer, names)
        worst = max(tile.error for tile in wrong)
        telling = (tile for tile in wrong if tile.error >= min(worst, 1) / 4)
        self._tile = min(telling, key=lambda tile: (tile.step.dtype.kind != "float", tile.step.id))
        self._golden = self._tile.golden()
        self._slice = upstream([self._tile.step])
        self._enough = min(self._tile.allowed, _GAIN * self._tile.error)
        self._perfect = max(FLOOR / 10, _ROUNDING * self._tile.step.dtype.epsilon)

    def search(
        self, likeliest: Sequence[Step], shifts: Collection[int], agreeing: Collection[Step]
    ) -> list[Repair]:
        """`likeliest` puts some steps first, and the others follow, the nearest first.

        It goes on a little after the first that works, as a fault can be undone in several places.
        """
        in_slice = set(self._slice)
        by_site: dict[object, Step] = {}
        for step in (*likeliest, *reversed(self._slice)):
            if step in in_slice and step.line and step.size:
                by_site.setdefault((step.site, step.visit), step)
        steps = list(by_site.values())
        # In a long kernel the budget runs out, and the last steps cost the least to try.
        steps[_LIKELIEST:] = sorted(steps[_LIKELIEST:], key=lambda step: -step.id)
        candidates: Iterator[Edit | Knob] = itertools.chain(
            itertools.takewhile(
                lambda _: self._replayer.cost < _BUDGET // 4,
                self._additions(steps, self._operands.is_unused),
            ),
            self._changes(steps, shifts),
            self._additions(steps, None),
        )

        repairs: list[Repair] = []
        budget, failed_proofs, detours = _BUDGET, 0, 0
        frozen_so_far: set[object] = set()
        while candidate := next(candidates, None):
            if (
                self._replayer.cost > budget
                or failed_proofs > _MAX_FAILED_PROOFS
                or len(repairs) == _MAX_REPAIRS
            ):
                break
            progress.announce("repairing", self._replayer.cost, budget)
            edit, error = (
                self._turned(candidate)
                if isinstance(candidate, Knob)
                else (candidate, self._error(candidate))
            )
            if error > self._enough:
                continue
            changed = self._replayer.run(edit, self._slice) or {}
            frozen = self._frozen(changed) if edit.blamed.opcode != FILL else set()
            if new := frozen - frozen_so_far:
                # If all is well once a value is constant, some step may lack it as an operand.
                frozen_so_far |= new
                lacking = self._additions(steps, partial(_is_among, new))
                candidates = itertools.chain(lacking, candidates)
            freezes = bool(frozen)
            # One that spoils values which agreed must not end the search for a better one.
            is_detour = freezes or any(step.computes and step in agreeing for step in changed)
            detours += is_detour
            if is_detour and detours > _MAX_REPAIRS // 2:
                continue
            if (is_whole := self._holds_elsewhere(edit)) is None:
                failed_proofs += 1
                continue
            latest = {(step.site, step.visit): step for step in changed if step.computes}
            examples = {
                step: changed[step] for step in itertools.islice(latest.values(), _MAX_EXAMPLES)
            }
            repairs.append(Repair(edit, self._tile.error, error, is_whole, freezes, examples))
            if error <= self._perfect and not is_detour:
                budget = min(budget, self._replayer.cost + _AFTER_THE_FIRST)
        least = min((repair.error_after for repair in repairs), default=0.0)
        return [r for r in repairs if r.error_after <= max(self._perfect, least / _CLEARLY_BETTER)]

    def _frozen(self, changed: Changed) -> set[object]:
        """The ops that it makes constant, as when a fixed maximum hides a missing rescale."""
        varied_before: set[object] = set()
        varies: set[object] = set()
        for step, values in changed.items():
            if step.computes and step.size:
                for ops, side in ((varied_before, self._program.values(step)), (varies, values)):
                    if (side != side.flat[0]).any():
                        ops.add((step.line, step.opcode))
        return varied_before - varies

    def _scopes(self, step: Step) -> Iterator[set[Step]]:
        """An edit of a helper's line acts on all its calls, and one of a call on just that."""
        outputs = [step.site._replace(output=output) for output in (0, 1)] if step.site else []
        everywhere = {other for site in outputs for other in self._program.by_site.get(site, ())}
        yield everywhere
        if len(here := {other for other in everywhere if other.visit == step.visit}) < len(
            everywhere
        ):
            yield here

    def _changes(self, steps: Sequence[Step], shifts: Collection[int]) -> Iterator[Edit | Knob]:
        handed_on: dict[object, tuple[Step, list[Step]]] = {}
        for user in (step for step in self._slice if step.line and step.opcode != VIEW):
            for parent in user.parents:
                if parent.line and parent.frame != user.frame:
                    handed_on.setdefault(parent.site, (parent, []))[1].append(user)
        for step in steps:
            if step.opcode == VIEW:
                yield from view_edits(self._program, self._names, step, shifts)
            else:
                for scope in self._scopes(step):
                    yield from self._operations.changes(step, scope)
                    yield from self._operands.replacements(step, scope)
        for source, users in handed_on.values():
            yield from handover_edits(self._replayer, self._names, source, users)

    def _additions(
        self, steps: Sequence[Step], wanted: Callable[[Step], bool] | None
    ) -> Iterator[Edit | Knob]:
        for step in steps:
            for scope in self._scopes(step):
                yield from self._operands.additions(step, scope, wanted)

    def _result(self, edit: Edit) -> Array | None:
        changed = self._replayer.run(edit, self._slice)
        values = changed.get(self._tile.step) if changed else None
        return values if values is not None and values.shape == self._golden.shape else None

    def _error(self, edit: Edit) -> float:
        values = self._result(edit)
        return math.inf if values is None else error_between(values, self._golden)

    def _turned(self, knob: Knob) -> tuple[Edit, float]:
        """The constant that fits best: one of the reference's, or else by the secant method."""
        known = [c for scalar in self._scalars for c in (scalar, 1 / scalar, -scalar)]
        results: dict[float, Array] = {}
        errors: dict[float, float] = {}

        def attempt(constant: float) -> None:
            values = self._result(knob.edit_with(constant)) if constant not in errors else None
            if values is not None:
                results[constant], errors[constant] = values, error_between(values, self._golden)
            errors.setdefault(constant, math.inf)

        for constant in (
            knob.start,
            1.25 * knob.start or 1.0,
            *(known if knob.is_in_the_source else ()),
        ):
            attempt(constant)
        for _ in range(_SECANT_STEPS):
            best, second = sorted(errors, key=errors.__getitem__)[:2]
            if errors[best] <= self._perfect or errors[second] == math.inf:
                break
            slope = (results[second] - results[best]).astype(np.float64) / (second - best)
            guess = best + float(
                (slope * (self._golden - results[best])).sum() / np.square(slope).sum()
            )
            if not math.isfinite(guess) or guess in errors:
                break
            attempt(guess)
            if errors[guess] >= errors[second]:
                attempt((best + guess) / 2)
                if errors[(best + guess) / 2] >= errors[second]:
                    break

        best = min(errors, key=errors.__getitem__)
        near = (c for c in (*known, float(round(best))) if abs(c - best) <= _NEAR * abs(best))
        for constant in (*near, *([0.0] if abs(best) < _NEAR_ZERO * abs(knob.start) else [])):
            attempt(constant)
            if errors[constant] <= max(self._perfect, 1.2 * errors[best]):
                return knob.edit_with(constant), errors[constant]
        return knob.edit_with(best), errors[best]

    def _holds_elsewhere(self, edit: Edit) -> bool | None:
        """None if some tile is wrong with the edit. Else whether all of them were checked."""
        tiles, steps = self._tiles, self._program.steps
        is_whole = sum(step.size for step in steps if step.computes) <= _MAX_PROOF_ELEMENTS
        batches = [tiles] if is_whole else [[tiles[len(tiles) * n // 4]] for n in range(4)]
        cost = self._replayer.cost
        for batch in batches:
            changed = self._replayer.run(
                edit, steps if is_whole else upstream(t.step for t in batch)
            )
            if changed is None:
                # An op that we cannot replay lies on the way to another output.
                is_whole, batch = False, [t for t in batch if t.target is self._tile.target]
                changed = self._replayer.run(edit, upstream(tile.step for tile in batch))
            if changed is None:
                return None
            for tile in batch:
                values = changed.get(tile.step)
                error = tile.error if values is None else error_between(values, tile.golden())
                if error > max(tile.allowed, 2 * self._enough):
                    return None
        self._replayer.cost = cost
        return is_whole


def _is_among(ops: Collection[object], step: Step) -> bool:
    return (step.line, step.opcode) in ops
