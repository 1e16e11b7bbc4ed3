"""Takes over the launch of each of PyPTO's kernels."""

import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ...errors import CompareError
from ...source.frames import count_as_users
from ..interface import Host
from . import private, releases
from .builds import SIM, BlockBuild, JitBuild
from .launch import Binary, PyptoLaunch
from .lines import LineHooks
from .private import function_of, get, hook, reach
from .program.extras import SCALARS_LABEL

_ENTRY = "pypto.frontend.parser.entry"


class Hooks:
    """Hands each kernel's launch to the host."""

    def __init__(self, host: Host) -> None:
        self.pypto: Any = import_module("pypto")
        self.host, self.release = host, releases.of_module(self.pypto)
        self.lines = LineHooks(self.pypto)
        self.stderr = os.dup(2)
        """As it was before a test runner captured it."""
        self.binaries: dict[Hashable, Binary] = {}
        self.is_interpreting = False
        self.argument_ids: list[int] = []
        self.repeated: BlockBuild | None = None
        """The block that a fork is running again."""
        self._block: tuple[BlockBuild, int | None] | None = None
        self._goldens: Sequence[Any] = ()
        self._notes: list[str] = []
        if host.chip and host.chip != releases.DEFAULT_CHIP and not host.has_device:
            self._choose_chip(host.chip)
        try:
            self._hook()
        except CompareError as error:
            self._notes.append(str(error))
        if not host.has_device:
            self._do_without_device()

    def chip(self) -> str:
        """A test may choose one itself."""
        return releases.chip_of(self.pypto.platform.npuarch)

    def notes(self) -> list[str]:
        return self._notes

    def end_test(self) -> None:
        """A block compiles all earlier functions again, and 0.2.0 may crash on them."""
        if not self.host.has_device:
            self.pypto.pypto_impl.Reset()

    def last_run(self) -> Path:
        return Path(self._top_folder()).absolute()

    def execute(self, twin: Any, tensors: list[torch.Tensor], definitions: list[Any]) -> None:
        """As PyPTO would, without us."""
        self._execute(twin, tensors, definitions)

    def recover(self, error: BaseException) -> None:
        """A kernel that raises leaves behind what would spoil every later one."""
        if not self.release.has_new_front_end:
            private.close_open_loops(error)
            private.forget_failed_kernel()
        self.pypto._utils._source_location_depth = 0
        self.pypto._controller.Controller.in_function = False

    def _choose_chip(self, chip: str) -> None:
        """PyPTO reads a chip's limits once, after it has begun its first function."""
        if not self.release.knows_all_chips:
            raise CompareError(
                f"PyPTO {private.version()} can compile for the {chip} only on a machine that has "
                "one. Leave --chip out, or use PyPTO 9.1.0 or later."
            )
        self.pypto.set_codegen_options(soc_version=releases.PLATFORMS[chip])
        stage = self.pypto.CompStage.TENSOR_GRAPH
        with private.options(compile_stage=stage), self.pypto.function("platform"):
            found = self.chip()
        self.pypto.set_codegen_options(soc_version="")
        shutil.rmtree(run := self.pypto.pypto_impl.LogTopFolder(), ignore_errors=True)
        with suppress(OSError):
            Path(run).parent.rmdir()
        if found != chip:
            raise CompareError(f"PyPTO has settled on the {found} already. Leave --chip out.")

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
        reach("pypto:pypto_impl.Dump")
        reach("pypto:pypto_impl.SetPassDefaultConfig")
        names = "_run_with_cpu", "_convert_tensors_with_metadata", "_create_parser", private.CHECK
        for name in names:
            reach(f"{_ENTRY}:JitCallableWrapper.{name}")

        def set_goldens(original: Any, in_out_tensors: Any = None, goldens: Any = None) -> None:
            self._goldens = list(goldens or ())
            original(in_out_tensors, goldens)

        def define(original: Any, kernel: Any, *arguments: Any, **options: Any) -> None:
            original(kernel, *arguments, **options)
            count_as_users(function_of(kernel).__code__.co_filename)

        hook(f"{_ENTRY}:JitCallableWrapper.__init__", define)
        hook("pypto:set_verify_golden_data", set_goldens)
        self.lines.hook()
        os.register_at_fork(before=private.end_compiler_threads)
        hook("pypto:pypto_impl.Where", self._labelled)
        with suppress(CompareError):
            hook("pypto:pypto_impl.Uniform", self._labelled)
        hook("pypto:function", self._function)
        # Both print the C++ stack of an error that is raised anyway.
        logging.getLogger().addFilter(lambda record: record.module != "_controller")
        with suppress(CompareError):
            hook("pypto.frontend.parser.diagnostics:Diagnostics._render", lambda *_: None)
        hook("pypto:from_torch", private.remembering_torch)
        self._hook_verify_data()
        # These come last, so that a release which lacks another hook runs as it would without us.
        hook(f"{_ENTRY}:JitCallableWrapper._execute_kernel", self._launch_function)
        hook("pypto.runtime:_device_run_once_data_from_host", self._launch_block)

    def _launch_function(
        self, original: Any, kernel: Any, tensors: list[Any], definitions: list[Any]
    ) -> None:
        is_for_device = self.host.has_device and kernel._runtime_options.get("run_mode") != SIM
        launch = PyptoLaunch(
            self,
            lambda on_cpu: JitBuild(self, kernel, on_cpu, definitions),
            kernel.__name__,
            function_of(kernel).__code__,
            [definition.name for definition in definitions],
            tensors,
            partial(original, kernel, tensors, definitions) if is_for_device else None,
        )
        launch.goldens, self._goldens = self._goldens, ()
        self.host.launch(launch)

    def _launch_block(self, original: Any, *tensors: Any) -> None:
        """It runs the last block."""
        if self._block is None:
            original(*tensors)
            return
        build, standby = self._block
        if len(tensors) != len(build.names):
            raise CompareError(
                f"{build.name} is built for {len(build.names)} tensors, but is run on "
                f"{len(tensors)}. Pass the same ones to pypto.function, in the same order."
            )
        reals = build.bind(tensors)
        launch = PyptoLaunch(self, lambda _: build, build.name, build.place, build.names, reals)
        launch.standby = standby
        self.host.launch(launch)

    def _hook_verify_data(self) -> None:
        def set_up(original: Any, *arguments: Any, **options: Any) -> Any:
            if not self.is_interpreting:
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

    def _function(self, original: Any, name: str, *tensors: Any) -> Any:
        caller = sys._getframe(2)
        is_users = not caller.f_globals.get("__name__", "").startswith(("pypto", __package__))
        if self.lines.is_compiling:
            self.argument_ids = [tensor.base().Id() for tensor in tensors]
        elif self.repeated:
            return self.repeated.recording(original, name, *tensors)
        elif is_users and self.host.has_device:
            self.host.note("What pypto.function builds is traced only where there is no NPU.")
        elif is_users:
            build = BlockBuild(self, name, caller)
            return self._recorded(build, self.host.stand_by(build), original, name, *tensors)
        return original(name, *tensors)

    @contextmanager
    def _recorded(self, build: BlockBuild, standby: int | None, *given: Any) -> Iterator[Any]:
        self._block = None
        try:
            with build.recording(*given) as function:
                yield function
        except Exception as error:
            self.recover(error)
            raise
        self._block = build, standby

    def _labelled(self, original: Any, *operands: Any) -> Any:
        """An op with several scalars loses them in program.json, so a label carries them."""
        impl = self.pypto.pypto_impl
        scalars = [x for x in operands if isinstance(x, impl.Element)]
        if not self.lines.is_compiling or len(scalars) < 2:
            return original(*operands)
        values = [
            str(x._get_float_data()) if x._is_float() else x._get_signed_data() for x in scalars
        ]
        impl.SetSemanticLabel(SCALARS_LABEL + json.dumps(values), "", 0)
        try:
            return original(*operands)
        finally:
            impl.SetSemanticLabel("", "", 0)
