import os
import shutil

import pytest
from support import RUN, call, kinds, randn

from compare_accuracy import compare_run

X = randn(4, 6)
OLDER, NEWER = "output_20260201_120000_000000_5_host", "output_20260401_120000_000000_9_host"


def test_newest_run_goes_by_its_name_and_not_its_file_time(work):
    work.pair(X, X).dump(-X, run=work.run.with_name(OLDER))
    os.utime(work.run, (1, 1))
    assert work.report().passed
    assert RUN in work.call().out


@pytest.mark.parametrize("as_path", [False, True])
def test_another_run_can_be_chosen(work, as_path):
    work.pair(-X, X).dump(X, run=work.run.with_name(OLDER))
    assert work.call("-o", work.run.with_name(OLDER) if as_path else OLDER).code == 0


def test_unknown_run_is_an_error_that_lists_the_runs(work):
    outcome = work.pair(X, X).call("-o", "output_nope")
    assert outcome.code == 2
    assert RUN in outcome.words


@pytest.mark.parametrize("below", ["", "output", f"output/{RUN}", f"output/{RUN}/tensor"])
def test_work_dir_may_be_any_folder_down_to_tensor(work, below, monkeypatch):
    work.pair(X, X)
    assert compare_run(work.path / below).passed
    monkeypatch.chdir(work.path / below)
    assert compare_run().passed


def test_empty_newest_run_does_not_fall_back_to_a_stale_one(work):
    work.pair(X, X).run.with_name(NEWER).mkdir()
    report = work.report()
    assert report.exit_code == 2
    assert "pass_verify_save" in report.error
    assert RUN in report.error


def test_other_runs_of_the_same_process_are_named(work):
    sibling = "output_20260301_115959_000000_7_host"
    work.pair(X, X).dump(X, run=work.run.with_name(sibling)).dump(X, run=work.run.with_name(OLDER))
    assert sibling in work.call().words
    assert OLDER not in work.call().words


@pytest.mark.parametrize(
    ("variable", "below"), [("TILE_FWK_OUTPUT_DIR", ""), ("ASCEND_WORK_PATH", "pypto")]
)
def test_environment_root_is_used_only_without_a_work_dir_or_a_local_run(
    work, tmp_path, monkeypatch, variable, below
):
    monkeypatch.setenv(variable, str(tmp_path / "root"))
    monkeypatch.chdir(work.path)
    work.golden(X).dump(X, run=tmp_path / "root" / below / NEWER)
    assert compare_run().passed
    assert NEWER in compare_run(".").error

    report = work.dump(-X).report()
    assert (report.verdict, kinds(report)) == ("fail", ["stale_run"])


def test_goldens_in_the_work_dir_beat_golden_data(work):
    shutil.copy(work.pair(X, X).pt, work.path)
    assert work.golden(-X).report().passed


def test_missing_golden_names_the_file_and_a_near_one(work):
    report = work.dump(X, "2_softmax").golden(X, "2_sofmax").report()
    assert (report.exit_code, report.first_failure, kinds(report)) == (2, None, ["unused_golden"])
    assert "golden_2_softmax.pt" in report["2_softmax"].message
    assert "Did you mean golden_2_sofmax.pt" in report["2_softmax"].message


def test_failure_outranks_a_missing_golden(work):
    report = work.dump(X).pair(-X, X, "2_y").report()
    assert (report.exit_code, report.first_failure) == (1, "2_y")


def test_unused_golden_fails_only_under_strict(work):
    work.pair(X, X).golden(X, "2_y")
    assert (work.call().code, work.call("--strict").code) == (0, 1)


def test_folder_with_no_run_says_how_to_make_one(tmp_path):
    outcome = call("-w", tmp_path)
    assert outcome.code == 2
    assert "pass_verify_save" in outcome.words
