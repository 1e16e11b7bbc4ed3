"""What a standby can be asked to do. Each job runs in a fork."""

import ast
import builtins
import linecache
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from ...frontends.interface import Build
from ...source.frames import is_users_file
from ...source.index import SourceIndex
from ...source.nodes import position_of
from .host_values import HostValues, module_names
from .live_edits import LiveCode
from .probe import PROBE, Probe
from .workshop import Reply


def leaves_no_trace(request: Mapping[str, Any]) -> bool:
    """Whether it only edits the bodies of functions, which the next edit puts back."""
    return request["job"] == "program" and not request.get("is_on_host", True)


class Jobs:
    def __init__(self, build: Build, frames: Sequence[FrameType]) -> None:
        self._build, self._code, self._host = build, LiveCode(build), HostValues(build, frames)

    def prepare(self, request: Mapping[str, Any]) -> None:
        """In the standby too, so that its later forks have it."""
        self._code.prepare(files := [*request["texts"], *request.get("files", ())])
        for file in files:
            self._host.source.tree(file)

    def done(self, request: Mapping[str, Any], folder: Path) -> Reply:
        if request["job"] == "files":
            return self._files(folder)
        if request["job"] == "probe":
            return self._probed(request["files"], folder)
        if request["job"] == "probe_host":
            return {"seen_on_host": self._probed_on_host(request["files"])}
        if texts := request["texts"]:
            if request.get("is_on_host", True):
                self._revise_host_values(texts)
            self._code.edit(texts)
        if request["job"] == "compile":
            self._build.compile(folder)
            return {}
        return {"program": self._build.program(folder, request.get("unrolling", "all"))}

    def _files(self, folder: Path) -> Reply:
        files = {self._build.place.file}
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        self._build.program(folder, "tiles")
        sys.setprofile(None)
        files |= {caller.frame.f_code.co_filename for caller in self._host.callers()}
        own = filter(is_users_file, {*files, *self._build.files()})
        return {"files": {f: "".join(linecache.getlines(f)) for f in own}}

    def _revise_host_values(self, texts: Mapping[str, str]) -> None:
        source = self._host.source
        edited = SourceIndex({file: text.split("\n") for file, text in texts.items()})

        def revision(node: ast.AST, file: str, _: Any) -> ast.AST | None:
            new = edited.counterpart(node, source) if file in texts else None
            return new if new and ast.dump(new) != ast.dump(node) else None

        self._host.revise(list(texts), revision)

    def _probe_in(self, files: Sequence[str]) -> Probe:
        vars(builtins)[PROBE] = probe = Probe(self._build)
        for names in (names for file in files for names in module_names(file)):
            names[PROBE] = probe
        return probe

    def _probed_on_host(self, files: Sequence[str]) -> Any:
        """A job of its own: statements that run again may leave other values than they did."""
        probe = self._probe_in(files)

        def revision(node: Any, file: str, values: Any) -> Any:
            if isinstance(node, ast.Call):
                return probe.round(ast.Expr(node), file).value
            is_number = all(isinstance(value, int | float) for value in values)
            return probe.round(ast.Module([node], []), file).body if is_number else None

        self._host.revise(files, revision)
        return probe.seen()

    def _probed(self, files: Sequence[str], folder: Path) -> Reply:
        probe, source = self._probe_in(files), self._host.source
        callers = list(self._host.callers())
        self._code.edit({file: ast.unparse(probe.round(source.tree(file), file)) for file in files})
        self._build.program(folder, "tiles")
        scopes = {file: next(module_names(file), {}) for file in files}
        return {
            "seen": probe.seen(),
            "globals": {file: probe.all_described(names) for file, names in scopes.items()},
            "outer": probe.all_described(self._build.outer_names()),
            "place": self._build.place,
            "callers": [
                (
                    frame.f_code.co_filename,
                    frame.f_lineno,
                    call and position_of(call),
                    probe.all_described(frame.f_locals),
                )
                for frame, call in callers
            ],
            "library": self._build.library(),
        }
