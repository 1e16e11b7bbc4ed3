"""Lists the tensors of a sharded model, whose index.json names the shard of each."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ...base.inputs import open_input
from ...base.words import excerpt, joined
from ...errors import UnreadableError
from ..sources import Entry
from .containers import entries_in, stored, with_twins
from .foreign import LFS_MAGIC

MAX_INDEX = 64 << 20
_INDEX = re.compile(r"[^.].*\.(safetensors|bin|pth?)\.index(\.\w+)?\.json")
_SHARD_NUMBER = re.compile(r"-\d+(?=-of-\d+\.)")
_WHOLE_MODELS = ("model.safetensors", "pytorch_model.bin")
_REMEDY = "Copy or save the whole model again."


def is_index(path: Path) -> bool:
    return bool(_INDEX.fullmatch(path.name))


def index_in(folder: Path) -> Path | None:
    """A model is often published in both formats. Then safetensors counts, as in transformers."""
    indexes = sorted(filter(is_index, folder.glob("*.json")))
    indexes = [path for path in indexes if ".safetensors" in path.suffixes] or indexes
    if len(indexes) > 1:
        raise UnreadableError(
            f"{folder} holds several models: {joined(path.name for path in indexes)}. "
            "Give the index of the one to compare."
        )
    return indexes[0] if indexes else None


def whole_model_in(folder: Path) -> Path | None:
    """The file of a model that was too small to be cut into shards."""
    return next((folder / name for name in _WHOLE_MODELS if os.path.isfile(folder / name)), None)


def sharded_entries(index: Path) -> dict[str, Entry]:
    keys_by_shard, metadata = _read_index(index)
    if absent := [shard for shard in keys_by_shard if not os.path.exists(index.parent / shard)]:
        raise UnreadableError(f"{index} names {joined(absent, 3)}, not found beside it. {_REMEDY}")
    series = {_SHARD_NUMBER.sub("", shard) for shard in keys_by_shard}
    beside = sorted(path.name for path in index.parent.glob("*-of-*"))
    if stray := [
        n for n in beside if n not in keys_by_shard and _SHARD_NUMBER.sub("", n) in series
    ]:
        raise UnreadableError(f"{index} leaves out the shard {joined(stray, 3)}. {_REMEDY}")

    entries: dict[str, Entry] = {}
    for shard, keys in keys_by_shard.items():
        held = _entries_in_shard(index.parent / shard)
        if lacking := sorted(keys - held.keys()):
            names = joined(map(excerpt, lacking), 3)
            raise UnreadableError(f"{index} puts {names} in {shard}, which lacks that. {_REMEDY}")
        if extra := sorted(stored(held).keys() - keys):
            names = joined(map(excerpt, extra), 3)
            raise UnreadableError(f"{shard} holds {names}, but {index} does not say so. {_REMEDY}")
        entries = held | entries | stored(held)
    return with_twins(entries, metadata)


def _read_index(index: Path) -> tuple[dict[str, set[str]], dict[str, Any]]:
    """Each shard's keys, and the metadata, where huggingface_hub names tied weights."""
    content = _start_of(index, MAX_INDEX + 1)
    if len(content) > MAX_INDEX:
        raise UnreadableError(f"{index} is over the limit of {MAX_INDEX >> 20} MiB. Give a shard.")
    keys_by_shard: dict[str, set[str]] = {}
    try:
        document = json.loads(content)
        for key, shard in document["weight_map"].items():
            if (path := Path(shard)).is_absolute() or ".." in path.parts:
                raise UnreadableError(
                    f"{index} names {excerpt(shard)}, outside its folder. Put the shards beside it."
                )
            keys_by_shard.setdefault(str(path), set()).add(key)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableError(
            f"{index} is not JSON with a weight_map of tensors to shards. {_REMEDY}"
        ) from error
    metadata = document.get("metadata")
    return keys_by_shard, metadata if isinstance(metadata, dict) else {}


def _entries_in_shard(shard: Path) -> dict[str, Entry]:
    _start_of(shard, len(LFS_MAGIC))  # A pointer would pass for a shard that lacks its tensors.
    try:
        return entries_in(shard)
    except UnreadableError as error:  # Both sides' shards may have the same names.
        raise UnreadableError(f"In {shard.parent}: {error}") from error


def _start_of(path: Path, count: int) -> bytes:
    with open_input(path) as file:
        content = file.read(count)
    if content.startswith(LFS_MAGIC):
        raise UnreadableError(f"{path} is only a Git LFS pointer. Run git lfs pull.")
    return content
