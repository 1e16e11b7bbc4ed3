"""Has PyPTO make a kernel's graph, from a jit function or from a `with pypto.function` block."""

import ast
import copy
import json
import linecache
import math
import os
import sys
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from ...errors import CompareError
from ...source.lines import Line
from ..interface import Build, RefusedError, Unrolling, library_of
from . import private
from .program.extras import control_flow, lost_attributes, parameter_slots, slots_by_name
from .program.loader import EXTRAS
from .refusals import refusal_of

if TYPE_CHECKING:
    from .hooks import Hooks

SIM = 1
"""The `run_mode` that needs no device."""
_TWO_TO_AN_ITEM = ("DT_FP4_E2M1", "DT_FP4_E1M2")
"""PyPTO doubles the last axis of a tensor that is passed as one of these."""


class PyptoBuild(Build):
    def __init__(self, hooks: "Hooks", name: str) -> None:
        self._hooks, self._pypto, self.name = hooks, hooks.pypto, name

    @abstractmethod
    def graph(self) -> dict[str, Any]:
        """As `program.loader` takes it."""

    @abstractmethod
    def _run_passes(self) -> None: ...

    def program(self, folder: Path, unrolling: Unrolling = "all") -> dict[str, Any]:
        self._hooks.lines.notes_tilings, self._hooks.lines.unrolling = False, unrolling
        with self._in_a_fork(folder):
            return self.graph()

    def compile(self, folder: Path) -> None:
        with self._in_a_fork(folder):
            self._run_passes()

    def files(self) -> Collection[str]:
        return self._hooks.lines.files

    def described(self, value: Any) -> Any:
        if isinstance(value, self._pypto.SymbolicScalar):
            return value.concrete() if value.is_concrete() else {"symbol": str(value)}
        if not isinstance(value, self._pypto.Tensor):
            return None
        if value.base().IsEmpty():
            return {}
        dtype = self._hooks.release.dtypes.get(int(value.dtype))
        return {"tensor": dtype.name, "tile": private.shape_of(value)} if dtype else {}

    def library(self) -> dict[str, Any]:
        return library_of(self._pypto)

    @contextmanager
    def _in_a_fork(self, folder: Path) -> Iterator[None]:
        os.environ.update(TILE_FWK_OUTPUT_DIR=str(folder), PYPTO_HOME=str(folder))
        earlier = sys.exc_info()[1]
        private.forget_parsed_functions()
        private.log_to(log := folder / "log")
        try:
            yield
        except CompareError:
            raise
        except Exception as error:
            said = log.read_text(errors="replace")
            raise RefusedError(refusal_of(error, earlier, self.name, self._hooks, said)) from error

    def _written_graph(self) -> dict[str, Any]:
        path = self._hooks.last_run() / "program.json"
        program: dict[str, Any] = json.loads(path.read_bytes())
        path.unlink()  # The recording keeps it, at a twentieth of the size.
        program[EXTRAS] = {
            "attributes": lost_attributes(program, self._pypto.pypto_impl.Dump),
            "old_fp8": self._hooks.release.swaps_fp8_codes,
            "release": self._hooks.release.name,
            "chip": self._hooks.chip(),
        }
        return program

    def _described(
        self, name: str, tensor: Any, real: torch.Tensor, *others: Any
    ) -> dict[str, Any]:
        *shape, last = tensor.ori_shape or [1]
        return {
            "name": name,
            "dtype": int(tensor.dtype),
            "shape": [*shape, last * 2 if tensor.dtype.name in _TWO_TO_AN_ITEM else last],
            "bytes": real.nbytes,
            "dynamic": [at for at, n in enumerate(private.shape_of(tensor)) if n < 0],
            "is_nz": any(t.format == self._pypto.TileOpFormat.TILEOP_NZ for t in (tensor, *others)),
        }

    @contextmanager
    def _without_passes(self) -> Iterator[None]:
        """The first few would run before the graph is written."""
        impl = self._pypto.pypto_impl
        were_disabled = impl.GetPassDefaultConfig("disable_pass", False)
        impl.SetPassDefaultConfig("disable_pass", True)
        try:
            yield
        finally:
            impl.SetPassDefaultConfig("disable_pass", were_disabled)


class JitBuild(PyptoBuild):
    def __init__(
        self, hooks: "Hooks", kernel: Any, tensors: list[torch.Tensor], definitions: list[Any]
    ) -> None:
        super().__init__(hooks, kernel.__name__)
        self._kernel, self._tensors, self._definitions = copy.copy(kernel), tensors, definitions
        code = private.function_of(kernel).__code__
        self.parameters = code.co_varnames[: code.co_argcount]
        self.place = Line(code.co_filename, code.co_firstlineno)
        self.key = kernel.kmodule, tuple(map(self._type_of, tensors, definitions))

    def _type_of(self, tensor: torch.Tensor, definition: Any) -> object:
        """What the device's cache looks at: the lengths that are not declared to be dynamic."""
        declared = enumerate(definition.shape)
        free = {at for at, n in declared if not isinstance(n, int) and "STATIC" not in str(n)}
        free -= {at for at in free if definition.shape[at] is ...}
        return tensor.dtype, tuple(-1 if at in free else n for at, n in enumerate(tensor.shape))

    def outer_names(self) -> Mapping[str, Any]:
        return self._kernel._captured_locals or {}

    def rebind(self, outer: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
        kernel, function = self._kernel, private.function_of(self._kernel)
        passed = kernel.kwargs or {}
        kernel.kwargs = passed | {name: arguments[name] for name in passed.keys() & arguments}
        kernel._captured_locals = {**self.outer_names(), **outer}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name in outer:
                cell.cell_contents = outer[name]

    def graph(self) -> dict[str, Any]:
        if self._hooks.release.checks_annotations:  # PyPTO's own launch does so only on a device.
            getattr(self._kernel, private.CHECK)(self._tensors, self._definitions)
        twin, converted, first_ids = self._twin(), list[Any](), list[int]()

        def convert(*given: Any) -> Any:
            converted[:] = self._kernel._convert_tensors_with_metadata(*given)
            pairs = zip(self._definitions, converted, self._tensors, strict=True)
            arguments[:] = [
                _with_other_shape(self._described(d.name, t, real, d), d) for d, t, real in pairs
            ]
            return list(converted)

        def create_parser() -> Any:
            # A slot is a tensor's id. This one is the kernel's first tensor.
            first = self._pypto.Tensor([1], self._pypto.DT_FP32).base().Id()
            first_ids.append(first * self._hooks.release.counts_slots_from_first_tensor)
            return type(twin)._create_parser(twin)

        arguments: list[dict[str, Any]] = []
        twin._convert_tensors_with_metadata, twin._create_parser = convert, create_parser
        self._launch(twin)
        program = self._written_graph()
        slots: Sequence[int | None]
        if first_ids:
            slots = [number - first_ids[0] for number in self._hooks.argument_ids]
        else:
            slots = parameter_slots(program, twin._pto_function)
            program[EXTRAS]["control"] = list(control_flow(twin._pto_function.body))
        pairs = zip(arguments, slots, strict=True)
        program[EXTRAS]["arguments"] = [argument | {"slot": slot} for argument, slot in pairs]
        return program

    def _run_passes(self) -> None:
        self._launch(self._twin(runs_passes=True), runs_passes=True)

    def interpret(self, passes: Sequence[str] = (), folder: Path | None = None) -> None:
        """Runs it on PyPTO's interpreter, and after these passes too, and dumps every op."""
        verify_options = {
            "enable_pass_verify": True,
            "pass_verify_save_tensor": True,
            "pass_verify_save_tensor_dir": str(folder or ""),
            "pass_verify_pass_filter": list(passes),
        }
        self._hooks.is_interpreting = True
        try:
            self._launch(self._twin(verify_options, bool(passes)), runs_passes=bool(passes))
        finally:
            self._hooks.is_interpreting = False

    def _twin(
        self,
        verify_options: Mapping[str, Any] = {"enable_pass_verify": False},
        runs_passes: bool = False,
    ) -> Any:
        """A copy that needs no device, nor the code generator, which needs CANN."""
        kernel, stages = self._kernel, self._pypto.CompStage
        twin, stage = (
            copy.copy(kernel),
            stages.EXECUTE_GRAPH if runs_passes else stages.TENSOR_GRAPH,
        )
        twin._verify_options = {**(kernel._verify_options or {}), **verify_options}
        twin._host_options = {**(kernel._host_options or {}), "compile_stage": stage}
        twin._runtime_options = {**kernel._runtime_options, "run_mode": SIM}
        twin._run_with_cpu = lambda *_: None  # Only the cost model, which computes no values.
        return twin

    def _launch(self, twin: Any, *, runs_passes: bool = False) -> None:
        with (
            self._hooks.lines.compiling(is_new=getattr(twin, "_use_new_ir", False)),
            nullcontext() if runs_passes else self._without_passes(),
        ):
            try:
                self._hooks.execute(twin, self._tensors, self._definitions)
            except Exception:
                twin._parser = None  # It holds the loops that are still open.
                raise


class BlockBuild(PyptoBuild):
    """It is made as the block begins, and runs the statement again with the variables of then."""

    def __init__(self, hooks: "Hooks", name: str, frame: FrameType) -> None:
        super().__init__(hooks, name)
        self.key, self.place = object(), Line(frame.f_code.co_filename, frame.f_lineno)
        self._rebound: dict[str, Any] = {}
        self._text = "".join(linecache.getlines(self.place.file))
        self._frame: FrameType | None = frame
        self._program: dict[str, Any] = {}
        self._runs_passes = False

    @contextmanager
    def recording(self, original: Any, name: str, *given: Any) -> Iterator[Any]:
        """In place of `pypto.function`."""
        pypto, stages = self._pypto, self._pypto.CompStage
        tensors = [tensor for tensor in given if isinstance(tensor, pypto.Tensor)]
        self._frame, self.names = None, _distinct([tensor.name for tensor in tensors])
        for tensor, own in zip(tensors, self.names, strict=True):
            tensor.name = own
        with (
            private.options(
                compile_stage=stages.EXECUTE_GRAPH if self._runs_passes else stages.TENSOR_GRAPH
            ),
            self._hooks.lines.compiling(is_new=False, is_inline=True),
            nullcontext() if self._runs_passes else self._without_passes(),
            original(name, *given) as function,
        ):
            yield function
        if not self._runs_passes:
            self._program = self._written_graph()
            slots = slots_by_name(self._program, self.names)
            self._declared: list[dict[str, Any]] = [
                {"name": name, "slot": slot, "dtype": int(t.dtype), "shape": private.shape_of(t)}
                for name, slot, t in zip(self.names, slots, tensors, strict=True)
            ]

    def rebind(self, outer: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
        self._rebound |= outer

    def bind(self, tensors: Sequence[Any]) -> list[torch.Tensor]:
        """Gives the tensors of a launch in the shapes that the block declares, as a device would
        read them."""
        self._arguments, reals = [], []
        for declared, tensor in zip(self._declared, tensors, strict=True):
            real, shape = private.torch_of(tensor), declared["shape"]
            passed = self._described("", tensor, real)
            dtype = self._hooks.release.dtypes.get(declared["dtype"])
            counts = real.numel(), 2 * real.nbytes if dtype and dtype.packed else None
            is_static = min(shape) > 0 and math.prod(shape) in counts
            reals.append(real.view(*shape[:-1], -1) if is_static else real)
            self._arguments.append(
                passed | declared | {"shape": shape if is_static else passed["shape"]}
            )
        return reals

    def graph(self) -> dict[str, Any]:
        return self._program | {EXTRAS: self._program[EXTRAS] | {"arguments": self._arguments}}

    def program(self, folder: Path, unrolling: Unrolling = "all") -> dict[str, Any]:
        self._hooks.lines.unrolling = unrolling
        with self._in_a_fork(folder):
            self._run_again()
        return self._program | {EXTRAS: self._program[EXTRAS] | {"arguments": self._declared}}

    def _run_passes(self) -> None:
        self._runs_passes = True
        self._run_again()

    def _run_again(self) -> None:
        assert self._frame
        (file, line), frame = self.place, self._frame
        texts = self._text, "".join(linecache.getlines(file))  # An edit may have moved it.
        old, new = ([n for n in ast.walk(ast.parse(t)) if isinstance(n, ast.With)] for t in texts)
        pairs = zip(old, new, strict=True)
        own = [now for n, now in pairs if n.lineno <= line < max(n.body[0].lineno, n.lineno + 1)]
        if not own and frame.f_code.co_name != "<module>":
            raise CompareError(f"{self.place} is no with statement")
        self._hooks.repeated = self
        code = compile(ast.Module([*own[:1]], []), file, "exec") if own else frame.f_code
        exec(code, {**frame.f_globals, **frame.f_locals, **self._rebound})


def _with_other_shape(passed: dict[str, Any], definition: Any) -> dict[str, Any]:
    declared = [n if isinstance(n, int) else -1 for n in definition.shape]
    pairs = zip(declared, passed["shape"], strict=False)
    differs = any(-1 != ours != theirs for ours, theirs in pairs)
    return passed | {"declared": declared} if differs else passed


def _distinct(names: Sequence[str]) -> list[str]:
    return [
        name if name and names.count(name) == 1 else f"{name or 'tensor'}_{place}"
        for place, name in enumerate(names)
    ]
