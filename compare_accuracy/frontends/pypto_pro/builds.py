"""Has pypto_pro parse a kernel again, in a fork of the test."""

from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ...errors import CompareError
from ...source.lines import Line
from ..interface import Build, RefusedError, Unrolling, library_of
from . import private


class ProBuild(Build):
    can_be_compiled = False

    def __init__(self, found: private.Specialisation) -> None:
        code, self.found = found.function.__code__, found
        self.name, self.place = code.co_name, Line(code.co_filename, code.co_firstlineno)
        self.parameters, self.key = code.co_varnames[: code.co_argcount], found.key

    def program(self, folder: Path, unrolling: Unrolling = "all") -> dict[str, Any]:
        try:
            return private.parsed(self.found, folder)[0]
        except CompareError:
            raise
        except Exception as error:
            raise RefusedError(private.refusal_of(error, self.name)) from error

    def compile(self, folder: Path) -> None:
        """As far as its C++, which only CANN compiles."""
        self.program(folder)

    def outer_names(self) -> Mapping[str, Any]:
        return dict(self.found.outer_names)

    def rebind(self, outer: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
        """No argument goes into the program."""
        self.found.outer_names.update(outer)

    def files(self) -> Collection[str]:
        return [self.place.file]

    def described(self, value: Any) -> Any:
        """Python does not run such a kernel, so it holds none of the language's values."""
        return None

    def library(self) -> dict[str, Any]:
        return library_of(import_module("pypto_pro.language"))
