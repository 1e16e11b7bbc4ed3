"""Random tensors on the device. They share the host's generator until the device is seeded."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from .departures import note

DRAWS = frozenset(
    {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
    | {"normal", "bernoulli", "multinomial", "dropout"}
    | {"uniform_", "normal_", "random_", "bernoulli_", "exponential_"}
)
# A device and its host never draw the same numbers from one seed.
_DEVICE_STREAM = 0x9E3779B9

_generator: torch.Generator | None = None


def manual_seed(seed: int) -> None:
    global _generator
    # torch.manual_seed calls this too, and then seeds the shared generator.
    is_shared = sys._getframe(1).f_globals.get("__name__") == "torch.random"
    _generator = None if is_shared else torch.Generator().manual_seed(int(seed) ^ _DEVICE_STREAM)


def initial_seed() -> int:
    return _generator.initial_seed() ^ _DEVICE_STREAM if _generator else torch.initial_seed()


def get_rng_state(device: Any = None) -> torch.Tensor:
    return (_generator or torch.default_generator).get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    (_generator or torch.default_generator).set_state(new_state)


def draw(func: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    dtype = options.get("dtype") or torch.float32
    if func is torch.rand and not (dtype.is_floating_point or dtype.is_complex):
        note(f"torch.rand with dtype={dtype} gives zeros, the only whole numbers in its range.")
        return torch.zeros(*args, **{k: v for k, v in options.items() if k != "generator"})
    if _generator is None or options.get("generator") is not None:
        return func(*args, **options)
    note("After torch.npu.manual_seed, tensors on the NPU are drawn from a generator of their own.")
    host_state = torch.get_rng_state()
    torch.set_rng_state(_generator.get_state())
    try:
        return func(*args, **options)
    finally:
        _generator.set_state(torch.get_rng_state())
        torch.set_rng_state(host_state)
