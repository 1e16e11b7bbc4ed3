"""Has the kernel of Linux keep a process, and all that it starts, from changing the user's files.

The test's first run is its own. Every further run, be it a fork or a trial, enters the sandbox.
"""

import json
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import CompareError
from . import inherited, landlock, namespace


class NoSandboxError(CompareError):
    def __init__(self, namespace_reason: str, landlock_reason: str) -> None:
        super().__init__(
            "the test was not run again, as its writes cannot be kept from your files: this system "
            f"refuses a mount namespace ({namespace_reason}) and Landlock ({landlock_reason})"
        )


def enter(scratch: Path, shared: Sequence[Path], kept_files: Collection[int]) -> None:
    """From now on, only writes to `scratch`, the `shared` folders and `kept_files` last.

    In a namespace, other writes seem to succeed; under Landlock they fail. The network is out of
    reach either way. The process must have only one thread.
    """
    if (reason := namespace.refusal(scratch, shared)) is None:
        namespace.enter(scratch, shared)
    else:
        try:
            landlock.enter([scratch, *shared])
        except OSError as error:
            raise NoSandboxError(reason, error.strerror or str(error)) from error
    os.chdir(os.getcwd())  # It was entered before the mounts were made.
    inherited.disarm(kept_files)


MIRROR, REFUSAL = "mirror", "refusal.txt"
"""In the scratch folder: the working directory's stand-in, and why there is no sandbox."""


class Request(NamedTuple):
    command: Sequence[str]
    scratch: str
    shared: Sequence[str]
    kept_files: Sequence[int]
    first_run_began: float

    def launch_words(self) -> list[str]:
        return [sys.executable, "-m", __package__, json.dumps(self._asdict())]

    def refusal(self) -> str | None:
        """Once it has ended: why the command was not run."""
        path = Path(self.scratch, REFUSAL)
        return path.read_text() if path.exists() else None
