"""Reads source files, and checks each kernel in them and each function that one calls."""

import os
import warnings
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from ....base.inputs import open_input
from ....base.words import counted
from ....errors import UnreadableError
from ....report import Finding, Report, Verdict
from ....source.index import SourceIndex
from .kernels import LintedFunction, functions_in
from .lengths import unbounded_views
from .rebinding import rebound_tensors

MAX_BYTES = 1 << 20  # Python's syntax tree can take 700 times the size of its source.


class _Checked(NamedTuple):
    """All that is kept of a function, so that only one file's tree is in memory at a time."""

    path: str
    name: str
    is_kernel: bool
    callees: set[str]
    problems: list[tuple[int, str]]


def lint(paths: Iterable[str]) -> Report:
    functions: list[_Checked] = []
    errors: list[str] = []
    files = list(dict.fromkeys(file for path in paths for file in _files_at(path, errors)))
    for file in files:
        try:
            functions += _check(file)
        except UnreadableError as error:
            errors.append(str(error))

    reached = _reached_from_kernels(functions)
    order = {file: place for place, file in enumerate(files)}
    problems = {(order[f.path], line, text) for f in reached for line, text in f.problems}
    findings = [
        Finding("lint", f"{files[at]}:{line}: {text}") for at, line, text in sorted(problems)
    ]
    kernel_count = sum(function.is_kernel for function in reached)
    outcome = (
        f"Nothing was found in {counted(kernel_count, 'kernel')} and "
        f"{counted(len(reached) - kernel_count, 'helper')}, in {counted(len(files), 'file')}."
    )
    if not kernel_count:
        outcome = (
            f"No function in {counted(len(files), 'file')} has PyPTO's jit decorator, so nothing "
            "was checked."
        )
    without_findings: Verdict = "error" if errors else "pass"
    return Report(
        verdict="fail" if findings else without_findings,
        job="lint",
        findings=tuple(findings),
        error=" ".join(errors) or None,
        next_step=() if findings or errors else (outcome,),
    )


def _files_at(path: str, errors: list[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return

    def complain(error: OSError) -> None:
        errors.append(f"{error.filename} cannot be listed: {error.strerror}. Check it.")

    for folder, inner, names in os.walk(path, onerror=complain):
        is_own = (
            name for name in inner if not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
        )
        inner[:] = sorted(name for name in is_own if not name.startswith("."))
        yield from (
            os.path.join(folder, n) for n in sorted(names) if n.endswith(".py") and n[0] != "."
        )


def _check(path: str) -> list[_Checked]:
    with open_input(Path(path)) as file:
        source = file.read(MAX_BYTES + 1)
    if len(source) > MAX_BYTES:
        raise UnreadableError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            index = SourceIndex({path: decode_source(source).split("\n")})
            tree = index.tree(path)
        if error := index.errors.get(path):
            raise error
        return [_checked(path, function) for function in functions_in(tree)]
    except (SyntaxError, ValueError) as error:
        place = f"{path}:{line}" if (line := getattr(error, "lineno", None)) else path
        cause = getattr(error, "msg", error)
        raise UnreadableError(f"{place} is not valid Python: {cause}. Correct it.") from error
    except (RecursionError, MemoryError) as error:
        raise UnreadableError(f"{path} is nested too deeply to check. Simplify it.") from error


def _checked(path: str, function: LintedFunction) -> _Checked:
    problems = [*rebound_tensors(function), *unbounded_views(function)]
    return _Checked(path, function.node.name, function.is_kernel, function.callees, problems)


def _reached_from_kernels(functions: list[_Checked]) -> list[_Checked]:
    """A plain name is sought in the caller's file, and an imported one by its module's name."""
    by_name: dict[tuple[str, str], list[_Checked]] = {}
    for function in functions:
        for owner in (function.path, Path(function.path).stem):
            by_name.setdefault((owner, function.name), []).append(function)
    reached = [function for function in functions if function.is_kernel]
    for caller in reached:
        for callee in caller.callees:
            *modules, name = callee.split(".")
            found = by_name.pop((modules[-1] if modules else caller.path, name), [])
            reached += (function for function in found if not function.is_kernel)
    return list({id(function): function for function in reached}.values())
