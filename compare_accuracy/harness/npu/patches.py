"""Teaches torch's tensors, modules, generators, files and autograd about the device."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from ...base.wrapping import wrap
from . import marks, placing
from .departures import note

# They hand a tensor's device to code that needs the real one.
_TOLD_THE_TRUTH = ("torch", __name__.partition(".")[0])
_BEFORE_TORCHS_OWN = 5
_CpuGenerator = torch.Generator


def install() -> None:
    for name, member in {
        "device": _reported("device", lambda index: torch.device("npu", index)),
        "is_cpu": _reported("is_cpu", lambda index: False),
        "is_npu": property(lambda tensor: marks.device_of(tensor) is not None),
        "get_device": lambda tensor: -1 if (index := marks.device_of(tensor)) is None else index,
        "record_stream": lambda tensor, stream: None,
        "npu": _tensor_to_npu,
    }.items():
        setattr(torch.Tensor, name, member)
    setattr(torch.nn.Module, "npu", _module_to_npu)  # noqa: B010 (torch's types lack it)
    vars(torch).update(Generator=Generator, compile=eagerly, _disable_dynamo=eagerly)
    # Optimizers and data loaders would ask the accelerator's C++ side, which is not there.
    vars(torch.accelerator).update(
        is_available=lambda: False, current_accelerator=lambda check_available=False: None
    )
    torch.serialization.register_package(_BEFORE_TORCHS_OWN, _saved_location, _loaded_storage)
    wrap(DeviceContext, "__torch_function__", _call_on_default_device)
    wrap(torch, "get_default_device", _default_device)
    wrap(torch.autograd, "_make_grads", _run_backward)
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    wrap(torch.autocast, "__init__", _start_autocast)
    enter_thread()


def enter_thread() -> None:
    """torch keeps its modes for each thread."""
    placing.Placing().__enter__()  # type: ignore[no-untyped-call]


def eagerly(model: Any = None, *args: Any, **options: Any) -> Any:
    """Stands in for a compiler, also as a decorator with arguments."""
    return eagerly if model is None else model


def _reported(name: str, on_device: Callable[[int], Any]) -> property:
    real = getattr(torch.Tensor, name)

    def get(tensor: torch.Tensor) -> Any:
        asker = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if asker not in _TOLD_THE_TRUTH and (index := marks.device_of(tensor)) is not None:
            return on_device(index)
        with torch._C.DisableTorchFunction():
            return real.__get__(tensor)

    return property(get)


def _tensor_to_npu(
    tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> torch.Tensor:
    with placing.in_force():
        moved: torch.Tensor = tensor.to("npu" if device is None else device, **options)
    return moved


def _module_to_npu(module: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    return module.to("npu" if device is None else device)


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        if not marks.is_npu(device):
            return _CpuGenerator(device)
        create: Any = super().__new__
        return create(cls, "cpu")

    def __init__(self, device: Any) -> None:
        self._device = torch.device(device)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device


def _saved_location(storage: Any) -> str | None:
    index = getattr(storage, "npu_index", None)
    return None if index is None else f"npu:{index}"


def _loaded_storage(storage: Any, location: str) -> Any:
    if not marks.is_npu(location):
        return None
    storage.npu_index = marks.index_of(location)
    return storage


def _call_on_default_device(
    original: Any, context: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """torch keeps this mode below all others, so `Placing` never sees the device it adds."""
    options = kwargs or {}
    is_default = func in _device_constructors() and options.get("device") is None
    if is_default and marks.is_npu(context.device):
        return placing.call(func, args, {**options, "device": context.device})
    return original(context, func, types, args, kwargs)


def _default_device(original: Any) -> Any:
    index = marks.device_of(torch.empty(0))
    return original() if index is None else torch.device("npu", index)


def _run_backward(original: Any, *args: Any, **options: Any) -> Any:
    with placing.in_force(), placing.Inheriting():  # type: ignore[no-untyped-call]
        return original(*args, **options)


def _start_autocast(
    original: Any, context: Any, device_type: str, dtype: Any = None, *args: Any, **options: Any
) -> None:
    if device_type == "npu":
        device_type, dtype = "cpu", dtype or torch.float16
        note("Autocast for the NPU follows the CPU's rules, and also casts tensors on the host.")
    original(context, device_type, dtype, *args, **options)
