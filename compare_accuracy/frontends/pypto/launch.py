"""Computes what a kernel call gives: on our evaluator, or else on PyPTO's interpreter."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...base.words import joined
from ...errors import CompareError
from ...ir.arguments import Passed, held, written_places
from ...ir.evaluator import Evaluator
from ...ir.graph import Kernel
from ...ir.numbers import decoded, encoded
from ...reference.pass_check import PassCheck
from ...reference.traced_runs import MARKER
from ...report import Finding
from ...tensors.dtypes import Array
from ..interface import Launch
from . import interpreter
from .checkpoints import Checkpoints
from .dumps.outputs import final_value_files, last_stored_file, remove_stand_in_goldens
from .dumps.verify import VerifyFolder
from .private import function_of
from .program.loader import EXTRAS, UnsupportedError, load_outline, load_program

if TYPE_CHECKING:
    from .hooks import Hooks

_GARBAGE = 12345.0


class PyptoLaunch(Launch):
    def __init__(
        self,
        pypto: "Hooks",
        kernel: Any,
        tensors: list[torch.Tensor],
        definitions: list[Any],
        on_device: Callable[[], None] | None,
    ) -> None:
        names = [definition.name for definition in definitions]
        super().__init__(function_of(kernel), names, tensors, dict(kernel.kwargs or {}), on_device)
        self._pypto, self._kernel, self._definitions = pypto, kernel, definitions

    def compute(self) -> None:
        self._tensors = [tensor.detach().cpu() for tensor in self.tensors]
        self.result.source_files = self._pypto.lines.files
        self._run(self._pypto.host.engine)
        if folder := self._pypto.host.passes_folder:
            self.result.passes = self._check_passes(folder)

    def _run(self, engine: str) -> None:
        try:
            program = self._pypto.compile(self._kernel, self._tensors, self._definitions)
        finally:
            self._claim_run()
        name = self._kernel.__name__
        if engine == "pypto":
            self._prepare_interpreter(
                program, "Leave out --engine pypto, or make the test smaller."
            )
            self._interpret()
            return
        try:
            kernel = load_program(program, keeps_checkpoints=True)
        except UnsupportedError as error:
            self._prepare_interpreter(
                program,
                f"It is needed because our evaluator lacks {error}. Make the test smaller, or "
                "write the kernel without that.",
            )
            self.result.notes.append(
                f"{name} ran on PyPTO's interpreter, as our evaluator lacks {error}."
            )
            self._interpret()
        else:
            self.result.program = program
            self._evaluate(kernel)

    def _check_passes(self, folder: Path) -> PassCheck:
        from .passes.check import CompilerCheck, Subject

        if (program := self.result.program) is None:
            reason = "our evaluator did not run it, and is needed to tell a fault from rounding"
            return PassCheck("unchecked", reasons=[reason])
        kernel, results = load_program(program), {}
        for place, tensor in self.result.outputs.items():
            dtype = kernel.arguments[place].variable.dtype
            results[place] = decoded(_bytes_of(tensor).view(dtype.stored), dtype)
        doubt = self._doubt_about(kernel, program)
        if self.result.notices:
            doubt = "the kernel reads scratch that nothing wrote"
        passed = [_passed(tensor) for tensor in self._tensors]
        launch = (self._kernel, self._tensors, self._definitions)
        return CompilerCheck(self._pypto, folder)(
            Subject(self._kernel.__name__, kernel, passed, results, doubt, launch)
        )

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
                f"PyPTO's interpreter cannot run {self._kernel.__name__} in the "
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
        passed = [_passed(tensor) for tensor in self._tensors]
        evaluator, arrays = Evaluator(kernel), held(kernel, passed)
        checkpoints = Checkpoints(self._pypto.last_run(), self._pypto.release)
        evaluator.run(arrays, checkpoints.options(kernel))
        places = written_places(kernel)
        for place in places:
            tensor, dtype = self._tensors[place], kernel.arguments[place].variable.dtype
            stored = np.ascontiguousarray(encoded(arrays[place], dtype)).reshape(-1).view("u1")
            if stored.size:
                result = torch.from_numpy(stored).view(tensor.dtype).view(tensor.shape)
                self.result.outputs[place] = result
        ids = enumerate(argument.variable.id for argument in kernel.arguments)
        self.result.unread = {place for place, known in ids if known not in kernel.read_ids}
        if evaluator.unwritten_reads and _garbage_shows(kernel, passed, arrays, places):
            self.result.notices.append(_unwritten_notice(evaluator))

    def _interpret(self) -> None:
        try:
            self._pypto.interpret(self._kernel, self._tensors, self._definitions)
        finally:
            self._claim_run()
        verify = VerifyFolder(self.result.run) if self.result.run else None
        if verify is None or verify.path is None:
            raise CompareError(
                f"PyPTO wrote no verify folder for {self._kernel.__name__}, so its results are "
                "unknown."
            )
        files = final_value_files(verify)
        for place, (before, given) in enumerate(zip(self._tensors, self._definitions, strict=True)):
            path = files.get(place) or last_stored_file(verify, given.name)
            if path is None or not before.numel():
                continue
            if (size := path.stat().st_size) != before.nbytes:
                raise CompareError(
                    f"{path} has {size} bytes, but {given.name} has {before.nbytes}. "
                    "The disk may be full."
                )
            after = torch.frombuffer(bytearray(path.read_bytes()), dtype=before.dtype)
            if not np.array_equal(_bytes_of(after), _bytes_of(before)):
                self.result.outputs[place] = after.view(before.shape)
        remove_stand_in_goldens(verify, keep=self.result.outputs)


def _bytes_of(tensor: torch.Tensor) -> Array:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy()


def _passed(tensor: torch.Tensor) -> Passed:
    stored = _bytes_of(tensor).view(f"u{tensor.element_size()}").reshape(tensor.shape)
    start = int(tensor.storage_offset()) * tensor.element_size()
    return Passed(stored, tensor.untyped_storage().data_ptr(), start)


def _garbage_shows(
    kernel: Kernel, passed: Sequence[Passed], results: Sequence[Array], places: Sequence[int]
) -> bool:
    """A tile's padding is often read, and then left out of the result."""
    arrays = held(kernel, passed)
    try:
        Evaluator(kernel, garbage=_GARBAGE).run(arrays)
    except CompareError:
        return True
    return not all(np.array_equal(arrays[at], results[at], equal_nan=True) for at in places)


def _unwritten_notice(evaluator: Evaluator) -> Finding:
    reads = (
        f"{variable.name or 'scratch'} at {op.line}" if op.line else variable.name or "scratch"
        for op, variable in evaluator.unwritten_reads.items()
    )
    return Finding(
        "unwritten_read",
        f"The kernel reads {joined(dict.fromkeys(reads), 3)} before anything writes it, and its "
        "result depends on that. It holds zeros here, but garbage on a device: set it first.",
    )
