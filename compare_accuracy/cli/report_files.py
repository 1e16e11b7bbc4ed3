"""Writes the report files and the log."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ..base.atomic import invalidate, replacing
from ..errors import UsageError
from ..frontends.pypto.dumps.runs import is_in_a_run, work_dir_of
from ..render.page import Page
from ..render.text import PLAIN_WIDTH, write_report
from ..report import Report
from ..tensors.formats.shards import is_index
from .console import write_bytes

FORMATS = {
    "html": "html",
    "csv": "tabular",
    "markdown": "markdown",
    "junit": "junit",
    "json": "json_report",
    "patch": "patch",
}
"""Each flag's module. It is imported only when asked for, as some take long to load."""
STDOUT = "-"


def check_targets(targets: Mapping[str, str]) -> None:
    places = [path if path == STDOUT else os.path.realpath(path) for path in targets.values()]
    for flag, place in zip(targets, places, strict=True):
        if places.count(place) > 1 and place != os.devnull:
            raise UsageError(f"--{flag} and another report both go to {place}. Give each its own.")


def invalidate_all(paths: Iterable[str | Path]) -> None:
    for path in paths:
        if path != STDOUT and not _is_input(Path(os.path.realpath(path))):
            invalidate(Path(path))


def write_reports(report: Report, targets: Mapping[str, str]) -> Report:
    """Returns the report as written: if any path fails, all the others say so."""
    pending = dict(sorted(targets.items(), key=lambda target: target[1] == STDOUT))
    for flag, path in pending.items():
        if problem := _render_and_write(flag, report, path):
            del pending[flag]
            invalidate_all(pending.values())
            error = " ".join(filter(None, (report.error, f"--{flag} {path} {problem}")))
            return write_reports(replace(report, verdict="error", error=error), pending)
    return report


def _render_and_write(flag: str, report: Report, path: str) -> str | None:
    try:
        content = import_module(f"..render.{FORMATS[flag]}", __package__).render(report)
    except Exception as error:  # Importing pandas can fail in many ways when memory is short.
        return f"cannot be made: {error!r}. Check the installation and the memory limit."
    return _write(path, content)


def _write(path: str, content: bytes) -> str | None:
    """What went wrong, if anything."""
    try:
        if path == STDOUT and sys.stdout is None:
            return "cannot be written, as standard output is closed. Give a path."
        if path == STDOUT:
            write_bytes(content, sys.stdout)
        elif _is_input(Path(os.path.realpath(path))):
            return "would overwrite an input. Give another path."
        else:
            with replacing(Path(path)) as file:
                file.write(content)
    except OSError as error:
        return (
            f"cannot be written: {error.strerror}. Give a path in a folder that you may write to."
        )
    return None


def _is_input(path: Path) -> bool:
    is_source = path.suffix in (
        ".py",
        ".toml",
        ".pt",
        ".pth",
        ".bin",
        ".npy",
        ".npz",
        ".safetensors",
    )
    is_dump = path.suffix in (".data", ".csv") and os.path.exists(path.with_suffix(".data"))
    return os.path.isfile(path) and (is_source or is_in_a_run(path) or is_dump or is_index(path))


def log_path(work_dir: str | None, golden_dir: str | None) -> Path:
    if golden_dir is None:
        folder = Path(os.path.abspath(work_dir_of(work_dir)))
    else:
        folder = Path(os.path.abspath(golden_dir)).parent
    return folder / f"{folder.name}_verify_result.log"


def write_log(report: Report, path: Path, verbose: bool) -> Report:
    """Returns the report, with a warning if the log could not be written."""
    try:
        with replacing(path, wait_for_reader=False) as file:
            file.write(write_report(Page(PLAIN_WIDTH), report, verbose=verbose).text().encode())
    except OSError as error:
        if report.error and not os.path.isdir(path.parent):
            return report  # The error names the folder already.
        warning = f"The log {path} cannot be written: {error.strerror}."
        return replace(report, warnings=(*report.warnings, warning))
    return report
