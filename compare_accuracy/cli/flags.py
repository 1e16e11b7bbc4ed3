"""The flags that the commands share, and their values as the API's arguments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from ..errors import UsageError
from ..frontends.pypto.dumps.header import parse_shape
from ..tensors.boxes import Shape

T = TypeVar("T")
_Decorator = Callable[[Callable[..., int]], Callable[..., int]]


def _together(*options: _Decorator) -> _Decorator:
    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


judging = _together(
    click.option("-v", "--verbose", is_flag=True, help="Show each failure in detail."),
    click.option("--rtol", metavar="X", help="Relative tolerance, for all but bool."),
    click.option("--atol", metavar="X", help="Absolute tolerance, for all but bool."),
    click.option(
        "--tol",
        multiple=True,
        metavar="GLOB=RTOL,ATOL",
        help="Tolerance for matching names. Repeatable; the last match wins.",
    ),
    click.option("--ulp", metavar="N", help="Let floats be N representable values away, instead."),
    click.option(
        "--ignore", multiple=True, metavar="GLOB", help="Leave matching names out. Repeatable."
    ),
    click.option("--strict/--no-strict", default=None, help="Exit 1 on any notice."),
    click.option(
        "--config", metavar="PATH", help="Default: compare-accuracy.toml in the work dir."
    ),
)
pairing = _together(
    click.option(
        "--align/--no-align",
        default=None,
        help="Take goldens of another dtype or shape, and whole ones for tiles.",
    ),
    click.option(
        "--iteration",
        default="last",
        metavar="first|last|N",
        help="Which dump, where a name has several. N counts from 0. Default: last.",
    ),
    click.option(
        "--raw-shape",
        multiple=True,
        metavar="GLOB=AxB",
        help="The tile's shape for a padded dump, if it cannot be inferred.",
    ),
)
reports = _together(
    click.option("--json", metavar="PATH", help="Write a JSON report; - is standard output."),
    click.option("--junit", metavar="PATH", help="Write a JUnit XML report."),
    click.option("--csv", metavar="PATH", help="Write the table for a spreadsheet."),
    click.option("--markdown", metavar="PATH", help="Write a summary for a pull request."),
    click.option("--html", metavar="PATH", help="Write one self-contained page, with pictures."),
)


def judging_arguments(options: dict[str, Any]) -> dict[str, Any]:
    return {
        "rtol": None if options["rtol"] is None else _number("--rtol", options["rtol"]),
        "atol": None if options["atol"] is None else _number("--atol", options["atol"]),
        "tol": _by_glob("--tol", "'*_int8=0,1'", options["tol"], _tolerance),
        "ulp": _whole_if_possible(options["ulp"]),
        "ignore": options["ignore"],
        "strict": options["strict"],
        "details": options["verbose"] or options["html"] is not None,
    }


def pairing_arguments(options: dict[str, Any]) -> dict[str, Any]:
    return {
        "align": options["align"],
        "iteration": _whole_if_possible(options["iteration"]),
        "raw_shape": _by_glob("--raw-shape", "'2_exp=16x64'", options["raw_shape"], parse_shape),
    }


def shape(text: str | None) -> Shape | None:
    if text is None:
        return None
    if (lengths := parse_shape(text.replace(",", "x"))) is None:
        raise UsageError(f"--shape {text!r} has the wrong form. Write it as --shape 16x64.")
    return lengths


def _whole_if_possible(text: str | None) -> int | str | None:
    """The API says what is wrong with anything else."""
    return int(text) if text and text.isdecimal() and len(text) < 20 else text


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


def indices(text: str | None) -> dict[str, int]:
    pairs = [part.partition("=") for part in text.split(",")] if text else []
    try:
        return {name.strip(): int(index) for name, _, index in pairs}
    except ValueError:
        raise UsageError(f"--at takes loop indices, as in b=2,p=3, and not {text!r}.") from None
