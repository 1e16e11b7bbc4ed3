"""Finds the steps and ranks of msprobe's dumps, and names their tensors alike on all sides."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base.inputs import open_input
from ...base.names import natural_key
from ...base.words import joined
from ...errors import CompareError
from ...tensors.formats import msprobe
from ...tensors.sources import Entry

_STEP = re.compile(r"step\d+")
_PROCESS = re.compile(r"(rank|proc)\d*")


class _Part(NamedTuple):
    folder: Path
    place: tuple[str, str]
    """Its step and its rank."""


class _Layout(NamedTuple):
    parts: list[_Part]
    depth: int
    """How much of the place the user's path has chosen: nothing, the step, or the rank too."""


class Dump(NamedTuple):
    entries: dict[str, Entry]
    processes: list[msprobe.Process]


def dumps_among(paths: Sequence[Path]) -> dict[Path, Dump]:
    layouts = {path: layout for path in paths if (layout := _layout(path))}
    named = [level for level in (0, 1) if _settle(layouts, level)]
    places = [{tuple(p.place[n] for n in named) for p in lay.parts} for lay in layouts.values()]
    if len(places) > 1 and places[0].isdisjoint(places[1]):
        raise _nothing_shared(layouts)
    return {path: _dump(path, layout.parts, named) for path, layout in layouts.items()}


def _settle(layouts: dict[Path, _Layout], level: int) -> bool:
    """Narrows the sides to a step or rank that one has chosen. Says whether names need it."""
    held = {path: {p.place[level] for p in lay.parts} for path, lay in layouts.items()}
    chosen = next((held[path] for path, lay in layouts.items() if lay.depth > level), None)
    if chosen is None:
        return len(set().union(*held.values())) > 1
    for path, layout in layouts.items():
        if len(held[path]) > 1:
            if not chosen <= held[path]:
                raise _nothing_shared(layouts)
            parts = [part for part in layout.parts if part.place[level] in chosen]
            layouts[path] = layout._replace(parts=parts)
    return False


def _nothing_shared(layouts: Mapping[Path, _Layout]) -> CompareError:
    held = (joined((part.folder for part in layout.parts), 3) for layout in layouts.values())
    return CompareError(
        f"The dumps share no step and rank: {'; '.join(held)}. Give the folder of one step or one "
        "rank on each side."
    )


def _dump(path: Path, parts: Sequence[_Part], named: Sequence[int]) -> Dump:
    dump = Dump({}, [])
    for folder, place in parts:
        dump.processes.append(process := msprobe.Process(folder, place[0]))
        prefix = "".join(f"{place[level]}/" for level in named)
        dump.entries.update({prefix + tensor.path.stem: tensor for tensor in process.tensors()})
    if not dump.entries:
        raise msprobe.nothing_dumped(path)
    return dump


def _layout(path: Path) -> _Layout | None:
    folder = path
    if path.name in (*msprobe.INDEXES, msprobe.DATA):
        folder = path.parent
    elif (whole := Path(os.path.abspath(path))).name == msprobe.DATA:
        folder = whole.parent
    if (
        os.path.exists(path)
        and _is_process(folder)
        and (folder == path or msprobe.index_in(folder))
    ):
        return _Layout([_part(folder)], 2)
    if parts := _parts_of_step(path):
        return _Layout(parts, 1)
    # MindSpore puts the steps one level down, if part of the model runs as a graph.
    steps = _inside(path, _STEP) or _inside(path / "pynative", _STEP)
    parts = [part for step in steps for part in _parts_of_step(step)]
    return _Layout(parts, 0) if parts else None


def _parts_of_step(step: Path) -> list[_Part]:
    parts = [_part(folder) for folder in _inside(step, _PROCESS) if _is_process(folder)]
    if twins := [part.folder.name for part in parts if part.place[1] == "rank0"][1:]:
        raise CompareError(
            f"{step} holds several processes that no rank tells apart, such as "
            f"{parts[0].folder.name} and {twins[-1]}. Give the folder of one, or delete those "
            "that earlier runs left."
        )
    return parts


def _part(folder: Path) -> _Part:
    """A process that is not distributed is named by its id, or has no number."""
    whole = Path(os.path.abspath(folder))
    rank = whole.name if re.fullmatch(r"rank\d+", whole.name) else "rank0"
    return _Part(folder, (whole.parent.name, rank))


def _is_process(folder: Path) -> bool:
    if index := msprobe.index_in(folder):
        with open_input(index) as file:  # Other tools write files of this name too.
            return (
                b'"task"' in file.read(512)
                or os.path.isdir(folder / msprobe.DATA)
                or (bool(_PROCESS.fullmatch(folder.name)))
            )
    return os.path.isdir(folder / msprobe.DATA)


def _inside(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    try:
        names = os.listdir(folder) if os.path.isdir(folder) else []
    except OSError as error:
        raise CompareError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error
    return [folder / name for name in sorted(filter(pattern.fullmatch, names), key=natural_key)]
