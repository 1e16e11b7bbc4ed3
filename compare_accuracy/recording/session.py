"""Joins the recorder and the hooks into PyPTO, in the process that runs the script."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..files.recording import Ending
from . import no_device
from .journal import Journal
from .kernel_call import KernelCall
from .pypto_hooks import Pypto, is_meant_for_device
from .recorder import FunctionMode, OpMode, Recorder
from .values import can_record

_NUMPY_TESTS = {
    np: ("allclose", "isclose", "array_equal"),
    np.testing: (
        "assert_allclose",
        "assert_array_equal",
        "assert_equal",
        "assert_array_almost_equal",
        "assert_almost_equal",
    ),
}
_MAX_MESSAGE = 300


def ending_of(error: BaseException) -> tuple[Ending, str]:
    """A script may catch its assertion, and exit or raise something else for it."""
    causes = (error, error.__cause__, error.__context__)
    shown = next((cause for cause in causes if isinstance(cause, AssertionError)), error)
    lines = [line.strip() for line in str(shown).splitlines() if line.strip()]
    if len(lines) > 1 and lines[0].startswith("Errcode"):  # PyPTO's words follow its code.
        del lines[0]
    message = ": ".join([type(shown).__name__, *lines[:1]])[:_MAX_MESSAGE]
    return "assertion" if isinstance(shown, AssertionError) else "error", message


class Session:
    """There is one for a process, as its hooks stay."""

    exists = False

    def __init__(self) -> None:
        Session.exists = True
        self.has_device = no_device.has_device()
        if not self.has_device:
            no_device.stand_in_for_torch_npu()
            no_device.OnCpu().__enter__()  # type: ignore[no-untyped-call]
        self._pypto = Pypto(self._call_kernel, self._give_goldens)
        self._recorder: Recorder | None = None
        self._goldens: Sequence[Any] = ()
        self.call_count = self._first_open_call = 0
        for module, names in _NUMPY_TESTS.items():
            for name in names:
                setattr(module, name, self._watching(getattr(module, name)))

    @contextmanager
    def recording_to(self, folder: Path) -> Iterator[None]:
        journal = Journal(folder, has_device=self.has_device)
        self._recorder = recorder = Recorder(journal)
        self.call_count = self._first_open_call = 0
        with ExitStack() as stack:
            stack.callback(journal.close)
            stack.callback(setattr, self, "_recorder", None)
            stack.enter_context(FunctionMode(recorder))
            stack.enter_context(OpMode(recorder))
            yield

    def end_test(self, ending: Ending, message: str) -> None:
        """Of the script, or of one of pytest's tests: it covers the calls since the last one."""
        if (recorder := self._recorder) is None:
            return
        with recorder.aside():
            recorder.values.gather_buffers()
            recorder.comparisons.flush()
            recorder.values.forget_outputs()
        if ending == "assertion" and self.call_count == self._first_open_call:
            ending = "error"
        if recorder.trouble:
            recorder.journal.add("trouble", message=repr(recorder.trouble)[:_MAX_MESSAGE])
        recorder.journal.add("left_out", count=recorder.values.left_out_count)
        recorder.journal.add(
            "ending", ending=ending, message=message, first_call=self._first_open_call
        )
        recorder.journal.flush()
        recorder.values.left_out_count, recorder.trouble = 0, None
        self._first_open_call = self.call_count

    def _watching(self, test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def watched(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            recorder = self._recorder
            if recorder is None or recorder.is_paused:
                return test(*arguments, **options)
            sides = [
                *arguments,
                *(options[key] for key in ("actual", "desired", "a", "b") if key in options),
            ][:2]
            with recorder.aside():
                for tensor in filter(can_record, sides):
                    recorder.comparisons.note_export(tensor)
                recorder.comparisons.compare_arrays(*sides)
            with recorder.paused():  # These functions call each other.
                return test(*arguments, **options)

        return watched

    def _give_goldens(self, goldens: Sequence[Any]) -> None:
        self._goldens = goldens

    def _call_kernel(
        self,
        kernel: Any,
        tensors: list[torch.Tensor],
        definitions: list[Any],
        run_as_usual: Callable[[], None],
    ) -> None:
        goldens, self._goldens = self._goldens, ()
        recorder = self._recorder
        with recorder.paused() if recorder else torch.no_grad():
            call = KernelCall(kernel.__name__, tensors, [d.name for d in definitions], recorder)
            try:
                try:
                    self._pypto.interpret(kernel, call.before, definitions)
                finally:
                    call.claim(self._pypto.last_run())
                call.read_results()
                if self.has_device and is_meant_for_device(kernel):
                    call.run_on_device(run_as_usual)
                else:
                    call.write_back()
            finally:
                call.record(self.call_count, self._pypto.loops, self._pypto.files, goldens)
                self.call_count += 1
