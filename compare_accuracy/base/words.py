"""Numbers, shapes and places, as messages write them."""

import glob
import math
import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def index_text(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


def span_text(span: range) -> str:
    return f"{span.start}:{span[-1] + 1}" + (f":{span.step}" if span.step > 1 else "")


def box_text(box: Sequence[range], shape: Sequence[int]) -> str:
    """As a numpy slice: [48:56, :]."""
    spans = (":" if len(s) == n else span_text(s) for s, n in zip(box, shape, strict=True))
    return f"[{', '.join(spans)}]"


def axis_noun(axis: int, rank: int) -> str | None:
    """What one step along the axis is called, if it has a name."""
    return {(0, 1): "element", (0, 2): "row", (1, 2): "column"}.get((axis, rank))


def place_text(box: Sequence[range], shape: Sequence[int]) -> str:
    """'rows [48:56]' for a stripe of a matrix, and else 'elements [0:2, 8:16, :]'."""
    cut = [axis for axis, span in enumerate(box) if len(span) < shape[axis]]
    if len(cut) == 1 and (noun := axis_noun(cut[0], len(shape))):
        return f"{noun}s [{span_text(box[cut[0]])}]"
    return f"elements {box_text(box, shape)}"


def mask_text(mask: Any) -> str:
    """The same for the elements that an array marks, or their count if they fill no box."""
    box = [range(at.min(), at.max() + 1) for at in mask.nonzero()]
    is_all = int(mask.sum()) == math.prod(map(len, box))
    return place_text(box, mask.shape) if is_all else f"{int(mask.sum())} elements"


def number(value: float, digits: int = 3) -> str:
    """Short, with no padded exponent: 0.312, 1.5e-7."""
    mantissa, _, exponent = f"{value:.{digits}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


@lru_cache
def setting(value: float) -> str:
    """A tolerance, as short as it can be written without changing it: 1e-3, 0.05."""
    digits = next(n for n in range(17) if float(f"{value:.{n}e}") == value)
    mantissa, _, exponent = f"{value:.{digits}e}".partition("e")
    return min(repr(float(value)).removesuffix(".0"), f"{mantissa}e{int(exponent)}", key=len)


def round_up(value: float, digits: int) -> float:
    """To so many significant digits."""
    if value == 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(value)) - digits + 1)
    return float(f"{math.ceil(value / unit - 1e-9) * unit:.{digits}g}") if unit else value


def shell_glob(name: str, value: str) -> str:
    """GLOB=VALUE for just this checkpoint, ready to paste into a shell."""
    return shlex.quote(f"{glob.escape(name)}={value}")


def tol_flag(name: str, tolerance: Iterable[float]) -> str:
    return f"--tol {shell_glob(name, ','.join(map(setting, tolerance)))}"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def joined(items: Iterable[object], most: int = 6, conjunction: str = "and") -> str:
    """'a, b and c', cut short after `most` items."""
    names = [str(item) for item in items]
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def excerpt(text: str) -> str:
    """Text from a damaged file, quoted and kept short."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
