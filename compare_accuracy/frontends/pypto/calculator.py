"""Has PyPTO compile the library behind its interpreter, unless our cache has it."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ...errors import CompareError
from . import calculator_cache
from .private import get, version
from .releases import CALCULATOR_BUILDERS


@cache
def load_calculator() -> None:
    manager = get(*CALCULATOR_BUILDERS)
    package = Path(get("pypto:__file__")).parent
    sources = (path for path in package.glob("lib/**/calculator/**/*") if path.is_file())
    builds = [version(), torch.__version__, str(torch.version.git_version), torch.__file__]
    calculator_cache.load(calculator_cache.key_of(builds, sources), lambda: _built(manager))
    manager.build_and_load_calculator = lambda _: None


def _built(manager: Any) -> bytes:
    built, context = [], manager._CMakeContext
    original, environment = context.compile, os.environ

    def compile_and_keep(*arguments: Any, **options: Any) -> Any:
        prefix = original(*arguments, **options)
        built.append(Path(prefix, "lib/libtile_fwk_calculator.so").read_bytes())
        return prefix

    context.compile = compile_and_keep
    try:
        manager().build_and_load_calculator()
    except Exception as error:
        raise CompareError(
            f"PyPTO cannot compile its calculator, which needs cmake and g++: {error}"
        ) from error
    finally:
        context.compile, os.environ = original, environment  # 0.2.0 replaces os.environ.
    return built[0] if built else b""
