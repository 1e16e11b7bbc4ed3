"""Finds the run to compare."""

import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from ....base.words import joined
from ....errors import CompareError
from ....reference.traced_runs import environment_roots
from ....report import Finding
from .checkpoints import list_checkpoints

PathLike: TypeAlias = str | os.PathLike[str]

_HOW_TO_SAVE = (
    'call pypto.pass_verify_save(tensor, "1_name") in the kernel, and save the '
    "reference's value as golden_1_name.pt"
)
_HOW_TO_VERIFY = "The kernel must run with the verify option enable_pass_verify=True."
_START_UP_SECONDS = 2  # A process takes longer than this to import torch and PyPTO.
_MAX_SECONDS = 600  # Runs that began further apart are not looked into.
_MAX_RANKS = 1024
_TIME_IN_NAME = re.compile(
    r"(?:output|verify)_(\d{4})(\d\d)(\d\d)_(\d\d)(\d\d)(\d\d)(?:_(\d{1,6}))?", re.ASCII
)
_RUN_NAME = re.compile(r"output_(\d{8})_(\d{6})(?:_(\d+))?(?:_(\d+_.*))?", re.ASCII)


@dataclass(frozen=True)
class Run:
    path: Path
    work_dir: Path
    """The folder that holds output/: the goldens and the kernel's source are near it."""
    notices: tuple[Finding, ...] = ()


def work_dir_of(path: PathLike | None) -> Path:
    """The folder that holds output/, when `path` may be output/, a run or its tensor/."""
    given = Path(path or "")
    if os.path.isdir(given / "output"):
        return given
    inner = _as_run(given)
    root = _parent(inner) if inner else given
    if _name(root) == "output":
        return _parent(root)
    return inner or given


def find_run(work_dir: PathLike | None, wanted: PathLike | None) -> Run:
    """The run named `wanted`, or else the newest."""
    given = Path(work_dir or "")
    home = work_dir_of(given)
    if wanted is not None:
        return _named_run(os.fspath(wanted), work_dir, home)
    if not _runs_in(given / "output") and (run := _as_run(given)):
        return Run(run, home)

    local = _runs_in(given / "output") or _runs_in(given)
    elsewhere = [runs[-1] for root in environment_roots() if (runs := _runs_in(root))]
    newest_elsewhere = max(elsewhere, key=_age, default=None)
    if local or (elsewhere and work_dir is None):
        run = local[-1] if local else elsewhere[0]
        if not os.path.isdir(run):
            raise CompareError(
                f"The newest run, {run}, is a link to a folder that is not there. Restore it, or "
                "choose another run with -o."
            )
        if newest_elsewhere and _age(newest_elsewhere) > _age(run):
            text = f"A newer run lies at {newest_elsewhere}: compare that one with -o."
            return Run(run, home, (Finding("stale_run", text),))
        return Run(run, home)

    problem = f"No run was found in {given / 'output'}." if os.path.isdir(given) else None
    raise CompareError(
        f"{problem or f'The work dir {given} is not a folder.'} "
        + (
            f"The newest run under PyPTO's environment roots is {newest_elsewhere}: use it with -o."
            if newest_elsewhere
            else f"Point -w at the folder that holds output/. To make a run, {_HOW_TO_SAVE}. "
            + _HOW_TO_VERIFY
        )
    )


def holds_a_run(folder: Path) -> bool:
    """Whether it is a run, or a work dir or an output/ with runs."""
    return bool(_as_run(folder) or _runs_in(folder / "output") or _runs_in(folder))


def _named_run(wanted: str, work_dir: PathLike | None, home: Path) -> Run:
    given = Path(work_dir or "")
    roots = [given / "output", given, home / "output", Path()]
    for root in roots if work_dir else roots + environment_roots():
        if wanted and (run := _as_run(root / wanted)):
            return Run(run, home)
    known = [run.name for run in reversed(_runs_in(home / "output") or _runs_in(given))]
    hint = f"The runs here are {joined(known, 3)}." if known else "Give a run's name or path."
    raise CompareError(f"No run {wanted!r} was found in {home / 'output'}. {hint}")


def sibling_notes(run: Path) -> list[str]:
    """Name the runs that other compiles of the same process left."""
    process = _process(run)
    others = [
        other.name
        for other in (_runs_in(_parent(run)) if process else ())
        if other.name != _name(run) and _process(other) == process and _has_checkpoints(other)
    ]
    note = f"The same process also left checkpoints in {joined(others, 20)}: choose with -o."
    return [note] if others else []


def concurrency_notices(run: Path) -> list[Finding]:
    """Name the runs that other processes wrote at the same time, as the ranks of one job do."""
    began = start_time(run)
    if began is None:
        return []
    others = []
    for other in _runs_in(_parent(run))[-_MAX_RANKS:]:
        then = start_time(other)
        if then is None or _process(other) in (None, _process(run)):
            continue
        gap = abs((began - then).total_seconds())
        earlier = other if then < began else run
        if gap <= _START_UP_SECONDS or (gap <= _MAX_SECONDS and gap <= _duration(earlier)):
            others.append(other.name)
    text = (
        f"Another process wrote {joined(others, 8)} at the same time, as the ranks of one job do. "
        "Only this run was compared: choose each of the others with -o."
    )
    return [Finding("concurrent_run", text)] if others else []


def start_time(folder: Path) -> datetime | None:
    """From the name of a run or a verify folder, in the clock of the machine that wrote it."""
    if not (match := _TIME_IN_NAME.match(_name(folder))):
        return None
    year, month, day, hour, minute, second, microsecond = map(int, match.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second, microsecond)
    except ValueError:
        return None


def _duration(run: Path) -> float:
    """From its first dump to its last."""
    stamps = [dump.timestamp for dumps in list_checkpoints(run).values() for dump in dumps]
    return (max(stamps, default=0) - min(stamps, default=0)) / 1e6


def no_checkpoints_message(run: Path, *, is_verified: bool) -> str:
    message = f"The run has no checkpoints. To get some, {_HOW_TO_SAVE}."
    if not is_verified:
        message += f" {_HOW_TO_VERIFY}"
    for other in reversed(_runs_in(_parent(run))):
        if _has_checkpoints(other):
            return f"{message} The newest run that has some is {other.name}: choose it with -o."
    return message


def is_in_a_run(file: Path) -> bool:
    """Whether it lies among the dumps or the op index that PyPTO wrote."""
    folders = (f for f in file.parents[:2] if re.fullmatch(r"tensor|verify(_[0-9]+)*", f.name))
    return file.suffix in (".data", ".csv", ".html") and any(_is_run(f.parent) for f in folders)


def _as_run(path: Path) -> Path | None:
    """The run that `path` is, or whose tensor/ it is."""
    if _is_run(path) and os.path.isdir(path):
        return path
    return _parent(path) if _name(path) == "tensor" and os.path.isdir(path) else None


def _is_run(path: Path) -> bool:
    if _RUN_NAME.match(_name(path)):
        # A dangling link counts, or an older run would silently take its place.
        return os.path.isdir(path) or (os.path.islink(path) and not os.path.exists(path))
    return os.path.isdir(path / "tensor") or os.path.isfile(path / "program.json")


def _runs_in(root: Path) -> list[Path]:
    """Oldest first."""
    if not os.path.isdir(root):
        return []
    try:
        entries = sorted(root.iterdir())
    except OSError as error:
        raise CompareError(f"{root} cannot be listed: {error.strerror}. Check it.") from error
    return sorted(filter(_is_run, entries), key=_age)


def _age(run: Path) -> tuple[float, ...]:
    """Copying changes file times, so they count only among runs with no time in their name."""
    if match := _RUN_NAME.match(run.name):
        return (1, *(int(part or 0) for part in match.groups()[:3]))
    return (0, run.stat().st_mtime)


def _process(run: Path) -> str | None:
    match = _RUN_NAME.match(_name(run))
    return match[4] if match else None


def _has_checkpoints(run: Path) -> bool:
    return any((run / "tensor").glob("*.data"))


def _name(path: Path) -> str:
    return os.path.basename(os.path.abspath(path))


def _parent(path: Path) -> Path:
    """Unlike Path.parent, this is right for "." and ".." too."""
    return Path(os.path.normpath(path / os.pardir))
