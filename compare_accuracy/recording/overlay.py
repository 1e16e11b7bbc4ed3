"""Makes Python read other text for some of the user's files, which themselves stay as they are."""

import linecache
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def overlay(texts: Mapping[str, str]) -> None:
    """`texts` are by the files' real paths."""

    def text_of(path: Any) -> str | None:
        return texts.get(os.path.realpath(path))

    get_code, read_bytes, update = SourceFileLoader.get_code, Path.read_bytes, linecache.updatecache

    def code(loader: SourceFileLoader, name: str) -> Any:
        text = text_of(loader.path)
        return get_code(loader, name) if text is None else loader.source_to_code(text, loader.path)

    def content(path: Path) -> bytes:
        text = text_of(path)
        return read_bytes(path) if text is None else text.encode()

    def lines(file: str, module_globals: Any = None) -> list[str]:
        text = text_of(file)
        return update(file, module_globals) if text is None else text.splitlines(keepends=True)

    SourceFileLoader.get_code = code  # type: ignore[method-assign,assignment]
    Path.read_bytes = content  # type: ignore[method-assign,assignment]
    linecache.updatecache = lines  # type: ignore[assignment]
    sys.dont_write_bytecode = True
    try:  # pytest compiles test files itself, and keeps its own cache of them.
        vars(import_module("_pytest.assertion.rewrite"))["_read_pyc"] = lambda *_, **__: None
    except ImportError:
        return
