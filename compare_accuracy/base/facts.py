"""A fact is one thing that an answer says, as data. `render.answers` has its words."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from ..errors import InternalError

Fact: TypeAlias = Mapping[str, Any]


def fact(kind: str, **values: Any) -> Fact:
    """The values are those that JSON holds, and other facts."""
    return {"kind": kind, **values}


@contextmanager
def own_faults(notes: list[Fact]) -> Iterator[None]:
    """A fault of ours in one part of an answer shows as ours, and leaves the other parts whole."""
    try:
        yield
    except Exception as error:
        ours = error if isinstance(error, InternalError) else InternalError(error)
        notes.append(fact("own_fault", error=str(ours)))
