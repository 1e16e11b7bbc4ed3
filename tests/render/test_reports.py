import csv
import io
import json
import os
import re
from xml.etree import ElementTree

import pytest
import torch
from markdown_it import MarkdownIt
from support import FIXTURES, ROOT, call, randn

X = randn(4, 6)
FORMATS = ["json", "junit", "csv", "markdown", "html"]
AWKWARD = ["=1+1", "-2", "@user", " +x", "1_归一化", "2_<b>&\"'", "3_a|b\\|`c`*d*", "4_\x07\n"]


@pytest.fixture
def awkward(work):
    for name in [*AWKWARD, os.fsdecode(b"5_\xff")]:
        work.pair(-X, X, name)
    return work


def test_json_keeps_its_promised_keys(work):
    work.pair(X, X).pair(X * 0.75, X, "2_y")
    outcome = work.call("--json", "-")
    report = outcome.json
    assert (report["schema"], report["verdict"], report["first_failure"]) == (1, "fail", "2_y")
    assert {"run", "findings", "suspect_ops", "pypto"} <= report.keys()
    assert (
        report["checkpoints"][1].items()
        >= {
            "name": "2_y",
            "status": "fail",
            "dtype": "fp32",
            "rtol": 1e-3,
            "atol": 1e-4,
            "warn_count": 24,
            "nonfinite_count": 0,
            "warn_budget": 0,
            "inherited_from": None,
        }.items()
    )
    assert report["checkpoints"][1]["shape"] == [4, 6]
    assert report["checkpoints"][1]["max_rel_diff"] == pytest.approx(2 / 7)
    assert report["checkpoints"][1]["findings"][0].keys() == {"kind", "text"}
    assert "2_y" in outcome.err


def test_json_has_exactly_the_documented_keys(recorded):
    sections = (ROOT / "docs/reports.md").read_text("utf-8").split("| Key")[1:]
    of_report, of_row, *_ = (
        {
            key
            for cell in re.findall(r"^\| (`.*?`) \|", text, re.M)
            for key in cell[1:-1].split("`, `")
        }
        for text in sections
    )
    report = call("-w", recorded("9.1.0/rmsnorm_divisor"), "-v", "--json", "-").json
    assert (set(report), set(report["checkpoints"][1])) == (of_report, of_row)


def test_json_still_holds_all_that_the_first_release_wrote(recorded):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], old[key]) for key in old)
        if isinstance(old, list) and old:
            return holds(new[0], old[0])
        return old is None or type(new) is type(old)

    released = json.loads((FIXTURES / "schema-1.json").read_text("utf-8"))
    report = call("-w", recorded("9.1.0/rmsnorm_divisor"), "-v", "--json", "-").json
    assert holds(report, released)
    assert holds(report["checkpoints"][1], released["checkpoints"][1])


def test_json_has_null_for_what_is_not_finite(work):
    huge = torch.tensor([1.7e308, torch.nan], dtype=torch.float64)
    (row,) = work.pair(huge, -huge.nan_to_num()).call("-v", "--json", "-").json["checkpoints"]
    assert (row["max_abs_diff"], row["max_rel_diff"]) == (None, 2)


def test_json_keeps_names_as_they_are(awkward):
    names = {row["name"] for row in awkward.call("--json", "-").json["checkpoints"]}
    assert names == {*AWKWARD, os.fsdecode(b"5_\xff")}


@pytest.mark.parametrize(
    ("setup", "flags", "red"),
    [
        (lambda w: w.pair(X, X), [], {}),
        (lambda w: w.pair(X, X), ["-l"], {}),
        (lambda w: w.pair(-X, X), [], {"1_x": "failure", "verdict": "failure"}),
        (lambda w: w.dump(X), [], {"1_x": "error", "verdict": "error"}),
        (lambda w: w.pair(X * 0, X * 0), ["--strict"], {"verdict": "failure"}),
        (lambda w: w.pair(X, X), ["--csv", "no/r.csv"], {"verdict": "error"}),
        (lambda w: w, [], {"verdict": "error"}),
    ],
)
def test_junit_is_red_whenever_the_exit_code_is(work, setup, flags, red):
    outcome = setup(work).call(*flags, "--junit", "-")
    (suite,) = ElementTree.fromstring(outcome.out)
    marks = {c.get("name"): m.tag for c in suite for m in c if m.tag in ("failure", "error")}
    assert marks == red
    assert bool(outcome.code) == bool(red)
    assert int(suite.get("failures")) + int(suite.get("errors")) == len(red)
    assert int(suite.get("tests")) == len(suite)


def test_junit_stays_well_formed(awkward):
    root = ElementTree.fromstring(awkward.call("--junit", "-").out)
    names = {case.get("name") for case in root.iter("testcase")}
    assert {"2_<b>&\"'", r"4_\x07\n", r"5_\udcff"} <= names


def test_csv_opens_in_excel_and_has_no_formula(awkward, tmp_path):
    awkward.call("--csv", "r.csv")
    content = (tmp_path / "r.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbfname,")
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert {"'=1+1", "'-2", "'@user", "' +x", "1_归一化"} <= {row["name"] for row in rows}
    assert {row["cosine"][:2] for row in rows} <= {"-1", "-0"}


def test_markdown_keeps_names_in_code(awkward):
    tokens = MarkdownIt().enable("table").parse(awkward.call("--markdown", "-").out)
    inline = [child for token in tokens for child in token.children or ()]
    assert {"@user", "2_<b>&\"'", "3_a|b\\x5c|`c`*d*"} <= {
        child.content for child in inline if child.type == "code_inline"
    }
    assert not [child for child in inline if child.type in ("html_inline", "em_open")]
    assert sum(token.type == "tr_open" for token in tokens) == 10


@pytest.mark.parametrize("flag", FORMATS)
def test_report_is_written_even_when_there_is_no_run(work, tmp_path, flag):
    (tmp_path / "report").write_text("yesterday's pass")
    assert work.call(f"--{flag}", "report").code == 2
    assert "No run was found" in " ".join((tmp_path / "report").read_text().split())


@pytest.mark.parametrize("flag", FORMATS)
def test_report_of_a_listing_names_the_checkpoints(work, flag):
    outcome = work.pair(X, X).call("-l", f"--{flag}", "-")
    assert outcome.code == 0
    assert "1_x" in outcome.out


@pytest.mark.parametrize("path", ["no/r.xml", ".", "/dev/full"])
def test_unwritable_path_exits_2_but_the_table_prints(work, tmp_path, path):
    outcome = work.pair(X, X).call("--junit", path, "--json", "r.json")
    assert outcome.code == 2
    assert "1_x pass fp32" in outcome.words
    assert f"--junit {path} cannot be written" in outcome.words
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"


def test_failed_write_leaves_no_part_of_a_file(work, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    work.pair(X, X)
    monkeypatch.setattr("pathlib.Path.replace", full)
    assert work.call("--html", "r.html").code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


@pytest.mark.parametrize("part", ["csv", "data", "pt"])
def test_report_never_replaces_an_input(work, part):
    path = getattr(work.pair(X, X), part)
    before = path.read_bytes()
    assert work.call("--csv", path).code == 2
    assert path.read_bytes() == before


def test_report_replaces_an_earlier_one_whatever_its_name(work, tmp_path):
    (tmp_path / "verify").mkdir()
    assert [work.pair(X, X).call("--csv", "verify/verify_all.csv").code for _ in "12"] == [0, 0]


def test_two_reports_cannot_share_a_path(work):
    assert "both go to" in work.pair(X, X).call("--json", "r", "--csv", "./r").words
