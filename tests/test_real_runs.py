import json

import pytest
from support import FIXTURES, kinds

from compare_accuracy import compare_run

RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/expected.json"))


@pytest.mark.parametrize("folder", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_recorded_run_gives_its_expected_result(folder):
    expected = json.loads((folder / "expected.json").read_text())
    report = compare_run(folder)

    verdict = expected["verdict"]
    assert (report.exit_code, report.first_failure) == (verdict["exit"], verdict["first_failure"])
    assert [checkpoint.name for checkpoint in report.checkpoints] == verdict["order"]
    assert {name: report[name].status for name in verdict["status"]} == verdict["status"]
    for name, fields in verdict.get("fields", {}).items():
        assert {key: getattr(report[name], key) for key in fields} == fields

    op = expected.get("op", {})
    for level in (expected.get("cause", {}), op):
        for name, wanted in level.get("findings", {}).items():
            assert set(wanted) <= set(kinds(report[name] if name else report))
    if "line" in op:
        assert (op["opcode"], op["line"]) in [(s.opcode, s.line) for s in report.suspect_ops]
        assert {s.line for s in report.suspect_ops if s.line} <= set(op["allowed_lines"])
        assert {report[name].inherited_from for name in op["inherited"]} <= set(op["independent"])
        assert {report[name].inherited_from for name in op["independent"]} == {None}


def test_both_releases_are_covered():
    assert {folder.parent.name for folder in RUNS} == {"pypto-0.2.0", "pypto-9.1.0"}
