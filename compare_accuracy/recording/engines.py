"""Computes what a kernel call gives: on our evaluator, or else on PyPTO's interpreter."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..base.words import joined
from ..dumps.outputs import final_value_files, last_stored_file, remove_stand_in_goldens
from ..dumps.verify import VerifyFolder
from ..errors import CompareError
from ..files.pass_check import PassCheck
from ..files.traced_runs import MARKER
from ..kernel.arguments import Passed, held, written_places
from ..kernel.execute import Evaluator
from ..kernel.graph import Kernel
from ..kernel.numbers import decoded, encoded
from ..kernel.program import EXTRAS, UnsupportedError, load_outline, load_program
from ..report import Finding, SourceLine, location
from ..tensors.dtypes import Array
from . import interpreter
from .checkpoints import Checkpoints
from .pypto_hooks import Pypto

if TYPE_CHECKING:
    from .compiler_check import CompilerCheck

_GARBAGE = 12345.0


@dataclass
class Outcome:
    """It is filled in as the call goes on, so that one that raises still says how far it came."""

    run: Path | None = None
    """PyPTO's folder for this call."""
    program: dict[str, Any] | None = None
    """If our evaluator ran it."""
    results: dict[int, torch.Tensor] = field(default_factory=dict)
    """By position, for the arguments that the kernel writes to."""
    unread: set[int] = field(default_factory=set)
    """The positions of the arguments that it is known never to read."""
    notices: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    """Why wrong results would prove nothing, if the engine departs from PyPTO's docs here."""


class Launch:
    """`tensors` are on the CPU, and stay as they are."""

    def __init__(
        self, pypto: Pypto, kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]
    ) -> None:
        self._pypto, self._kernel = pypto, kernel
        self._tensors, self._definitions = tensors, definitions
        self.outcome = Outcome()

    def run(self, engine: str) -> None:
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
            self.outcome.notes.append(
                f"{name} ran on PyPTO's interpreter, as our evaluator lacks {error}."
            )
            self._interpret()
        else:
            self.outcome.program = program
            self._evaluate(kernel, program[EXTRAS]["old_fp8"])

    def check_passes(self, check: "CompilerCheck") -> PassCheck:
        """After `run`, and before the results are written to the tensors."""
        from .compiler_check import Subject

        if (program := self.outcome.program) is None:
            reason = "our evaluator did not run it, and is needed to tell a fault from rounding"
            return PassCheck("unchecked", reasons=[reason])
        kernel, results = load_program(program), {}
        for place, tensor in self.outcome.results.items():
            dtype = kernel.arguments[place].variable.dtype
            results[place] = decoded(_bytes_of(tensor).view(dtype.stored), dtype)
        doubt = self._doubt_about(kernel, program)
        if self.outcome.notices:
            doubt = "the kernel reads scratch that nothing wrote"
        passed = [_passed(tensor) for tensor in self._tensors]
        launch = (self._kernel, self._tensors, self._definitions)
        return check(Subject(self._kernel.__name__, kernel, passed, results, doubt, launch))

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
        self.outcome.doubt = self._doubt_about(kernel, program)
        if self.outcome.run:  # The interpreter makes a folder of its own.
            shutil.rmtree(self.outcome.run, ignore_errors=True)
            self.outcome.run = None

    def _claim_run(self) -> None:
        """If the kernel did not even compile, the last run is an earlier call's."""
        run = self._pypto.last_run()
        if run.is_dir() and not (run / MARKER).exists():
            (run / MARKER).touch()
            self.outcome.run = run

    def _evaluate(self, kernel: Kernel, has_old_fp8_codes: bool) -> None:
        passed = [_passed(tensor) for tensor in self._tensors]
        evaluator, arrays = Evaluator(kernel), held(kernel, passed)
        checkpoints = Checkpoints(self._pypto.last_run(), has_old_fp8_codes=has_old_fp8_codes)
        evaluator.run(arrays, checkpoints.options(kernel))
        places = written_places(kernel)
        for place in places:
            tensor, dtype = self._tensors[place], kernel.arguments[place].variable.dtype
            stored = np.ascontiguousarray(encoded(arrays[place], dtype)).reshape(-1).view("u1")
            if stored.size:
                result = torch.from_numpy(stored).view(tensor.dtype).view(tensor.shape)
                self.outcome.results[place] = result
        ids = enumerate(argument.variable.id for argument in kernel.arguments)
        self.outcome.unread = {place for place, known in ids if known not in kernel.read_ids}
        if evaluator.unwritten_reads and _garbage_shows(kernel, passed, arrays, places):
            self.outcome.notices.append(_unwritten_notice(evaluator))

    def _interpret(self) -> None:
        try:
            self._pypto.interpret(self._kernel, self._tensors, self._definitions)
        finally:
            self._claim_run()
        verify = VerifyFolder(self.outcome.run) if self.outcome.run else None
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
                self.outcome.results[place] = after.view(before.shape)
        remove_stand_in_goldens(verify, keep=self.outcome.results)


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
        f"{variable.name or 'scratch'} at {location(SourceLine(*op.line))}"
        if op.line
        else variable.name or "scratch"
        for op, variable in evaluator.unwritten_reads.items()
    )
    return Finding(
        "unwritten_read",
        f"The kernel reads {joined(dict.fromkeys(reads), 3)} before anything writes it, and its "
        "result depends on that. It holds zeros here, but garbage on a device: set it first.",
    )
