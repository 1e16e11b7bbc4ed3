"""Holds the command to each recorded run's expected.json."""

import json

import pytest
from support import FIXTURES, call

RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/expected.json"))


@pytest.mark.parametrize("folder", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_recorded_run_gives_its_expected_result(folder, recorded):
    levels = json.loads((folder / "expected.json").read_text())
    work = recorded(f"{folder.parent.name.removeprefix('pypto-')}/{folder.name}")
    outcome = call("-w", work, *levels.pop("args", []), "--json", "-")
    for level in levels.values():
        found = observed(outcome, level)
        assert {key: found[key] for key in level} == level


def observed(outcome, wanted):
    """What the run shows of each thing that can be expected, in the form of the expectation."""
    report = outcome.json
    rows = {row["name"]: row for row in report["outputs"] + report["checkpoints"]}
    lines = list(dict.fromkeys(op["line"] for op in report["suspect_ops"] if op["line"]))
    said, line = outcome.err.lower().split(), wanted.get("line")
    on_the_line = [op["opcode"] for op in report["suspect_ops"] if line in (None, op["line"])]

    def those(key, holds):
        return [item for item in wanted.get(key, ()) if holds(item)]

    def kinds_of(name):
        return [finding["kind"] for finding in (rows[name] if name else report)["findings"]]

    return {
        "exit": outcome.code,
        "first_failure": report["first_failure"],
        "order": [row["name"] for row in report["checkpoints"]],
        "status": {name: rows[name]["status"] for name in wanted.get("status", ())},
        "outputs": {row["name"]: row["status"] for row in report["outputs"]},
        "fields": {
            name: {key: rows[name][key] for key in fields}
            for name, fields in wanted.get("fields", {}).items()
        },
        "findings": {
            name: [kind for kind in kinds if kind in kinds_of(name)]
            for name, kinds in wanted.get("findings", {}).items()
        },
        "line": line if line in lines else lines,
        "within": max(wanted.get("within", 0), lines.index(line) + 1) if line in lines else None,
        "opcode": wanted.get("opcode") if wanted.get("opcode") in on_the_line else on_the_line,
        "allowed_lines": sorted({*wanted.get("allowed_lines", ()), *lines}),
        "inherited": those("inherited", lambda name: rows[name]["inherited_from"]),
        "independent": those("independent", lambda name: not rows[name]["inherited_from"]),
        "mentions": those("mentions", lambda words: words.lower() in " ".join(said)),
        "absent": those("absent", lambda words: words.lower() not in " ".join(said)),
    }


def test_both_releases_are_covered():
    assert {folder.parent.name for folder in RUNS} == {"pypto-0.2.0", "pypto-9.1.0"}
