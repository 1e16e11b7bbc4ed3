"""A stand-in for the project's folder, for a run that may not write to the real one.

Small files are copied, and all else is a link. So the test can read everything, and write where
tests usually do.
"""

import os
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

_MARKS = (".git", "pyproject.toml", "setup.py", "pytest.ini")
_MAX_ENTRIES, _MAX_FILE_BYTES, _MAX_BYTES = 3000, 4 << 20, 64 << 20


def project_of(folder: Path) -> Path:
    """The nearest folder, from this one up, that looks like the root of a project."""
    marked = (f for f in (folder, *folder.parents) if any(os.path.exists(f / n) for n in _MARKS))
    return next(marked, folder)


def mirror(folder: Path, root: Path, first_run_began: float) -> Path:
    """Gives the folder's place under `root`. Above its project, folders have only links."""
    place, project = root / folder.relative_to("/"), project_of(folder)
    place.mkdir(parents=True)
    chain = list(zip((folder, *folder.parents), (place, *place.parents), strict=False))
    for real, parent in (pair for pair in chain if not pair[0].is_relative_to(project)):
        with suppress(OSError):
            for name in set(os.listdir(real)[:_MAX_ENTRIES]).difference(os.listdir(parent)):
                (parent / name).symlink_to(real / name)
    entries = room = 0
    pending = deque(pair for pair in chain if pair[0].is_relative_to(project))
    while pending:
        source, target = pending.popleft()
        if not target.exists() and (entries > _MAX_ENTRIES or _is_only_read(source, root)):
            target.symlink_to(source)
            continue
        target.mkdir(exist_ok=True)
        for entry in (e for e in os.scandir(source) if not folder.is_relative_to(e.path)):
            entries += 1
            status = entry.stat(follow_symlinks=False)
            is_file, size = entry.is_file(follow_symlinks=False), status.st_size
            if entry.is_dir(follow_symlinks=False):
                pending.append((Path(entry.path), target / entry.name))
            elif is_file and size <= min(_MAX_FILE_BYTES, _MAX_BYTES - room) and _can_read(entry):
                room += size
                _copy(entry.path, target / entry.name, status.st_mode)
            elif not is_file or status.st_mtime < first_run_began:
                (target / entry.name).symlink_to(entry.path)
            # What is left is large, and the test wrote it. It will want to write it again.
    return place


def _is_only_read(folder: Path, root: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg")
    is_ours = root.parent == folder
    return is_environment or is_ours or folder.name == ".git" or not _can_read(folder)


def _can_read(path: "os.PathLike[str]") -> bool:
    return os.access(path, os.R_OK)


def _copy(source: str, target: Path, mode: int) -> None:
    """The mode is given as it is made, since the sandbox ignores chmod."""
    os.close(os.open(target, os.O_CREAT, mode | 0o600))
    shutil.copyfile(source, target)
