"""Sees what the script compares each of a kernel's outputs with, by following the data."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from .journal import Journal
from .values import Geometry, Values, can_record

BY_DIFFERENCE, BY_TEST, GIVEN = 1, 2, 3
"""How sure it is that a comparison was meant as a check."""
_FINGERPRINT_SIZE = 256
_RECENT_EXPORTS = 32


@dataclass(eq=False)
class Watched:
    """An argument of a kernel call, with what the script has compared it with so far."""

    call: int
    argument: int
    before: torch.Tensor
    after: torch.Tensor
    input_ids: set[int]
    is_changed: bool


class Output(NamedTuple):
    """A storage that holds an argument's elements, however they were moved or cast."""

    watched: Watched
    positions: Callable[[], torch.Tensor]
    """For each element of the storage, its position in the argument, or -1."""

    def positions_of(self, geometry: Geometry) -> torch.Tensor:
        return self.positions().as_strided(geometry.shape, geometry.strides, geometry.offset)


class _Export(NamedTuple):
    """A tensor that left torch, as an array or a list."""

    fingerprint: bytes
    id: int | None
    geometry: Geometry
    outputs: list[Output]


@dataclass
class _Golden:
    values: torch.Tensor
    is_compared: torch.Tensor
    origins: list[int]
    strength: int
    is_trivial: bool


class Comparisons:
    def __init__(self, journal: Journal, values: Values) -> None:
        self._journal, self._values = journal, values
        self._open: dict[Watched, _Golden] = {}
        self._exports: deque[_Export] = deque(maxlen=_RECENT_EXPORTS)

    def watch(self, tensor: torch.Tensor, watched: Watched) -> None:
        geometry, state = Geometry.of(tensor), self._values.state_of(tensor)
        count = tensor.untyped_storage().nbytes() // tensor.element_size()

        def positions() -> torch.Tensor:
            return _placed(
                torch.arange(watched.after.numel()).view(geometry.shape), geometry, count
            )

        # An output of an earlier call stays one when a later call only reads it.
        if watched.is_changed or not _has_changed(state.outputs):
            of_this_call = [o for o in state.outputs if o.watched.call == watched.call]
            state.outputs = [*of_this_call, Output(watched, positions)]

    def note_copy(self, source: torch.Tensor, copy: torch.Tensor) -> None:
        given, made = Geometry.of(source), Geometry.of(copy)

        def copied(output: Output) -> Output:
            return Output(
                output.watched, lambda: _placed(output.positions_of(given), made, made.end)
            )

        self._values.state_of(copy).outputs = list(
            map(copied, self._values.state_of(source).outputs)
        )

    def note_export(self, tensor: torch.Tensor) -> None:
        outputs = self._values.state_of(tensor).outputs
        number = None if any(o.watched.is_changed for o in outputs) else self._values.id_of(tensor)
        sample = _sampled(tensor.detach().reshape(-1)).double().cpu().numpy()
        self._exports.append(
            _Export(_fingerprint(sample, tensor.numel()), number, Geometry.of(tensor), outputs)
        )

    def compare_tensors(self, first: Any, second: Any, strength: int) -> None:
        if not (can_record(first) and can_record(second) and first.numel() == second.numel()):
            return
        ours, theirs = self._values.state_of(first), self._values.state_of(second)
        sides = [(first, second, ours, theirs), (second, first, theirs, ours)]
        for actual, golden, state, other in sorted(
            sides, key=lambda side: not _has_changed(side[2].outputs)
        ):
            for output in state.outputs:
                watched = output.watched
                if watched.call not in other.calls and _may_be_checked(watched, strength):
                    origin = self._values.id_of(golden, is_needed=True)
                    positions = output.positions_of(Geometry.of(actual))
                    if self.add(watched, positions, golden, origin, strength):
                        return

    def compare_arrays(self, first: Any, second: Any) -> None:
        """numpy has no data flow to follow, so the output is known by its values."""
        try:
            arrays = [np.asarray(side) for side in (first, second)]
        except (ValueError, TypeError, RuntimeError):
            return
        if arrays[0].size != arrays[1].size or any(a.dtype.kind not in "biuf" for a in arrays):
            return
        prints = [_fingerprint(_sampled(a.reshape(-1)).astype("f8"), a.size) for a in arrays]
        found = [[e for e in reversed(self._exports) if e.fingerprint == mark] for mark in prints]
        candidates = [(s, export, o) for s in (0, 1) for export in found[s] for o in export.outputs]
        for side, export, output in sorted(candidates, key=lambda c: not c[2].watched.is_changed):
            origin = next(
                (e.id for e in found[1 - side] if e.id is not None and e is not export), None
            )
            golden = torch.from_numpy(
                np.array(arrays[1 - side], arrays[1 - side].dtype.newbyteorder("="))
            )
            if self.add(
                output.watched, output.positions_of(export.geometry), golden, origin, BY_TEST
            ):
                return

    def add(
        self,
        watched: Watched,
        positions: torch.Tensor,
        values: torch.Tensor,
        origin: int | None,
        strength: int,
    ) -> bool:
        """Whether these are elements of the argument at all."""
        positions, values = positions.reshape(-1), values.detach().cpu().reshape(-1)
        if bool((positions < 0).any()):
            return False
        golden = self._open.get(watched)
        # A script may compare an output row by row. Any element twice starts another golden.
        if golden and (
            golden.strength != strength
            or golden.values.dtype != values.dtype
            or golden.is_compared[positions].any()
        ):
            self._write(watched, self._open.pop(watched))
            golden = None
        if golden is None:
            unchecked = watched.after.reshape(-1).to(values.dtype, copy=True)
            golden = _Golden(
                unchecked, torch.zeros(unchecked.shape, dtype=torch.bool), [], strength, True
            )
            self._open[watched] = golden
        _as_bits(golden.values)[positions] = _as_bits(values.contiguous())
        golden.is_compared[positions] = True
        golden.origins += [] if origin is None else [origin]
        numbers, old = values.double(), watched.before.reshape(-1).double()[positions]
        is_plain = origin in watched.input_ids or is_uniform(numbers) or torch.equal(numbers, old)
        golden.is_trivial &= is_plain
        if bool(golden.is_compared.all()):
            self._write(watched, self._open.pop(watched))
        return True

    def flush(self) -> None:
        while self._open:
            self._write(*self._open.popitem())

    def _write(self, watched: Watched, golden: _Golden) -> None:
        values = golden.values
        if not golden.is_compared.all() and values.dtype != watched.after.dtype:
            # What was not compared must equal the output exactly.
            values = torch.where(
                golden.is_compared, values.double(), watched.after.reshape(-1).double()
            )
        self._journal.add(
            "comparison",
            call=watched.call,
            argument=watched.argument,
            golden=self._values.add_copy(
                "golden", values.view(watched.after.shape), golden.origins
            ),
            origins=golden.origins,
            strength=golden.strength,
            trivial=golden.is_trivial,
            share=int(golden.is_compared.sum()) / values.numel(),
        )
        self._journal.flush()


def is_uniform(tensor: torch.Tensor) -> bool:
    bits = _as_bits(tensor.reshape(-1).contiguous())
    return bool((bits == bits[0]).all())


def are_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(*(_as_bits(side.reshape(-1).contiguous()) for side in (first, second)))


def _has_changed(outputs: Sequence[Output]) -> bool:
    return any(output.watched.is_changed for output in outputs)


def _may_be_checked(watched: Watched, strength: int) -> bool:
    """The reference takes differences of the inputs, but a buffer of zeros is no input."""
    return watched.is_changed or strength > BY_DIFFERENCE or is_uniform(watched.after)


def _as_bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


def _placed(positions: torch.Tensor, geometry: Geometry, count: int) -> torch.Tensor:
    storage = torch.full((count,), -1)
    storage.as_strided(geometry.shape, geometry.strides, geometry.offset).copy_(positions)
    return storage


def _sampled(flat: Any) -> Any:
    return flat[:: max(1, len(flat) // _FINGERPRINT_SIZE)]


def _fingerprint(sample: "np.ndarray[Any, Any]", size: int) -> bytes:
    return size.to_bytes(8, "little") + bytes(np.nan_to_num(sample).tobytes())
