"""Lets a script that is written for an NPU run where there is none, by putting it on the CPU."""

import enum
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ND, _NZ = 2, 29


class NeedsDeviceError(AttributeError):
    """An AttributeError, so that a script can still ask whether an operator is there."""


def has_device() -> bool:
    try:
        return bool(find_spec("torch_npu") and import_module("torch_npu").npu.is_available())
    except Exception:  # Without its drivers, torch_npu raises all kinds as it is imported.
        return False


class OnCpu(TorchFunctionMode):
    _is_for_an_npu = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = {key: _on_cpu(value) for key, value in (kwargs or {}).items()}
        # A bare number names one of the accelerators.
        if type(options.get("device")) is int:
            options["device"] = "cpu"
        if func is torch.Tensor.to and len(args) > 1 and type(args[1]) is int:
            args = (args[0], "cpu", *args[2:])
        if func is torch.device and args and (_on_cpu(args[0]) == "cpu" or type(args[0]) is int):
            return func("cpu")
        if func is torch.rand and not (options.get("dtype") or torch.float32).is_floating_point:
            func = func if options["dtype"].is_complex else torch.zeros  # An NPU truncates.
        self._is_for_an_npu |= options.get("device") is not (kwargs or {}).get("device")
        if self._is_for_an_npu and func in (torch.topk, torch.Tensor.topk) and len(args) < 5:
            options["sorted"] = True  # Tests for an NPU rely on its sorting either way.
        return func(*map(_on_cpu, args), **options)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, str):
        return "cpu" if value.partition(":")[0] == "npu" else value
    return torch.device("cpu") if isinstance(value, torch.device) and value.type == "npu" else value


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise NeedsDeviceError(
            f"{self.__name__}.{name} exists only with an NPU, and this machine has none. Write "
            "that step with plain torch, or trace the test on a machine with an NPU."
        )


def _nothing(*arguments: Any, **options: Any) -> None:
    """With no device, nothing needs to be chosen, awaited or replayed."""


def _same(value: Any, *arguments: Any, **options: Any) -> Any:
    return value


def _no_context(*arguments: Any, **options: Any) -> Any:
    return nullcontext()


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = _StandIn(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None), __path__=[])
    return module


def stand_in_for_torch_npu() -> None:
    idle = (
        "set_device",
        "synchronize",
        "empty_cache",
        "manual_seed",
        "manual_seed_all",
        "set_compile_mode",
    )
    stream = SimpleNamespace(synchronize=_nothing, wait_stream=_nothing, npu_stream=0)
    npu = _module(
        "torch_npu.npu",
        **dict.fromkeys(idle, _nothing),
        **dict.fromkeys(("graph", "device", "stream"), _no_context),
        **dict.fromkeys(("Stream", "current_stream"), lambda *_, **__: stream),
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        config=SimpleNamespace(allow_internal_format=False),
        # A kernel that is captured in a graph runs at once.
        NPUGraph=lambda: SimpleNamespace(replay=_nothing),
    )
    _module(
        "torch_npu",
        npu=npu,
        npu_format_cast=_same,
        get_npu_format=lambda tensor: _ND,
        Format=enum.IntEnum("Format", {"ND": _ND, "FRACTAL_NZ": _NZ}),
    )
    vars(torch)["npu"] = sys.modules["torch.npu"] = npu
    for owner in (torch.Tensor, torch.nn.Module):
        setattr(owner, "npu", _same)  # noqa: B010 (torch's types lack it)
    # PyPTO's examples end at once without it.
    os.environ.setdefault("TILE_FWK_DEVICE_ID", "0")
