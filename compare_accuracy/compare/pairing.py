"""Pairs the tensors of two sources by name, and opens them. It judges nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..errors import ForeignDtypeError, UnreadableError
from ..tensors.disk import OnDisk
from ..tensors.dtypes import DType
from ..tensors.sources import Entry, Opened, Readings, Source, Untyped
from ..tensors.tensor import Retyped, Tensor
from .pairs import Ambiguous, Label, Pair, Pairing, Unpaired
from .settings import Allowance, Settings


class Pairer:
    def __init__(
        self,
        actual: Source,
        golden: Source,
        settings: Settings,
        allowance_for: Callable[[str, DType], Allowance] | None = None,
    ) -> None:
        self.actual, self.golden, self.settings = actual, golden, settings
        self._allowance_for = allowance_for or settings.allowance_for

    def describe(self, name: str) -> Unpaired:
        """What is known of a name without reading tensor data."""
        actuals, goldens = self.actual.entries(name), self.golden.entries(name)
        return self._describe(name, actuals, goldens)

    def pair(self, name: str) -> Pairing:
        actuals, goldens = self.actual.entries(name), self.golden.entries(name)
        described = self._describe(name, actuals, goldens)
        label = described.label
        if described.status:
            return described
        if not actuals:
            return Unpaired(label, "missing", self.actual.missing_message(name, self.golden.names))
        if not goldens:
            return Unpaired(label, "missing", self.golden.missing_message(name, self.actual.names))
        try:
            golden = goldens[self.settings.position_among(len(goldens), name)].open()
            actual = actuals[label.iteration or 0].open()
            return _resolved(actual, golden, partial(self._pair, label, actuals))
        except ForeignDtypeError as error:
            return Unpaired(label, "mismatch", str(error))
        except UnreadableError as error:
            return Unpaired(label, "unreadable", str(error))

    def _describe(self, name: str, actuals: Sequence[Entry], goldens: Sequence[Entry]) -> Unpaired:
        label = Label(name, dump_count=len(actuals))
        try:
            if goldens:
                golden = goldens[self.settings.position_among(len(goldens), name)]
                label = label._replace(golden_file=str(golden.path))
            if actuals:
                position = self.settings.position_among(len(actuals), name)
                dtype, shape = actuals[position].describe()
                file = str(actuals[position].path)
                label = label._replace(dtype=dtype, shape=shape, dump_file=file, iteration=position)
        except UnreadableError as error:
            return Unpaired(label, "unreadable", str(error))
        return Unpaired(label, None, None)

    def _pair(
        self,
        label: Label,
        actuals: Sequence[Entry],
        given: Tensor | Untyped,
        wanted: Tensor | Untyped,
    ) -> Pair:
        actual, golden = _typed(given, wanted)
        dtype, shape = actual.dtype, actual.shape if label.shape is None else label.shape
        untyped = next((side for side in (wanted, given) if isinstance(side, Untyped)), None)
        pair = Pair(
            label._replace(dtype=dtype.name, shape=shape),
            actual,
            from_bytes(golden, dtype),
            self._allowance_for(label.name, dtype),
            partial(_other_iterations, actuals, label.iteration, dtype),
            remark=untyped.remark(dtype) if untyped else None,
            other_goldens=partial(wanted.other_readings, dtype, actual.shape)
            if isinstance(wanted, Untyped)
            else tuple,
            files=[side.source for side in (actual, golden) if isinstance(side, OnDisk)],
        )
        return pair if are_alike(pair.actual, pair.golden) else self._aligned(pair, actuals)

    def _aligned(self, pair: Pair, actuals: Sequence[Entry]) -> Pair:
        from .align import aligned_tiles, aligned_whole, have_as_many_values

        def tiled() -> Pair | None:
            parts = [pair.actual] if len(actuals) == 1 else self._all_readings(pair, actuals)
            return (
                aligned_tiles(pair, parts, partial(self.actual.places, pair.label.name))
                if parts
                else None
            )

        if not self.settings.align:
            return replace(pair, can_be_tiled=lambda: tiled() is not None)
        return aligned_whole(pair) if have_as_many_values(pair) else tiled() or pair

    def _all_readings(self, pair: Pair, actuals: Sequence[Entry]) -> list[Tensor]:
        """Empty if the iterations differ in dtype."""
        parts = []
        for entry in actuals:
            if (part := only_reading(entry, pair.label.dtype)) is None:
                if self.settings.align and isinstance(opened := entry.open(), Readings):
                    raise UnreadableError(opened.explanation)
                return []
            parts.append(part)
        return parts


def _resolved(
    actual: Opened, golden: Opened, pair: Callable[[Tensor | Untyped, Tensor | Untyped], Pair]
) -> Pair | Ambiguous:
    """Let each side settle what the other's files leave open."""
    if isinstance(actual, Readings):
        if actual.open_question == "format" and isinstance(golden, Tensor):
            for option in actual.options:
                if _dtype_of(option) is golden.dtype:
                    return _resolved(
                        option,
                        golden,
                        lambda *sides: replace(pair(*sides), took_golden_format=True),
                    )
            return _resolved(actual.options[0], golden, pair)
        options = [_resolved(option, golden, pair) for option in actual.options]
        return Ambiguous(actual.open_question, options, actual.explanation)
    if isinstance(golden, Readings):
        return _resolved(golden, actual, lambda second, first: pair(first, second))
    return pair(actual, golden)


def _typed(actual: Tensor | Untyped, golden: Tensor | Untyped) -> tuple[Tensor, Tensor]:
    if isinstance(golden, Tensor):
        if isinstance(actual, Untyped):
            actual = actual.read_as(golden.dtype, golden.shape)
        return actual, golden
    if isinstance(actual, Untyped):
        try:
            actual = actual.as_saved()
        except UnreadableError:
            return _typed(actual, golden.as_saved())
    return actual, golden.read_as(actual.dtype, actual.shape)


def are_alike(actual: Tensor, golden: Tensor) -> bool:
    return actual.dtype is golden.dtype and actual.shape == golden.shape


def _dtype_of(opened: Tensor | Readings) -> DType:
    return (next(opened.all()) if isinstance(opened, Readings) else opened).dtype


def from_bytes(golden: Tensor, dtype: DType) -> Tensor:
    """torch lacks hf8 and most 4-bit types, so their goldens come as bytes."""
    as_bytes = golden.dtype.name == "uint8" and (dtype.packed or dtype.name == "hf8")
    if as_bytes or (golden.dtype.name, dtype.name) == ("fp4_e2m1x2", "fp4_e2m1"):
        return Retyped(golden, dtype)
    return golden


def only_reading(entry: Entry, dtype_name: str | None) -> Tensor | None:
    """The entry's tensor, if there is just one way to read it as this dtype."""
    try:
        opened = entry.open()
    except UnreadableError:
        return None  # Callers look for evidence, and a damaged file is none.
    readings = opened.all() if isinstance(opened, Readings) else [opened]
    tensors = [r for r in readings if isinstance(r, Tensor) and r.dtype.name == dtype_name]
    return tensors[0] if len(tensors) == 1 else None


def _other_iterations(
    entries: Sequence[Entry], compared: int | None, dtype: DType
) -> Iterator[tuple[int, Tensor]]:
    for position, entry in enumerate(entries):
        if position != compared and (tensor := only_reading(entry, dtype.name)):
            yield position, tensor
