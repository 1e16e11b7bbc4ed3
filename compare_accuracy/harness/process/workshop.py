"""Asks a standby, a fork of the test from just before it built a kernel, to build it again.

The two talk through a folder: a request and its reply are files, and a pipe announces the request.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

BUILDS, PIPE, REQUEST, REPLY, FAILURE = "builds", "pipe", "request.json", "reply.json", "failure"
COMPILE_SECONDS, EDIT_SECONDS = 120, 30
POLL_SECONDS = 0.002

Job: TypeAlias = Literal["program", "compile", "files", "probe", "probe_host"]
"""The front end's graph; whether the passes take it; the files that it is built from; the values of
their expressions, and of those that the calling code computes for it."""
Reply: TypeAlias = dict[str, Any]
"""It has what was asked for, or a `refusal` by the language, or the `trouble` that the job met."""


class Pending:
    def __init__(self, standby: Path, folder: Path) -> None:
        self._standby, self._folder = standby, folder
        self._reply: Reply | None = None

    @property
    def is_done(self) -> bool:
        is_gone = not _announce(self._standby, "")
        if self._reply is None and (path := self._folder / REPLY).exists():
            self._reply = json.loads(path.read_bytes())
            shutil.rmtree(self._folder, ignore_errors=True)
        elif self._reply is None and is_gone:
            path = self._standby / FAILURE
            self._reply = {"trouble": path.read_text() if path.exists() else "its fork is gone"}
        return self._reply is not None

    def reply(self) -> Reply:
        while not self.is_done:
            time.sleep(POLL_SECONDS)
        return self._reply or {}


class Workshop:
    def __init__(self, scratch: Path, standby: int) -> None:
        self.folder = scratch / BUILDS / str(standby)

    def ask(
        self, job: Job, texts: Mapping[str, str] = {}, seconds: float = COMPILE_SECONDS, **more: Any
    ) -> Pending:
        """As if these files had these texts. Requests are worked on side by side."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        request = {"job": job, "texts": texts, "seconds": seconds, **more}
        (folder / REQUEST).write_text(json.dumps(request))
        _announce(self.folder, f"{folder.name}\n")
        return Pending(self.folder, folder)


def _announce(standby: Path, text: str) -> bool:
    """Says whether the standby is there to read it."""
    try:
        with open(os.open(standby / PIPE, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
            pipe.write(text)
    except OSError:
        return False
    return True
