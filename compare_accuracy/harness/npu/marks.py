"""Which device a tensor is on, and in which format. Both are kept on its storage.

So views share them, and they go when the memory does. A device is its index; None is the host.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class _State:
    current: int = 0
    """The device that a bare "npu" means."""
    target: int | None = None
    """The device that the running factory or transfer was asked for."""


state = _State()


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def storages_in(values: Iterable[Any]) -> list[Any]:
    storages = []
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(values):
            try:  # noqa: SIM105 (every op passes here, and `suppress` is slow)
                storages.append(tensor.untyped_storage())
            except RuntimeError:  # Sparse tensors and those inside vmap have none.
                pass
    return storages


def device_of(tensor: torch.Tensor) -> int | None:
    return first_device([tensor])


def first_device(values: Iterable[Any]) -> int | None:
    return first_index(storages_in(values))


def is_npu(device: Any) -> bool:
    """For anything that torch takes as a device. A bare number names an accelerator."""
    if isinstance(device, str):
        return device.partition(":")[0] == "npu"
    return type(device) is int or (isinstance(device, torch.device) and device.type == "npu")


def index_of(device: Any) -> int | None:
    if not is_npu(device):
        return None
    index = device if isinstance(device, int) else torch.device(device).index
    return state.current if index is None else index


def mark_new(result: Any, given: Iterable[Any], index: int | None) -> None:
    """Puts results on a device, but for those that share memory with an argument."""
    _mark(result, storages_in(given), index)


def inherit(result: Any, given: Iterable[Any]) -> None:
    """Puts new results on the device of the first argument that is on one."""
    if isinstance(result, (torch.Tensor, tuple, list)):
        storages = storages_in(given)
        if (index := first_index(storages)) is not None:
            _mark(result, storages, index)


@contextmanager
def targeting(index: int | None) -> Iterator[None]:
    previous, state.target = state.target, index
    try:
        yield
    finally:
        state.target = previous


def first_index(storages: list[Any]) -> int | None:
    for storage in storages:
        index: int | None = getattr(storage, "npu_index", None)
        if index is not None:
            return index
    return None


def _mark(result: Any, given_storages: list[Any], index: int | None) -> None:
    for storage in storages_in([result]):
        if storage not in given_storages:
            storage.npu_index = index
