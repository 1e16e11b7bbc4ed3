"""Computes what a kernel call gives: on our evaluator, or else on PyPTO's interpreter."""

import shutil
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ...base.facts import fact
from ...errors import CompareError
from ...ir.arguments import Passed, held, written_places
from ...ir.dependence import undefined_elements
from ...ir.evaluator import Evaluator
from ...ir.graph import Kernel
from ...ir.numbers import decoded, encoded_with_garbage
from ...ir.outline import Outline, first_difference, outline
from ...ir.undefined import described
from ...reference.pass_check import PassCheck
from ...reference.traced_runs import MARKER
from ...tensors.dtypes import Array
from ..interface import Launch
from . import interpreter
from .builds import JitBuild, PyptoBuild
from .calculator import load_calculator
from .checkpoints import Checkpoints
from .dumps.outputs import final_value_files, last_stored_file, remove_stand_in_goldens
from .dumps.verify import VerifyFolder
from .program.loader import EXTRAS, UnsupportedError, load_outline, load_program, with_arguments_of
from .refusals import refusal_of

if TYPE_CHECKING:
    from .hooks import Hooks


class Binary(NamedTuple):
    """What a device has compiled, and runs for every later call with the same key."""

    program: dict[str, Any]
    outline: Outline


class PyptoLaunch(Launch):
    def __init__(
        self,
        pypto: "Hooks",
        build_for: Callable[[list[torch.Tensor]], PyptoBuild],
        kernel: str,
        identity: Hashable,
        names: Sequence[str],
        tensors: Sequence[torch.Tensor],
        on_device: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(kernel, identity, names, tensors, on_device)
        self._pypto, self._build_for = pypto, build_for
        self.standby: int | None = None

    def compute(self) -> None:
        pypto, result = self._pypto, self.result
        self._tensors = [tensor.detach().cpu() for tensor in self.tensors]
        self._build = build = self._build_for(self._tensors)
        result.standby = pypto.host.stand_by(build) if isinstance(build, JitBuild) else self.standby
        result.source_files, result.chip = pypto.lines.files, pypto.chip()
        self._run(self._graph())
        if folder := pypto.host.passes_folder:
            result.passes = self._check_passes(folder)

    def _graph(self) -> dict[str, Any]:
        earlier = sys.exc_info()[1]
        try:
            return self._build.graph()
        except Exception as error:
            with suppress(Exception):  # The test must get PyPTO's error; its standby tells ours.
                self.result.refusal = refusal_of(error, earlier, self.kernel, self._pypto)
            self._pypto.recover(error)
            raise
        finally:
            self._claim_run()

    def _run(self, program: dict[str, Any]) -> None:
        if self._pypto.host.engine == "pypto":
            self._interpret(program, "Leave out --engine pypto, or make the test smaller.")
            return
        try:
            kernel = load_program(program, keeps_checkpoints=True)
        except UnsupportedError as error:
            self._interpret(
                program,
                f"It is needed because our evaluator lacks {error}. Make the test smaller, or "
                "write the kernel without that.",
            )
            self.result.notes.append(
                f"{self.kernel} ran on PyPTO's interpreter, as our evaluator lacks {error}."
            )
            return
        binary = self._pypto.binaries.setdefault(self._build.key, Binary(program, outline(kernel)))
        if binary.program is not program and (change := first_difference(kernel, binary.outline)):
            self.result.stale = fact("stale", kernel=self.kernel, place=change)
            program = with_arguments_of(program, binary.program)
            kernel = load_program(program, keeps_checkpoints=True)
        self.result.program = program
        self._evaluate(kernel)

    def _check_passes(self, folder: Path) -> PassCheck:
        from .passes.check import CompilerCheck, Subject

        if not isinstance(self._build, JitBuild):
            return PassCheck("unchecked", reasons=["only a jit function can be interpreted"])
        if (program := self.result.program) is None:
            reason = "our evaluator did not run it, and is needed to tell a fault from rounding"
            return PassCheck("unchecked", reasons=[reason])
        kernel, results = load_program(program), {}
        for place, tensor in self.result.outputs.items():
            dtype = kernel.arguments[place].variable.dtype
            results[place] = decoded(_bytes_of(tensor).view(dtype.stored), dtype)
        doubt = self._doubt_about(kernel, program)
        if self.result.undefined:
            doubt = "a part of the kernel's result is undefined"
        return CompilerCheck(self._pypto, folder)(
            Subject(self.kernel, kernel, self._passed(), results, doubt, self._build)
        )

    def _passed(self) -> list[Passed]:
        return [passed(tensor, place in self.unset) for place, tensor in enumerate(self._tensors)]

    def _doubt_about(self, kernel: Kernel, program: dict[str, Any]) -> str | None:
        nz_arguments = [given["name"] for given in program[EXTRAS]["arguments"] if given["is_nz"]]
        return interpreter.doubt_about(kernel, nz_arguments, list(map(_bytes_of, self._tensors)))

    def _prepare_interpreter(self, program: dict[str, Any], remedy: str) -> None:
        kernel, free = load_outline(program), interpreter.bytes_free()
        tables = {
            argument.variable.id: tensor if tensor.is_floating_point() else tensor.numpy()
            for argument, tensor in zip(kernel.arguments, self._tensors, strict=True)
        }
        size = sum(tensor.nbytes for tensor in self._tensors)
        if interpreter.bytes_needed(kernel, dict(tables.items()), size, free) > free:
            raise CompareError(
                f"PyPTO's interpreter cannot run {self.kernel} in the "
                f"{free / 2**30:.1f} GiB of memory that are free: it keeps two copies of the "
                f"arguments ({size / 2**20:.1f} MiB) for each iteration. {remedy}"
            )
        self.result.doubt = self._doubt_about(kernel, program)
        if self.result.run:  # The interpreter makes a folder of its own.
            shutil.rmtree(self.result.run, ignore_errors=True)
            self.result.run = None

    def _claim_run(self) -> None:
        """If the kernel did not even compile, the last run is an earlier call's."""
        run = self._pypto.last_run()
        if run.is_dir() and not (run / MARKER).exists():
            (run / MARKER).touch()
            self.result.run = run

    def _evaluate(self, kernel: Kernel) -> None:
        given, result = self._passed(), self.result
        options = Checkpoints(self._pypto.last_run(), self._pypto.release).options(kernel)
        Evaluator(kernel).run(arrays := held(kernel, given), options)
        result.faults = list(map(described, options.undefined.stores.values()))
        result.undefined = undefined_elements(kernel, given, arrays, options.undefined)
        for place in written_places(kernel):
            tensor, dtype = self._tensors[place], kernel.arguments[place].variable.dtype
            stored = encoded_with_garbage(arrays[place], dtype, result.undefined.get(place))
            if stored.size:
                flat = torch.from_numpy(np.ascontiguousarray(stored).reshape(-1).view("u1"))
                result.outputs[place] = flat.view(tensor.dtype).view(tensor.shape)
        ids = enumerate(argument.variable.id for argument in kernel.arguments)
        result.unread = {place for place, known in ids if known not in kernel.read_ids}

    def _interpret(self, program: dict[str, Any], remedy: str) -> None:
        if not isinstance(self._build, JitBuild):
            raise CompareError(f"PyPTO's interpreter runs only jit functions for us. {remedy}")
        self._prepare_interpreter(program, remedy)
        load_calculator()
        try:
            self._build.interpret()
        except Exception as error:
            self._pypto.recover(error)
            raise
        finally:
            self._claim_run()
        verify = VerifyFolder(self.result.run) if self.result.run else None
        if verify is None or verify.path is None:
            raise CompareError(
                f"PyPTO wrote no verify folder for {self.kernel}, so its results are unknown."
            )
        files = final_value_files(verify)
        for place, (before, name) in enumerate(zip(self._tensors, self.names, strict=True)):
            path = files.get(place) or last_stored_file(verify, name)
            if path is None or not before.numel():
                continue
            if (size := path.stat().st_size) != before.nbytes:
                raise CompareError(
                    f"{path} has {size} bytes, but {name} has {before.nbytes}. "
                    "The disk may be full."
                )
            after = torch.frombuffer(bytearray(path.read_bytes()), dtype=before.dtype)
            if not np.array_equal(_bytes_of(after), _bytes_of(before)):
                self.result.outputs[place] = after.view(before.shape)
        remove_stand_in_goldens(verify, keep=self.result.outputs)


def _bytes_of(tensor: torch.Tensor) -> Array:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy()


def passed(tensor: torch.Tensor, is_unset: bool) -> Passed:
    stored = _bytes_of(tensor).view(f"u{tensor.element_size()}").reshape(tensor.shape)
    start = int(tensor.storage_offset()) * tensor.element_size()
    return Passed(stored, tensor.untyped_storage().data_ptr(), start, is_unset)
