"""Makes seeded failures whose cause is known, and failures that have no simple cause."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

FLOATS = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}
INTEGERS = {"int8": torch.int8, "uint8": torch.uint8, "int16": torch.int16, "int32": torch.int32}
DTYPES = FLOATS | INTEGERS
DISTRIBUTIONS = ("normal", "softmax", "sparse", "quantized")
# Relative noise before the cast, as another order of summation gives.
_NOISE = {"fp64": 1e-8, "fp32": 1e-5, "fp16": 5e-5, "bf16": 3e-4}
_LENGTHS = {
    1: (200, 1000, 4096, 50_000),
    2: (16, 24, 48, 56, 80, 128, 300),
    3: (4, 6, 16, 24, 50),
    4: (2, 3, 8, 12, 20),
}


@dataclass
class Case:
    """Exact values in float64, which `cast` turns into what each side would save."""

    random: np.random.Generator
    dtype: str
    distribution: str
    shape: tuple[int, ...]
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def draw(cls, random: np.random.Generator, dtypes: list[str], least_rank: int = 1) -> "Case":
        rank = int(random.integers(least_rank, 5))
        shape = tuple(int(n) for n in random.choice(_LENGTHS[rank], rank))
        return cls(random, str(random.choice(dtypes)), str(random.choice(DISTRIBUTIONS)), shape)

    def values(self) -> np.ndarray:
        values = self.random.normal(size=self.shape)
        if self.distribution == "softmax":
            values = np.exp(2 * values)
            values /= values.sum(-1, keepdims=True) if len(self.shape) > 1 else 20
        elif self.distribution == "sparse":
            values *= self.random.random(self.shape) < 0.15
        elif self.distribution == "quantized":
            values = np.round(values * 4) / 4
        if self.dtype in INTEGERS:
            values = values * (100 if self.distribution == "softmax" else 25)
            values = np.clip(np.abs(values) if self.dtype == "uint8" else values, -120, 120)
        return values

    def cast(self, values: np.ndarray, *, noisy: bool = False) -> torch.Tensor:
        if noisy:
            values = values * (
                1 + self.random.normal(size=values.shape) * _NOISE.get(self.dtype, 0)
            )
        target = DTYPES[self.dtype]
        if self.dtype in INTEGERS:
            values = np.clip(np.rint(values), torch.iinfo(target).min, torch.iinfo(target).max)
        elif self.dtype.startswith("fp8"):
            values = np.clip(values, -torch.finfo(target).max, torch.finfo(target).max)
        return torch.from_numpy(np.ascontiguousarray(values)).to(target)

    def axis(self, least_length: int) -> int:
        long_enough = [axis for axis, n in enumerate(self.shape) if n >= least_length]
        return int(self.random.choice(long_enough or [int(np.argmax(self.shape))]))

    def block(self) -> tuple[slice, ...]:
        """A tail or a stripe along one axis, at times cut along a second one too."""
        box = [slice(None)] * len(self.shape)
        for axis in {self.axis(4) for _ in range(1 + (self.random.random() < 0.3))}:
            length = self.shape[axis]
            width = int(self.random.integers(max(1, length // 8), length // 2 + 1))
            is_tail = self.random.random() < 0.5
            start = length - width if is_tail else int(self.random.integers(length - width + 1))
            box[axis] = slice(start, start + width)
        return tuple(box)


Fault = Callable[[Case, np.ndarray], np.ndarray]
"""From the golden's exact values to the kernel's. It may change the golden's in place."""


def scale(case, golden):
    factors = [0.125, 0.5, 0.75, 128**-0.5, 1.37, 2, 3] + [-1] * (case.dtype != "uint8")
    return golden * case.random.choice(factors)


def offset(case, golden):
    return golden + case.random.choice([1, 3, -5] if case.dtype in INTEGERS else [0.5, -1, 0.3, 2])


def transpose(case, golden):
    return golden.swapaxes(*case.random.choice(golden.ndim, 2, replace=False))


def shift(case, golden):
    axis = case.axis(4)
    distance = int(case.random.integers(1, min(64, case.shape[axis] // 2) + 1))
    distance *= int(case.random.choice([-1, 1]))
    actual = np.roll(golden, distance, axis)
    if case.random.random() < 0.5:
        edge = (slice(None),) * axis + (slice(distance) if distance > 0 else slice(distance, None),)
        actual[edge] = case.values()[edge]
    return actual


def unwritten(case, golden):
    actual = golden.copy()
    actual[case.block()] = 0
    return actual


def region(case, golden):
    actual, block = golden.copy(), case.block()
    actual[block] = case.values()[block]
    return actual


def nonfinite(case, golden):
    actual = golden.copy()
    where = case.block() if case.random.random() < 0.5 else case.random.random(case.shape) < 0.01
    actual[where] = case.random.choice([np.nan, np.inf]) if "fp8" not in case.dtype else np.nan
    return actual


def rounding(case, golden):
    golden *= 1 + case.random.normal(size=case.shape) * 0.05  # Off the quantized grid.
    direction = case.random.choice([np.trunc, np.floor, np.ceil])
    if case.dtype in INTEGERS:
        return direction(golden)
    epsilon = torch.finfo(DTYPES[case.dtype]).eps
    case.rtol, case.atol = epsilon / 8, 1e-6  # The default tolerances allow a step.
    least = torch.finfo(DTYPES[case.dtype]).smallest_normal
    step = 2.0 ** np.floor(np.log2(np.maximum(np.abs(golden), least))) * epsilon
    return direction(golden / step) * step


def wrap(case, golden):
    info = torch.iinfo(DTYPES[case.dtype])
    golden *= info.max / np.abs(golden).max() * case.random.uniform(1.2, 2)
    return (np.rint(golden) - info.min) % (info.max - info.min + 1) + info.min


def reorder(case, golden):
    if case.random.random() < 0.5:
        return case.random.permuted(golden, axis=-1)
    return np.sort(golden) if case.random.random() < 0.5 else golden[..., ::-1]


def near_miss(case, golden):
    rtol, atol = {"fp64": (1e-6, 1e-6), "fp32": (1e-3, 1e-4), "fp16": (1e-3, 1e-3)}.get(
        case.dtype, (5e-3, 5e-2)
    )
    reach = case.random.uniform(1.3, 2.8)
    return golden + case.random.uniform(-reach, reach, case.shape) * (abs(golden) * rtol + atol)


def _along_one_axis(case, values):
    """One for each row or channel, where each has enough elements to tell."""
    size = np.prod(case.shape)
    axis = case.random.choice([a for a, n in enumerate(case.shape) if size >= 16 * n] or [0])
    return values([n if a == axis else 1 for a, n in enumerate(case.shape)])


def axis_scale(case, golden):
    return golden * _along_one_axis(case, lambda shape: case.random.uniform(0.3, 2, shape))


def axis_offset(case, golden):
    addends = _along_one_axis(case, lambda shape: case.random.normal(size=shape))
    return golden + (
        np.rint(addends * 10) if case.dtype in INTEGERS else addends * max(1, golden.std())
    )


def layout(case, golden):
    """NZ, or tiles that are laid end to end. Only shapes that are whole blocks can have them."""
    rows, columns = case.shape[-2:]
    height, width = [(rows, 16), (8, 8), (4, 4)][case.random.integers(3)]
    if rows % height or columns % width or columns == width:
        return golden
    blocks = golden.reshape(-1, rows // height, height, columns // width, width)
    return blocks.swapaxes(2, 3).reshape(case.shape)


def noise(case, golden):
    """An intermediate of a narrower dtype than the tolerance expects."""
    case.rtol, case.atol = 1e-5, 1e-9
    narrow = [torch.bfloat16, torch.float16][case.random.integers(2)]
    size = torch.finfo(narrow).eps / 4
    if case.random.random() < 0.5:
        return golden + case.random.normal(size=case.shape) * golden.std() * size
    return golden * (1 + case.random.normal(size=case.shape) * size)


def unrelated(case, golden):
    return case.values()


def large_noise(case, golden):
    size = case.random.choice([0.3, 1, 3]) * golden.std()
    return golden + case.random.normal(size=case.shape) * size


def nonlinear(case, golden):
    unit = np.abs(golden).max() / 4
    return unit * case.random.choice([np.square, np.sin, np.cos])(golden / unit * 2)


def factor_per_element(case, golden):
    return golden * case.random.uniform(-1, 3, case.shape)


def scattered(case, golden):
    actual = golden.copy().reshape(-1)
    places = case.random.choice(actual.size, int(case.random.integers(3, 12)), replace=False)
    actual[places] += case.random.uniform(2, 5, places.size) * np.abs(golden).max()
    return actual.reshape(case.shape)


def other_activation(case, golden):
    unit, x = golden.std(), golden / golden.std()
    golden[...] = unit * x / (1 + np.exp(-x))
    others = (np.maximum(x, 0), np.tanh(x), x / (1 + np.exp(x)), x / (1 + np.exp(-1.702 * x)))
    return unit * others[case.random.integers(4)]


def missing_terms(case, golden):
    """The golden is a sum of eight, and the kernel leaves out some."""
    terms = [case.values() / 8**0.5 for _ in range(8)]
    golden[...] = sum(terms)
    return sum(terms[: case.random.integers(4, 8)])


def wrong_mask(case, golden):
    """A causal mask that is off by some places, in a softmax."""
    scores = np.exp(case.random.normal(size=case.shape) * 2)

    rows, columns = case.shape[-2:]
    last_seen = np.arange(rows)[:, None] * columns // rows

    def softmax(diagonal):
        kept = scores * (np.arange(columns) <= last_seen + diagonal)
        return kept / kept.sum(-1, keepdims=True) * (100 if case.dtype in INTEGERS else 1)

    golden[...] = softmax(0)
    return softmax(case.random.integers(1, 4))


def biased_drift(case, golden):
    """As small as noise, but it follows the values, as a poor approximation's error does."""
    case.rtol, case.atol = 1e-5, 1e-9
    return golden + 3e-3 * golden.std() * np.sin(3 * golden / golden.std())


def two_faults(case, golden):
    return shift(case, golden) * -0.5 + golden.std()


_ALL, _FLOATS = list(DTYPES), list(FLOATS)
CAUSES: dict[Fault, list[str]] = {
    **dict.fromkeys((scale, offset, transpose, shift, unwritten, region, reorder), _ALL),
    nonfinite: _FLOATS,
    rounding: ["fp16", "bf16", "fp8_e4m3", "fp8_e5m2", *INTEGERS],
    wrap: ["int8", "uint8", "int16"],
    near_miss: ["fp64", "fp32", "fp16", "bf16"],
    **dict.fromkeys((axis_scale, axis_offset, layout), _ALL),
    noise: ["fp64", "fp32"],
}
"""Each fault is named for the finding that it should give, and has the dtypes that it suits."""
NO_SIMPLE_CAUSE: dict[Fault, list[str]] = {
    **dict.fromkeys((unrelated, large_noise, nonlinear, factor_per_element, scattered), _ALL),
    **dict.fromkeys((two_faults, other_activation, missing_terms, wrong_mask), _ALL),
    biased_drift: ["fp64", "fp32"],
}
NEED_TWO_AXES = (transpose, axis_scale, axis_offset, layout, wrong_mask)
