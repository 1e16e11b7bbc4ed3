"""From a failing test of a PyPTO kernel to a patch, a line, or the word that it is not to blame.

PYTEST_DONT_REWRITE: trace imports this package before pytest starts, and pytest would warn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import CompareError, UsageError
from .version import __version__

__all__ = [
    "Checkpoint",
    "CompareError",
    "Finding",
    "Report",
    "Shown",
    "SuspectOp",
    "UsageError",
    "__version__",
    "assert_run_matches",
    "compare_files",
    "compare_run",
    "compare_tensors",
    "load_checkpoint",
    "save_golden",
    "show",
]

if TYPE_CHECKING:
    from .api import (
        assert_run_matches,
        compare_files,
        compare_run,
        compare_tensors,
        load_checkpoint,
        save_golden,
        show,
    )
    from .report import Checkpoint, Finding, Report, Shown, SuspectOp
else:
    # Imported on first use, so that the command can set numpy up before it is loaded.
    def __getattr__(name: str) -> object:
        if name in __all__:
            for module in ("report", "api"):
                if value := getattr(import_module(f".{module}", __name__), name, None):
                    return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
