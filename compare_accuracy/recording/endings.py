"""Tells how a script or one of its tests ended, under whichever runner."""

import functools
import traceback
import unittest
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from ..errors import CompareError
from ..files.recording import Ending, Outcome
from .guards import Lines

PYTEST_PLUGIN = "compare-accuracy-endings"
_MAX_MESSAGE = 400


class Ended(NamedTuple):
    ending: Ending
    failed_at: Lines = frozenset()
    """The lines of its traceback."""


def ended_by(error: BaseException, test: str = "") -> Ended:
    """A script may catch its assertion, and exit or raise something else for it."""
    causes = [cause for cause in (error, error.__cause__, error.__context__) if cause]
    # PyPTO raises an error of its own for one that we meet in a kernel's call.
    telling = (AssertionError, CompareError, MemoryError)
    shown = next((cause for cause in causes if isinstance(cause, telling)), error)
    lines = [line.strip() for line in str(shown).splitlines() if line.strip()]
    if len(lines) > 1 and lines[0].startswith("Errcode"):  # PyPTO's words follow its code.
        del lines[0]
    if _is_unknown_option(shown):
        lines = ["invalid option for PyPTO"]
    kind = "" if isinstance(shown, CompareError) else type(shown).__name__
    message = ": ".join(filter(None, [test, kind, *lines[:1]]))[:_MAX_MESSAGE]
    outcome: Outcome = "assertion" if isinstance(shown, AssertionError) else "error"
    frames = (step for cause in causes for step in traceback.walk_tb(cause.__traceback__))
    failed_at = frozenset((frame.f_code.co_filename, line) for frame, line in frames)
    return Ended(Ending(outcome, message, test), failed_at)


def _is_unknown_option(error: BaseException) -> bool:
    """PyPTO 0.2.0 says only "map::at"."""
    modules = [f.f_globals.get("__name__") for f, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, IndexError) and modules[-1:] == ["pypto.config"]


def ended_by_saying(text: str, test: str) -> Ending:
    said = f'It printed "{text.splitlines()[0][:_MAX_MESSAGE]}"'
    return Ending("assertion", ": ".join(filter(None, [test, said])), test)


def watch_unittest(end_test: Callable[[Ended], None]) -> None:
    """Its runner catches each test's exception."""

    def wrap(name: str, ended: Callable[..., Ended | None]) -> None:
        original = getattr(unittest.TestResult, name)

        @functools.wraps(original)
        def wrapped(result: Any, test: Any, *arguments: Any) -> Any:
            if found := ended(test.id(), *arguments):
                end_test(found)
            return original(result, test, *arguments)

        setattr(unittest.TestResult, name, wrapped)

    for name in ("addFailure", "addError"):
        wrap(name, lambda test, error: ended_by(error[1], test))
    for name in ("addSkip", "addExpectedFailure"):
        wrap(name, lambda test, _: Ended(Ending("skipped", "", test)))
    wrap("addSubTest", lambda test, _, error: ended_by(error[1], test) if error else None)
    wrap("addSuccess", lambda test: Ended(Ending("ok", "", test)))
    unexpected = "it was expected to fail, and passed"
    wrap("addUnexpectedSuccess", lambda t: Ended(Ending("assertion", f"{t}: {unexpected}", t)))


def pytest_plugin(end_test: Callable[[Ended], None]) -> object:
    import pytest

    class Endings:
        __name__ = PYTEST_PLUGIN  # pytest registers a plugin under this.

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
            report = (yield).get_result()
            test = report.nodeid
            if report.skipped:  # Also an expected failure.
                end_test(Ended(Ending("skipped", "", test)))
            elif report.failed and call.excinfo is None:  # As a strict xfail that passes.
                end_test(Ended(Ending("assertion", f"{test}: {report.longrepr}", test)))
            elif report.failed:
                ending, failed_at = ended_by(call.excinfo.value, test)
                if call.excinfo.errisinstance(pytest.fail.Exception):
                    ending = ending._replace(outcome="assertion")
                end_test(Ended(ending, failed_at))
            elif call.when == "call":
                end_test(Ended(Ending("ok", "", test)))

    return Endings()
