"""The device's random numbers: Philox 4x32, of Salmon and others (2011)."""

import numpy as np

from ...tensors.dtypes import Array
from .basic import OpContext

_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], "u8")
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], "u4")


def philox(key: int, counter: int, count: int, rounds: int) -> Array:
    """So many words. Each value of the 128-bit counter gives four."""
    halves = np.tile(
        np.array([counter % 2**64, counter // 2**64 % 2**64], "u8"), (-(-count // 4), 1)
    )
    halves[:, 0] += np.arange(len(halves), dtype="u8")
    words, keys = halves.view("u4").T, np.array([key % 2**64], "u8").view("u4")[:, None]
    for _ in range(rounds):
        products = (words[::2] * _MULTIPLIERS)[::-1]
        words[::2], words[1::2] = (products >> 32) ^ words[1::2] ^ keys, products
        keys += _KEY_STEPS
    return halves.view("u4").reshape(-1)[:count]


def uniform(context: OpContext) -> Array:
    """The low bits of each word are the mantissa."""
    (key, high, rounds), step = context["scalars"], context.op.output.dtype.epsilon
    words = philox(key, (high << 64) + context["scalar"], context.shape[0], rounds)
    return np.asarray(words % round(1 / step) * step)
