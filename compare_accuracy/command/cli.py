"""The command: options in, a Report out."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

import click

from ..api import compare_run
from ..dumps.header import parse_shape
from ..errors import UsageError
from ..render.text import write_ending, write_report
from ..report import Report
from ..version import __version__
from . import console, report_files

T = TypeVar("T")

_NAME = "compare-accuracy"
_INTERRUPTED = 130
_EXAMPLES = """\b
Examples:
  compare-accuracy                           the newest run under ./output
  compare-accuracy -w work -g golden_dir -v  with worst elements and a map
  compare-accuracy --list                    what was saved
  compare-accuracy --tol '*_int8=0,1'        let these be off by 1
  compare-accuracy --strict --junit out.xml  as a gate in CI
  compare-accuracy --lint kernel.py          check the source before a run

\b
Exit codes:
  0  all checkpoints pass
  1  one fails, or --strict meets a notice, or --lint finds something
  2  no verdict: something is missing or unreadable, or the call is wrong
"""


@click.command(epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-w", "--work-dir", metavar="DIR", help="Where output/ is. Default: here.")
@click.option(
    "-g",
    "--golden-dir",
    metavar="DIR",
    help="Default: the work dir if it holds goldens, else its golden_data/.",
)
@click.option(
    "-o", "--output-dir", metavar="RUN", help="A run's name or path. Default: the newest."
)
@click.option("-v", "--verbose", is_flag=True, help="Show each failure in detail.")
@click.option("-l", "--list", "list_only", is_flag=True, help="List the checkpoints, and stop.")
@click.option("--rtol", metavar="X", help="Relative tolerance, for all but bool.")
@click.option("--atol", metavar="X", help="Absolute tolerance, for all but bool.")
@click.option(
    "--tol",
    multiple=True,
    metavar="GLOB=RTOL,ATOL",
    help="Tolerance for matching checkpoints. Repeatable; the last match wins.",
)
@click.option(
    "--iteration",
    default="last",
    metavar="first|last|N",
    help="Which dump, where a name has several. N counts from 0. Default: last.",
)
@click.option(
    "--raw-shape",
    multiple=True,
    metavar="GLOB=AxB",
    help="The tile's shape for a padded dump, if it cannot be inferred.",
)
@click.option("--strict/--no-strict", default=None, help="Exit 1 on any notice.")
@click.option("--config", metavar="PATH", help="Default: compare-accuracy.toml in the work dir.")
@click.option("--json", metavar="PATH", help="Write a JSON report; - is standard output.")
@click.option("--junit", metavar="PATH", help="Write a JUnit XML report.")
@click.option("--csv", metavar="PATH", help="Write the table for a spreadsheet.")
@click.option("--markdown", metavar="PATH", help="Write a summary for a pull request.")
@click.option("--html", metavar="PATH", help="Write one self-contained page, with pictures.")
@click.option("--lint", is_flag=True, help="Check the kernels in FILE... without running them.")
@click.argument("sources", nargs=-1, metavar="[FILE]...")
@click.version_option(__version__, prog_name=_NAME, message="%(prog)s %(version)s")
def command(**options: Any) -> int:
    """Compare a PyPTO kernel's checkpoints with their goldens, and name the op, the source line
    and the cause of the first failure."""
    if options["lint"]:
        return _lint(options)
    try:
        with console.progress_bar(sys.stderr):
            report = _compare(options)
    except UsageError as error:
        return _refuse(str(error), options)
    except KeyboardInterrupt:
        _refuse("Interrupted.", options)
        return _INTERRUPTED
    except Exception as error:  # Exit 1 would read as a verdict, and old reports would stay.
        return _refuse(f"{_NAME} could not go on: {error!r}. Please report this.", options)

    report = report_files.write_reports(report, _targets(options))
    verbose = options["verbose"]
    if not options["list_only"]:
        report = report_files.write_log(report, options["work_dir"], options["golden_dir"], verbose)
    aside = report.run is None or report_files.STDOUT in _targets(options).values()
    write = partial(write_report, report=report, verbose=verbose)
    console.show(write, sys.stderr if aside else sys.stdout)
    return report.exit_code


def run(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        code = command.main(list(arguments), _NAME, standalone_mode=False)
    except click.UsageError as error:
        # The reports that were asked for are still due.
        salvaged = command.make_context(
            _NAME, arguments, resilient_parsing=True, ignore_unknown_options=True
        )
        code = _refuse(f"{error.format_message()} See {_NAME} --help.", salvaged.params)
    except click.Abort:
        code = _INTERRUPTED
    sys.exit(code)


def _compare(options: dict[str, Any]) -> Report:
    if options["sources"]:
        raise UsageError(
            f"{options['sources'][0]!r} belongs to no flag. Give a folder with -w, or kernels "
            "with --lint."
        )
    report_files.check_targets(_targets(options))
    iteration = options["iteration"]
    return compare_run(
        options["work_dir"],
        options["golden_dir"],
        run=options["output_dir"],
        rtol=None if options["rtol"] is None else _number("--rtol", options["rtol"]),
        atol=None if options["atol"] is None else _number("--atol", options["atol"]),
        tol=_by_glob("--tol", "'*_int8=0,1'", options["tol"], _tolerance),
        iteration=int(iteration) if iteration.isdecimal() and len(iteration) < 20 else iteration,
        raw_shape=_by_glob("--raw-shape", "'2_exp=16x64'", options["raw_shape"], parse_shape),
        strict=options["strict"],
        config=options["config"],
        details=options["verbose"] or options["html"] is not None,
        list_only=options["list_only"],
    )


def _lint(options: dict[str, Any]) -> int:
    from ..lint import lint

    if not options["sources"]:
        return _refuse("--lint needs files to check, as in --lint kernel.py", options)
    report = report_files.write_reports(lint(options["sources"]), _targets(options))
    aside = report_files.STDOUT in _targets(options).values()
    console.show_lines([f.text for f in report.findings], sys.stderr if aside else sys.stdout)
    console.show(partial(write_ending, report=report), sys.stderr)
    return report.exit_code


def _refuse(message: str, options: dict[str, Any]) -> int:
    report = report_files.write_reports(Report(verdict="error", error=message), _targets(options))
    console.show(partial(write_report, report=report, verbose=False), sys.stderr)
    return report.exit_code


def _targets(options: dict[str, Any]) -> dict[str, str]:
    return {
        flag: options[flag] for flag in report_files.FORMATS if isinstance(options.get(flag), str)
    }


def _number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"{flag} {text!r} is not a number. Give one such as 1e-3.") from None


def _tolerance(text: str) -> tuple[float, float] | None:
    parts = [_number("In --tol,", part) for part in text.split(",")]
    return (parts[0], parts[1]) if len(parts) == 2 else None


def _by_glob(
    flag: str, example: str, given: Sequence[str], parse: Callable[[str], T | None]
) -> dict[str, T]:
    values: dict[str, T] = {}
    for text in given:
        glob, _, rest = text.rpartition("=")
        if not glob or (value := parse(rest)) is None:
            raise UsageError(f"{flag} {text!r} has the wrong form. Write it as {flag} {example}.")
        values.pop(glob, None)  # A repeated glob counts at its last place.
        values[glob] = value
    return values
