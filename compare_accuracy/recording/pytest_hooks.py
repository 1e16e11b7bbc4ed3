"""Tells the recording how each of pytest's tests ended."""

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from ..files.recording import Ending
from .session import Session, ending_of


def ending_of_test(call: pytest.CallInfo[None], report: pytest.TestReport) -> tuple[Ending, str]:
    if report.skipped:  # Also an expected failure.
        return "skipped", ""
    if call.excinfo is None:
        return "ok", ""
    ending, message = ending_of(call.excinfo.value)
    is_assertion = call.excinfo.errisinstance(pytest.fail.Exception)
    return "assertion" if is_assertion else ending, f"{report.nodeid}: {message}"


class _Endings:
    def __init__(self, session: Session) -> None:
        self._session = session

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.when == "call" or not report.passed:
            self._session.end_test(*ending_of_test(call, report))


def run_pytest(arguments: Sequence[str], session: Session) -> None:
    code = pytest.main(list(arguments), [_Endings(session)])
    if code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        session.end_test("ok", "")
    else:
        session.end_test("error", f"pytest ended with exit code {int(code)}")
