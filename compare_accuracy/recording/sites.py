"""Finds the line of the user's code that is running."""

import itertools
import linecache
import os
import sys
import sysconfig
from functools import cache
from types import CodeType, FrameType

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


def expression_at(code: CodeType, instruction: int, line: int) -> str:
    """The text of the call or operator that is running; before Python 3.11, of its line."""
    text = linecache.getline(code.co_filename, line)
    if sys.version_info >= (3, 11):
        first, last, start, stop = next(
            itertools.islice(code.co_positions(), instruction // 2, None)
        )
        if first == last == line:
            text = text.encode()[start:stop].decode(errors="ignore")
    return text.strip()[:_MAX_TEXT]
