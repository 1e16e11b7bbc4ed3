"""Builds work dirs as PyPTO and torch would, and calls the command on them."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from compare_accuracy import compare_run
from compare_accuracy.cli import commands as cli

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
CAN_RUN_PYPTO = bool(find_spec("pypto") and shutil.which("cmake") and shutil.which("g++"))
RUN = "output_20260301_120000_000000_7_host"
CODES = {
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 6,
    torch.float32: 7,
    torch.bfloat16: 8,
    torch.uint8: 11,
    torch.uint16: 12,
    torch.uint32: 13,
    torch.uint64: 14,
    torch.bool: 15,
    torch.float64: 16,
    torch.float8_e4m3fn: 17,
    torch.float8_e5m2: 18,
    torch.float8_e8m0fnu: 19,
}


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def bytes_of(tensor):
    flat = tensor.detach().resolve_neg().reshape(-1)
    flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def kinds(holder):
    return [finding.kind for finding in holder.findings]


def in_verify(folder, pattern):
    (path,) = folder.glob(f"output/*/verify*/{pattern}")
    return path


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def words(self):
        """All that was printed, without its line breaks."""
        return " ".join((self.out + self.err).split())

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


def call(*arguments, encoding="utf-8"):
    """Run the command in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding) for _ in range(2))
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        cli.run([str(argument) for argument in arguments])
    return Outcome(ending.value.code, *(s.detach().getvalue().decode(encoding) for s in (out, err)))


def start(*arguments, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "compare_accuracy", *map(str, arguments)]
    return subprocess.Popen(command, **options)


class Work:
    def __init__(self, path):
        self.path = path
        self.goldens = path / "golden_data"
        self.goldens.mkdir(parents=True, exist_ok=True)
        self.run = path / "output" / RUN
        self._stamp = 1772366400000000

    def dump(self, buffer, name="1_x", *, valid=None, code=None, count=None, run=None):
        self._stamp += 1
        stem = (run or self.run) / "tensor" / f"{name}_{self._stamp}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        self.data, self.csv = Path(f"{stem}.data"), Path(f"{stem}.csv")
        self.data.write_bytes(bytes_of(buffer))
        rows = {
            "key": "value",
            "dtype": CODES[buffer.dtype] if code is None else code,
            "shape": "x".join(map(str, valid or buffer.shape)),
            "element_count": count or buffer.numel(),
        }
        self.csv.write_text("".join(f"{key},{value}\n" for key, value in rows.items()))
        return self

    def golden(self, value, name="1_x", **options):
        self.pt = self.goldens / f"golden_{name}.pt"
        torch.save(value, self.pt, **options)
        return self

    def pair(self, actual, golden, name="1_x"):
        return self.dump(actual, name).golden(golden, name)

    def report(self, **options):
        return compare_run(self.path, **options)

    def only(self, **options):
        (checkpoint,) = self.report(**options).checkpoints
        return checkpoint

    def call(self, *arguments, **options):
        return call("-w", self.path, *arguments, **options)
