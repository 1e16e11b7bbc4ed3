"""The value of every bit pattern of the 8-bit and 4-bit float formats."""

import math


def _finite(exponent_bits: int, mantissa_bits: int, bias: int) -> list[float]:
    """Sign, exponent and mantissa as in IEEE 754, with subnormals but no special codes."""
    steps = 1 << mantissa_bits
    positive = [
        math.ldexp(mantissa / steps + (exponent > 0), max(exponent, 1) - bias)
        for exponent in range(1 << exponent_bits)
        for mantissa in range(steps)
    ]
    return positive + [-value for value in positive]


def e4m3() -> list[float]:
    values = _finite(4, 3, bias=7)
    values[0x7F] = values[0xFF] = math.nan
    return values


def e5m2() -> list[float]:
    values = _finite(5, 2, bias=15)
    values[0x7C:0x80] = [math.inf, math.nan, math.nan, math.nan]
    values[0xFC:] = [-math.inf, math.nan, math.nan, math.nan]
    return values


def e8m0() -> list[float]:
    return [*(math.ldexp(1, code - 127) for code in range(255)), math.nan]


def e2m1() -> list[float]:
    return _finite(2, 1, bias=1)


def e1m2() -> list[float]:
    return _finite(1, 2, bias=1)


def hifloat8() -> list[float]:
    positive = [_hifloat8_magnitude(f"{code:07b}") for code in range(128)]
    positive[0x6F] = math.inf
    return [*positive, math.nan, *(-value for value in positive[1:])]


def _hifloat8_magnitude(bits: str) -> float:
    """A prefix code gives the exponent's width; the mantissa takes the bits that are left."""
    for prefix, width in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)):
        if bits.startswith(prefix):
            rest = bits.removeprefix(prefix)
            field, mantissa = rest[:width], rest[width:]
            # The exponent is a sign and a magnitude, whose leading 1 is implied.
            exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if field else 0
            return math.ldexp(int("1" + mantissa, 2), exponent - len(mantissa))
    subnormal = int(bits, 2)
    return math.ldexp(1, subnormal - 23) if subnormal else 0.0
