"""Finds what a wrapper, such as DistributedDataParallel, has put into one side's names."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from ...base.words import excerpt, joined

# A compiled or sharded submodule, or a module in a dump, has it in the middle of a name.
_WRAPPER = re.compile(
    r"(?<![^./])(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)


class Renaming(NamedTuple):
    ours: Callable[[str], str] = str
    theirs: Callable[[str], str] = str
    note: str | None = None


def renaming(ours: Collection[str], theirs: Collection[str], places: tuple[str, str]) -> Renaming:
    """Nothing is renamed unless there is just one way to pair more names."""
    shared = len(set(ours) & set(theirs))
    if shared == min(len(ours), len(theirs)):
        return Renaming()
    options = [] if shared else list(_by_one_prefix(ours, theirs, places))
    if len(options) > 1:
        prefixes = joined((excerpt(prefix) for prefix, _ in options), conjunction="or")
        return Renaming(
            note=f"Names could be paired without the prefix {prefixes}. That is ambiguous, so "
            "none are: rename one side's keys."
        )
    if options:
        return options[0][1]
    bare = [set(map(_unwrapped, names)) for names in (ours, theirs)]
    if len(bare[0] & bare[1]) <= shared or list(map(len, bare)) != [len(ours), len(theirs)]:
        return Renaming()
    found = dict.fromkeys(part for name in (*ours, *theirs) for part in _WRAPPER.findall(name))
    note = f"Names are paired without the wrappers' prefix {joined(map(excerpt, found))}."
    return Renaming(_unwrapped, _unwrapped, note)


def _by_one_prefix(
    ours: Collection[str], theirs: Collection[str], places: tuple[str, str]
) -> Iterator[tuple[str, Renaming]]:
    """Never by one on each side, as encoder.weight is not decoder.weight."""
    for side, (names, others) in enumerate(((ours, set(theirs)), (theirs, set(ours)))):
        sample = min(names, key=len)
        for prefix in (sample[: end.end()] for end in re.finditer(r"[./]", sample)):
            if not all(name.startswith(prefix) for name in names):
                break
            if any(name.removeprefix(prefix) in others for name in names):
                note = (
                    f"All names in {places[side]} have the prefix {excerpt(prefix)}, and are "
                    "paired without it."
                )
                cut = _without(prefix)
                yield prefix, Renaming(str, cut, note) if side else Renaming(cut, str, note)


def _without(prefix: str) -> Callable[[str], str]:
    return lambda name: name.removeprefix(prefix)


def _unwrapped(name: str) -> str:
    return _WRAPPER.sub("", name)
