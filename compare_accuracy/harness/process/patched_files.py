"""Makes Python read patched copies of some of the user's files, which stay as they are."""

import linecache
import os
import sys
import tokenize
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def read_in_place_of(copies: Mapping[str, str]) -> None:
    """`copies` are by the real paths of the files that they stand for."""

    def copy_of(path: Any) -> str | None:
        return copies.get(os.path.realpath(path))

    get_code, read_bytes, update = SourceFileLoader.get_code, Path.read_bytes, linecache.updatecache

    def code(loader: SourceFileLoader, name: str) -> Any:
        if copy_of(loader.path) is None:
            return get_code(loader, name)
        return loader.source_to_code(content(Path(loader.path)), loader.path)

    def content(path: Path) -> bytes:
        return read_bytes(Path(copy_of(path) or path))

    def lines(file: str, module_globals: Any = None) -> list[str]:
        if (copy := copy_of(file)) is None:
            return update(file, module_globals)
        with tokenize.open(copy) as text:
            return text.readlines()

    SourceFileLoader.get_code = code  # type: ignore[method-assign,assignment]
    Path.read_bytes = content  # type: ignore[method-assign,assignment]
    linecache.updatecache = lines  # type: ignore[assignment]
    sys.dont_write_bytecode = True
    try:  # pytest compiles test files itself, and keeps its own cache of them.
        vars(import_module("_pytest.assertion.rewrite"))["_read_pyc"] = lambda *_, **__: None
    except ImportError:
        return
