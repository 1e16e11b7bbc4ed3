"""Reads compare-accuracy.toml, a team's settings."""

import difflib
import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..base.inputs import open_input
from ..base.words import joined
from ..compare.settings import (
    Iteration,
    Override,
    Settings,
    checked_globs,
    checked_iteration,
    checked_raw_shapes,
    checked_tolerance,
    checked_ulp,
    flag_overrides,
)
from ..errors import UnreadableError, UsageError
from ..tensors.dtypes import BY_LIBRARY_NAME, DTYPES

FILE_NAME = "compare-accuracy.toml"
MAX_BYTES = 1 << 20
_MAX_KEY_PARTS = 32  # Ours have three, and tomllib's time grows with the square of their number.
_KEY_PART = rb"""[ \t]{0,64}(?:[\w-]{1,256}|"(?:[^"\\\n]|\\.){0,256}"|'[^'\n]{0,256}')[ \t]{0,64}"""
_DEEP_KEY = re.compile(rb"(?:\.%b){%d}" % (_KEY_PART, _MAX_KEY_PARTS))


class Config(NamedTuple):
    golden_dir: Path | None = None
    strict: bool = False
    overrides: tuple[Override, ...] = ()
    align: bool = False
    ignored: tuple[str, ...] = ()

    def settings(
        self,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        tol: Mapping[str, tuple[float, float]] | None = None,
        ulp: int | None = None,
        iteration: Iteration = "last",
        raw_shape: Mapping[str, Sequence[int]] | None = None,
        align: bool | None = None,
        ignore: Sequence[str] = (),
        strict: bool | None = None,
        details: bool = False,
    ) -> Settings:
        """The caller's arguments, checked, on top of the file's."""
        return Settings(
            overrides=(*self.overrides, *flag_overrides(rtol, atol, tol)),
            raw_shapes=checked_raw_shapes(raw_shape),
            iteration=checked_iteration(iteration),
            strict=self.strict if strict is None else strict,
            details=details,
            align=self.align if align is None else align,
            ignored=(*self.ignored, *checked_globs("ignore", ignore)),
            ulp=checked_ulp(ulp),
        )


def read_config(given: Path | None, work_dir: Path) -> Config:
    """The file that was asked for, or else the work dir's, if it has one."""
    path = given or work_dir / FILE_NAME
    if given is None and not os.path.lexists(path):
        return Config()
    try:
        return _config(_parse(path), path)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        with open_input(path) as file:
            content = file.read(MAX_BYTES + 1)
    except UnreadableError as error:
        raise UsageError(str(error)) from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"The file is over the limit of {MAX_BYTES >> 20} MiB. Use fewer globs.")
    if _DEEP_KEY.search(content):
        raise UsageError(f"A key has over {_MAX_KEY_PARTS} dotted parts, the limit. Correct it.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError("The file is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The file is not valid TOML: {error}. Correct it.") from error


def _config(table: dict[str, Any], path: Path) -> Config:
    _check_keys(table, ("golden_dir", "strict", "align", "ignore", "dtype", "checkpoint"), "key")
    golden_dir = table.get("golden_dir")
    if golden_dir is not None and (not isinstance(golden_dir, str) or "\0" in golden_dir):
        raise UsageError(f"golden_dir={golden_dir!r} is not a path. Give one, in quotes.")
    strict, align = _truth_value(table, "strict"), _truth_value(table, "align")
    ignored = checked_globs("ignore", table.get("ignore", []))

    overrides = []
    by_dtype = _table(table.get("dtype", {}), "dtype", "[dtype.bf16]")
    if "bool" in by_dtype:
        raise UsageError("bool is always compared exactly. Remove [dtype.bool].")
    _check_keys(by_dtype, DTYPES, "dtype")
    for name, values in by_dtype.items():
        overrides.append(_override(f"[dtype.{name}]", values, path)._replace(dtype=name))
    by_glob = _table(table.get("checkpoint", {}), "checkpoint", '[checkpoint."*_int8"]')
    for glob, values in by_glob.items():
        overrides.append(_override(f'[checkpoint."{glob}"]', values, path)._replace(glob=glob))

    folder = None if golden_dir is None else path.parent / os.path.expanduser(golden_dir)
    return Config(folder, strict, tuple(overrides), align, tuple(ignored))


def _truth_value(table: dict[str, Any], key: str) -> bool:
    if not isinstance(value := table.get(key, False), bool):
        raise UsageError(f"{key}={value!r} is not a truth value. Give true or false, unquoted.")
    return value


def _override(heading: str, values: Any, path: Path) -> Override:
    table = _table(values, heading, f"{heading} and, below it, rtol, atol or both")
    _check_keys(table, ("rtol", "atol"), f"key in {heading}")
    checked = {key: checked_tolerance(f"In {heading}, {key}", table[key]) for key in table}
    return Override(f"{heading} in {path.name}", checked.get("rtol"), checked.get("atol"))


def _table(value: Any, label: str, example: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{label} is {value!r}, not a table. Write {example}.")
    return value


def _check_keys(table: dict[str, Any], known: Collection[str], what: str) -> None:
    for key in table:
        if key not in known:
            ours = BY_LIBRARY_NAME[key].name if key in BY_LIBRARY_NAME else key.lower()
            near = difflib.get_close_matches(ours, known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Use {joined(known, 30, 'or')}."
            raise UsageError(f"{key!r} is not a known {what}. {hint}")
