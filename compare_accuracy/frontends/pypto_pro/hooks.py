"""Takes over the launch of each kernel of pypto_pro, once the test imports the language."""

import hashlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...base.wrapping import wrap
from ...errors import CompareError
from ...ir.arguments import Passed
from ...ir.simulation import Outcome
from ...reference.traced_runs import output_root
from ...source.frames import count_as_users
from ..interface import Host, Launch
from ..pypto.launch import passed
from . import private
from .builds import ProBuild
from .program.loader import CALL, Program


class _LastCall(NamedTuple):
    call: object
    inputs: object = None
    outcome: Outcome | None = None


class Hooks:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.programs: dict[Hashable, tuple[dict[str, Any], Any]] = {}
        """By the build's key."""
        self.last: _LastCall | None = None
        if private.JIT in sys.modules:
            self._hook()
        else:
            sys.meta_path.insert(0, self)

    def chip(self) -> str | None:
        return private.CHIP if private.PACKAGE in sys.modules else None

    def notes(self) -> list[str]:
        return []

    def end_test(self) -> None:
        pass

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Python asks this for each import."""
        if name != private.JIT:
            return None
        sys.meta_path.remove(self)
        if (spec := importlib.util.find_spec(name)) and spec.loader:
            wrap(spec.loader, "exec_module", self._import)
        return spec

    def _import(self, execute: Callable[[Any], None], module: Any) -> None:
        execute(module)
        self._hook()

    def _hook(self) -> None:
        private.take_over(self._launch)
        if not self.host.has_device:
            is_ours = self.host.chip in (None, private.CHIP)
            private.do_without_device(private.ARCH if is_ours else "a3", _device_properties)

    def _launch(
        self, found: private.Specialisation, blocks: int, given: Sequence[Any], on_device: Any
    ) -> None:
        count_as_users(found.function.__code__.co_filename)
        on_device = on_device if self.host.has_device else None
        self.host.launch(ProLaunch(self, ProBuild(found), blocks, given, on_device))


def _new_run() -> Path:
    """Named as PyPTO names its own. It is made only if the recording is kept."""
    return output_root().absolute() / f"output_{datetime.now():%Y%m%d_%H%M%S_%f}_{os.getpid()}"


def _device_properties() -> Any:
    return vars(torch)["npu"].get_device_properties(0)


class ProLaunch(Launch):
    def __init__(
        self,
        hooks: Hooks,
        build: ProBuild,
        blocks: int,
        given: Sequence[Any],
        on_device: Callable[[], None] | None,
    ) -> None:
        named = zip(build.parameters, given, strict=False)
        tensors = {name: _as_memory(x) for name, x in named if isinstance(x, torch.Tensor)}
        code = build.found.function.__code__
        super().__init__(build.name, code, list(tensors), list(tensors.values()), on_device)
        self._hooks, self._build, self._given = hooks, build, given
        places = iter(range(len(tensors)))
        arguments = [
            {"place": next(places), "shape": list(x.shape)}
            if isinstance(x, torch.Tensor)
            else private.tiling_fields(x) or x
            for x in given
        ]
        self._call = {"place": build.place, "blocks": blocks, "arguments": arguments}

    def compute(self) -> None:
        result, build = self.result, self._build
        if (arch := build.found.arch()) != private.ARCH:
            raise CompareError(
                f"{self.kernel} is built for {arch}. trace runs kernels of pypto_pro only for "
                f"{private.ARCH}, the Ascend {private.CHIP}."
            )
        result.standby, result.chip = self._hooks.host.stand_by(build), private.CHIP
        result.run, result.source_files = _new_run(), [build.place.file]
        program = Program(written := {**self._parsed(), CALL: self._call})
        lines = (line for call in program.calls for line in (call.line, *call.callers) if line)
        result.source_files = {build.place.file, *(line.file for line in lines)}
        tensors = [tensor.detach().cpu() for tensor in self.tensors]
        outcome = self._outcome(
            program, [passed(x, n in self.unset) for n, x in enumerate(tensors)]
        )
        result.program, result.is_simulated = written, True
        result.faults, result.undefined = list(outcome.faults), outcome.undefined
        for place, stored in outcome.outputs.items():
            flat = torch.from_numpy(stored.reshape(-1).view("u1"))
            result.outputs[place] = flat.view(tensors[place].dtype).view(tensors[place].shape)

    def _outcome(self, program: Program, given: Sequence[Passed]) -> Outcome:
        """A test that times its kernel repeats one call many times."""
        hooks, call = self._hooks, (self._build.key, self._call)
        last, hooks.last = hooks.last, _LastCall(call)
        if last is None or last.call != call:
            return program.run(given)
        inputs = [(hashlib.sha256(x.stored.data).digest(), *x[1:]) for x in given]
        outcome = last.outcome if last.outcome and last.inputs == inputs else program.run(given)
        hooks.last = _LastCall(call, inputs, outcome)
        return outcome

    def _parsed(self) -> dict[str, Any]:
        programs, build = self._hooks.programs, self._build
        if build.key not in programs:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    programs[build.key] = private.parsed(build.found, Path(folder))
            except CompareError:
                raise
            except Exception as error:
                self.result.refusal = private.refusal_of(error, self.kernel)
                raise
        program, parameters = programs[build.key]
        private.check_arguments(self._given, parameters)
        return program


def _as_memory(tensor: torch.Tensor) -> torch.Tensor:
    """A kernel gets an address, and knows nothing of torch's strides."""
    if tensor.is_contiguous():
        return tensor
    span = 1 + sum(
        (n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.as_strided((span,), (1,))
