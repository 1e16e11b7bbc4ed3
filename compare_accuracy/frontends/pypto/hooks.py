"""Takes over the launch of each kernel, and has PyPTO compile or interpret a copy of it."""

import copy
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ...errors import CompareError
from ...source.frames import count_as_users, is_users_file
from ..interface import Host
from . import releases
from .calculator import load_calculator
from .launch import PyptoLaunch
from .lines import LineHooks, Tilings
from .private import (
    close_open_loops,
    end_compiler_threads,
    forget_failed_kernel,
    function_of,
    get,
    hook,
    reach,
)
from .program.extras import CHOICES_LABEL, control_flow, lost_attributes, parameter_slots
from .program.loader import EXTRAS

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


class Hooks:
    """Hands each kernel's launch to the host."""

    def __init__(self, host: Host) -> None:
        self._pypto: Any = import_module("pypto")
        self.host, self.release = host, releases.of_module(self._pypto)
        self.lines = LineHooks(self._pypto)
        self.stderr = os.dup(2)
        """As it was before a test runner captured it."""
        self._is_interpreting = False
        self._argument_ids: list[int] = []
        self._goldens: Sequence[Any] = ()
        self._notes: list[str] = []
        try:
            self._hook()
        except CompareError as error:
            self._notes.append(str(error))
        if not host.has_device:
            self._do_without_device()

    def notes(self) -> list[str]:
        pro = "The test uses pypto_pro, whose kernels have no tensor graph for trace to run."
        return [*self._notes, *[pro] * ("pypto_pro" in sys.modules)]

    def _do_without_device(self) -> None:
        """Lets a script that was written for an NPU call its kernels where there is none."""
        with suppress(CompareError):
            hook("pypto.runtime:_device_synchronize", lambda _: None)
        # Where it exists, it refuses a mix of devices, and its result is not used.
        with suppress(CompareError):
            hook(f"{_ENTRY}:JitCallableWrapper._resolve_device", lambda *_: torch.device("cpu"))

    def _hook(self) -> None:
        self._execute = get(f"{_ENTRY}:JitCallableWrapper._execute_kernel")
        self._set_data = get("pypto:set_verify_golden_data")
        self._top_folder = get("pypto:pypto_impl.LogTopFolder")
        self._dump = get("pypto:pypto_impl.Dump")
        reach("pypto:pypto_impl.SetPassDefaultConfig")
        for name in ("_run_with_cpu", "_convert_tensors_with_metadata", "_create_parser"):
            reach(f"{_ENTRY}:JitCallableWrapper.{name}")

        def execute(original: Any, kernel: Any, tensors: list[Any], definitions: list[Any]) -> None:
            is_for_device = self.host.has_device and kernel._runtime_options.get("run_mode") != _SIM
            on_device = partial(original, kernel, tensors, definitions) if is_for_device else None
            launch = PyptoLaunch(self, kernel, tensors, definitions, on_device)
            launch.goldens, self._goldens = self._goldens, ()
            self.host.launch(launch)

        def set_goldens(original: Any, in_out_tensors: Any = None, goldens: Any = None) -> None:
            self._goldens = list(goldens or ())
            original(in_out_tensors, goldens)

        def define(original: Any, kernel: Any, *arguments: Any, **options: Any) -> None:
            original(kernel, *arguments, **options)
            count_as_users(function_of(kernel).__code__.co_filename)

        hook(f"{_ENTRY}:JitCallableWrapper.__init__", define)
        hook("pypto:set_verify_golden_data", set_goldens)
        self.lines.hook()
        os.register_at_fork(before=end_compiler_threads)
        hook("pypto:pypto_impl.Where", self._where)
        hook("pypto:function", self._function)
        self._hook_verify_data()
        # It comes last, so that a release which lacks another hook runs as it would without us.
        hook(f"{_ENTRY}:JitCallableWrapper._execute_kernel", execute)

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

        wrapper = get(f"{_ENTRY}:JitCallableWrapper")
        if self.release.has_new_front_end:
            hook(f"{_ENTRY}:setup_verify_data", set_up)
            hook("pypto.pil.compile_pipeline:setup_verify_data", set_up)
            return
        place = f"{_ENTRY}:JitCallableWrapper._setup_verify_data"
        is_static = isinstance(vars(wrapper).get("_setup_verify_data"), staticmethod)
        hook(place, set_up)
        if is_static:
            wrapper._setup_verify_data = staticmethod(wrapper._setup_verify_data)
        self.lines.hook_old_front_end()

    def _function(self, original: Any, *arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(2)
        if self.lines.is_compiling:
            self._argument_ids = [tensor.base().Id() for tensor in arguments[1:]]
        elif is_users_file(caller.f_code.co_filename):
            place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            self.host.note(
                f"{place} builds a kernel with pypto.function, which trace cannot run. Make it a "
                "function with @pypto.frontend.jit, or use checkpoints."
            )
        return original(*arguments, **options)

    def _where(self, original: Any, condition: Any, *choices: Any) -> Any:
        """A label carries two scalar choices into program.json."""
        impl = self._pypto.pypto_impl
        if not self.lines.is_compiling or not all(isinstance(x, impl.Element) for x in choices):
            return original(condition, *choices)
        values = [
            str(x._get_float_data()) if x._is_float() else x._get_signed_data() for x in choices
        ]
        impl.SetSemanticLabel(CHOICES_LABEL + json.dumps(values), "", 0)
        try:
            return original(condition, *choices)
        finally:
            impl.SetSemanticLabel("", "", 0)

    def compile(
        self, kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]
    ) -> dict[str, Any]:
        """The kernel's tensor graph, as `program.loader` takes it."""
        twin = self._twin(kernel, {"enable_pass_verify": False})
        arguments: list[dict[str, Any]] = []
        first_ids: list[int] = []

        def convert(*given: Any) -> Any:
            converted = kernel._convert_tensors_with_metadata(*given)
            arguments[:] = [
                {
                    "name": d.name,
                    "dtype": int(t.dtype),
                    "shape": list(t.ori_shape or [1]),
                    "bytes": real.nbytes,
                    "dynamic": [
                        at for at, n in enumerate(t.shape) if not isinstance(n, int) or n < 0
                    ],
                    "is_nz": self._pypto.TileOpFormat.TILEOP_NZ in (d.format, t.format),
                }
                for d, t, real in zip(definitions, converted, tensors, strict=True)
            ]
            return converted

        def create_parser() -> Any:
            # A slot is a tensor's id. This one is the kernel's first tensor.
            first = self._pypto.Tensor([1], self._pypto.DT_FP32).base().Id()
            first_ids.append(first * self.release.counts_slots_from_first_tensor)
            return type(twin)._create_parser(twin)

        twin._convert_tensors_with_metadata, twin._create_parser = convert, create_parser
        self._launch(twin, tensors, definitions)
        path = self.last_run() / "program.json"
        program: dict[str, Any] = json.loads(path.read_bytes())
        path.unlink()  # The recording keeps it, at a twentieth of the size.
        program[EXTRAS] = {
            "arguments": arguments,
            "attributes": lost_attributes(program, self._dump),
            "old_fp8": self.release.swaps_fp8_codes,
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
        load_calculator()
        twin = self._twin(kernel, _VERIFY_OPTIONS)
        self._is_interpreting = True
        try:
            self._launch(twin, tensors, definitions)
        finally:
            self._is_interpreting = False

    def interpret_passes(
        self,
        kernel: Any,
        tensors: list[torch.Tensor],
        definitions: list[Any],
        which: str,
        folder: Path,
    ) -> Tilings:
        """Interprets the graph after one pass or after "all", and dumps every op into `folder`.

        Only for a fork.
        """
        options = {"pass_verify_pass_filter": [which], "pass_verify_save_tensor_dir": str(folder)}
        twin = self._twin(kernel, _VERIFY_OPTIONS | options)
        # It ends after the last pass, and before the code generator, which needs CANN.
        twin._host_options["compile_stage"] = self._pypto.CompStage.EXECUTE_GRAPH
        self._is_interpreting, self.lines.tilings = True, {}
        self._launch(twin, tensors, definitions, runs_passes=True)
        return self.lines.tilings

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
        with self.lines.compiling(twin), nullcontext() if runs_passes else self._without_passes():
            self._execute_on_any_chip(twin, tensors, definitions)

    def _execute_on_any_chip(self, *launch: Any) -> None:
        """With no device to ask, PyPTO assumes a chip that lacks fp8 products and more."""
        try:
            self._execute(*launch)
        except Exception as error:
            if not self.release.has_new_front_end:
                close_open_loops(launch[0], error)
                forget_failed_kernel()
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
