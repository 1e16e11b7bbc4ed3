"""Puts a function of ours around one of another library."""

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces `owner.name`. The wrapper gets the original, and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)
