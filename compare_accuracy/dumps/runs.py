"""Finds the run to compare."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ..base.words import joined
from ..errors import CompareError
from ..report import Finding

PathLike: TypeAlias = str | os.PathLike[str]

HOW_TO_SAVE = (
    'call pypto.pass_verify_save(tensor, "1_name") in the kernel, run it with the verify '
    "option enable_pass_verify=True, and save the reference's value as golden_1_name.pt"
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
    elsewhere = [runs[-1] for root in _environment_roots() if (runs := _runs_in(root))]
    newest_elsewhere = max(elsewhere, key=_age, default=None)
    if local or (elsewhere and work_dir is None):
        run = local[-1] if local else elsewhere[0]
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
            else f"Point -w at the folder that holds output/. To make a run, {HOW_TO_SAVE}."
        )
    )


def _named_run(wanted: str, work_dir: PathLike | None, home: Path) -> Run:
    given = Path(work_dir or "")
    roots = [given / "output", given, home / "output", Path()]
    for root in roots if work_dir else roots + _environment_roots():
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


def no_checkpoints_message(run: Path) -> str:
    message = f"The run has no checkpoints. To get some, {HOW_TO_SAVE}."
    for other in reversed(_runs_in(_parent(run))):
        if _has_checkpoints(other):
            return f"{message} The newest run that has some is {other.name}: choose it with -o."
    return message


def is_in_a_run(file: Path) -> bool:
    """Whether it lies among the dumps or the op index that PyPTO wrote."""
    folders = (f for f in file.parents[:2] if re.fullmatch(r"tensor|verify(_[0-9]+)*", f.name))
    return file.suffix in (".data", ".csv", ".html") and any(_is_run(f.parent) for f in folders)


def _environment_roots() -> list[Path]:
    roots = (("TILE_FWK_OUTPUT_DIR", ""), ("ASCEND_WORK_PATH", "pypto"))
    return [Path(value, below) for name, below in roots if (value := os.environ.get(name))]


def _as_run(path: Path) -> Path | None:
    """The run that `path` is, or whose tensor/ it is."""
    if _is_run(path):
        return path
    return _parent(path) if _name(path) == "tensor" and os.path.isdir(path) else None


def _is_run(path: Path) -> bool:
    if _RUN_NAME.match(_name(path)):
        return os.path.isdir(path)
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
