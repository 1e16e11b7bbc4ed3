"""Times a kernel's call on our evaluator and on PyPTO's interpreter, and prints the ratios.

    python benchmarks/engines.py [--repeats N]

Needs the test extra, cmake, g++ and 4 GB of memory. Exits 1 if a ratio misses its target.
A call is all that `trace` does for it: PyPTO compiles the kernel, and an engine computes it.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time

import pypto
import torch

from compare_accuracy.frontends.interface import Host
from compare_accuracy.frontends.pypto.hooks import Hooks

TILE, WIDTH, ITERATIONS = 8, 1024, 128
"""Together they are 4 MiB of float32."""
LEAST_SPEEDUP, MOST_GROWTH = 50, 12


def softmax_kernel():
    @pypto.frontend.jit
    def softmax(
        x: pypto.Tensor([pypto.DYN, WIDTH], pypto.DT_FP32),
        out: pypto.Tensor([pypto.DYN, WIDTH], pypto.DT_FP32),
    ):
        pypto.set_vec_tile_shapes(TILE, WIDTH)
        for i in pypto.loop(x.shape[0] // TILE):
            tile = pypto.view(x, [TILE, WIDTH], [i * TILE, 0])
            weights = pypto.exp(tile - pypto.amax(tile, -1, True))
            pypto.assemble(weights / pypto.sum(weights, -1, True), [i * TILE, 0], out)

    return softmax


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    calls = []
    hooks = Hooks(Host(calls.append, lambda _: None, print, has_device=False))
    kernel = softmax_kernel()

    def seconds(engine, iterations):
        x = torch.randn(iterations * TILE, WIDTH, generator=torch.Generator().manual_seed(0))
        kernel(x, torch.zeros_like(x))
        launch, hooks.host = calls.pop(), hooks.host._replace(engine=engine)
        started = time.perf_counter()
        launch.compute()
        taken = time.perf_counter() - started
        torch.testing.assert_close(launch.result.outputs[1], x.softmax(-1))
        shutil.rmtree(launch.result.run)
        return taken

    for engine in ("own", "pypto"):  # Loads, or even compiles, the interpreter's calculator.
        seconds(engine, 1)
    runs = [("pypto", ITERATIONS), *(("own", ITERATIONS * times) for times in (1, 10, 100))]
    rounds = [[seconds(*run) for run in runs] for _ in range(repeats)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for (engine, iterations), median in zip(runs, medians, strict=True):
        print(f"{engine:6}{iterations:6} iterations {median:8.3f} s")
    theirs, ours, tenfold, hundredfold = medians
    growths = tenfold / ours, hundredfold / tenfold
    print(f"interpreter / evaluator: {theirs / ours:.0f} (at least {LEAST_SPEEDUP})")
    print(f"ten times the rows: {growths[0]:.1f}, and {growths[1]:.1f} (at most {MOST_GROWTH})")
    return theirs / ours >= LEAST_SPEEDUP and max(growths) <= MOST_GROWTH


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TILE_FWK_OUTPUT_DIR"] = folder
        sys.exit(not main())
