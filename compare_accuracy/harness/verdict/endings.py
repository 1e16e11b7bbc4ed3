"""Tells how a script or one of its tests ended, under whichever runner."""

import os
import threading
import traceback
import unittest
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from ...base.wrapping import wrap
from ...errors import CompareError, InternalError
from ...reference.recording import Ending, EndingKind
from ...source.frames import is_users_file
from ...source.lines import Line
from .guards import Lines

PYTEST_PLUGIN = "compare-accuracy-endings"
_MAX_MESSAGE = 400
_IN_ONE_PROCESS: dict[str, object] = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "forked": False,
}
_ONE_PROCESS_NOTE = "The tests ran one after another in one process, so that they could be traced."
_NONE_SELECTED = (
    "pytest selected no test, or skipped whole files. Tests that are marked for another chip "
    "need --chip."
)


class Ended(NamedTuple):
    ending: Ending
    failed_at: Lines = frozenset()
    """The lines of its traceback."""
    error_type: str = ""
    private_message: str | None = None
    """The message with the test's own words, which may quote any of its variables."""
    passed: Sequence[Sequence[Any]] = ()
    """What each function of its traceback was passed, the innermost first."""


def ended_by(error: BaseException, test: str = "") -> Ended:
    """A script may catch its assertion, and exit or raise something else for it."""
    causes = [cause for cause in (error, error.__cause__, error.__context__) if cause]
    # PyPTO raises an error of its own for one that we meet in a kernel's call.
    telling = (AssertionError, CompareError, InternalError, MemoryError)
    shown = next((cause for cause in causes if isinstance(cause, telling)), error)
    lines = [line.strip() for line in str(shown).splitlines() if line.strip()]
    if len(lines) > 1 and lines[0].startswith("Errcode"):  # PyPTO's words follow its code.
        del lines[0]
    if isinstance(shown, IndexError) and _raising_module(shown) == "pypto.config":
        lines = ["invalid option for PyPTO"]  # 0.2.0 says only "map::at".
    own = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(shown.__traceback__)]
    places = [f" at {Line(*at)}" for at in own if is_users_file(at[0])]
    kind, words = type(shown).__name__, "".join(lines[:1])[:_MAX_MESSAGE]
    raised = f"{test or 'The test'} raised {kind}{''.join(places[-1:])}"
    message = whole = ": ".join(filter(None, [raised, words]))
    if isinstance(shown, CompareError | InternalError):
        message = whole = ": ".join(filter(None, [test, words]))
    elif not _raising_module(shown).startswith("pypto"):
        has_code = isinstance(shown, OSError) and shown.errno
        message = f"{raised} ({os.strerror(getattr(shown, 'errno', 0))})" if has_code else raised
    outcome: EndingKind = "assertion" if isinstance(shown, AssertionError) else "error"
    frames = [step for cause in causes for step in traceback.walk_tb(cause.__traceback__)]
    failed_at = frozenset((frame.f_code.co_filename, line) for frame, line in frames)
    passed = [
        [frame.f_locals.get(name) for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]]
        for frame, _ in reversed(frames)
    ]
    return Ended(Ending(outcome, message, test), failed_at, kind, whole, passed)


def _raising_module(error: BaseException) -> str:
    """Our own wrappers do not count."""
    names = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]
    return next((name for name in names[::-1] if not name.startswith("compare_accuracy.")), "")


def ended_by_saying(text: str, test: str) -> Ended:
    name, said = test or "The test", text.splitlines()[0][:_MAX_MESSAGE]
    ending = Ending("assertion", f"{name} printed FAIL", test)
    return Ended(ending, private_message=f'{name} printed "{said}"')


def watch_threads(begin: Callable[[], None], fail: Callable[[Ended], None]) -> None:
    """Each new thread calls `begin` first. An assertion that ends one is a failure of the test."""

    def start_watched(start: Callable[..., None], thread: threading.Thread) -> None:
        run = thread.run

        def run_watched() -> None:
            del thread.run
            begin()
            try:
                run()
            except AssertionError as error:
                fail(ended_by(error))
                raise

        thread.run = run_watched  # type: ignore[method-assign]
        start(thread)

    wrap(threading.Thread, "start", start_watched)


def watch_unittest(end_test: Callable[[Ended], None]) -> None:
    """Its runner catches each test's exception."""

    def watch(name: str, ended: Callable[..., Ended | None]) -> None:
        def add(original: Any, result: Any, test: Any, *arguments: Any) -> Any:
            if found := ended(test.id(), *arguments):
                end_test(found)
            return original(result, test, *arguments)

        wrap(unittest.TestResult, name, add)

    for name in ("addFailure", "addError"):
        watch(name, lambda test, error: ended_by(error[1], test))
    for name in ("addSkip", "addExpectedFailure"):
        watch(name, lambda test, _: Ended(Ending("skipped", "", test)))
    watch("addSubTest", lambda test, _, error: ended_by(error[1], test) if error else None)
    watch("addSuccess", lambda test: Ended(Ending("ok", "", test)))
    unexpected = "it was expected to fail, and passed"
    watch("addUnexpectedSuccess", lambda t: Ended(Ending("assertion", f"{t}: {unexpected}", t)))


def pytest_plugin(end_test: Callable[[Ended], None], note: Callable[[str], None]) -> object:
    import pytest

    class Endings:
        __name__ = PYTEST_PLUGIN  # pytest registers a plugin under this.

        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(self, config: Any) -> None:
            """We could not see what the workers of pytest-xdist and pytest-forked do."""
            for name, off in _IN_ONE_PROCESS.items():
                if getattr(config.option, name, off) not in (off, None):
                    setattr(config.option, name, off)
                    note(_ONE_PROCESS_NOTE)

        def pytest_collection_modifyitems(self, items: list[Any]) -> None:
            for node in {node for item in items for node in item.listchain()}:
                if any(mark.name == "forked" for mark in node.own_markers):
                    node.own_markers[:] = [m for m in node.own_markers if m.name != "forked"]
                    note(_ONE_PROCESS_NOTE)

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
            report = (yield).get_result()
            test = report.nodeid
            if report.skipped:  # Also an expected failure.
                end_test(Ended(Ending("skipped", "", test)))
            elif report.failed and call.excinfo is None:  # As a strict xfail that passes.
                end_test(Ended(Ending("assertion", f"{test}: {report.longrepr}", test)))
            elif report.failed:
                ended = ended_by(call.excinfo.value, test)
                if call.excinfo.errisinstance(pytest.fail.Exception):
                    ended = ended._replace(ending=ended.ending._replace(outcome="assertion"))
                end_test(ended)
            elif call.when == "call":
                end_test(Ended(Ending("ok", "", test)))

        def pytest_sessionfinish(self, exitstatus: int) -> None:
            if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                end_test(Ended(Ending("error", _NONE_SELECTED)))

    return Endings()
