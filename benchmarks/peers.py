"""What the speed benchmark compares us with: python peers.py NAME FOLDER

Each imports only what it needs, as start-up is part of what is timed.
"""

import math
import sys
from pathlib import Path


def pairs(folder):
    for data in sorted(folder.glob("output/*/tensor/*.data")):
        yield data, folder / f"golden_{data.stem.rpartition('_')[0]}.pt"


def loaded(folder):
    import numpy as np
    import torch

    for data, path in pairs(folder):
        golden = torch.load(path)
        actual = torch.from_numpy(np.fromfile(data, np.uint8)).view(golden.dtype)
        yield actual.reshape(golden.shape), golden


def baseline(folder):
    """The rule's counts and largest errors, as whole-tensor expressions."""
    tolerances = {"bfloat16": (5e-3, 5e-2), "float32": (1e-3, 1e-4), "float16": (1e-3, 1e-3)}
    for actual, golden in loaded(folder):
        rtol, atol = tolerances[str(golden.dtype).removeprefix("torch.")]
        actual, golden = actual.float(), golden.float()
        difference, magnitude = (actual - golden).abs(), actual.abs() + golden.abs()
        allowed = magnitude * rtol / 2 + atol
        warn, fail = int((difference > allowed).sum()), int((difference > allowed * 128).sum())
        active = int((magnitude != 0).sum())
        budget = min(max(16, math.isqrt(active) // 2), int(active * min(rtol, atol)))
        relative = (2 * difference / magnitude).nan_to_num().max()
        print(warn, fail, budget, float(difference.max()), float(relative))
        assert warn <= budget
        assert fail == 0


def torch_assert_close(folder):
    import torch

    for actual, golden in loaded(folder):
        torch.testing.assert_close(actual, golden, rtol=1e-3, atol=1e-4)


def numpy_assert_allclose(folder):
    """Takes the golden's bytes straight from the zip, so that it need not import torch."""
    import struct
    import zipfile

    import numpy as np

    for data, path in pairs(folder):
        member = max(zipfile.ZipFile(path).infolist(), key=lambda entry: entry.file_size)
        lengths = struct.unpack("<HH", np.fromfile(path, "u1", 4, offset=member.header_offset + 26))
        start = member.header_offset + 30 + sum(lengths)
        golden = np.fromfile(path, "f4", member.file_size // 4, offset=start)
        np.testing.assert_allclose(np.fromfile(data, "f4"), golden, rtol=1e-3, atol=1e-4)


def read_only(folder):
    """On as many cores as we use, each reading its share of every file."""
    import os
    from concurrent.futures import ThreadPoolExecutor

    cores, block = len(os.sched_getaffinity(0)), 1 << 20
    paths = [path for pair in pairs(folder) for path in pair]

    def read_share(core):
        buffer = bytearray(block)
        for number, path in enumerate(paths):
            starts = range((core + number) % cores * block, path.stat().st_size, cores * block)
            with path.open("rb", buffering=0) as file:
                for start in starts:
                    os.preadv(file.fileno(), [buffer], start)

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(read_share, range(cores)))


def without_kernel(script):
    """A test whose kernel does nothing, so that its check fails."""
    import runpy
    from contextlib import suppress

    import pypto

    def jit(function=None, **options):
        return (lambda *arguments: None) if function else jit

    pypto.frontend.jit = jit
    with suppress(AssertionError):
        runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
