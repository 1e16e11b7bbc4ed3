"""Times whole processes against what users have today, and prints medians and ratios.

    python benchmarks/speed.py [--repeats N] [GROUP ...]

Needs 10 GB in the temporary folder and 12 GB of memory. It imports nothing large itself, as a
child's peak memory starts from its parent's.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
OURS = "compare-accuracy"
FAULTS = ("scale", "shift", "unwritten", "region", "reorder", "nonfinite", "near_miss", "unrelated")


@contextmanager
def workload(name):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, name)
        subprocess.run([sys.executable, HERE / "workloads.py", name, folder], check=True)
        os.sync()  # Writing back in the background would disturb the timing.
        yield folder


def ours(folder, *flags):
    return [sys.executable, "-m", "compare_accuracy", "-w", folder, *flags]


def peer(name, folder):
    return [sys.executable, HERE / "peers.py", name, folder]


def run_once(command, exit_code):
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        sys.exit(f"{command} exited with {process.returncode}, not {exit_code}")
    return seconds, usage.ru_maxrss / 1024


def race(title, commands, repeats, failing=()):
    """The commands take turns, after a round that warms the page cache. Ratios are to the first."""
    rounds = [
        [run_once(command, int(label in failing)) for label, command in commands.items()]
        for _ in range(repeats + 1)
    ][1:]
    print(title)
    medians = [statistics.median(s for s, _ in runs) for runs in zip(*rounds, strict=True)]
    for label, median, runs in zip(commands, medians, zip(*rounds, strict=True), strict=True):
        memory = max(peak for _, peak in runs)
        print(
            f"  {label:<24}{median:8.3f} s{memory:7.0f} MiB{median / medians[0]:8.2f}x", flush=True
        )


def only_checkpoint(folder):
    output = subprocess.run(ours(folder, "--json", "-"), capture_output=True, check=False).stdout
    (checkpoint,) = json.loads(output)["checkpoints"]
    return checkpoint


def against_baseline(repeats):
    titles = {"tiles": "12 of 128x512", "weights": "3 of 38344x2048", "many": "2,000 of 16x64"}
    for name, title in titles.items():
        with workload(name) as folder:
            peers = {label: peer(label, folder) for label in ("baseline", "read_only")}
            race(title, {OURS: ours(folder), **peers}, repeats)


def against_peers(repeats):
    with workload("fp32-plain") as folder:
        names = ("numpy_assert_allclose", "torch_assert_close", "read_only")
        peers = {name: peer(name, folder) for name in names}
        race("One fp32 of 38344x2048", {OURS: ours(folder), **peers}, repeats)


def layouts(repeats):
    with workload("fp32-plain") as plain:
        for name in ("transposed", "sliced", "padded"):
            with workload(f"fp32-{name}") as folder:
                race(f"Layout: {name}", {"plain": ours(plain), name: ours(folder)}, repeats)


def failures(repeats):
    for dtype in ("fp32", "bf16"):
        with workload(f"{dtype}-plain") as plain:
            for name in FAULTS:
                with workload(f"{dtype}-{name}") as folder:
                    against_passing(f"Fault: {name}, {dtype}", name, plain, folder, repeats)


def against_passing(title, name, plain, folder, repeats):
    found = [finding["kind"] for finding in only_checkpoint(folder)["findings"]]
    if found != [name] * (name != "unrelated"):
        sys.exit(f"{name} was explained as {found}")
    html = ours(folder, "-v", "--html", folder / "report.html")
    commands = {"passing": ours(plain), "failing": ours(folder), "with -v --html": html}
    race(title, commands, repeats, failing=("failing", "with -v --html"))


def huge(repeats):
    with workload("huge-28") as small, workload("huge-31") as large:
        for folder in (small, large):
            planted = json.loads((folder / "planted.json").read_text())["warn_count"]
            if (counted := only_checkpoint(folder)["warn_count"]) != planted:
                sys.exit(f"{counted} errors were counted, but {planted} were planted")
        commands = {"2^28 elements": ours(small), "2^31 elements": ours(large)}
        race("One bf16, with the right counts", commands, repeats)


def index(repeats):
    with workload("index") as folder:
        bare = shutil.copytree(
            folder, folder.parent / "bare", ignore=shutil.ignore_patterns("veri*")
        )
        commands = {"no op index": ours(bare), "200,000 rows": ours(folder)}
        race("A failing run", commands, repeats, failing=commands)


def main():
    groups = {
        g.__name__: g for g in (against_baseline, against_peers, layouts, failures, huge, index)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    options = parser.parse_args()
    # pip does this as it installs, but not for a checkout.
    compileall.compile_dir(HERE.parent / "compare_accuracy", quiet=1)
    for name in options.groups or groups:
        groups[name](options.repeats)


if __name__ == "__main__":
    main()
