"""Makes `torch_npu`, `torch.npu`, `torch.ops.npu` and `torchair` importable."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
from torch._ops import _OpNamespace
from torch.utils.backend_registration import rename_privateuse1_backend

from . import formats, operators, profiler, quantization, runtime
from .chips import Chip
from .departures import lacking
from .patches import eagerly


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise lacking(f"{self.__name__}.{name}")


class _Operators(_OpNamespace):
    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)  # A script may define its own here.
        except AttributeError:
            raise lacking(f"torch.ops.npu.{name}") from None


class CompilerConfig:
    """Takes any setting, at any depth, as none changes what eager code computes."""

    def __getattr__(self, name: str) -> "CompilerConfig":
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, group := CompilerConfig())
        return group


def install(chip: Callable[[], Chip]) -> None:
    rename_privateuse1_backend("npu")
    functions = (*formats.OPERATORS, *operators.OPERATORS, *quantization.OPERATORS)
    ops = {function.__name__: _operator(function) for function in functions}
    _module("torch_npu", **ops, **quantization.DTYPES, Format=formats.Format)
    vars(sys.modules["torch_npu"])["__version__"] = torch.__version__.partition("+")[0]
    vars(torch)["npu"] = sys.modules["torch.npu"] = _module(
        "torch_npu.npu", **runtime.members(chip)
    )
    _module("torch_npu.profiler", **profiler.members())
    namespace = vars(torch.ops)["npu"] = _Operators("npu")
    vars(namespace).update(ops)
    _module("torch_npu.dynamo")
    for root in ("torchair", "torch_npu.dynamo.torchair"):
        _module(root, CompilerConfig=CompilerConfig, get_npu_backend=lambda **options: "eager")
        _module(f"{root}.configs")
        _module(f"{root}.configs.compiler_config", CompilerConfig=CompilerConfig)
        _module(f"{root}.inference", cache_compile=eagerly)


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = StandIn(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None), __path__=[])
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    known = inspect.signature(function).parameters

    @wraps(function)
    def operator(*args: Any, **options: Any) -> Any:
        for name, value in options.items():
            if name not in known and value is not None:
                raise lacking(f"torch_npu.{function.__name__} with {name}")
        return function(*args, **{name: options[name] for name in options if name in known})

    vars(operator)["default"] = operator  # As in torch.ops.npu.npu_swiglu.default.
    return operator
