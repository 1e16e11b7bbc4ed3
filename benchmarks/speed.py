"""Times whole processes against what users have today, and prints medians and ratios.

    python benchmarks/speed.py [--repeats N] [GROUP ...]

Needs 15 GB in the temporary folder, 12 GB of memory, Python 3.11 and the test extra.
It imports nothing large itself, as a child's peak memory starts from its parent's.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

HERE = Path(__file__).absolute().parent
OURS = "compare-accuracy"
OUR_COMMAND = [sys.executable, "-m", "compare_accuracy"]
FAULTS = ("scale", "shift", "unwritten", "region", "reorder", "nonfinite", "near_miss", "unrelated")


@contextmanager
def workload(name, size=None):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, name)
        script = (
            ["workloads.py", name] if size is None else ["growth_workloads.py", name, str(size)]
        )
        subprocess.run([sys.executable, HERE / script[0], *script[1:], folder], check=True)
        os.sync()  # Writing back in the background would disturb the timing.
        yield folder


def ours(folder, *flags):
    return [*OUR_COMMAND, *([] if "--lint" in flags else ["-w", folder]), *flags]


def peer(name, folder):
    return [sys.executable, HERE / "peers.py", name, folder]


def run_once(command, exit_code):
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        sys.exit(f"{command} exited with {process.returncode}, not {exit_code}")
    return seconds, usage.ru_maxrss / 1024


def race(title, commands, repeats, failing=(), exit_code=1):
    """The commands take turns, after a round that warms the page cache. Ratios are to the first."""
    rounds = [
        [
            run_once(command, exit_code if label in failing else 0)
            for label, command in commands.items()
        ]
        for _ in range(repeats + 1)
    ][1:]
    print(title)
    medians = [statistics.median(s for s, _ in runs) for runs in zip(*rounds, strict=True)]
    for label, median, runs in zip(commands, medians, zip(*rounds, strict=True), strict=True):
        memory = max(peak for _, peak in runs)
        print(
            f"  {label:<24}{median:8.3f} s{memory:7.0f} MiB{median / medians[0]:8.2f}x", flush=True
        )


def json_of(folder):
    return json.loads(subprocess.run(ours(folder, "--json", "-"), capture_output=True).stdout)


def only_checkpoint(folder):
    (checkpoint,) = json_of(folder)["checkpoints"]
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


def aligned(repeats):
    with workload("whole") as whole, workload("aligned") as tiled:
        commands = {"one dump": ours(whole), "1,000 tiles": ours(tiled, "--align")}
        race("A golden of 1 GiB", commands, repeats)


def safetensors(repeats):
    with workload("whole") as whole, workload("safetensors") as folder:
        diff = [*OUR_COMMAND, "diff", *sorted(folder.iterdir())]
        race("Two sides", {"plain, 1 GiB each": ours(whole), "diff, 2 GiB each": diff}, repeats)


def growth(repeats):
    cases = [
        ("crossed_tiles", 20_000, 1),
        ("crossed_tiles", 200_000, 1),
        ("distinct_lines", 10_000, 1),
        ("loops", 400, 0),
        ("npy_header", 400_000_000, 1),
        ("dotted_key", 20_000, 2),
    ]
    for name, size, exit_code in cases:
        with workload(name, size) as small, workload(name, 10 * size) as large:
            folders = {f"{size:,}": small, f"{10 * size:,}": large}
            flags = {
                label: ["--lint", folder] if name == "loops" else []
                for label, folder in folders.items()
            }
            commands = {label: ours(folder, *flags[label]) for label, folder in folders.items()}
            if exit_code == 1 and not json_of(small)["suspect_ops"]:
                sys.exit(f"{name} was not traced")
            race(name, commands, repeats, commands, exit_code)


def trace(repeats):
    rms_norm = (HERE / "kernels/rms_norm.py").read_text().replace("= 40,", "= 320_005,")
    rms_norm = rms_norm.replace(".npu()", "").replace(', device="npu:0"', "")
    trace_costs("RMSNorm", rms_norm, ("True) / WIDTH", "True) / TILE"), repeats)
    layer = (HERE / "transformer_layer.py").read_text()
    trace_costs("Transformer layer", layer, ("True) * HEAD**", "True) * WIDTH**"), repeats)


def trace_costs(title, text, fault, repeats):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("right.py").write_text(text)
        Path("wrong.py").write_text(text.replace(*fault))
        command = [*OUR_COMMAND, "trace"]
        # No cache can be kept there, and no compiler be found.
        bare = ["/usr/bin/env", "XDG_CACHE_HOME=/dev/null", "PATH="]
        commands = {
            "without the kernel": peer("without_kernel", "right.py"),
            "passing": [*command, "right.py"],
            "passing, bare machine": [*bare, *command, "right.py"],
            "failing, --no-trial": [*command, "--no-trial", "wrong.py"],
            "failing": [*command, "--patch", "fix.patch", "wrong.py"],
        }
        race(title, commands, repeats, failing=("failing, --no-trial", "failing"))
        if not Path("fix.patch").read_text():
            sys.exit(f"{title} got no patch")


def tiles(repeats):
    """Needs a PyPTO that has pypto_pro."""
    script = HERE / "tile_kernels.py"
    for name, rows, tenth in ("add", 8192, 832), ("matmul", 2048, 256):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            traced = [*OUR_COMMAND, "trace", script, name]
            commands = {
                "without the kernel": [sys.executable, script, name, str(rows), "without"],
                f"{rows} rows": [*traced, str(rows)],
                f"{tenth} rows": [*traced, str(tenth)],
                f"{10 * tenth} rows": [*traced, str(10 * tenth)],
            }
            race(f"pypto_pro: {name}", commands, repeats)


def main():
    plain = (against_baseline, against_peers, layouts, failures, huge, aligned, safetensors)
    groups = {g.__name__: g for g in (*plain, growth, trace, tiles)}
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
