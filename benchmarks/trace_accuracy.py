"""Traces each test of a corpus, as it is and with each of its faults, and scores the answers.

    python benchmarks/trace_accuracy.py [--keep DIR] benchmarks/held_out

A patch counts only if `git apply` takes it, and the patched test passes with other seeds too.
Needs pypto, torch and git.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus import cases_of, labels_of


def trace(folder, script):
    command = [sys.executable, "-m", "compare_accuracy", "trace", "--json", "r.json", script.name]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return json.loads((folder / "r.json").read_text())


def patch_holds(folder, script, patch):
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    if subprocess.run(["git", "apply"], cwd=folder, input=patch.encode(), check=False).returncode:
        return False
    script.write_text(re.sub(r"(seed|default_rng)\((\d+)\)", r"\1(\2 + 1)", script.read_text()))
    return trace(folder, script)["verdict"] == "pass"


def score(case, root):
    (folder := root / case.script / case.name).mkdir(parents=True)
    (script := folder / f"{case.script}.py").write_text(case.text)
    report = trace(folder, script)
    (folder / "r.json").rename(folder / "report.json")
    answers = (json.loads(path.read_text()) for path in folder.glob("output/*/*/answer.json"))
    proposed_by = next((answer["proposed_by"] for answer in answers), None)
    lines = list(dict.fromkeys(op["line"] for op in report["suspect_ops"]))
    rank = next((at for at, line in enumerate(lines, 1) if line in case.faulty_lines), None)
    is_patched = bool(report["patch"]) and patch_holds(folder, script, report["patch"])
    outcome = f"{report['verdict']:<6}{rank or '-':>3} {report['certainty'] or '':<9}"
    print(f"{outcome}{case.script}/{case.name}  {proposed_by or ''}", flush=True)
    return Counter(
        cases=1,
        verdicts=report["verdict"] == ("fail" if case.faulty_lines else "pass"),
        faults=bool(case.faulty_lines),
        first=rank == 1,
        three=rank in (1, 2, 3),
        first_or_patched=rank == 1 or is_patched,
        proven=report["certainty"] == "proven",
        patched=is_patched,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("corpus", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(2) as pool:
        root = options.keep or Path(temporary)
        total = sum(pool.map(lambda case: score(case, root), cases_of(options.corpus)), Counter())
    print(f"\nRight verdicts: {total['verdicts']} of {total['cases']}")
    print(f"Of {total['faults']} faults: line first {total['first']}, in three {total['three']}")
    print(f"Patches: {total['proven']}, of which {total['patched']} hold with other seeds")
    print(f"Line first, or a patch that holds: {total['first_or_patched']}")
    targets = labels_of(options.corpus)["targets"]
    is_short = any(total[key] < share * total["faults"] for key, share in targets.items())
    sys.exit(is_short or total["verdicts"] < total["cases"])


if __name__ == "__main__":
    main()
