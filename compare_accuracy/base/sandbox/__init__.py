"""Has the kernel of Linux keep a process, and all that it starts, from changing the user's files.

The test's first run is its own. Every further run, be it a fork or a trial, enters the sandbox.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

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
