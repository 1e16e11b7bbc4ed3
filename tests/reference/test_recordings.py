"""Explains recorded traces, which needs neither torch nor PyPTO."""

import json
import shutil
import subprocess
import sys

import pytest
from support import FIXTURES, call

from compare_accuracy import compare_run


@pytest.fixture
def traced(tmp_path):
    return shutil.copytree(FIXTURES / "traced/rms_norm", tmp_path / "traced")


def recorded_file(folder, name):
    (path,) = folder.glob(f"output/*/recording/{name}")
    return path


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("rms_norm", "mean = ", "times the reference"),
        ("masked_pool", "valid = ", "agrees in only 1 of 5"),
        ("linear_attention", "gained = ", "first line whose values"),
    ],
)
def test_recording_of_version_1_gives_its_line_and_its_evidence(name, source, words):
    report = compare_run(FIXTURES / "traced" / name)
    lines = list(dict.fromkeys(op.source for op in report.suspect_ops))
    assert (report.exit_code, report.certainty, report.patch) == (1, "possible", None)
    assert any(line.startswith(source) for line in lines[:3])
    assert words in report.suspect_ops[0].evidence


@pytest.mark.parametrize("damage", ["zeroed dumps", "cut index"])
def test_damaged_run_is_called_damaged(traced, damage):
    if damage == "cut index":
        (index,) = traced.glob("output/*/verify*/verify_result_metadata.csv")
        index.write_text("".join(index.read_text().splitlines(keepends=True)[:6]))
    for dump in traced.glob("output/*/verify*/*/*~MUL~*.data") if damage != "cut index" else ():
        dump.write_bytes(bytes(dump.stat().st_size))
    report = compare_run(traced)
    assert (report.exit_code, report.suspect_ops) == (1, ())
    assert "The run is damaged" in report.warnings[0]


def test_recording_keeps_the_result_of_its_trial(tmp_path):
    folder = shutil.copytree(FIXTURES / "traced/patched", tmp_path / "patched")
    report = compare_run(folder)
    assert (report.certainty, "True) / WIDTH" in report.patch) == ("proven", True)
    recorded_file(folder, "answer.json").write_text("{")
    assert "answer.json is damaged" in compare_run(folder).error
    recorded_file(folder, "answer.json").unlink()
    report = compare_run(folder)
    assert (report.certainty, report.patch, report.suspect_ops[0].line) == ("possible", None, 20)


def test_each_line_has_its_counterpart(traced):
    rows = {row["name"]: row for row in call("-w", traced, "--json", "-").json["counterparts"]}
    assert (rows["square"]["agreeing"], rows["square"]["executions"]) == (3, 3)
    assert rows["square"]["reference"]["source"] == "x.pow(2)"
    assert (rows["mean"]["relation"], rows["mean"]["agreeing"]) == ("proportional", 0)


def test_tolerance_flags_apply(traced):
    report = compare_run(traced, atol=10)
    assert report.outputs[0].passed
    assert (report.exit_code, report.findings[0].kind) == (1, "assertion_failed")


def test_html_shows_both_sources(traced):
    page = call("-w", traced, "--html", "-").out
    assert "square = block * block" in page
    assert "expected = x * torch.rsqrt" in page


def test_neither_torch_nor_pypto_is_needed_and_trace_says_what_to_install(traced):
    def without_them(*arguments):
        program = (
            "import sys; sys.modules.update(torch=None, pypto=None);"
            "from compare_accuracy.__main__ import main; main()"
        )
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert "The likeliest line is rms_norm.py:20" in without_them("-w", traced).stdout
    assert "With this patch" in without_them("-w", FIXTURES / "traced/patched").stdout
    refused = without_them("trace", traced / "rms_norm.py")
    assert (refused.returncode, "needs torch and pypto" in refused.stderr) == (2, True)


@pytest.mark.parametrize("name", ["events.jsonl", "values.bin"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:300] + bytes([b[300] ^ 1]) + b[301:]],
    ids=["empty", "cut", "flipped"],
)
def test_damage_is_a_clear_error(traced, name, damage):
    path = recorded_file(traced, name)
    path.write_bytes(damage(path.read_bytes()))
    report = compare_run(traced)
    assert (report.verdict, name in report.error) == ("error", True)


def test_later_version_asks_for_an_upgrade(traced):
    path = recorded_file(traced, "events.jsonl")
    header, rest = path.read_text().split("\n", 1)
    path.write_text(json.dumps(json.loads(header) | {"version": 3}) + "\n" + rest)
    assert "Upgrade" in compare_run(traced).error


def test_correct_kernel_passes_without_suspects():
    report = compare_run(FIXTURES / "traced/rms_norm_right")
    assert (report.passed, report.suspect_ops, report.pypto) == (True, (), ())


def test_listing_does_not_show_pyptos_verdict_on_stand_in_goldens(traced):
    outcome = call("-w", traced, "--list")
    assert (outcome.code, "was traced" in outcome.words, "FAILED" in outcome.words) == (
        2,
        True,
        False,
    )


def test_mapped_value_can_be_written_to_and_the_file_stays(tmp_path, monkeypatch):
    from compare_accuracy.reference import recording

    monkeypatch.setattr(recording, "_LEAST_MAPPED_BYTES", 2)
    (path := tmp_path / "values.bin").write_bytes(content := bytes(range(128)))
    values = recording.mapped(path, 64, 2)
    assert values.tolist() == [64, 65]
    values[:] = 0
    assert (path.read_bytes(), recording.mapped(path, 63, 2)) == (content, None)
