"""Every reach into PyPTO's private names. A new release of PyPTO changes only this file."""

import copy
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module, metadata
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ..errors import CompareError
from ..kernel.program import EXTRAS
from . import calculator
from .sites import is_users_file, users_frame

_ENTRY = "pypto.frontend.parser.entry"
_VERIFY_OPTIONS = {
    "enable_pass_verify": True,
    "pass_verify_save_tensor": True,
    "pass_verify_save_tensor_dir": "",
    "pass_verify_pass_filter": [],
}
_SIM = 1


def _reach(*places: str) -> tuple[Any, str]:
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
        f"PyPTO {_version()} has moved {places[0].replace(':', '.')}, which trace relies on. Use "
        "checkpoints with this release, and please report it."
    )


def _get(*places: str) -> Any:
    return getattr(*_reach(*places))


def _wrap(places: Sequence[str], wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original first."""
    owner, name = _reach(*places)
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


def _version() -> str:
    try:
        return metadata.version("pypto")
    except metadata.PackageNotFoundError:
        return "(unknown release)"


class Pypto:
    """`on_call(kernel, tensors, definitions, run_as_usual)` replaces each kernel's launch."""

    def __init__(
        self, on_call: Callable[..., None], on_goldens: Callable[[Sequence[Any]], None]
    ) -> None:
        self._pypto: Any = import_module("pypto")
        self.loops: dict[str, tuple[str, int]] = {}
        self.files: set[str] = set()
        """Both of the kernel that was last compiled."""
        self._execute = _get(f"{_ENTRY}:JitCallableWrapper._execute_kernel")
        self._set_data = self._pypto.set_verify_golden_data
        self._top_folder = _get("pypto:pypto_impl.LogTopFolder")
        self._manager = _get(
            "pypto._utils:BuildOnlineManager", "pypto._build_online:BuildOnlineCalculatorManager"
        )
        self._has_calculator = self._is_interpreting = self._is_compiling = False
        self._caller: FrameType | None = None
        _reach(f"{_ENTRY}:JitCallableWrapper._run_with_cpu")

        def execute(original: Any, kernel: Any, tensors: list[Any], definitions: list[Any]) -> None:
            on_call(kernel, tensors, definitions, lambda: original(kernel, tensors, definitions))

        def set_goldens(original: Any, in_out_tensors: Any = None, goldens: Any = None) -> None:
            on_goldens(goldens or ())
            original(in_out_tensors, goldens)

        _wrap([f"{_ENTRY}:JitCallableWrapper._execute_kernel"], execute)
        _wrap(["pypto:set_verify_golden_data"], set_goldens)
        _wrap(["pypto:pypto_impl.SetLocation", "pypto:pypto_impl.SetSpan"], self._set_location)
        self._hook_verify_data()

    def _hook_verify_data(self) -> None:
        def set_up(original: Any, *arguments: Any, **options: Any) -> Any:
            if not self._is_interpreting:
                return original(*arguments, **options)
            tensors = next(given for given in arguments if isinstance(given, list | tuple))
            # An argument's final value is dumped only if it has a golden, so each is its own.
            # PyPTO cannot compare 8-bit floats.
            self._set_data(
                tensors, [None if re.search("FP8|FP4|HF", str(t.dtype)) else t for t in tensors]
            )
            return None

        wrapper = _get(f"{_ENTRY}:JitCallableWrapper")
        if hasattr(wrapper, "compile_new"):
            # From 9.2.0 on, the front end gives every call its line, and knows `loop` by identity.
            _wrap([f"{_ENTRY}:setup_verify_data"], set_up)
            _wrap(["pypto.pil.compile_pipeline:setup_verify_data"], set_up)
            return
        place = f"{_ENTRY}:JitCallableWrapper._setup_verify_data"
        is_static = isinstance(vars(wrapper).get("_setup_verify_data"), staticmethod)
        _wrap([place], set_up)
        if is_static:
            wrapper._setup_verify_data = staticmethod(wrapper._setup_verify_data)
        self._pypto.assemble = _get("pypto._utils:source_location")(self._pypto.assemble)
        for name in ("loop", "loop_unroll"):
            _wrap([f"pypto:{name}"], self._loop)

    def _set_location(self, original: Any, file: str, line: int, *rest: Any) -> None:
        """An op records only its direct caller, which for a composite is PyPTO itself."""
        frame = users_frame() if self._is_compiling and not is_users_file(file) else None
        # A frame from before the kernel's call is no better than PyPTO's own.
        if frame and frame is not self._caller:
            file, line = frame.f_code.co_filename, frame.f_lineno
        if is_users_file(file):
            self.files.add(file)
        original(file, line, *rest)

    def _loop(self, original: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
        frame = users_frame()
        place = (
            (frame.f_code.co_filename, frame.f_lineno)
            if frame and frame is not self._caller
            else None
        )

        def indices() -> Iterator[Any]:
            for step in original(*arguments, **options):
                index = step[0] if isinstance(step, tuple) else step
                if place and (name := re.search(r"[A-Za-z_]\w*", str(index))):
                    self.loops[name[0].removeprefix("VALUE_")] = place
                yield step

        return indices()

    def compile(
        self, kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]
    ) -> dict[str, Any]:
        """The kernel's tensor graph, as `kernel.program` loads it."""
        twin = self._twin(kernel, self._pypto.CompStage.TENSOR_GRAPH, {"enable_pass_verify": False})
        arguments: list[dict[str, Any]] = []

        def convert(*given: Any) -> Any:
            converted = kernel._convert_tensors_with_metadata(*given)
            arguments[:] = [
                {"name": d.name, "dtype": int(t.dtype), "shape": list(real.shape)}
                for d, t, real in zip(definitions, converted, tensors, strict=True)
            ]
            return converted

        twin._convert_tensors_with_metadata = convert
        self._launch(twin, tensors, definitions)
        path = self.last_run() / "program.json"
        program: dict[str, Any] = json.loads(path.read_bytes())
        path.unlink()  # The recording keeps it, at a twentieth of the size.
        old_fp8 = int(self._pypto.DT_FP8E5M2) < int(self._pypto.DT_FP8E4M3)
        program[EXTRAS] = {"arguments": arguments, "loops": self.loops, "old_fp8": old_fp8}
        return program

    def interpret(self, kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]) -> None:
        """Run a kernel on PyPTO's interpreter and dump every op, whatever its decorator says."""
        self._load_calculator()
        twin = self._twin(kernel, self._pypto.CompStage.EXECUTE_GRAPH, _VERIFY_OPTIONS)
        self._is_interpreting = True
        try:
            self._launch(twin, tensors, definitions)
        finally:
            self._is_interpreting = False

    def _twin(self, kernel: Any, stage: Any, verify_options: dict[str, Any]) -> Any:
        """A copy of the kernel that stops at this stage, and needs no device."""
        twin = copy.copy(kernel)
        twin._verify_options = {**(kernel._verify_options or {}), **verify_options}
        twin._host_options = {**(kernel._host_options or {}), "compile_stage": stage}
        twin._runtime_options = {**kernel._runtime_options, "run_mode": _SIM}
        twin._run_with_cpu = lambda *_: None  # Only the cost model, which computes no values.
        return twin

    def _launch(self, twin: Any, tensors: list[torch.Tensor], definitions: list[Any]) -> None:
        self.loops, self._caller, self._is_compiling = {}, users_frame(), True
        try:
            self._execute(twin, tensors, definitions)
        finally:
            self._is_compiling, self._caller = False, None

    def last_run(self) -> Path:
        return Path(self._top_folder()).absolute()

    def _load_calculator(self) -> None:
        if self._has_calculator:
            return
        package = Path(self._pypto.__file__).parent
        sources = (path for path in package.glob("lib/**/calculator/**/*") if path.is_file())
        builds = [_version(), torch.__version__, str(torch.version.git_version), torch.__file__]
        calculator.load(calculator.key_of(builds, sources), self._build_calculator)
        self._manager.build_and_load_calculator = lambda manager: None
        self._has_calculator = True

    def _build_calculator(self) -> bytes:
        built, context = [], self._manager._CMakeContext
        original, environment = context.compile, os.environ

        def compile_and_keep(*arguments: Any, **options: Any) -> Any:
            prefix = original(*arguments, **options)
            built.append(Path(prefix, "lib/libtile_fwk_calculator.so").read_bytes())
            return prefix

        context.compile = compile_and_keep
        try:
            self._manager().build_and_load_calculator()
        except Exception as error:
            raise CompareError(
                f"PyPTO cannot compile its calculator: {error} It needs cmake and g++."
            ) from error
        finally:
            context.compile, os.environ = original, environment  # 0.2.0 replaces os.environ.
        return built[0] if built else b""


def is_meant_for_device(kernel: Any) -> bool:
    return bool(kernel._runtime_options.get("run_mode") != _SIM)
