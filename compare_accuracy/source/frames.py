"""Finds the line of the user's code that is running."""

import itertools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType

from .lines import Site

_STANDARD_LIBRARY, _OURS = sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__))
_MAX_TEXT = 200


_KERNEL_PACKAGES: set[str] = set()


@cache
def is_users_file(file: str) -> bool:
    package_folders = [
        os.path.dirname(getattr(sys.modules.get(n), "__file__", None) or "/-/")
        for n in ("torch", "pypto", "pypto_pro")
    ]
    if file.startswith(tuple(folder + os.sep for folder in (_OURS, *package_folders))):
        return False
    if package := _installed_package(file):
        return package in _KERNEL_PACKAGES
    return bool(file) and not file.startswith(("<", _STANDARD_LIBRARY + os.sep))


def count_as_users(kernel_file: str) -> None:
    """An installed package that defines a kernel is under test, and no mere library."""
    if (package := _installed_package(kernel_file)) and package not in _KERNEL_PACKAGES:
        _KERNEL_PACKAGES.add(package)
        is_users_file.cache_clear()


def _installed_package(file: str) -> str | None:
    found = re.match(r".*-packages/[^/]+", file)
    return found[0] if found else None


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
