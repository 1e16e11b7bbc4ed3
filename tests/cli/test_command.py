import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest
import torch
from support import call, randn, start

from compare_accuracy import __version__
from compare_accuracy.cli import commands as cli
from compare_accuracy.cli import console
from compare_accuracy.render.page import width_of

X = randn(4, 6)


def on_a_terminal(*arguments, **environment):
    main, side = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", **environment}
    process = start(*arguments, stdout=side, stderr=side, env=environment)
    os.close(side)
    output = b""
    try:
        while chunk := os.read(main, 4096):
            output += chunk
    except OSError:
        pass  # Linux's way of saying that the other side has closed.
    os.close(main)
    process.wait()
    return output.decode()


def test_help_shows_examples_and_version_works():
    assert "compare-accuracy --lint kernel.py" in call("--help").out
    assert call("--version")[:2] == (0, f"compare-accuracy {__version__}\n")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [1e-3, 1e-4, None]),
        ("--rtol 0.5", [0.5, 1e-4, "--rtol"]),
        ("--atol 2", [1e-3, 2, "--atol"]),
        ("--tol 1_*=0,1 --rtol 0.5", [0, 1, "--tol '1_*'"]),
        ("--tol *=0,1 --tol 1_x=0,2 --tol *=0,3", [0, 3, "--tol '*'"]),
        ("--tol 2_*=0,1", [1e-3, 1e-4, None]),
    ],
)
def test_tolerance_flags_and_their_precedence(work, flags, expected):
    (row,) = work.pair(X, X).call(*flags.split(), "--json", "-").json["checkpoints"]
    assert [row["rtol"], row["atol"], row["tolerance_source"]] == expected


def test_glob_that_matches_nothing_is_warned_of(work):
    assert "--tol '2_*' matches no checkpoint" in work.pair(X, X).call("--tol", "2_*=0,1").words


@pytest.mark.parametrize(
    "flags",
    [
        "--rtol -1",
        "--atol nan",
        "--rtol inf",
        "--rtol tight",
        "--tol 1_x=1",
        "--tol 1,1",
        "--tol x=-1,0",
        "--iteration -1",
        "--iteration middle",
        "--raw-shape 1_x=0x4",
        "--raw-shape 1_x",
        "--config nowhere.toml",
        "--no-such-flag",
        "stray",
        "--lint",
        "--rtol",
    ],
)
def test_wrong_call_exits_2_and_replaces_yesterdays_report(work, tmp_path, flags):
    (tmp_path / "r.json").write_text('{"verdict": "pass"}')
    outcome = work.pair(X, X).call("--json", "r.json", *flags.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.startswith("Error: ")
    assert "report this" not in outcome.words
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"


def test_list_reads_no_data_and_leaves_the_log(work):
    work.dump(X).pair(X, X).data.write_bytes(b"")
    outcome = work.dump(X.half(), "2_y").call("-l")
    assert outcome.code == 0
    assert "1_x fp32 4x6 2 found 2_y fp16 4x6 1 missing" in outcome.words
    assert not list(work.path.glob("*.log"))
    assert work.call("-l", "--json", "-").json["verdict"] is None


class TestLog:
    def test_is_a_copy_of_the_output_and_the_only_file_written(self, work, tmp_path):
        work.pair(-X, X)
        before = set(tmp_path.rglob("*"))
        outcome = work.call("-v")
        (log,) = set(tmp_path.rglob("*")) - before
        assert log == work.path / "work_verify_result.log"
        assert log.read_text() == outcome.out

    def test_goes_beside_the_given_goldens(self, work, tmp_path):
        (tmp_path / "team").mkdir()
        work.pair(X, X).call("-g", work.goldens.rename(tmp_path / "team/goldens"))
        assert (tmp_path / "team/team_verify_result.log").exists()

    def test_that_cannot_be_written_is_only_a_warning(self, work):
        (work.path / "work_verify_result.log").mkdir()
        outcome = work.pair(X, X).call()
        assert outcome.code == 0
        assert "Warning: The log" in outcome.out


class TestText:
    def test_marks_the_first_failure_and_ends_with_the_next_step(self, work):
        lines = work.pair(X, X).pair(-X, X, "2_y").pair(-X, X, "3_z").call().out.splitlines()
        assert [line.split()[1] for line in lines if line.startswith("> 2")] == ["2_y"]
        assert lines[-2:] == [
            "- First failure: 2_y (scale). Last pass before it: 1_x.",
            "- Put the next checkpoints between 1_x and 2_y.",
        ]

    def test_verbose_shows_the_worst_elements_statistics_histogram_and_map(self, work):
        golden = torch.ones(4, 6)
        actual = golden.clone()
        actual[0, 1], actual[2, 3], actual[3, 5] = 1.01, 9, torch.nan
        words = work.pair(actual, golden).call("-v").words
        assert "[3, 5] nan 1 inf [2, 3] 9 1 1569 [0, 1] 1.01 1 9.05" in words
        assert "actual 1 9 1.348 1.631 1 0 golden 1 1 1 0 0 0" in words
        assert "<= 0.25 21 #" in words
        assert "0 .x.... 1 ...... 2 ...X.. 3 .....N" in words

    @pytest.mark.parametrize("name", ["2_y", "2_" + "归一化" * 5, "2_" + "long_name_" * 6])
    def test_fits_80_columns_with_nothing_cut(self, work, monkeypatch, name):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.chdir(work.path)
        big = randn(2, 12, 128, 100).to(torch.float8_e4m3fn)
        work.pair(big, big).pair(randn(4, 6, seed=1) * 1e-9, X, name)
        output = call("-v").out
        assert max(map(width_of, output.splitlines())) <= 80
        assert {name, "2x12x128x100", "fp8_e4m3", "24/0"} <= set(output.split())

    def test_names_stay_text(self, work):
        output = work.pair(-X, X, "1_[red]\x1b[31m\nx").call().out
        assert r"1_[red]\x1b[31m\nx" in output
        assert "\x1b" not in output

    def test_survives_an_ascii_locale(self, work):
        outcome = work.pair(X, X, "1_输出").call(encoding="ascii")
        assert outcome.code == 0
        assert r"1_\u8f93\u51fa" in outcome.out

    def test_suggested_flag_can_be_pasted_whatever_the_name(self, work, monkeypatch):
        monkeypatch.setenv("COLUMNS", "60")
        golden = randn(40, 50)
        work.pair(golden * (1 + randn(40, 50, seed=1) * 6e-4), golden, "1_it's [a]=b*")
        (line,) = (line for line in work.call().out.splitlines() if "--tol" in line)
        assert work.call(*shlex.split(line[line.index("--tol") :])).code == 0


class TestProcess:
    def test_colour_is_for_terminals_that_want_it(self, work):
        work.pair(X, X, "1_[red]x")
        assert "\x1b[32m" in (output := on_a_terminal("-w", work.path))
        assert "1_[red]x" in output
        assert "\x1b" not in on_a_terminal("-w", work.path, NO_COLOR="1")

    @pytest.mark.parametrize("flags", [[], ["--json", "-"]])
    def test_closed_pipe_keeps_the_exit_code(self, work, flags):
        reader, writer = os.pipe()
        os.close(reader)
        process = start("-w", work.pair(X, X).path, *flags, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert b"Error" not in process.communicate()[1]
        assert process.returncode == 0

    def test_report_that_standard_output_cannot_take_is_an_error(self, work):
        with open("/dev/full", "wb") as full:
            assert start("-w", work.pair(X, X).path, "--json", "-", stdout=full).wait() == 2

    def test_passing_run_imports_nothing_slow(self, work):
        arguments = ["-X", "importtime", "-m", "compare_accuracy", "-w", work.pair(X, X).path]
        done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        modules = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
        assert "numpy" in modules
        assert not modules & {
            "torch",
            "pandas",
            "jinja2",
            "rich",
            "compare_accuracy.explain.checkpoints.dependencies",
        }

    @pytest.mark.parametrize("is_terminal", [True, False])
    def test_progress_bar_is_for_terminals_only(self, work, monkeypatch, capsys, is_terminal):
        monkeypatch.setattr(console, "_PROGRESS_DELAY", 0)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        monkeypatch.setenv("TERM", "xterm")
        with console.progress_bar(sys.stderr):
            work.pair(X, X).report()
        assert ("Comparing 1 of 1" in capsys.readouterr().err) == is_terminal

    def test_ctrl_c_exits_130_and_leaves_no_stale_pass(self, work, tmp_path, monkeypatch):
        monkeypatch.setattr(
            cli.api, "compare_run", lambda *a, **k: signal.raise_signal(signal.SIGINT)
        )
        # A shell's background job starts with SIGINT ignored.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            assert work.call("--json", "r.json").code == 130
        finally:
            signal.signal(signal.SIGINT, inherited)
        assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"
