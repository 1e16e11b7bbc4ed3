"""Traces each of pytest's tests in pytest's own process, and explains those that fail."""

import shutil
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..dumps.runs import output_root
from ..errors import CompareError
from ..files.recording import Recording
from ..jobs.trace import check_recording
from ..options.config import read_config
from ..options.settings import Settings
from ..recording import journal
from ..recording.launcher import check_installed

if TYPE_CHECKING:
    from ..recording.session import Session


def start_tracer() -> "Tracer | None":
    """None under `compare-accuracy trace`, which traces the whole suite already."""
    try:
        check_installed()
        from ..recording.session import Session

        return None if Session.exists else Tracer(Session(), read_config(None, Path()).settings())
    except CompareError as error:
        raise pytest.UsageError(f"--trace-kernels: {error}") from error


class Tracer:
    def __init__(self, session: "Session", settings: Settings) -> None:
        self._session, self._settings = session, settings
        self._root = output_root().absolute()
        self._folder: Path | None = None
        self._recording = ExitStack()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._folder = journal.new_folder(self._root)
        self._recording.enter_context(self._session.recording_to(self._folder))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        from ..recording.pytest_hooks import ending_of_test

        report = (yield).get_result()
        if self._folder is None or (call.when == "setup" and report.passed):
            return
        folder, self._folder = self._folder, None
        self._session.end_test(*ending_of_test(call, report))
        self._recording.close()
        try:
            if report.failed and self._session.call_count:
                report.sections.append(("compare-accuracy", self._diagnosis(folder)))
            else:
                journal.discard_runs(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                self._root.rmdir()

    def _diagnosis(self, folder: Path) -> str:
        try:
            recording = Recording(journal.finish(folder, None), verify=False)
            return str(check_recording(recording, self._settings))
        except (CompareError, OSError) as error:
            return f"No diagnosis: {error}"
