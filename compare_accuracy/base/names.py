"""Orders, matches and lists names."""

import re
from fnmatch import fnmatchcase


def natural_key(name: str) -> tuple[int, list[str | int], str]:
    """2_a before 10_a; then names whose number is further in; then those with none."""
    parts = re.split(r"([0-9]+)", name)
    rank = 2 if len(parts) == 1 else 1 if parts[0] else 0
    return rank, [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def name_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def matches(name: str, glob: str) -> bool:
    # A name with brackets in it should match itself.
    return name == glob or fnmatchcase(name, glob)
