"""Reads source files and checks each kernel in them."""

import ast
import warnings
from collections.abc import Iterable
from pathlib import Path

from ..base.inputs import open_input
from ..errors import UnreadableError
from ..report import Finding, Report
from .kernels import kernels_in
from .lengths import unbounded_views
from .rebinding import rebound_outputs

MAX_BYTES = 8 << 20


def lint(paths: Iterable[str]) -> Report:
    findings, errors = [], []
    for path in paths:
        try:
            findings += [Finding("lint", f"{path}:{n}: {text}") for n, text in _problems(path)]
        except UnreadableError as error:
            errors.append(str(error))
    return Report(
        verdict="fail" if findings else "error" if errors else "pass",
        findings=tuple(findings),
        error=" ".join(errors) or None,
    )


def _problems(path: str) -> list[tuple[int, str]]:
    """Each problem's line and message, in order."""
    if Path(path).is_dir():
        raise UnreadableError(f"{path} is a folder. Give its Python files, as in {path}/*.py")
    with open_input(Path(path)) as file:
        source = file.read(MAX_BYTES + 1)
    if len(source) > MAX_BYTES:
        raise UnreadableError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
        checks = (rebound_outputs, unbounded_views)
        return sorted({found for k in kernels_in(tree) for check in checks for found in check(k)})
    except (SyntaxError, ValueError) as error:
        place = f"{path}:{line}" if (line := getattr(error, "lineno", None)) else path
        cause = getattr(error, "msg", error)
        raise UnreadableError(f"{place} is not valid Python: {cause}. Correct it.") from error
    except (RecursionError, MemoryError) as error:
        raise UnreadableError(f"{path} is nested too deeply to check. Simplify it.") from error
