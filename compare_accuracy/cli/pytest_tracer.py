"""Runs each test's kernels in pytest's own process. A test that fails is traced in another."""

import os
import shlex
import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..commands.config import read_config
from ..commands.trace.run import trace_test
from ..compare.settings import Settings
from ..errors import CompareError
from ..harness.process.launcher import Orders, Test, check_installed, new_scratch

if TYPE_CHECKING:
    from ..harness.process.session import Kernels

_MAX_TRACED = 10


def start_tracer() -> "Tracer | None":
    """None under `compare-accuracy trace`, which traces the whole suite already."""
    try:
        check_installed()
        from ..harness.process.session import Kernels

        if Kernels.exists:
            return None
        stack, settings = ExitStack(), read_config(None, Path()).settings()
        scratch, lifeline = stack.enter_context(new_scratch())
        return Tracer(Kernels(Orders(str(scratch), (), "own", lifeline)), settings, stack)
    except CompareError as error:
        raise pytest.UsageError(f"--trace-kernels: {error}") from error


class Tracer:
    def __init__(self, kernels: "Kernels", settings: Settings, stack: ExitStack) -> None:
        self._kernels, self._settings, self._stack = kernels, settings, stack
        self._traced_count, self._began = 0, time.time()

    def pytest_unconfigure(self) -> None:
        self._stack.close()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "call" and self._kernels.would_fail_on_a_device() and report.passed:
            report.outcome = "failed"
            report.longrepr = "It passes here, but one of its kernels would fail on a device."
        # A fixture of the module's may have called the kernel for an earlier test.
        is_due = report.failed and report.when == "call" and self._kernels.call_count
        if is_due and (text := self._diagnosis(item)):
            report.sections.append(("compare-accuracy", text))

    def _diagnosis(self, item: pytest.Item) -> str | None:
        name = "::".join([os.path.relpath(item.path), *item.nodeid.split("::", 1)[1:]])
        self._traced_count += 1
        if self._traced_count > _MAX_TRACED:
            command = f"compare-accuracy trace -m pytest {shlex.quote(name)}"
            return f"Only the first {_MAX_TRACED} failures are traced. For this one: {command}"
        test = Test(["-m", "pytest", "-p", "no:cacheprovider", name], has_run_at=self._began)
        try:
            report = trace_test(test, self._settings)
        except (CompareError, OSError) as error:
            return f"No diagnosis: {error}"
        if report.passed:
            return "No diagnosis: the test passes when it runs alone."
        return str(report) if report.run else None
