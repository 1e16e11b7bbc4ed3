"""Recognises a fitted constant as a simple ratio or a square root."""

import math
from fractions import Fraction

_RANGE = 1e9
_MAX_DENOMINATOR = 128
_MAX_TERMS = 300  # Numerator plus denominator: larger ones are not simple.
_MAX_CHANCE = 0.02  # That a simple ratio lies within the doubt by luck.
_MAX_DOUBT = 0.1
_ROOT_MARGIN = 20  # Neighbouring roots must be this many doubts away.
_MAX_SQUARE = 1 << 16
_USUAL_MULTIPLE = 16  # Head sizes are multiples of this, so their roots lie further apart.
_ATTENTION_SCALES = (8, 16)


def simple_form(value: float, doubt: float) -> tuple[float, str] | None:
    """A simple ratio or square root within `doubt`, if one is unlikely to lie there by chance."""
    size, sign = abs(value), math.copysign(1, value)
    if not 1 / _RANGE < size < _RANGE:
        return None
    is_inverse = size < 1
    large, large_doubt = (1 / size, doubt / size**2) if is_inverse else (size, doubt)
    square = round(large * large)
    root_text = f"1/sqrt({square})" if is_inverse else f"sqrt({square})"

    # Ratios with denominators up to q lie about 1/q^2 apart.
    denominator = max(1, min(_MAX_DENOMINATOR, int(math.sqrt(_MAX_CHANCE / large_doubt))))
    ratio = Fraction(large).limit_denominator(denominator)
    is_simple = ratio.denominator == 1 or ratio.numerator + ratio.denominator < _MAX_TERMS
    if is_simple and abs(ratio - large) <= large_doubt < _MAX_DOUBT:
        exact = 1 / ratio if is_inverse else ratio
        forms = [str(exact)] if exact.denominator > 1 else []
        if ratio in _ATTENTION_SCALES:
            forms.append(root_text)
        return sign * float(exact), " = ".join(forms)

    spacing = 1 / (2 * large)
    if square % _USUAL_MULTIPLE == 0:
        spacing *= _USUAL_MULTIPLE
    root = math.sqrt(square)
    if abs(root - large) <= large_doubt < spacing / _ROOT_MARGIN and square <= _MAX_SQUARE:
        return sign * (1 / root if is_inverse else root), root_text
    return None
