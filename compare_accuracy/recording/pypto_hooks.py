"""Every reach into PyPTO's private names. A new release of PyPTO changes only this file."""

import copy
import ctypes
import functools
import gc
import json
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module, metadata
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ..errors import CompareError
from ..kernel.program import EXTRAS
from . import calculator
from .extras import CHOICES_LABEL, control_flow, lost_attributes, parameter_slots
from .sites import is_users_file, users_frame

_ENTRY = "pypto.frontend.parser.entry"
_VERIFY_OPTIONS = {
    "enable_pass_verify": True,
    "pass_verify_save_tensor": True,
    "pass_verify_save_tensor_dir": "",
    "pass_verify_pass_filter": [],
}
_SIM = 1
_NEWEST_CHIP = "DAV_3510"
_WRONG_CHIP = re.compile(f"{_NEWEST_CHIP}|A2A3 architecture")
_UNPLACED = ("loop", "loop_unroll", "assemble", "atomic_add")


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


def _close_open_loops(twin: Any, error: BaseException | None) -> None:
    """Left to the garbage collector, they would end the scope of a later kernel's options."""
    twin._parser = None
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()


def _call_method(owner: str, method: str, *pointers: int | None) -> int:
    """Of a class on PyPTO's C++ side. Raises AttributeError if this release lacks it."""
    function = ctypes.CDLL(None)[f"_ZN3npu8tile_fwk{len(owner)}{owner}{method}"]
    function.restype = ctypes.c_void_p
    return int(function(*map(ctypes.c_void_p, pointers)) or 0)


def _forget_failed_kernel() -> None:
    """Up to 9.1.0, PyPTO keeps pointers to a failed kernel, and the next one crashes on them.

    Its Python side has no way to drop them, so this calls the methods of its C++ side.
    """
    call = _call_method
    with suppress(AttributeError):
        call("HostMachine", "19ClearStashFuncQueueEv", call("HostMachine", "11GetInstanceEv"))
        program = call("Program", "11GetInstanceEv")
        # It refuses the value that it already has, so null follows an address that no function has.
        for current in (program, None):
            call("Program", "25SetCurrentDynamicFunctionEPNS0_8FunctionE", program, current)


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
        self._untraced: dict[str, None] = {}
        self.on_untraced: Callable[[str], object] = self._untraced.setdefault
        self._has_calculator = self._is_interpreting = self._is_compiling = False
        self._argument_ids: list[int] = []
        self._caller: FrameType | None = None
        self._loop_place: tuple[str, int] | None = None
        self._tilings: dict[tuple[str, int], tuple[list[int], list[int]]] | None = None
        try:
            self._hook(on_call, on_goldens)
        except CompareError as error:
            self._untraced[str(error)] = None

    @property
    def untraced(self) -> list[str]:
        """A sentence for each reason why kernels may have run without reaching `on_call`."""
        pro = "The test uses pypto_pro, whose kernels have no tensor graph for trace to run."
        return [*self._untraced, *[pro] * ("pypto_pro" in sys.modules)]

    def without_device(self) -> None:
        """Lets a script that was written for an NPU call its kernels where there is none."""
        with suppress(CompareError):
            _wrap(["pypto.runtime:_device_synchronize"], lambda _: None)
        # Only 0.2.0 has it. It refuses a mix of devices, and its result is not used.
        with suppress(CompareError):
            _wrap([f"{_ENTRY}:JitCallableWrapper._resolve_device"], lambda *_: torch.device("cpu"))

    def _hook(
        self, on_call: Callable[..., None], on_goldens: Callable[[Sequence[Any]], None]
    ) -> None:
        self._execute = _get(f"{_ENTRY}:JitCallableWrapper._execute_kernel")
        self._set_data = _get("pypto:set_verify_golden_data")
        self._top_folder = _get("pypto:pypto_impl.LogTopFolder")
        self._dump = _get("pypto:pypto_impl.Dump")
        self._manager = _get(
            "pypto._utils:BuildOnlineManager", "pypto._build_online:BuildOnlineCalculatorManager"
        )
        _reach("pypto:pypto_impl.SetPassDefaultConfig")
        for name in ("_run_with_cpu", "_convert_tensors_with_metadata", "_create_parser"):
            _reach(f"{_ENTRY}:JitCallableWrapper.{name}")

        def execute(original: Any, kernel: Any, tensors: list[Any], definitions: list[Any]) -> None:
            on_call(kernel, tensors, definitions, lambda: original(kernel, tensors, definitions))

        def set_goldens(original: Any, in_out_tensors: Any = None, goldens: Any = None) -> None:
            on_goldens(goldens or ())
            original(in_out_tensors, goldens)

        _wrap(["pypto:set_verify_golden_data"], set_goldens)
        _wrap(["pypto:pypto_impl.SetLocation", "pypto:pypto_impl.SetSpan"], self._set_location)
        _wrap(["pypto:pypto_impl.Where"], self._where)
        _wrap(["pypto:function"], self._function)
        self._hook_verify_data()
        # It comes last, so that a release which lacks another hook runs as it would without us.
        _wrap([f"{_ENTRY}:JitCallableWrapper._execute_kernel"], execute)

    def _hook_verify_data(self) -> None:
        def set_up(original: Any, *arguments: Any, **options: Any) -> Any:
            if not self._is_interpreting:
                return original(*arguments, **options)
            tensors = next(given for given in arguments if isinstance(given, list | tuple))
            for tensor in tensors:  # The stand-in's say that they are on an NPU, which is refused.
                tensor.device = torch.device("cpu")
            # An argument's final value is dumped only if it has a golden, so each is its own.
            # PyPTO cannot compare 8-bit floats.
            self._set_data(
                tensors, [None if re.search("FP8|FP4|HF", str(t.dtype)) else t for t in tensors]
            )
            return None

        wrapper = _get(f"{_ENTRY}:JitCallableWrapper")
        if hasattr(wrapper, "compile_new"):
            _wrap([f"{_ENTRY}:setup_verify_data"], set_up)
            _wrap(["pypto.pil.compile_pipeline:setup_verify_data"], set_up)
            return
        place = f"{_ENTRY}:JitCallableWrapper._setup_verify_data"
        is_static = isinstance(vars(wrapper).get("_setup_verify_data"), staticmethod)
        _wrap([place], set_up)
        if is_static:
            wrapper._setup_verify_data = staticmethod(wrapper._setup_verify_data)
        self._give_lines()

    def _give_lines(self) -> dict[str, Any]:
        """The old front end gives no line to a loop or a store. Returns what it replaced."""
        names = [name for name in _UNPLACED if hasattr(self._pypto, name)]
        originals = {name: getattr(self._pypto, name) for name in names}
        for name, original in originals.items():
            if name.startswith("loop"):
                _wrap([f"pypto:{name}"], self._loop)
            else:
                setattr(self._pypto, name, _get("pypto._utils:source_location")(original))
        return originals

    def _function(self, original: Any, *arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(2)
        if self._is_compiling:
            self._argument_ids = [tensor.base().Id() for tensor in arguments[1:]]
        elif is_users_file(caller.f_code.co_filename):
            place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            self.on_untraced(
                f"{place} builds a kernel with pypto.function, which trace cannot run. Make it a "
                "function with @pypto.frontend.jit, or use checkpoints."
            )
        return original(*arguments, **options)

    def _where(self, original: Any, condition: Any, *choices: Any) -> Any:
        """A label carries two scalar choices into program.json."""
        impl = self._pypto.pypto_impl
        if not self._is_compiling or not all(isinstance(x, impl.Element) for x in choices):
            return original(condition, *choices)
        values = [
            str(x._get_float_data()) if x._is_float() else x._get_signed_data() for x in choices
        ]
        impl.SetSemanticLabel(CHOICES_LABEL + json.dumps(values), "", 0)
        try:
            return original(condition, *choices)
        finally:
            impl.SetSemanticLabel("", "", 0)

    def _set_location(self, original: Any, file: str, line: int, *rest: Any) -> None:
        """An op records only its direct caller, which for a composite is PyPTO itself."""
        frame = users_frame() if self._is_compiling and not is_users_file(file) else None
        # A frame from before the kernel's call is no better than PyPTO's own.
        if self._loop_place:
            file, line = self._loop_place
        elif frame and frame is not self._caller:
            file, line = frame.f_code.co_filename, frame.f_lineno
        if is_users_file(file):
            self.files.add(file)
            if self._tilings is not None:  # No file of PyPTO's has the tensor graph's tile shapes.
                cube = [n for axis in self._pypto.get_cube_tile_shapes()[:3] for n in axis[:2]]
                self._tilings[file, line] = list(self._pypto.get_vec_tile_shapes()), cube
        original(file, line, *rest)

    def _loop(self, original: Any, *arguments: Any, **options: Any) -> Iterator[Any]:
        frame = users_frame()
        is_users = frame is not self._caller
        place = (frame.f_code.co_filename, frame.f_lineno) if frame and is_users else ("", 0)

        def indices() -> Iterator[Any]:
            steps = iter(original(*arguments, **options))
            while True:
                self._loop_place = place
                try:
                    step = next(steps, None)
                finally:
                    self._loop_place = None
                if step is None:
                    return
                index = step[0] if isinstance(step, tuple) else step
                if is_users and (name := re.search(r"[A-Za-z_]\w*", str(index))):
                    self.loops[name[0].removeprefix("VALUE_")] = place
                yield step

        return indices()

    def compile(
        self, kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]
    ) -> dict[str, Any]:
        """The kernel's tensor graph, as `kernel.program` loads it."""
        twin = self._twin(kernel, {"enable_pass_verify": False})
        arguments: list[dict[str, Any]] = []
        first_ids: list[int] = []
        is_0_2 = int(self._pypto.DT_FP8E5M2) < int(self._pypto.DT_FP8E4M3)

        def convert(*given: Any) -> Any:
            converted = kernel._convert_tensors_with_metadata(*given)
            arguments[:] = [
                {
                    "name": d.name,
                    "dtype": int(t.dtype),
                    "shape": list(t.ori_shape or [1]),
                    "bytes": real.nbytes,
                    "is_nz": self._pypto.TileOpFormat.TILEOP_NZ in (d.format, t.format),
                }
                for d, t, real in zip(definitions, converted, tensors, strict=True)
            ]
            return converted

        def create_parser() -> Any:
            # A slot is a tensor's id. Up to 0.2.0 it counts from the kernel's first tensor: this.
            first = self._pypto.Tensor([1], self._pypto.DT_FP32).base().Id()
            first_ids.append(first if is_0_2 else 0)
            return type(twin)._create_parser(twin)

        twin._convert_tensors_with_metadata, twin._create_parser = convert, create_parser
        self._launch(twin, tensors, definitions)
        path = self.last_run() / "program.json"
        program: dict[str, Any] = json.loads(path.read_bytes())
        path.unlink()  # The recording keeps it, at a twentieth of the size.
        program[EXTRAS] = {
            "arguments": arguments,
            "attributes": lost_attributes(program, self._dump),
            "old_fp8": is_0_2,
        }
        slots: Sequence[int | None]
        if first_ids:
            slots = [number - first_ids[0] for number in self._argument_ids]
        else:
            slots = parameter_slots(program, twin._pto_function)
            program[EXTRAS]["control"] = list(control_flow(twin._pto_function.body))
        for argument, slot in zip(arguments, slots, strict=True):
            argument["slot"] = slot
        return program

    @contextmanager
    def _without_passes(self) -> Iterator[None]:
        """The first few would run before the graph is written, and their faults would be ours."""
        impl = self._pypto.pypto_impl
        were_disabled = impl.GetPassDefaultConfig("disable_pass", False)
        impl.SetPassDefaultConfig("disable_pass", True)
        try:
            yield
        finally:
            impl.SetPassDefaultConfig("disable_pass", were_disabled)

    def interpret(self, kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]) -> None:
        """Run a kernel on PyPTO's interpreter and dump every op, whatever its decorator says."""
        self._load_calculator()
        twin = self._twin(kernel, _VERIFY_OPTIONS)
        self._is_interpreting = True
        try:
            self._launch(twin, tensors, definitions)
        finally:
            self._is_interpreting = False

    def prepare_fork(self) -> None:
        """A fork has no copies of the threads that compile, and would wait for them for ever.
        Once they are ended, the next compilation starts new ones, in either process."""
        self._load_calculator()
        try:
            machine = _call_method("HostMachine", "11GetInstanceEv")
            _call_method("HostMachine", "13DestroyThreadEv", machine)
        except AttributeError as error:
            raise CompareError(
                f"PyPTO {_version()} has moved HostMachine::DestroyThread, which --passes relies "
                "on. Please report it."
            ) from error

    def interpret_passes(
        self,
        kernel: Any,
        tensors: list[torch.Tensor],
        definitions: list[Any],
        which: str,
        folder: Path,
    ) -> dict[tuple[str, int], tuple[list[int], list[int]]]:
        """Interprets the graph after one pass or after "all", and dumps every op into `folder`.

        Only for a fork. Gives the vector and the cube tile shapes in force at each line.
        """
        options = {"pass_verify_pass_filter": [which], "pass_verify_save_tensor_dir": str(folder)}
        twin = self._twin(kernel, _VERIFY_OPTIONS | options)
        # It ends after the last pass, and before the code generator, which needs CANN.
        twin._host_options["compile_stage"] = self._pypto.CompStage.EXECUTE_GRAPH
        self._is_interpreting, self._tilings = True, {}
        self._launch(twin, tensors, definitions, runs_passes=True)
        return self._tilings

    def _twin(self, kernel: Any, verify_options: dict[str, Any]) -> Any:
        """A copy of the kernel that stops at its tensor graph, and needs no device."""
        twin, stage = copy.copy(kernel), self._pypto.CompStage.TENSOR_GRAPH
        twin._verify_options = {**(kernel._verify_options or {}), **verify_options}
        twin._host_options = {**(kernel._host_options or {}), "compile_stage": stage}
        twin._runtime_options = {**kernel._runtime_options, "run_mode": _SIM}
        twin._run_with_cpu = lambda *_: None  # Only the cost model, which computes no values.
        return twin

    def _launch(
        self,
        twin: Any,
        tensors: list[torch.Tensor],
        definitions: list[Any],
        *,
        runs_passes: bool = False,
    ) -> None:
        self.loops, self._caller, self._is_compiling = {}, users_frame(), True
        # Where both front ends exist, the new one knows these functions by their identity.
        originals = {} if getattr(twin, "_use_new_ir", True) else self._give_lines()
        try:
            with nullcontext() if runs_passes else self._without_passes():
                self._execute_on_any_chip(twin, tensors, definitions)
        finally:
            vars(self._pypto).update(originals)
            self._is_compiling, self._caller = False, None

    def _execute_on_any_chip(self, *launch: Any) -> None:
        """With no device to ask, PyPTO assumes a chip that lacks fp8 products and more."""
        try:
            self._execute(*launch)
        except Exception as error:
            if not hasattr(launch[0], "compile_new"):
                _close_open_loops(launch[0], error)
                _forget_failed_kernel()
            # A kernel that raises leaves these set, and they would spoil every later one.
            self._pypto._utils._source_location_depth = 0
            self._pypto._controller.Controller.in_function = False
            impl = self._pypto.pypto_impl
            if not (_WRONG_CHIP.search(str(error)) and hasattr(impl, "SetNPUArch")):
                raise
            assumed = impl.GetNPUArch()
            impl.SetNPUArch(_NEWEST_CHIP)
            try:
                self._execute(*launch)
            finally:
                impl.SetNPUArch(assumed)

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
