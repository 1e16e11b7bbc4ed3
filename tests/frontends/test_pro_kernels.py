"""Kernels of pypto_pro, from the recordings in fixtures/pypto_pro. Only the last tests need it."""

import itertools
import re
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, call

from compare_accuracy import frontends
from compare_accuracy.errors import CompareError
from compare_accuracy.explain.case import Case
from compare_accuracy.explain.lines.leads import leads_of
from compare_accuracy.explain.ordering import Simulated
from compare_accuracy.explain.runner import Runner
from compare_accuracy.explain.targets import target_of
from compare_accuracy.ir.numbers import decoded
from compare_accuracy.reference.recording import Recording
from compare_accuracy.repair.edits import edited_texts
from compare_accuracy.repair.simulated.search import proposals

SCRIPTS = FIXTURES / "pypto_pro"
needs_the_language = pytest.mark.skipif(not find_spec("pypto_pro"), reason="needs pypto_pro")


def unpacked(name):
    with zipfile.ZipFile(SCRIPTS / "runs.zip") as runs:
        runs.extractall(members=[n for n in runs.namelist() if n.startswith(f"{name}/")])
    return Path(name)


def recording_of(name):
    (folder,) = unpacked(name).glob("output/*/recording")
    return Recording(folder)


@pytest.mark.parametrize("name", ["squares", "layer", "assorted"])
def test_correct_kernel_gives_what_torch_gives_and_no_alarm(name):
    recording = recording_of(name)
    assert {check.output.call for check in recording.checks} == set(range(len(recording.calls)))
    for check in recording.checks:
        runner, target = (
            Runner(recording, check.output.call),
            target_of(recording, check, is_failing=False),
        )
        outcome = runner.simulator.run(runner.passed)
        values = decoded(
            outcome.outputs[check.output.place].view(target.dtype.stored), target.dtype
        )
        np.testing.assert_allclose(
            target.compared(values), target.compared(target.golden), 1e-5, 1e-5
        )
        assert (outcome.faults, outcome.unawaited) == ([], [])
        assert not target.compared(outcome.undefined.get(check.output.place, values > np.inf)).any()
    assert "no pipes or cores race" in call("-w", name).words


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (
            "no_wait",
            r"passes here, but the kernel has a race: MTE2 of vector core 0 writes given at "
            r"squares.py:27 \(top=0\), and V of vector core 0 reads given at squares.py:29",
        ),
        ("one_place", r"vector core 0 writes out at squares.py:34 .*vector core 1 writes out at"),
        (
            "no_wait_for_cube",
            r"FIX of cube core 0 writes products\[0\] .*V of vector core \d reads",
        ),
        (
            "other_event",
            r"hang: MTE3 of vector core 0 waits for ever at squares.py:33 .*event 3 from V",
        ),
        ("no_final", r"hang: FIX of cube core 0 waits for ever .* a matmul with the phase Final"),
        ("no_tail", r"load at squares.py:27 \(top=16\).* 16:20 of axis 0 of x, whose length is 18"),
        (
            "unwritten",
            r"memory that nothing wrote: V of vector core 0 reads square at squares.py:30",
        ),
        (
            "overlap",
            r"square \(bytes 0x40:0xc0, from squares.py:17\) overlaps given \(bytes 0x0:0x80",
        ),
        ("other_op", r"out differs from the reference.*likeliest line is squares.py:3[01]"),
    ],
)
def test_fault_is_told_with_its_lines(name, said):
    outcome = call("-w", unpacked(name))
    assert outcome.code == 1
    assert re.search(said, outcome.words)


def edited(name, most):
    recording = recording_of(name)
    number = len(recording.calls) - 1
    checks = [check for check in recording.checks if check.output.call == number]
    case = Case(recording, number, checks, [c for c in checks if c.verdict == "rejected"])
    found = Simulated(case, case.bench.runners[-1].simulator)
    with np.errstate(all="ignore"):
        edits = list(itertools.islice(proposals(found, found.leads() or leads_of(case)[0]), most))
    return [text for edit in edits for text in edited_texts(case.source, edit).values()]


@pytest.mark.parametrize(
    ("name", "script", "most"),
    [
        ("no_wait", "squares", 1),
        ("other_event", "squares", 2),
        ("no_tail", "squares", 10),
        ("one_place", "squares", 20),
        ("other_op", "squares", 20),
        ("no_wait_for_cube", "layer", 2),
        ("no_mutex", "layer", 1),
        ("no_final", "assorted", 5),
    ],
)
def test_an_early_edit_undoes_the_fault(name, script, most):
    assert (SCRIPTS / f"{script}.py").read_text() in edited(name, most)


def test_missing_order_gets_a_flag_of_its_own_between_just_the_two_pipes():
    right = (SCRIPTS / "squares.py").read_text().replace("event_id=2", "event_id=7")
    assert right in edited("no_flag", 20)


def test_show_prints_a_tile_beside_the_reference():
    recording = recording_of("squares")
    x = recording.stored(recording.calls[0].arguments[0].before)
    outcome = call("show", "-w", "squares", "square", "--at", "top=12")
    assert "core=1, top=12" in outcome.words
    assert f"{x[12, 0] ** 2:.5g}" in outcome.words
    assert "x * x" in outcome.words
    assert call("show", "-w", "squares", "square", "--at", "row=1").code == 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"op": "block.unheard_of"}, "the op block.unheard_of, at squares.py:34"),
        ({"options": {"novel": 1}}, "the option novel of block.store, at squares.py:34"),
    ],
)
def test_what_we_lack_is_refused_by_name(change, said):
    recording = recording_of("squares")
    program = recording.program(recording.calls[0])
    (loop,) = (s for s in program["sides"]["vector"]["body"] if s[0] == "for")
    loop[3][-1][1] |= change
    with pytest.raises(CompareError, match=said):
        frontends.simulator(program)


@needs_the_language
def test_trace_patches_a_missing_wait():
    right = (SCRIPTS / "squares.py").read_text()
    Path("op.py").write_text(re.sub(r".*sync_dst\(set_pipe=MTE2.*\n", "", right))
    assert call("trace", "--patch", "fix.patch", "op.py").code == 1
    subprocess.run(["git", "apply", "fix.patch"], check=True)
    assert Path("op.py").read_text() == right


@needs_the_language
def test_pytest_fails_a_test_whose_kernel_races():
    kernel, _, test = (SCRIPTS / "squares.py").read_text().partition("torch.manual_seed(0)")
    test = "def test_squares():" + test.replace("\n", "\n    ")
    Path("test_right.py").write_text(kernel + test)
    Path("test_racing.py").write_text(re.sub(r".*sync_dst\(set_pipe=MTE2.*\n", "", kernel) + test)
    run = subprocess.run([sys.executable, "-m", "pytest", "--trace-kernels"], capture_output=True)
    assert re.search(rb"(?s)has\s+a\s+race.*test_racing.py.*1 failed, 1 passed", run.stdout)
