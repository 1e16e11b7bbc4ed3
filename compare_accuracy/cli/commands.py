"""The command: options in, a Report out."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from .. import api
from ..commands.config import read_config
from ..errors import CompareError, UsageError
from ..report import Report
from ..version import __version__
from . import console, flags, report_files
from .delivery import INTERRUPTED, deliver, refuse, targets_of, unforeseen

_NAME = "compare-accuracy"
_STDERR = 2
_HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
_EXAMPLES = """\b
Commands, each with a --help of its own:
  compare-accuracy trace test_op.py          from a failing test to a patch
  compare-accuracy show scores --at b=2      a variable of the traced kernel
  compare-accuracy diff out.pt want.pt       any two files, folders or runs

\b
Without one, it compares checkpoints:
  compare-accuracy                           the newest run under ./output
  compare-accuracy -w work -g golden_dir -v  with worst elements and a map
  compare-accuracy --list                    what was saved
  compare-accuracy --tol '*_int8=0,1'        let these be off by 1
  compare-accuracy --strict --junit out.xml  as a gate in CI
  compare-accuracy --lint kernel.py          check the source before a run

\b
Exit codes:
  0  all pass
  1  one fails, or --strict meets a notice, or --lint finds something
  2  no verdict: something is missing or unreadable, or the call is wrong
"""


@click.command(epilog=_EXAMPLES, context_settings=_HELP_FLAGS)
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
@click.option("--verify-dir", metavar="DIR", help="Where pass_verify_save_tensor_dir points.")
@click.option("-l", "--list", "list_only", is_flag=True, help="List the checkpoints, and stop.")
@flags.judging
@flags.pairing
@flags.reports
@click.option("--lint", is_flag=True, help="Check the kernels in FILE... without running them.")
@click.argument("sources", nargs=-1, metavar="[FILE]...")
@click.version_option(__version__, prog_name=_NAME, message="%(prog)s %(version)s")
def command(**options: Any) -> int:
    """Compare a PyPTO kernel's checkpoints with their goldens, and name the op, the source line
    and the cause of the first failure."""

    def lint() -> Report:
        from ..frontends.pypto.lint import lint

        if not options["sources"]:
            raise UsageError("--lint needs files or folders to check, as in --lint kernel.py")
        return lint(options["sources"])

    def compare() -> Report:
        if options["sources"]:
            raise UsageError(
                f"{options['sources'][0]!r} belongs to no flag. Give a folder with -w, or kernels "
                "with --lint."
            )
        return api.compare_run(
            options["work_dir"],
            options["golden_dir"],
            run=options["output_dir"],
            verify_dir=options["verify_dir"],
            config=options["config"],
            list_only=options["list_only"],
            **flags.judging_arguments(options),
            **flags.pairing_arguments(options),
        )

    if options["lint"]:
        return deliver(lint, options)
    log = report_files.log_path(options["work_dir"], options["golden_dir"])
    return deliver(compare, options, None if options["list_only"] else log)


@click.command(context_settings=_HELP_FLAGS)
@click.argument("actual")
@click.argument("golden")
@click.option("--exact", metavar="PATH", help="Also report both sides' errors against this result.")
@flags.judging
@flags.pairing
@click.option("--dtype", metavar="NAME", help="Of raw .bin files. Default: the other side's.")
@click.option("--shape", metavar="AxB", help="Of raw .bin files. Default: the other side's.")
@flags.reports
def diff(**options: Any) -> int:
    """Compare two files (.pt, .npy, .npz, .safetensors, .bin, .data), two folders of them, two
    sharded models, two msprobe dumps, or two runs, down to the first op that differs."""

    def compare() -> Report:
        return api.compare_files(
            options["actual"],
            options["golden"],
            exact=options["exact"],
            dtype=options["dtype"],
            shape=flags.shape(options["shape"]),
            config=options["config"],
            **flags.judging_arguments(options),
            **flags.pairing_arguments(options),
        )

    return deliver(compare, options)


@click.command(
    context_settings={
        **_HELP_FLAGS,
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
    }
)
@click.option("--patch", metavar="PATH", help="Write the patch here too, if one is found.")
@click.option(
    "--trial/--no-trial",
    default=True,
    help="Run the test again with each patch, four times at most. Default: yes.",
)
@click.option(
    "--search",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    default=45,
    help="How long to look for a patch. Default: 45.",
)
@click.option(
    "--compile/--no-compile",
    "compiles",
    default=True,
    help="Run PyPTO's passes on each kernel, beside the test. Default: yes.",
)
@click.option(
    "--chip",
    type=click.Choice(["910B", "950"], case_sensitive=False),
    help="The target, where there is no NPU. Default: the one that PyPTO assumes.",
)
@click.option(
    "--passes",
    is_flag=True,
    help="Also run the compiled graph, and name the pass that breaks it.",
)
@click.option(
    "--engine",
    type=click.Choice(["own", "pypto"]),
    default="own",
    help="What runs the kernel: our evaluator (the default), or PyPTO's interpreter.",
)
@flags.judging
@flags.reports
@click.argument("test", nargs=-1, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ITS ARGS]")
def trace(**options: Any) -> int:
    """Run a test as it is. If it fails, give a patch with which it passes, or the likeliest line,
    or say that the kernel is not to blame. Our flags go before the test, and its own after it."""

    def run_and_explain() -> Report:
        from ..commands.trace.run import trace_test
        from ..harness.process.launcher import Test

        config = read_config(options["config"] and Path(options["config"]), Path())
        settings = config.settings(**flags.judging_arguments(options))
        is_stdout_taken = report_files.STDOUT in targets_of(options).values()
        output = _STDERR if is_stdout_taken else None
        test = Test(
            options["test"],
            options["engine"],
            output,
            options["passes"],
            options["compiles"],
            options["chip"],
        )
        return trace_test(
            test, settings, tries_patches=options["trial"], search_seconds=options["search"]
        )

    return deliver(run_and_explain, options)


@click.command(context_settings=_HELP_FLAGS)
@click.argument("name", metavar="(NAME | FILE:LINE)")
@click.option("--at", metavar="b=2,p=3", help="Loop indices. Default: those of a wrong tile.")
@click.option("--call", type=int, metavar="N", help="Of a kernel, from 1. Default: one that fails.")
@click.option("-w", "--work-dir", metavar="DIR", help="Where output/ is. Default: here.")
@click.option("-o", "--output-dir", metavar="RUN", help="Default: the newest.")
@click.option("-v", "--verbose", is_flag=True, help="Print every element.")
def show(**options: Any) -> int:
    """Print a variable or a line of the kernel in the last trace, beside the reference's values."""
    from ..render.values import write_values

    try:
        shown = api.show(
            options["name"],
            options["work_dir"],
            at=flags.indices(options["at"]),
            call=options["call"],
            run=options["output_dir"],
        )
    except CompareError as error:
        return refuse(str(error), {})
    console.show(partial(write_values, shown=shown, verbose=options["verbose"]), sys.stdout)
    return 0


_SUBCOMMANDS = {"trace": trace, "diff": diff, "show": show}


def run(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    chosen, name = command, _NAME
    if arguments and arguments[0] in _SUBCOMMANDS:
        chosen, name = _SUBCOMMANDS[arguments[0]], f"{_NAME} {arguments.pop(0)}"

    def refuse_call(message: str) -> int:
        """The reports that were asked for are still due."""
        salvaged = chosen.make_context(
            name, arguments, resilient_parsing=True, ignore_unknown_options=True
        )
        return refuse(message, salvaged.params)

    try:
        code = chosen.main(list(arguments), name, standalone_mode=False)
    except click.UsageError as error:
        code = refuse_call(f"{error.format_message()} See {name} --help.")
    except click.Abort:
        code = INTERRUPTED
    except OSError as error:  # From printing the help.
        console.discard(sys.stdout)
        code = refuse_call(f"The output cannot be written: {error.strerror}. Send it elsewhere.")
    except Exception as error:
        code = refuse_call(unforeseen(error))
    sys.exit(code)
