"""Plants one fault at a time in the tests under kernels/, and ranks its line in what trace says.

    python benchmarks/trace_accuracy.py [--keep DIR] [KERNEL ...]

Needs pypto and torch. The kernels and the faults are model-labelled.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KERNELS = Path(__file__).parent / "kernels"
LEAST_FIRST, LEAST_IN_THREE = 0.75, 0.9
FAULTS = {
    "rms_norm": [
        ("True) / WIDTH", "True) / TILE"),
        ("(x.shape[0] + TILE - 1) // TILE", "x.shape[0] // TILE"),
        ("block / root * weight", "block / root"),
        ("scaled, [i * TILE, 0]", "scaled, [0, 0]"),
        ("mean + 1e-6", "mean + 1e-1"),
    ],
    "adam_step": [
        ("* BETA2 + energy", "* BETA1 + energy"),
        ("energy = grad * grad", "energy = pypto.abs(grad)"),
        ("- step * RATE", "+ step * RATE"),
        ("assemble(first, at, m_out)", "assemble(step, at, m_out)"),
        ("pypto.view(m, [TILE", "pypto.view(v, [TILE"),
    ],
    "cross_entropy": [
        ("pypto.log(mass) + peak", "pypto.log(mass)"),
        ("pypto.DT_FP32) / TEMPERATURE", "pypto.DT_FP32) * TEMPERATURE"),
        ("labels[top : top + TILE, :]", "labels[0:TILE, :]"),
        ("weighted = log_p * wanted", "weighted = z * wanted"),
        ("mass = pypto.sum(", "mass = pypto.amax("),
    ],
    "lora": [
        ("[TILE, RANK], [j * TILE", "[TILE, RANK], [i * TILE"),
        ("base + update * ALPHA", "(base + update) * ALPHA"),
        ("[1, TILE], [0, j * TILE]", "[1, TILE], [0, 0]"),
        ("pypto.maximum(shifted, 0.0)", "pypto.maximum(total, 0.0)"),
        ("loop(OUTER // TILE)", "loop(INNER // TILE)"),
    ],
    "linear_attention": [
        ("state[:] = state + gained", "state[:] = gained"),
        ("matmul(scores * mask, v_c", "matmul(scores, v_c"),
        ("matmul(k_c, v_c, pypto", "matmul(v_c, k_c, pypto"),
        ("0]) * WIDTH**-0.5", "0]) * CHUNK**-0.5"),
        ("[WIDTH, WIDTH], 0.0", "[WIDTH, WIDTH], 1.0"),
    ],
    "online_softmax": [
        ("total * fade + pypto", "total + pypto"),
        ("exp(peak - higher)", "exp(higher - peak)"),
        ("values, [ROWS, BLOCK], [0, j * BLOCK]", "values, [ROWS, BLOCK], [0, 0]"),
        ("out[:] = total / mass", "out[:] = total * mass"),
        ("exp(s - higher)", "exp(s - peak)"),
    ],
    "masked_pool": [
        (", valid_shape=[length, WIDTH]", ""),
        ("first = b * LENGTH", "first = b * BATCH"),
        ("[1, 1], [b, 0]", "[1, 1], [0, 0]"),
        ("mean - centre", "centre - mean"),
        ("pypto.sum(pypto.abs(valid), 0", "pypto.sum(valid, 0"),
    ],
}


def plant(kernel, fault, folder):
    """Writes the test with that fault. Gives its path, and the faulty line's number."""
    source, line = (KERNELS / f"{kernel}.py").read_text(), None
    if fault:
        line = source[: source.index(fault[0])].count("\n") + 1
        source = source.replace(*fault, 1)
    folder.mkdir(parents=True, exist_ok=True)
    (script := folder / f"{kernel}.py").write_text(source)
    return script, line


def rank_of(line, suspects):
    """A line that only computes an offset leaves no op: it counts where it is shown under one."""
    shown = {}
    for op in suspects:
        shown.setdefault(op["line"], {op["line"]}).update(at["line"] for at in op["related"])
    return next((rank for rank, lines in enumerate(shown.values(), 1) if line in lines), None)


def trace(kernel, number, fault, root):
    script, line = plant(kernel, fault, root / f"{kernel}-{number}")
    command = [sys.executable, "-m", "compare_accuracy", "trace", "--json", "r.json", script.name]
    subprocess.run(command, cwd=script.parent, capture_output=True, check=False)
    report = json.loads((script.parent / "r.json").read_text())
    rank = rank_of(line, report["suspect_ops"])
    outcome = f"{report['verdict']:<6}{rank or '-':>4} {report['certainty'] or '':<9}"
    print(f"{kernel:<18}{outcome}{fault[1] if fault else 'no fault'}", flush=True)
    return Counter(
        cases=1,
        verdicts=report["verdict"] == ("fail" if fault else "pass"),
        faults=bool(fault),
        first=rank == 1,
        in_three=rank in (1, 2, 3),
        proven=report["certainty"] == "proven",
        wrongly_proven=report["certainty"] == "proven" and rank != 1,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=", ".join(FAULTS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(2) as pool:
        cases = [
            pool.submit(trace, kernel, number, fault, options.keep or Path(temporary))
            for kernel in options.kernels or FAULTS
            for number, fault in enumerate([None, *FAULTS[kernel]])
        ]
        total = sum((case.result() for case in cases), Counter())
    print(f"\nRight verdicts: {total['verdicts']} of {total['cases']}")
    print(f"Of {total['faults']} faults: first {total['first']}, in three {total['in_three']}")
    print(f"Called proven: {total['proven']}, of which on another line: {total['wrongly_proven']}")
    sys.exit(
        total["verdicts"] < total["cases"]
        or total["first"] < LEAST_FIRST * total["faults"]
        or total["in_three"] < LEAST_IN_THREE * total["faults"]
    )


if __name__ == "__main__":
    main()
