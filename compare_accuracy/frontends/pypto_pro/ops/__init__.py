"""What each op of the language does. A new one is a function in one of these modules."""

from . import (  # noqa: F401
    cube,
    declarations,
    indexing,
    moves,
    register_memory,
    registers,
    sync,
    threads,
    transfers,
    vector,
)
from .table import OPS

__all__ = ["OPS"]
