"""Gives the functions that a process has loaded the bodies of an edited source."""

import ast
import gc
import linecache
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType

from ...base.facts import fact
from ...frontends.interface import Build, RefusedError


class LiveCode:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._functions: dict[str, list[tuple[FunctionType, int]]] = {}
        """By file, each with its place among the file's code objects."""
        self._free_names: dict[str, list[tuple[str, ...]]] = {}
        self._originals: dict[str, str] = {}
        """The texts of the files that are edited now."""

    def prepare(self, files: Iterable[str]) -> None:
        """What all edits of these files share."""
        for file in set(files) - self._functions.keys():
            codes = list(_inner(_compiled("".join(linecache.getlines(file)), file)))
            places = {(c.co_name, c.co_firstlineno): at for at, c in enumerate(codes)}
            own = (f for f in gc.get_objects() if type(f) is FunctionType)
            self._functions[file] = [
                (function, places[key])
                for function in own
                if (code := function.__code__).co_filename == file
                if (key := (code.co_name, code.co_firstlineno)) in places
            ]
            self._free_names[file] = [code.co_freevars for code in codes]

    def edit(self, texts: Mapping[str, str]) -> None:
        """In place of the last edit."""
        earlier = self._originals
        self._originals = {f: earlier.get(f) or "".join(linecache.getlines(f)) for f in texts}
        for file, text in {**earlier, **texts}.items():
            linecache.cache[file] = len(text), None, [f"{n}\n" for n in text.split("\n")], file
            try:
                codes = self._with_the_same_cells(text, file)
            except SyntaxError as error:
                raise RefusedError(fact("refused", reason=error.msg)) from error
            for function, place in self._functions[file]:
                if codes[place].co_freevars == function.__code__.co_freevars:
                    function.__code__ = codes[place]

    def _with_the_same_cells(self, text: str, file: str) -> list[CodeType]:
        """A function's closure is fixed. A variable that it lacks has to become a global."""
        codes = list(_inner(_compiled(text, file)))
        names = self._free_names[file]
        changed = [(f, at) for f, at in self._functions[file] if codes[at].co_freevars != names[at]]
        if not changed:
            return codes
        tree, outer = ast.parse(text), self._build.outer_names()
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        definitions = {min([f.lineno, *(d.lineno for d in f.decorator_list)]): f for f in functions}
        for function, place in changed:
            old, new = set(names[place]), set(codes[place].co_freevars)
            if node := definitions.pop(codes[place].co_firstlineno, None):
                function.__globals__.update({n: outer[n] for n in new - old if n in outer})
                node.body[:0] = [ast.Nonlocal(sorted(old - new))] if old - new else []
                node.body[:0] = [ast.Global(sorted(new - old))] if new - old else []
        return list(_inner(_compiled(ast.fix_missing_locations(tree), file)))


def _compiled(source: str | ast.Module, file: str) -> CodeType:
    code: CodeType = compile(source, file, "exec", dont_inherit=True)
    return code


def _inner(code: CodeType) -> Iterator[CodeType]:
    """Those of the functions and classes that it defines by name, in order."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from [] if constant.co_name.startswith("<") else [constant]
            yield from _inner(constant)
