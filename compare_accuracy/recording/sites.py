"""Finds the line of the user's code that is running."""

import itertools
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType

from ..files.tape import Site

_LIBRARIES = (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)))
_MAX_TEXT = 200


@cache
def is_users_file(file: str) -> bool:
    package_folders = [
        os.path.dirname(getattr(sys.modules.get(n), "__file__", None) or "/-/")
        for n in ("torch", "pypto")
    ]
    is_library = file.startswith(
        tuple(folder + os.sep for folder in (*_LIBRARIES, *package_folders))
    )
    return not (is_library or file.startswith("<") or "-packages" + os.sep in file)


def users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From this one outwards."""
    while frame:
        if is_users_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def current_site() -> Site | None:
    frame = users_frame()
    return _site(frame.f_code, frame.f_lasti, frame.f_lineno) if frame else None


@cache
def _site(code: CodeType, instruction: int, line: int) -> Site:
    """Its text is that of the call or operator that is running; before Python 3.11, of its line."""
    text, column = linecache.getline(code.co_filename, line), None
    if sys.version_info >= (3, 11):
        first, last, column, stop = next(
            itertools.islice(code.co_positions(), instruction // 2, None)
        )
        if first == last == line:
            text = text.encode()[column:stop].decode(errors="ignore")
    return Site(code.co_filename, line, text.strip()[:_MAX_TEXT], column)
