"""Hears a test say that it passed or failed, in what it prints or logs."""

import builtins
import logging
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ...base.wrapping import wrap
from ...source.frames import is_users_file

_NOTHING = r"(?:0(?!\.?\d)|0\.0+(?!\d)|\[\]|None|False)"
_NO_FAILURES = re.compile(
    r"(?:^|[,;:|(/])\W*(?:0|no)\s+(?:\w+\s+)?fail\w*"  # 0 tests failed
    rf"|(?:fail\w*|失败数?)\s*[:=\uff1a]?\s*{_NOTHING}\s*(?=$|[,;|)/\]]|\w+\s*[:=])"  # Failed: 0
    r"|pass\w*\s*(?:/|or)\s*fail\w*",  # The heading of a table
    re.IGNORECASE | re.MULTILINE,
)
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_PLAIN_FAIL = re.compile(r"(?<![A-Za-z])FAIL(?:ED)?(?![A-Za-z_])")
_PLAIN_PASS = re.compile(r"(?<![A-Za-z])PASS(?:ED)?(?![A-Za-z_])")
_FAIL = re.compile(r"(?<![a-z])fail|\bnot (?:pass|ok\b)|[✗✘❌]|失败|[不未]通过", re.IGNORECASE)
_PASS = re.compile(r"\b(?:pass(?:ed)?|success\w*|ok)\b|[✓✔✅]|成功|通过", re.IGNORECASE)


class Saying(NamedTuple):
    text: str
    is_pass: bool
    is_plain: bool
    """PASS or FAIL in capitals is a verdict anywhere. Other words may be about anything."""


def saying_in(text: str, *, is_error: bool = False) -> Saying | None:
    text = _COLOURS.sub("", text).strip()
    rest = _NO_FAILURES.sub(" ", text)
    if _PLAIN_FAIL.search(rest):
        return Saying(text, is_pass=False, is_plain=True)
    if is_error or _FAIL.search(rest):
        return Saying(text, is_pass=False, is_plain=False)
    if _PASS.search(rest) or _PLAIN_PASS.search(rest):
        return Saying(text, is_pass=True, is_plain=bool(_PLAIN_PASS.search(rest)))
    return None


def watch_words(hear: Callable[[Saying], None]) -> None:
    """Only the user's own code is heard, and not a library or a test runner."""

    def show(original: Callable[..., Any], *values: Any, **options: Any) -> Any:
        result = original(*values, **options)
        if is_users_file(sys._getframe(2).f_code.co_filename):
            shown = (str(value) for value in values if _is_simple(value))
            if saying := saying_in(" ".join(shown)):
                hear(saying)
        return result

    def log(original: Any, logger: logging.Logger, record: logging.LogRecord) -> None:
        original(logger, record)
        if is_users_file(record.pathname):
            text = getattr(record, "message", str(record.msg))
            if saying := saying_in(text, is_error=record.levelno >= logging.ERROR):
                hear(saying)

    wrap(builtins, "print", show)
    wrap(logging.Logger, "callHandlers", log)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            wrap(stream, "write", show)


def _is_simple(value: object) -> bool:
    """Whether its text costs nothing, and runs none of the test's code."""
    return isinstance(value, str | int | float | None) or (type(value) is list and not value)
