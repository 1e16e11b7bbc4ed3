"""Runs each torch call on the CPU, and marks its results with the device they would be on."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode

from ...base.names import name_set
from ...reference.functions import stable_topk
from . import marks, randomness
from .departures import note

# These name a device, and make no tensor.
_PARSERS = (torch.device, torch._C._nn._parse_to)
# These may return their argument's memory, or numpy's.
_CONVERTERS = (torch.as_tensor, torch.asarray)
_ALLOCATORS = name_set("empty empty_like empty_strided new_empty new_empty_strided")
_MAX_FILLED_BYTES = 1 << 30
"""More than this is often allocated and never touched."""


class Placing(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return call(func, args, kwargs or {})


class DispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes longer than most tests.


class Inheriting(DispatchMode):  # type: ignore[no-untyped-call]
    """For the ops that autograd issues, which pass no function mode."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        marks.inherit(result, [*args, *(kwargs or {}).values()])
        return result


@contextmanager
def in_force() -> Iterator[None]:
    """For a script's code that torch calls back, having set the function modes aside."""
    stack = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    with nullcontext() if any(isinstance(mode, Placing) for mode in stack) else Placing():
        yield


def call(func: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "")
    result = _placed(func, name, args, options)
    if name in _ALLOCATORS and "out" not in options:
        _fill_with_garbage(result)
    return result


def _fill_with_garbage(tensor: torch.Tensor) -> None:
    """Fresh memory of a CPU is mostly zero, and would hide that nothing has written it."""
    with torch._C.DisableTorchFunction():
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu
        if is_plain and 0 < (storage := tensor.untyped_storage()).nbytes() <= _MAX_FILLED_BYTES:
            byte = 1 if tensor.dtype == torch.bool else 0xFF
            ctypes.memset(storage.data_ptr(), byte, storage.nbytes())


def _placed(func: Callable[..., Any], name: str, args: Any, options: dict[str, Any]) -> Any:
    if name in _TRANSFERS and func is getattr(torch.Tensor, name):
        return _TRANSFERS[name](*args, **options)
    if options.get("pin_memory"):
        options = {**options, "pin_memory": False}
    if options.get("device") is not None and func not in _PARSERS:
        return _create(func, name, args, options)
    given = [*args, *options.values()] if options else args
    if name == "topk" and "out" not in options and marks.first_device(given) is not None:
        note("topk is always sorted, and of equal elements the first comes first, as in PyPTO.")
        result = stable_topk(*args, **options)
    elif name in randomness.DRAWS and marks.first_device(given) is not None:
        result = randomness.draw(func, args, options)
    else:
        result = func(*args, **options)
    if name != "tolist":  # Its many numbers would all be looked at.
        marks.inherit(result, given)
    return result


def move(tensor: torch.Tensor, index: int | None, *args: Any, **options: Any) -> torch.Tensor:
    """Takes what `Tensor.to` takes after the device."""
    if index != marks.device_of(tensor):
        args = args[:2]  # The third is `copy`.
        options["copy"] = True
        if options.get("memory_format") in (None, torch.preserve_format):
            options["memory_format"] = torch.contiguous_format
    with marks.targeting(index):
        moved: torch.Tensor = tensor.to("cpu", *args, **options)
    marks.mark_new(moved, [tensor], index)
    return moved


def _create(func: Callable[..., Any], name: str, args: Any, options: dict[str, Any]) -> Any:
    index = marks.index_of(options["device"])
    if index is not None:
        options = {**options, "device": torch.device("cpu")}
    with marks.targeting(index):
        if index is not None and name in randomness.DRAWS:
            result = randomness.draw(func, args, options)
        else:
            result = func(*args, **options)
    given = [*args, *options.values()]
    if func in _CONVERTERS and result.is_cpu:
        return move(result, index)
    marks.mark_new(result, given, index)
    return result


def _to(tensor: torch.Tensor, *args: Any, **options: Any) -> Any:
    device = options.pop("device", None)
    if args and isinstance(args[0], torch.Tensor):
        other, index = args[0], marks.device_of(args[0])
        device, args = other.device if index is None else index, (other.dtype, *args[1:])
    elif args and not isinstance(args[0], torch.dtype):
        device, args = args[0], args[1:]
    if device is None:
        result = tensor.to(*args, **options)
        marks.inherit(result, [tensor])
        return result
    if marks.is_npu(device) or torch.device(device).type == "cpu":
        return move(tensor, marks.index_of(device), *args, **options)
    return tensor.to(device, *args, **options)


_TRANSFERS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "cpu": lambda tensor, **options: move(tensor, None, **options),
    "type_as": lambda tensor, other: _to(tensor, other),
    "pin_memory": lambda tensor, device=None: tensor.clone(),
}
