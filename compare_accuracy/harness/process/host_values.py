"""Computes again the numbers and options that a kernel gets from the code around it.

They are a module's constants, the variables of a factory, and the arguments that its callers pass.
All were computed before the standby was forked, so an edit of them has to be run here.
"""

import ast
import itertools
import linecache
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from ...frontends.interface import Build
from ...source.frames import is_users_file
from ...source.index import SourceIndex
from ...source.lines import Line
from ...source.nodes import assignment, called_name, names_in, own_parts, statements_in

_MAX_CALLERS = 3

Revision: TypeAlias = Callable[[Any, str, Any], Any]
"""Takes a node, its file and its value so far. Gives a node to run in its place, or None."""


class Caller(NamedTuple):
    frame: FrameType
    call: ast.Call | None
    """That it is making. None in the frame of a kernel that is written inline."""


class HostValues:
    def __init__(self, build: Build, frames: Sequence[FrameType]) -> None:
        """`frames` are the user's, from the launch outwards."""
        inner = [*itertools.takewhile(lambda frame: frame.f_code.co_name != "<module>", frames)]
        self._build, self._frames = build, frames[: min(len(inner) + 1, _MAX_CALLERS)]
        self.source = SourceIndex(read=lambda file: "".join(linecache.getlines(file)).split("\n"))

    def callers(self) -> Iterator[Caller]:
        callee = self._build.name
        for frame in self._frames:
            statement = self.source.statement_at(Line(frame.f_code.co_filename, frame.f_lineno))
            parts = (
                own_parts(statement) if statement and not isinstance(statement, ast.With) else ()
            )
            calls = [part for part in parts if isinstance(part, ast.Call)]
            calls.sort(key=lambda c: (called_name(c) != callee, -len(c.args) - len(c.keywords)))
            yield Caller(frame, calls[0] if calls else None)
            callee = frame.f_code.co_name

    def revise(self, files: Sequence[str], revision: Revision) -> None:
        """Runs what `revision` replaces, and all that is computed from that."""
        constants: dict[str, Any] = {}
        for file in files:
            for names in module_names(file):
                constants |= self._rerun(self.source.tree(file).body, names, {}, revision)
        for module in list(sys.modules.values()) if constants else ():
            if is_users_file(getattr(module, "__file__", None) or ""):  # It may have imported one.
                vars(module).update({n: v for n, v in constants.items() if n in vars(module)})
        self._build.rebind(constants | self._of_factory(constants, revision), {})
        passed: dict[str, Any] = {}
        callers = list(self.callers())
        for place, (frame, call) in reversed(list(enumerate(callers))):
            names = {**frame.f_globals, **frame.f_locals, **passed}
            function = self.source.path_to(Line(frame.f_code.co_filename, frame.f_lineno))[0]
            earlier = [s for s in statements_in(function) if s.lineno < frame.f_lineno]
            is_module = isinstance(function, ast.Module)
            changed = self._rerun([] if is_module else earlier, names, constants | passed, revision)
            if call is None:
                self._build.rebind(passed | changed, {})
                passed = {}
            else:
                callee = callers[place - 1].frame.f_code if place else None
                parameters = callee.co_varnames if callee else self._build.parameters
                dirty = {*constants, *passed, *changed}
                passed = dict(self._arguments(call, parameters, names, dirty, revision))
        self._build.rebind({}, passed)

    def _of_factory(self, constants: Mapping[str, Any], revision: Revision) -> dict[str, Any]:
        statement = self.source.function_starting(self._build.place)
        if not statement or not (
            factory := self.source.function_of(self.source.parents[statement])
        ):
            return {}
        names = {**next(module_names(self._build.place.file), {}), **self._build.outer_names()}
        earlier = [s for s in statements_in(factory) if s.lineno < statement.lineno]
        return self._rerun(earlier, names, constants, revision)

    def _rerun(
        self,
        statements: Sequence[ast.stmt],
        names: dict[str, Any],
        dirty: Mapping[str, Any],
        revision: Revision,
    ) -> dict[str, Any]:
        """Gives the names that it has bound anew."""
        changed: dict[str, Any] = {}
        before = dict(names)
        for statement in statements:
            if not (bound := assignment(statement)) or not all(n.id in names for n in bound[0]):
                continue
            file, targets = self.source.files[statement], [target.id for target in bound[0]]
            new = revision(statement, file, [names[name] for name in targets])
            if targets and (new or names_in(bound[1]) & {*dirty, *changed}):
                with suppress(Exception):
                    # A condition such as `scale is None` no longer holds once its branch has run.
                    if not self._is_reached(statement, names) and (
                        _value_of(bound[1], file, before) != before[targets[0]]
                    ):
                        continue
                    block = new if isinstance(new, list) else [new or statement]
                    exec(compile(ast.Module(block, []), file, "exec"), names)
                    changed |= {name: names[name] for name in targets if is_plain(names[name])}
        return changed

    def _is_reached(self, statement: ast.stmt, names: dict[str, Any]) -> bool:
        file = self.source.files[statement]
        return all(
            bool(_value_of(outer.test, file, names)) == (inner in outer.body)
            for inner, outer in itertools.pairwise(self.source.around(statement))
            if isinstance(outer, ast.If)
        )

    def _arguments(
        self,
        call: ast.Call,
        parameters: Sequence[str],
        names: dict[str, Any],
        dirty: set[str],
        revision: Revision,
    ) -> Iterator[tuple[str, Any]]:
        file, known = self.source.files[call], set(map(ast.dump, ast.walk(call)))
        revised = revision(call, file, None) or call
        if isinstance(call.func, ast.Attribute) and parameters[:1] == ("self",):
            parameters = parameters[1:]
        is_unpacked = any(isinstance(given, ast.Starred) for given in revised.args)
        given = list(zip(parameters, [] if is_unpacked else revised.args, strict=False))
        given += [(keyword.arg, keyword.value) for keyword in revised.keywords if keyword.arg]
        passed = {keyword.arg for keyword in call.keywords}
        for place, (name, node) in enumerate(given):
            is_new = ast.dump(node) not in known or (place >= len(call.args) and name not in passed)
            if is_new or names_in(node) & dirty:
                with suppress(Exception):
                    if is_plain(value := _value_of(node, file, names)):
                        yield name, value


def _value_of(node: ast.expr, file: str, names: dict[str, Any]) -> Any:
    return eval(compile(ast.Expression(node), file, "eval"), names)


def module_names(file: str) -> Iterator[dict[str, Any]]:
    modules = list(sys.modules.values())
    return (vars(module) for module in modules if getattr(module, "__file__", None) == file)


def is_plain(value: Any) -> bool:
    """Whether it can be a number or an option of a kernel. A tensor's memory is not here."""
    return not hasattr(value, "shape") and not callable(value)
