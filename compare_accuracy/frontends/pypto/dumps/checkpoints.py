"""Lists a run's checkpoints, and the dumps under each name."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ....base.names import natural_key
from ....errors import CompareError

_FILE_NAME = re.compile(r"(.*?)(?:_(\d+))?\.(?:data|csv)", re.ASCII | re.DOTALL)


class Dump(NamedTuple):
    """What one executed `pass_verify_save` wrote."""

    name: str
    timestamp: int
    data: Path

    @property
    def csv(self) -> Path:
        return self.data.with_suffix(".csv")


def dump_at(path: Path) -> Dump | None:
    """The dump that a .data or .csv file belongs to."""
    match = _FILE_NAME.fullmatch(path.name)
    # macOS leaves "._" twins in archives, and a .csv with no timestamp is not PyPTO's.
    if not match or path.name.startswith("._") or (not match[2] and path.suffix == ".csv"):
        return None
    return Dump(match[1], int(match[2] or 0), path.with_suffix(".data"))


def list_checkpoints(run: Path) -> dict[str, list[Dump]]:
    """Names in natural order, each with its dumps from first to last."""
    folder = run / "tensor"
    try:
        files = os.listdir(folder) if folder.is_dir() else []
    except OSError as error:
        raise CompareError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error
    # A .csv alone counts too, so that a lost .data file is reported instead of skipped.
    present = set(files)
    files = [f for f in files if not (f.endswith(".csv") and f[:-3] + "data" in present)]
    by_name: dict[str, list[Dump]] = {}
    for dump in sorted(filter(None, (dump_at(folder / file) for file in files))):
        by_name.setdefault(dump.name, []).append(dump)
    return {name: by_name[name] for name in sorted(by_name, key=natural_key)}
