"""Ways to reach what PyPTO does not offer: its private names, and its C++ side."""

import ctypes
import functools
import gc
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from ...base.wrapping import wrap
from ...errors import CompareError

CHECK = "_check_input_defs_match_tensors"
"""The method of a kernel that holds a call's tensors to its annotations."""


def reach(*places: str) -> tuple[Any, str]:
    """The owner and the name of the first of these that exists, each as module:a.b."""
    for place in places:
        module, _, path = place.partition(":")
        *owners, name = path.split(".")
        try:
            owner = functools.reduce(getattr, owners, import_module(module))
        except (ImportError, AttributeError):
            continue
        if hasattr(owner, name):
            return owner, name
    raise CompareError(
        f"PyPTO {version()} has moved {places[0].replace(':', '.')}, which trace relies on. Use "
        "checkpoints with this release, and please report it."
    )


def get(*places: str) -> Any:
    return getattr(*reach(*places))


def hook(place: str | Sequence[str], wrapper: Callable[..., Any]) -> None:
    """Wraps the first of these that exists."""
    wrap(*reach(*[place] if isinstance(place, str) else place), wrapper)


def version() -> str:
    try:
        return metadata.version("pypto")
    except metadata.PackageNotFoundError:
        return "(unknown release)"


def close_open_loops(error: BaseException | None) -> None:
    """Left to the garbage collector, they would end the scope of a later kernel's options."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()


def call_method(owner: str, method: str, *pointers: int | None) -> int:
    """Of a class on PyPTO's C++ side. Raises AttributeError if this release lacks it."""
    function = ctypes.CDLL(None)[f"_ZN3npu8tile_fwk{len(owner)}{owner}{method}"]
    function.restype = ctypes.c_void_p
    return int(function(*map(ctypes.c_void_p, pointers)) or 0)


def end_compiler_threads() -> None:
    """A fork has no copies of them, and would wait for them for ever. Once they are ended, the
    next compilation starts new ones, in either process."""
    with suppress(AttributeError):
        call_method(
            "HostMachine", "13DestroyThreadEv", call_method("HostMachine", "11GetInstanceEv")
        )


def forget_failed_kernel() -> None:
    """Up to 9.1.0, PyPTO keeps pointers to a failed kernel, and the next one crashes on them.

    Its Python side has no way to drop them, so this calls the methods of its C++ side.
    """
    call = call_method
    with suppress(AttributeError):
        call("HostMachine", "19ClearStashFuncQueueEv", call("HostMachine", "11GetInstanceEv"))
        program = call("Program", "11GetInstanceEv")
        # It refuses the value that it already has, so null follows an address that no function has.
        for current in (program, None):
            call("Program", "25SetCurrentDynamicFunctionEPNS0_8FunctionE", program, current)


def function_of(kernel: Any) -> Any:
    """As its author wrote it."""
    return kernel._original_func


def forget_parsed_functions() -> None:
    """The new front end keeps each helper as it first read it."""
    with suppress(CompareError):
        get("pypto.pil.dispatcher:_get_or_compile").cache_clear()


def log_to(path: Path) -> None:
    """For a fork. The logger reads its settings only as it is made, so it is made anew."""
    with path.open("w") as file:
        os.dup2(file.fileno(), 1)
    os.environ["ASCEND_SLOG_PRINT_TO_STDOUT"] = "1"
    with suppress(AttributeError):
        call_method("LogManager", "C1Ev", call_method("LogManager", "8InstanceEv"))


class _String(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("rest", ctypes.c_char * 24))


def open_location() -> str:
    """Up to 9.1.0, a pass that raises leaves the place of its op behind."""
    with suppress(AttributeError):
        function = ctypes.CDLL(None)["_ZN3npu8tile_fwk14SourceLocation17GetLocationStringEv"]
        function.restype = _String
        return f"location: {os.fsdecode(function().text)}"
    return ""


@contextmanager
def options(compile_stage: Any) -> Iterator[None]:
    """Without a scope of their own, which would drop the options that are set inside it."""
    pypto = import_module("pypto")
    stage = pypto.CompStage(pypto.get_host_options().get("compile_stage", 0))
    verifies = pypto.get_verify_options().get("enable_pass_verify", False)
    pypto.set_host_options(compile_stage=compile_stage)
    pypto.set_verify_options(enable_pass_verify=False)
    try:
        yield
    finally:
        pypto.set_host_options(compile_stage=stage)
        pypto.set_verify_options(enable_pass_verify=verifies)


def shape_of(tensor: Any) -> list[int]:
    """With -1 for a dynamic axis. Its own `shape` works only while a kernel is being built."""
    return list(tensor.base().GetShape())


def remembering_torch(from_torch: Any, tensor: Any, *arguments: Any, **options: Any) -> Any:
    """PyPTO keeps only its address."""
    converted = from_torch(tensor, *arguments, **options)
    converted.compare_accuracy_torch = tensor
    return converted


def torch_of(tensor: Any) -> Any:
    if (found := getattr(tensor, "compare_accuracy_torch", None)) is None:
        raise CompareError("A kernel is run on a tensor that has no data. Use pypto.from_torch.")
    return found
