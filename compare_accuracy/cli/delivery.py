"""Runs a job, and delivers its Report: to the files asked for, the log and the terminal."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import CompareError
from ..render.text import write_ending, write_report
from ..report import Report
from . import console, report_files

INTERRUPTED = 130


def targets_of(options: dict[str, Any]) -> dict[str, str]:
    return {f: options[f] for f in report_files.FORMATS if isinstance(options.get(f), str)}


def deliver(job: Callable[[], Report], options: dict[str, Any], log: Path | None = None) -> int:
    """The exit code."""
    targets = targets_of(options)
    # However we may end, even by SIGKILL, yesterday's pass must not be left standing.
    report_files.invalidate_all([*targets.values(), *filter(None, [log])])
    try:
        report_files.check_targets(targets)
        with console.progress_bar(sys.stderr):
            report = job()
    except CompareError as error:
        return refuse(str(error), options)
    except KeyboardInterrupt:
        refuse("Interrupted.", options)
        return INTERRUPTED
    except Exception as error:
        return refuse(unforeseen(error), options)

    report, verbose = report_files.write_reports(report, targets), options["verbose"]
    if log:
        report = report_files.write_log(report, log, verbose)
    is_stdout_taken = report_files.STDOUT in targets.values()
    if report.job == "lint":
        texts = [finding.text for finding in report.findings]
        console.show_lines(texts, sys.stderr if is_stdout_taken else sys.stdout)
        console.show(partial(write_ending, report=report), sys.stderr)
    else:
        stream = sys.stderr if is_stdout_taken or report.run is None else sys.stdout
        console.show(partial(write_report, report=report, verbose=verbose), stream)
    return report.exit_code


def refuse(message: str, options: dict[str, Any]) -> int:
    targets = targets_of(options)
    report_files.invalidate_all(targets.values())
    report = report_files.write_reports(Report(verdict="error", error=message), targets)
    console.show(partial(write_report, report=report, verbose=False), sys.stderr)
    return report.exit_code


def unforeseen(error: BaseException) -> str:
    """A traceback would exit 1, which reads as a verdict."""
    return f"compare-accuracy could not go on: {error!r}. Please report this."
