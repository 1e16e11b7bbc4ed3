"""Opens one side of `diff` as a source: a file, a folder of files, or a run."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base.names import natural_key
from ...base.words import joined
from ...compare.settings import Settings
from ...errors import CompareError, UnreadableError
from ...frontends.pypto.dumps import runs
from ...frontends.pypto.dumps.checkpoints import dump_at
from ...frontends.pypto.dumps.outputs import RunOutputs, read_outputs
from ...frontends.pypto.dumps.source import DumpEntry, RunCheckpoints
from ...frontends.pypto.dumps.verdicts import Verdicts
from ...frontends.pypto.dumps.verify import VerifyFolder
from ...tensors.boxes import Box, Shape
from ...tensors.dtypes import DType
from ...tensors.formats import foreign, shards
from ...tensors.formats.containers import entries_in, stored
from ...tensors.formats.foreign import SUFFIXES
from ...tensors.formats.reader import FileEntry, RawBytes
from ...tensors.sources import Entry, NamedEntries, Source, Unreadable, Untyped
from ...tensors.tensor import Tensor
from .dump_folders import Dump, dumps_among
from .evaluated_calls import evaluated_call


class RawType(NamedTuple):
    """What --dtype and --shape say of raw files."""

    dtype: DType | None = None
    shape: Shape | None = None


class Side(NamedTuple):
    path: Path
    source: Source
    single: Entry | None = None
    """If it is one file of one tensor."""
    run: "RunSide | None" = None
    dump: Dump | None = None
    entries: Mapping[str, Entry] = {}
    """Unless it is a run: those of the source, and the twins of tied weights."""
    warnings: Sequence[str] = ()

    def with_entries(self, entries: Mapping[str, Entry]) -> "Side":
        if self.run:
            return self
        names = stored(entries) if self.dump else sorted(stored(entries), key=natural_key)
        source = NamedEntries(str(self.path), {name: entries[name] for name in names})
        return self._replace(source=source, entries=entries)


class RunSide(Source):
    """A run's checkpoints, and then its outputs."""

    def __init__(self, run: runs.Run, settings: Settings) -> None:
        self.folders = [run.work_dir, runs.work_dir_of(run.path), Path()]
        verify = VerifyFolder(run.path)
        self.verdicts = Verdicts(verify)
        self.checkpoints = RunCheckpoints(run.path, verify, settings.raw_shape_for)
        self.evaluated = None if verify.path else evaluated_call(run.path)
        self._outputs: Source = (
            self.evaluated.outputs()
            if self.evaluated
            else RunOutputs(verify, read_outputs(verify, self.verdicts, with_goldens=False))
        )
        self.output_names = {
            f"{name} (output)" if name in self.checkpoints.names else name: name
            for name in self._outputs.names
        }

    @property
    def names(self) -> Collection[str]:
        return [*self.checkpoints.names, *self.output_names]

    def entries(self, name: str) -> Sequence[Entry]:
        return self.checkpoints.entries(name) or self._outputs.entries(
            self.output_names.get(name, "")
        )

    def places(self, name: str, whole_shape: Shape) -> Sequence[Box] | None:
        return (
            self.checkpoints.places(name, whole_shape) if name in self.checkpoints.names else None
        )

    def missing_message(self, name: str, other_names: Collection[str]) -> str:
        return (
            f"{self.checkpoints.run} has no checkpoint or output of this name. Save it there, or "
            "give --ignore."
        )


def open_sides(paths: Sequence[Path], settings: Settings, raw: RawType) -> list[Side]:
    """A folder with a model stands for that model, once any side is a sharded one."""
    paths = [shards.index_in(path) or path if os.path.isdir(path) else path for path in paths]
    if any(map(shards.is_index, paths)):
        paths = [shards.whole_model_in(path) or path for path in paths]
    dumps = dumps_among(paths)
    return [_open_side(path, dumps.get(path), settings, raw) for path in paths]


def _open_side(path: Path, dump: Dump | None, settings: Settings, raw: RawType) -> Side:
    empty = Side(path, NamedEntries(str(path), {}))
    if dump:
        warnings = [warning for process in dump.processes for warning in process.warnings()]
        return empty._replace(dump=dump, warnings=warnings).with_entries(dump.entries)
    if not os.path.exists(path):
        raise CompareError(f"{path} is not there. Give a file of tensors, a folder or a run.")
    if not os.path.isdir(path):
        entries = _in_file(path, settings, raw)
        if not entries:
            raise CompareError(f"{path} holds no tensor. Give a file that does.")
        single, *others = stored(entries).values()
        named = {key or _stem(path): entry for key, entry in entries.items()}
        return empty._replace(single=None if others else single).with_entries(named)
    if runs.holds_a_run(path):
        run = runs.find_run(path, None)
        side = RunSide(run, settings)
        return Side(run.path, side, run=side)
    entries, warnings = _in_folder(path, settings, raw)
    return empty._replace(warnings=warnings).with_entries(entries)


def _stem(path: Path) -> str:
    dump = dump_at(path) if path.suffix == ".data" else None
    return dump.name if dump else path.stem


def _in_file(path: Path, settings: Settings, raw: RawType) -> dict[str, Entry]:
    if path.suffix == ".data" and (dump := dump_at(path)):
        verify = VerifyFolder(path.absolute().parent.parent)
        return {"": DumpEntry(dump, verify, settings.raw_shape_for(dump.name))}
    entries = shards.sharded_entries(path) if shards.is_index(path) else entries_in(path)
    if path.suffix == ".bin" and raw != RawType() and "" in entries:
        return {"": _RawEntry(path, raw)}
    return entries


def _in_folder(
    folder: Path, settings: Settings, raw: RawType
) -> tuple[dict[str, Entry], list[str]]:
    """With a warning of the models in it that we do not read."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise CompareError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error
    named: dict[str, Entry] = {}
    for path in paths:
        if (
            path.suffix not in (*SUFFIXES, ".data")
            or path.name.startswith(".")
            or os.path.isdir(path)
        ):
            continue
        for name, entry in _named_in_file(path, settings, raw):
            if name in named:
                raise CompareError(
                    f"{named[name].path.name} and {path.name} in {folder} are both named {name}. "
                    "Delete or rename one."
                )
            named[name] = entry
    unread = [f"{p.name} ({w})" for p in paths if (w := foreign.BY_SUFFIX.get(p.suffix.lower()))]
    warnings = (
        [f"In {folder}, we do not read {joined(unread, 3)}. {foreign.REMEDY}"] if unread else []
    )
    if not named:
        problem = f"{folder} holds no run, and no {joined(SUFFIXES, conjunction='or')} file."
        raise CompareError(warnings[0] if warnings else problem)
    return named, warnings


def _named_in_file(path: Path, settings: Settings, raw: RawType) -> Iterator[tuple[str, Entry]]:
    stem = _stem(path).removeprefix("golden_")
    try:
        entries = _in_file(path, settings, raw)
    except UnreadableError as error:  # It is one row's trouble, and the others are still compared.
        entries = {"": Unreadable(error, path)}
    for key, entry in entries.items():
        yield (stem if len(entries) == 1 else f"{stem}.{key}"), entry


class _RawEntry(FileEntry):
    def __init__(self, path: Path, raw: RawType) -> None:
        super().__init__(path)
        self._raw = raw

    def open(self) -> Tensor | Untyped:
        opened = super().open()
        return opened.declared(*self._raw) if isinstance(opened, RawBytes) else opened
