"""Joins the engines, the stand-in for the device and the recorder, in the script's process."""

import itertools
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

from ... import frontends
from ...errors import CompareError
from ...frontends.interface import FrontEnd, Host, Launch
from ...reference.recording import Ending, Output
from .. import npu
from ..tape.arrays import Arrays
from ..tape.journal import Journal
from ..tape.kernel_call import KernelCall, files_named_in
from ..tape.modes import FunctionMode, OpMode
from ..tape.recorder import Recorder, can_record
from ..verdict.checks import Checks
from ..verdict.endings import Ended, ended_by_saying, watch_threads, watch_unittest
from ..verdict.numpy_tests import watch_numpy_tests
from ..verdict.observations import Observations
from ..verdict.words import Saying, watch_words
from .builds import Builds
from .continuation import Continuation
from .launcher import Orders

_OLDEST_TORCH = "2.2"


class Kernels:
    """Runs each kernel that the script calls. There is one for a process, as its hooks stay."""

    exists: ClassVar[bool] = False

    def __init__(self, orders: Orders) -> None:
        Kernels.exists, scratch = True, Path(orders.scratch)
        self.has_device, self.call_count, self.fault_count = npu.has_device(), 0, 0
        self._front_ends: Sequence[FrontEnd] = ()
        self._launched: set[int | None] = set()
        if not self.has_device:
            npu.install(lambda: orders.chip or self._chip())
        compiles = orders.compiles and not self.has_device
        self.builds = Builds(scratch, orders.lifeline, self._storages, compiles=compiles)
        passes_folder = scratch / "passes" if orders.checks_passes else None
        self._front_ends = frontends.install(
            Host(
                self._launch,
                self.builds.stand_by,
                self.note,
                self.has_device,
                orders.chip,
                orders.engine,
                passes_folder,
            )
        )
        # Our own work may have started torch's threads, and a fork would wait for them for ever.
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

    def would_fail_on_a_device(self) -> bool:
        """Of the calls since this was last asked, where nothing is recorded."""
        refused = [standby for standby, _, reply in self.builds.outcomes() if "refusal" in reply]
        would_fail = self.fault_count > 0 or not self._launched.isdisjoint(refused)
        self.builds.end_test(has_failed=False)
        self._end_test_in_front_ends()
        self.fault_count = 0
        return would_fail

    def _end_test_in_front_ends(self) -> None:
        for front_end in self._front_ends:
            front_end.end_test()

    def _chip(self) -> str:
        return max(filter(None, (end.chip() for end in self._front_ends)), default="910B")

    def _storages(self) -> Iterable[Any]:
        return ()

    def note(self, text: str) -> None:
        """Nothing keeps it, where nothing is recorded."""

    def _launch(self, launch: Launch) -> None:
        if launch.on_device and self._is_capturing():
            launch.on_device()
        else:
            npu.launch(lambda: self._call(launch))

    def _is_capturing(self) -> bool:
        """While a real device captures a graph, nothing may be copied to the host."""
        runtime = getattr(torch, "npu", None) if self.has_device else None
        return bool(getattr(runtime, "is_current_stream_capturing", bool)())

    def _call(self, launch: Launch) -> None:
        self.call_count += 1
        if launch.on_device:
            launch.on_device()
            return
        KernelCall(launch).run()
        self.fault_count += len(launch.result.faults)
        self._launched.add(launch.result.standby)
        if (run := launch.result.run) and not (run / "tensor").exists():
            shutil.rmtree(run, ignore_errors=True)


class Session(Kernels):
    """Also records the script."""

    current: ClassVar["Session | None"] = None

    def __init__(self, orders: Orders, give_up: Callable[[str], None]) -> None:
        """`give_up` ends the process, with a message for the user."""
        _check_torch()
        super().__init__(orders)
        Session.current, scratch = self, Path(orders.scratch)

        def on_full_disk(error: OSError) -> None:
            give_up(
                f"The recording cannot be written to {scratch.parent}: {error.strerror}. Free some "
                "space, or set TMPDIR to a folder on another disk."
            )

        self._recorder = recorder = Recorder(
            Journal(scratch, has_device=self.has_device), on_full_disk
        )
        self._checks, self._observations = Checks(recorder), Observations(recorder, self._go_on)
        self._continuation = Continuation(recorder.journal, lambda: self._write_checks(frozenset()))
        self._first_open_call = self._first_open_fault = self._ending_count = 0
        self._in_threads: list[Ended] = []
        self._refusal: Exception | None = None
        self.has_failed = False
        arrays = Arrays(recorder, self._observations)
        watch_numpy_tests(arrays, self._checks)
        watch_unittest(self.end_test)
        watch_words(self._hear)
        os.register_at_fork(
            before=self._before_fork,
            after_in_parent=lambda: recorder.lock.release(),
            after_in_child=self._after_fork,
        )
        if self.has_device:
            recorder.is_capturing = self._is_capturing

        def enter_modes() -> None:
            FunctionMode(recorder, self._observations, arrays).__enter__()  # type: ignore[no-untyped-call]
            OpMode(recorder).__enter__()  # type: ignore[no-untyped-call]

        def begin_thread() -> None:
            if not self.has_device:
                npu.enter_thread()
            enter_modes()

        enter_modes()
        watch_threads(begin_thread, self._in_threads.append)

    def end_test(self, ended: Ended) -> None:
        """Of the script, or of one of its tests: it covers the calls since the last one."""
        if (recorder := self._recorder).is_off:
            return
        if ended.ending.outcome == "ok" and self._in_threads:
            first = self._in_threads[0]
            ended = first._replace(ending=first.ending._replace(test=ended.ending.test))
        self._in_threads.clear()
        if (ending := ended.ending).outcome == "skipped":
            self._observations.close()
        calls = range(self._first_open_call, self.call_count)
        complaints = self._observations.complaints
        has_rejected = self._write_checks(ended.failed_at)
        self._continuation.stop()
        said = next((saying.text for saying in complaints if saying.is_plain), None)
        is_explained = has_rejected or (self.has_failed and not ending.test)
        if said and ending.outcome == "ok" and not (is_explained or self._checks.accept(calls)):
            ending = (ended := ended_by_saying(said, ending.test)).ending
        with recorder.aside():
            # A guess must not pass an output of a test that speaks of a failure.
            if ending.outcome == "assertion" or has_rejected:
                self._checks.guess(calls, ended.passed, has_failed=True)
            elif ending.outcome == "ok" and not complaints:
                self._checks.guess(calls, (), has_failed=False)
        with recorder.aside():
            is_sound = self._write_compilations() and self.fault_count == self._first_open_fault
            is_clean = is_sound and ending.outcome == "ok" and self._checks.accept(calls)
            is_over = ending.outcome == "skipped" or (is_clean and not has_rejected)
            self.builds.end_test(has_failed=not (is_over and ending.test))
            if ending.test:
                self._end_test_in_front_ends()
            for text in itertools.chain(npu.notes(), *(end.notes() for end in self._front_ends)):
                recorder.note(text)
            if ending.outcome == "assertion" and not self.call_count:
                ending = Ending("error", ending.message, ending.test)
            fields = {"ending": ending.outcome, "message": ending.message, "test": ending.test}
            recorder.journal.add("ending", **fields, first_call=self._first_open_call)
            if whole := ended.private_message:
                recorder.journal.add_private("message", ending=self._ending_count, text=whole)
            recorder.journal.flush()
        self._first_open_call, self._first_open_fault = self.call_count, self.fault_count
        self._ending_count += 1
        self.has_failed |= ending.outcome in ("assertion", "error")

    def note(self, text: str) -> None:
        """It is written at once, as PyPTO may end the process next."""
        with self._recorder.aside():
            self._recorder.note(text)
            self._recorder.journal.flush()

    def is_refusal(self, error: BaseException) -> bool:
        return error is self._refusal

    def _storages(self) -> Iterable[Any]:
        return self._recorder.storages()

    def _write_compilations(self) -> bool:
        """Says whether none was refused."""
        outcomes = list(self.builds.outcomes())
        for standby, kernel, reply in outcomes:
            self._recorder.journal.add("compiled", standby=standby, kernel=kernel, **reply)
            for file in files_named_in(reply.get("refusal")):
                self._recorder.add_source(file)
        return not any("refusal" in reply for *_, reply in outcomes)

    def _write_checks(self, failed_at: frozenset[tuple[str, int]]) -> bool:
        """Says whether the test has rejected an output."""
        has_rejected = False
        with self._recorder.aside():
            has_rejected = self._checks.write(self._observations.close(), failed_at)
            self._recorder.journal.flush()
        return has_rejected

    def _go_on(self, failing: frozenset[Output]) -> bool:
        seen = self._checks.checked.union(
            *(s.outputs for s in self._observations.open if s.compared)
        )
        calls = {output.call for output in failing}
        watched = self._checks.watched.items()
        is_more = any(w.is_written and o.call in calls and o not in seen for o, w in watched)
        if not is_more or self.has_device or not self._continuation.fork():
            return False
        self._recorder.journal.number_apart()
        self._checks.checked = seen
        self._observations.close()
        return True

    def _before_fork(self) -> None:
        self._recorder.lock.acquire()
        self._recorder.journal.flush()

    def _after_fork(self) -> None:
        """A worker of the script's must leave the recording alone."""
        self._recorder.lock = threading.RLock()
        self._recorder.is_off |= not self._continuation.is_forking

    def _hear(self, saying: Saying) -> None:
        if self.call_count and not self._recorder.is_paused:
            with self._recorder.aside():
                self._observations.of_saying(saying)

    def _call(self, launch: Launch) -> None:
        if self._recorder.is_off:
            super()._call(launch)
            return
        self._continuation.stop()
        with self._recorder.lock:
            self._record_call(KernelCall(launch), launch.goldens)

    def _record_call(self, call: KernelCall, goldens: Sequence[Any]) -> None:
        recorder, number = self._recorder, self.call_count
        self.call_count += 1
        with recorder.aside():
            call.note_arguments(recorder)
        try:
            recorder.unrecorded(call.run)()
        except Exception as error:
            self._refusal = error if call.result.refusal else None
            raise
        finally:
            with recorder.aside():
                call.record(recorder, self._checks, number)
                self.fault_count += len(call.result.faults) + len(call.result.undefined)
        with recorder.aside():
            for place, golden in enumerate(goldens):
                watched = self._checks.watched.get(output := Output(number, place))
                if watched and can_record(golden) and golden.numel() == watched.ref.size:
                    self._observations.of_golden(output, watched.ref, golden)


def _check_torch() -> None:
    tensor = torch.zeros(1)
    if tensor.untyped_storage() is not tensor.untyped_storage():
        raise CompareError(
            f"torch {torch.__version__} does not let us follow a tensor's memory. trace needs "
            f"torch {_OLDEST_TORCH} or later: upgrade it, or use checkpoints."
        )
