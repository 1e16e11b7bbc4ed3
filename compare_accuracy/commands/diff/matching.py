"""Gives the same tensor the same name on both sides, across prefixes and tied weights."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from ...base.words import joined
from ...compare.settings import Settings
from ...tensors.disk import OnDisk
from ...tensors.formats.containers import SafetensorsEntry, Twin, stored
from ...tensors.sources import Entry, Ready
from .prefixes import Renaming, renaming
from .sides import Side


def matched(actual: Side, golden: Side, settings: Settings) -> tuple[Side, Side, list[str]]:
    """With notes on what was done."""
    if actual.single and golden.single:  # They are a pair whatever their names.
        (name,) = actual.source.names
        return actual, golden.with_entries({name: golden.single}), []
    found = _renaming(actual, golden, settings)
    ours, theirs = _renamed(actual, found.ours), _renamed(golden, found.theirs)
    notes = [found.note] if found.note else []
    sides = []
    for side, entries, others in ((actual, ours, theirs), (golden, theirs, ours)):
        tied = _tied(entries, others)
        sides.append(side.with_entries(stored(entries) | tied))
        if tied:
            notes.append(
                f"{side.path} stores tied weights once, so their twins stand for {joined(tied)}."
            )
    return sides[0], sides[1], notes


def matched_to(actual: Side, exact: Side, settings: Settings) -> Side:
    """A third side, under the names that the actual side has by now."""
    if actual.single and exact.single:
        return exact.with_entries(dict.fromkeys(actual.source.names, exact.single))
    found = _renaming(actual, exact, settings)
    ours, theirs = _renamed(actual, found.ours), _renamed(exact, found.theirs)
    theirs |= _tied(theirs, ours)
    keys = {name: found.ours(name) for name in actual.source.names}
    return exact.with_entries({name: theirs[key] for name, key in keys.items() if key in theirs})


def _renaming(ours: Side, theirs: Side, settings: Settings) -> Renaming:
    if ours.run or theirs.run:
        return Renaming()
    kept = [settings.kept(side.source.names) for side in (ours, theirs)]
    found = renaming(kept[0], kept[1], (str(ours.path), str(theirs.path)))
    # An ignored name may be in the way.
    is_lossless = all(
        len(_renamed(side, rename)) == len(side.entries)
        for side, rename in ((ours, found.ours), (theirs, found.theirs))
    )
    return found if is_lossless else Renaming()


def _renamed(side: Side, rename: Callable[[str], str]) -> dict[str, Entry]:
    return {rename(name): entry for name, entry in side.entries.items()}


def _tied(entries: Mapping[str, Entry], others: Mapping[str, Entry]) -> dict[str, Entry]:
    """What the other side has, and this one holds under another name."""
    tied: dict[str, Entry] = {
        name: entry.kept
        for name, entry in entries.items()
        if isinstance(entry, Twin) and name in others
    }
    # transformers leaves a twin out without a word. Then only the other side shows the tie.
    for names in _sharing_memory(others):
        held = [entries[name] for name in names if name in entries]
        if len(held) == 1 and isinstance(held[0], SafetensorsEntry) and held[0].may_lack_twins:
            tied |= {
                n: held[0] for n in names if n not in entries and not isinstance(others[n], Twin)
            }
    return tied


def _sharing_memory(entries: Mapping[str, Entry]) -> Iterator[list[str]]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, entry in entries.items():
        if isinstance(entry, Ready) and isinstance(t := entry.open(), OnDisk) and t.size:
            groups[t.source.identity, t.start, t.dtype.name, t.shape, t.strides, t.negated].append(
                name
            )
        else:
            groups[entry.kept if isinstance(entry, Twin) else entry].append(name)
    return (names for names in groups.values() if len(names) > 1)
