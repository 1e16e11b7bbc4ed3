"""Runs a command in the sandbox. Its one argument is a `Request`, as JSON."""

import json
import os
import sys
import tempfile
from pathlib import Path

from . import MIRROR, REFUSAL, NoSandboxError, Request, enter
from .mirror import mirror, project_of


def main(request: Request) -> None:
    scratch, folder, command = Path(request.scratch), Path.cwd(), list(request.command)
    try:
        enter(scratch, list(map(Path, request.shared)), request.kept_files)
    except NoSandboxError as error:
        (scratch / REFUSAL).write_text(str(error))
        return
    if not _can_write(folder):
        place = mirror(folder, scratch / MIRROR, request.first_run_began)
        project = os.path.join(project_of(folder), "")
        command[1:] = [
            word.replace(project, f"{scratch / MIRROR}{project}") for word in command[1:]
        ]
        (scratch / "tmp").mkdir()
        os.environ.update(PWD=str(place), TMPDIR=str(scratch / "tmp"))
        os.chdir(place)
    os.execv(command[0], command)


def _can_write(folder: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


if __name__ == "__main__":
    main(Request(**json.loads(sys.argv[1])))
