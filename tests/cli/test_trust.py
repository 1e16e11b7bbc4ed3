"""The ways to a wrong verdict, a stale report or false advice that lie around the arithmetic."""

import csv
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from support import RUN, call, in_verify, kinds, randn, start

from compare_accuracy import CompareError, compare_run, compare_tensors, save_golden
from compare_accuracy.cli import commands as cli
from compare_accuracy.render.page import width_of

X = randn(4, 6)
OLD_PASS = '{"verdict": "pass"}'
RMSNORM = "9.1.0/rmsnorm_divisor"


def rewrite_index(folder, change=lambda cell: cell, delimiter=","):
    path = in_verify(folder, "*metainfo.csv")
    header, *rows = csv.reader(path.read_text().splitlines())
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *(map(change, r) for r in rows)])


class TestReportFiles:
    @pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
    def test_plain_file_under_dev_is_replaced(self, work):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            (report := Path(folder, "r.json")).write_text(OLD_PASS)
            work.pair(-X, X).call("--json", report)
            assert json.loads(report.read_text())["verdict"] == "fail"
            save_golden("x", X, folder)
            assert torch.equal(torch.load(save_golden("x", -X, folder)), -X)

    @pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
    def test_old_pass_does_not_outlive_a_signal(self, work, ending):
        for name in ("r.json", "r.xml"):
            Path(name).write_text(OLD_PASS)
        program = (
            "import os; from compare_accuracy.cli import commands as cli;"
            f"cli.api.compare_run = lambda *a, **k: os.kill(os.getpid(), {int(ending)});"
            "cli.run(['--json', 'r.json', '--junit', 'r.xml'])"
        )
        assert subprocess.run([sys.executable, "-c", program]).returncode not in (0, 1)
        assert not [p for p in Path().glob("r.*") if '"pass"' in p.read_text()]

    @pytest.mark.parametrize("broken", ["replace", "unlink"])
    def test_old_pass_does_not_outlive_a_folder_that_cannot_be_written(
        self, work, monkeypatch, broken
    ):
        def refuse(*arguments, **options):
            raise PermissionError(13, "Permission denied")

        (report := Path("r.json")).write_text(OLD_PASS)
        work.pair(-X, X)
        for name in {broken, "replace"}:
            monkeypatch.setattr(Path, name, refuse)
        assert work.call("--json", report).code != 0
        assert not report.exists() or '"pass"' not in report.read_text()

    def test_fifo_at_the_logs_path_does_not_block(self, work):
        os.mkfifo(work.pair(X, X).path / "work_verify_result.log")
        assert start("-w", work.path, stdout=subprocess.DEVNULL).wait(60) == 0

    def test_dangling_link_as_the_newest_run_is_an_error(self, work):
        link = work.pair(X, X).run.with_name(RUN.replace("2026", "2027"))
        link.symlink_to("gone")
        outcome = work.call()
        assert (outcome.code, link.name in outcome.words) == (2, True)


class TestNoTraceback:
    def test_pandas_that_cannot_be_imported(self, work, monkeypatch):
        monkeypatch.setitem(sys.modules, "pandas", None)
        monkeypatch.delitem(sys.modules, "compare_accuracy.render.tabular", raising=False)
        outcome = work.pair(X, X).call("--csv", "r.csv")
        assert (outcome.code, "--csv r.csv cannot be made" in outcome.words) == (2, True)

    def test_lint_on_a_name_that_is_too_long(self):
        outcome = call("--lint", "k" * 300 + ".py")
        assert (outcome.code, "too long" in outcome.words) == (2, True)

    def test_help_to_a_full_disk(self):
        with open("/dev/full", "wb") as full:
            process = start("--help", stdout=full, stderr=subprocess.PIPE)
        assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == 2

    def test_unforeseen_error(self, work, monkeypatch):
        monkeypatch.setattr(cli.api, "compare_run", lambda *a, **k: 1 / 0)
        outcome = work.call()
        assert (outcome.code, "ZeroDivisionError" in outcome.words) == (2, True)

    @pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
    @pytest.mark.parametrize(
        "make",
        [
            lambda: [[1, 2], [3]],
            lambda: [X.clone().requires_grad_(), X],
            lambda: torch.masked.masked_tensor(X, X > 0),
            lambda: np.ma.masked_less(X.numpy(), 0),
        ],
    )
    def test_what_is_no_plain_tensor_is_refused(self, make):
        with pytest.raises(CompareError):
            compare_tensors(make(), X)

    def test_threads_leave_the_hosts_warnings_alone(self, work):
        np.save(work.dump(X).goldens / "golden_1_x.npy", X.numpy())
        work.report()
        before = list(warnings.filters)
        threads = [
            threading.Thread(target=lambda: [work.report() for _ in range(20)]) for _ in "1234"
        ]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        assert warnings.filters == before


class TestLimits:
    def test_damaged_npy_header_length_takes_no_memory(self, work):
        header = b"\x93NUMPY\x02\x00" + struct.pack("<I", 0xF0000000)
        (work.dump(X).goldens / "golden_1_x.npy").write_bytes(header + b"{}")
        tracemalloc.start()
        try:
            assert work.only().status == "unreadable"
            assert tracemalloc.get_traced_memory()[1] < 50 << 20
        finally:
            tracemalloc.stop()

    def test_long_dotted_key_is_refused_unparsed(self, work):
        (work.pair(X, X).path / "compare-accuracy.toml").write_text("a." * 20_000 + "a = 1")
        outcome = work.call()
        assert (outcome.code, "32" in outcome.words) == (2, True)

    def test_index_past_its_limit_leaves_the_verdict(self, recorded, monkeypatch):
        monkeypatch.setattr("compare_accuracy.frontends.pypto.dumps.index.MAX_BYTES", 100)
        report = compare_run(recorded(RMSNORM))
        assert (report.first_failure, report.suspect_ops) == ("2_mean_square", ())
        assert "over the limit" in report.notes[0]


class TestText:
    @pytest.mark.parametrize("name", ["##vso[task.complete]", "::error::x", "##[error]x"])
    def test_name_never_starts_a_line_as_a_ci_command(self, work, monkeypatch, name):
        monkeypatch.setenv("COLUMNS", "40")
        lines = work.pair(-X, X, name).call("-v").out.splitlines()
        assert not [line for line in lines if line.lstrip().startswith(("##", "::"))]

    def test_chinese_is_wrapped_without_spaces(self, recorded, monkeypatch):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.chdir(recorded(RMSNORM))
        source = Path("kernel.py").read_text()
        Path("kernel.py").write_text(source.replace("128)", "128)  # " + "求均方值" * 20), "utf-8")
        lines = [line for line in call().out.splitlines() if "均" in line]
        assert len(lines) > 1
        assert max(map(width_of, lines)) <= 80


class TestRuns:
    @pytest.mark.parametrize(
        "options",
        [
            {"delimiter": ";"},
            {"change": lambda c: f"{int(c):,}" if c.isdecimal() and len(c) < 7 else c},
            {"change": lambda c: c.replace(".data,", ".data;").replace(".data ", ".data;")},
        ],
        ids=["semicolons", "thousands", "9.2.0"],
    )
    def test_index_as_others_save_it_gives_the_same_answer(self, recorded, options):
        clean = compare_run(folder := recorded("9.1.0/attention_stage"))
        before = in_verify(folder, "*metainfo.csv").read_text()
        rewrite_index(folder, **options)
        assert in_verify(folder, "*metainfo.csv").read_text() != before
        assert compare_run(folder).checkpoints == clean.checkpoints

    def test_index_that_ends_early_is_not_called_damaged(self, recorded):
        index = in_verify(folder := recorded(RMSNORM), "*metainfo.csv")
        index.write_bytes(index.read_bytes()[:-150])
        report = compare_run(folder)
        assert report.suspect_ops[0].line == 31
        assert "damaged" not in str(report)

    def test_buffered_verdict_is_taken_from_the_log(self, recorded):
        folder = recorded("9.1.0/fault_after_last_checkpoint")
        in_verify(folder, "*brief.csv").write_text("")
        assert compare_run(folder).verdict == "fail"

    def test_moved_verify_folder_is_asked_for_and_then_used(self, recorded, tmp_path):
        folder = recorded(RMSNORM)
        (tmp_path / "moved").mkdir()
        shutil.move(*folder.glob("output/*/verify*"), tmp_path / "moved")
        assert "--verify-dir" in call("-w", folder).words
        assert compare_run(folder, verify_dir=tmp_path / "moved").suspect_ops[0].line == 31

    def test_another_process_at_the_same_time_is_a_notice(self, work):
        other = work.run.with_name("output_20260301_115959_900000_8_host")
        report = work.dump(-X, run=other).pair(X, X).report()
        assert kinds(report) == ["concurrent_run"]
        assert other.name in report.findings[0].text


class TestGoldens:
    def test_flipped_bit_is_damage_and_no_failure(self, work):
        content = work.pair(X, X).pt.read_bytes()
        work.pt.write_bytes(content.replace(X.numpy().tobytes(), (-X).numpy().tobytes()))
        checkpoint = work.only()
        assert (checkpoint.status, "damaged" in checkpoint.message) == ("unreadable", True)

    @pytest.mark.parametrize("stored", ["V2", "u2"])
    def test_npy_of_bits_is_read_as_bf16(self, work, stored):
        bits = X.bfloat16().view(torch.int16).numpy().view(stored)
        np.save(work.dump(X.bfloat16()).goldens / "golden_1_x.npy", bits)
        outcome = work.call()
        assert (outcome.code, "bits" in outcome.words) == (0, True)

    def test_raw_file_of_another_dtype_is_a_mismatch_that_names_it(self, work):
        X.half().numpy().tofile(work.dump(X.bfloat16()).goldens / "golden_1_x.bin")
        checkpoint = work.only()
        assert (checkpoint.status, "fp16" in checkpoint.message) == ("mismatch", True)

    def test_second_golden_of_one_name_is_unused(self, work):
        np.save(work.pair(X, X).goldens / "golden_1_x.npy", -X.numpy())
        assert kinds(work.report()) == ["unused_golden"]

    def test_softmax_that_sums_to_085_passes_with_a_notice(self):
        golden = torch.softmax(randn(64, 16) * 0.3, -1)
        result = compare_tensors((golden * 0.85).bfloat16(), golden.bfloat16())
        assert (result.status, kinds(result)) == ("pass", ["loose_tolerance"])
        assert result.relative_l2 == pytest.approx(0.15, abs=0.01)

    def test_negative_zero_is_a_value_and_no_padding(self, work):
        buffer = torch.zeros(4, 6)
        buffer[:2, :3] = X[:2, :3]
        assert work.dump(buffer, valid=(2, 3)).golden(X[:2, :3]).only().passed
        buffer[3, 5] = -0.0
        assert not work.dump(buffer, valid=(2, 3)).only().passed
