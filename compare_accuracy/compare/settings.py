"""What the caller asks of a comparison, checked, and the tolerance that each checkpoint gets."""

import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from ..base.names import matches
from ..base.words import joined
from ..errors import UnreadableError, UsageError
from ..tensors.boxes import MAX_RANK, Shape
from ..tensors.dtypes import BY_LIBRARY_NAME, DTYPES, DType
from ..tensors.tolerance import Tolerance

Iteration: TypeAlias = int | Literal["first", "last"]


class Allowance(NamedTuple):
    """The tolerance that one pair gets."""

    tolerance: Tolerance
    source: str | None = None
    """The flags or settings that gave it, in words. None for the dtype's default."""
    is_blanket: bool = False
    """Whether a part of it was given for all names and dtypes alike."""
    ulp: int | None = None
    """If given, it decides instead of the tolerance."""


class Override(NamedTuple):
    """Replaces rtol, atol or both, for one dtype or for the names that match a glob."""

    source: str
    rtol: float | None
    atol: float | None
    glob: str | None = None
    dtype: str | None = None

    def applies_to(self, name: str, dtype: DType) -> bool:
        return self.dtype in (None, dtype.name) and (self.glob is None or matches(name, self.glob))


@dataclass(frozen=True)
class Settings:
    overrides: Sequence[Override] = ()
    """A later one beats an earlier one."""
    raw_shapes: Mapping[str, Shape] = field(default_factory=dict)
    iteration: Iteration = "last"
    strict: bool = False
    details: bool = False
    align: bool = False
    ignored: Sequence[str] = ()
    """Globs."""
    ulp: int | None = None

    def allowance_for(self, name: str, dtype: DType) -> Allowance:
        if self.ulp is not None and dtype.kind == "float":
            return Allowance(dtype.tolerance, f"--ulp {self.ulp}", ulp=self.ulp)
        values = list(dtype.tolerance)
        winners: dict[int, Override] = {}
        for override in self.overrides if dtype.kind != "bool" else ():
            if override.applies_to(name, dtype):
                for place, value in enumerate((override.rtol, override.atol)):
                    if value is not None:
                        values[place], winners[place] = value, override
        source = joined(dict.fromkeys(winner.source for winner in winners.values())) or None
        is_blanket = any(w.glob is None and w.dtype is None for w in winners.values())
        return Allowance(Tolerance(*values), source, is_blanket)

    def names_by_glob(self, name: str) -> bool:
        """Whether a tolerance was given for this name in particular."""
        return any(o.glob is not None and matches(name, o.glob) for o in self.overrides)

    def kept(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(matches(name, glob) for glob in self.ignored)]

    def ignored_notes(self, names: Collection[str]) -> list[str]:
        kept = set(self.kept(names))
        left_out = [name for name in names if name not in kept]
        return [f"Ignored, as asked: {joined(left_out, 12)}."] if left_out else []

    def position_among(self, count: int, name: str) -> int:
        """Which of a name's iterations to compare."""
        if count == 1 or self.iteration == "first":
            return 0
        if self.iteration == "last":
            return count - 1
        if self.iteration >= count:
            raise UnreadableError(
                f"{name} has {count} dumps, so there is no iteration {self.iteration}. "
                f"Give --iteration 0 to {count - 1}."
            )
        return self.iteration

    def raw_shape_for(self, name: str) -> Shape | None:
        shapes = [shape for glob, shape in self.raw_shapes.items() if matches(name, glob)]
        return shapes[-1] if shapes else None

    def unmatched_warnings(self, names: Collection[str]) -> list[str]:
        globs = [(o.source, o.glob) for o in self.overrides if o.glob is not None]
        globs += [(f"--raw-shape {glob!r}", glob) for glob in self.raw_shapes]
        globs += [(f"--ignore {glob!r}", glob) for glob in self.ignored]
        return [
            f"{source} matches no checkpoint. The names are {joined(names)}."
            for source, glob in globs
            if not any(matches(name, glob) for name in names)
        ]


def checked_tolerance(label: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value <= 1e308:  # NaN is in no range.
        raise UsageError(f"{label}={value!r} is not a tolerance. Give a finite number, 0 or more.")
    return abs(float(value))


def flag_overrides(
    rtol: float | None, atol: float | None, tol: Mapping[str, tuple[float, float]] | None
) -> list[Override]:
    overrides = []
    if rtol is not None:
        overrides.append(Override("--rtol", checked_tolerance("rtol", rtol), None))
    if atol is not None:
        overrides.append(Override("--atol", None, checked_tolerance("atol", atol)))
    for glob, pair in _by_glob("tol", tol).items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UsageError(f"tol[{glob!r}]={pair!r} is not a pair. Give (rtol, atol).")
        source = f"--tol {glob!r}"
        relative = checked_tolerance(f"In {source}, rtol", pair[0])
        absolute = checked_tolerance(f"In {source}, atol", pair[1])
        overrides.append(Override(source, relative, absolute, glob))
    return overrides


def checked_globs(label: str, globs: Any) -> list[str]:
    listed = [globs] if isinstance(globs, str) else globs
    if not isinstance(listed, list | tuple) or not all(isinstance(glob, str) for glob in listed):
        raise UsageError(f'{label}={globs!r} is not a list of globs. Give one such as ["*_tmp"].')
    return list(listed)


def checked_ulp(ulp: Any) -> int | None:
    if ulp is None:
        return None
    if isinstance(ulp, bool) or not isinstance(ulp, numbers.Integral) or not 0 <= int(ulp) < 2**63:
        raise UsageError(f"ulp={ulp!r} is not a number of steps. Give a whole number, 0 or more.")
    return int(ulp)


def checked_iteration(iteration: Any) -> Iteration:
    if isinstance(iteration, numbers.Integral) and int(iteration) >= 0:
        return int(iteration)
    if iteration in ("first", "last"):
        return "first" if iteration == "first" else "last"
    raise UsageError(f"iteration={iteration!r} is unknown. Give first, last or a number from 0.")


def checked_dtype(name: Any) -> DType:
    known = {**BY_LIBRARY_NAME, **DTYPES}
    if (key := str(name).removeprefix("torch.").lower()) not in known:
        raise UsageError(f"dtype={name!r} is unknown. Give {joined(DTYPES, 30, 'or')}.")
    return known[key]


def checked_shape(shape: Any, label: str = "raw_shape") -> Shape:
    is_list = isinstance(shape, tuple | list) and 0 < len(shape) <= MAX_RANK
    if not is_list or not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in shape):
        raise UsageError(f"{label}={shape!r} is not a shape. Give each axis's length, from 1.")
    return tuple(map(int, shape))


def checked_raw_shapes(raw_shape: Mapping[str, Sequence[int]] | None) -> dict[str, Shape]:
    return {glob: checked_shape(shape) for glob, shape in _by_glob("raw_shape", raw_shape).items()}


def _by_glob(label: str, given: Any) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(glob, str) for glob in given):
        raise UsageError(f"{label}={given!r} is not a dict. Give one whose keys are globs.")
    return given
