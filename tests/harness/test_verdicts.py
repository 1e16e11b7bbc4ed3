"""The test's own checks decide the verdict, however it makes them. Runs real PyPTO."""

import json
import os
import select
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import CAN_RUN_PYPTO, ROOT

from compare_accuracy.errors import CompareError
from compare_accuracy.harness.verdict.endings import ended_by

pytestmark = pytest.mark.skipif(
    not CAN_RUN_PYPTO,
    reason="needs pypto, which is built only for Linux, and cmake and g++",
)
STYLES_FILE = ROOT / "tests/support/verdict_styles.py"
TRACE = [sys.executable, "-m", "compare_accuracy", "trace", "--no-trial", "--json", "r.json"]
FAIL_ANYWAY = {"fails_for_another_reason", "reuses_a_name", "fails_in_the_other_half"}
KERNEL = """
import os, sys, pypto, torch

@pypto.frontend.jit
def square(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    out[:] = x * x

x, out = torch.linspace(1, 2, 512).view(16, 32), torch.zeros(16, 32)
square(x, out)
"""

if CAN_RUN_PYPTO:
    from support.verdict_styles import PAIRS, STYLES

    from compare_accuracy.harness.verdict.words import saying_in
else:
    PAIRS = STYLES = {}


def trace(script):
    Path("test_op.py").write_text(KERNEL + script)
    done = subprocess.run([*TRACE, "test_op.py"], capture_output=True, text=True)
    return done, json.loads(Path("r.json").read_text())


def test_asserting_that_two_outputs_differ_fails_neither():
    test = """
@pypto.frontend.jit
def powers(x: pypto.Tensor(), a: pypto.Tensor(), b: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    a[:] = x * x
    b[:] = x * x * x

def test_powers():
    a, b = torch.zeros(16, 32), torch.zeros(16, 32)
    powers(x, a, b)
    assert not torch.equal(a, b)
    torch.testing.assert_close(a, x * x)
"""
    Path("test_op.py").write_text(KERNEL + test)
    done = subprocess.run([*TRACE, "-m", "pytest", "test_op.py"], capture_output=True)
    assert done.returncode == 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In which all the styles were traced, by a pytest that loads no plugin by itself."""
    folder = tmp_path_factory.mktemp("styles")
    shutil.copy(STYLES_FILE, folder / "test_styles.py")
    settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TILE_FWK_OUTPUT_DIR": str(folder / "out")}
    command = [*TRACE, "-m", "pytest", "-q", "--tb=no", "--junitxml=own.xml"]
    subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def rows(folder):
    """By the name of the test that made the call."""
    calls, found = json.loads((folder / "calls.json").read_text()), {}
    for row in json.loads((folder / "r.json").read_text())["outputs"]:
        name, number = row["name"].split("#")
        found.setdefault(calls[int(number) - 1], []).append((name, row["status"]))
    return found


@pytest.mark.parametrize("kernel", ["right", "wrong"])
@pytest.mark.parametrize("style", STYLES)
def test_style_gets_its_own_verdict(rows, style, kernel):
    statuses = {status for _, status in rows[f"test_style[{style}-{kernel}]"]}
    worst = next(status for status in ("fail", "missing", "pass") if status in statuses)
    assert worst == STYLES[style][1 if kernel == "right" else 2]


@pytest.mark.parametrize("style", PAIRS)
def test_only_the_wrong_one_of_several_calls_fails(folder, style):
    outputs = json.loads((folder / "r.json").read_text())["outputs"]
    calls = json.loads((folder / "calls.json").read_text())
    (failed,) = [
        row
        for row in outputs
        if row["status"] == "fail"
        and calls[int(row["name"].split("#")[1]) - 1] == f"test_pair[{style}]"
    ]
    assert 1e-4 < failed["max_abs_diff"] < 1e-3  # As far off as the wrong kernel is.


def test_tests_end_as_they_do_without_us(folder):
    cases = ElementTree.parse(folder / "own.xml").iter("testcase")
    failed = {case.get("name") for case in cases if case.find("failure") is not None}
    assert {s for s in STYLES if f"test_style[{s}-right]" in failed} == FAIL_ANYWAY
    assert "test_style[asserts-wrong]" in failed
    assert "test_style[logs-wrong]" not in failed


def test_expected_failure_is_left_out(rows):
    assert "test_expected_failure" not in rows


def test_output_that_is_never_written_fails(rows):
    assert ("forgotten", "fail") in rows["test_forgotten_output"]
    assert ("out", "missing") in rows["test_forgotten_output"]


def test_check_after_the_first_failure_is_seen_and_nothing_else_is_done(rows, folder):
    assert rows["test_check_after_the_first_failure"] == [("out", "pass"), ("forgotten", "fail")]
    assert not (folder / "not_reached").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[91mFAILED\x1b[0m", (False, True)),
        ("[PRECISION_FAIL]", (False, True)),
        ("FAILED: 0.41", (False, True)),
        ("case 0 FAILED", (False, True)),
        ("1 PASSED, 2 FAILED", (False, True)),
        ("2 PASSED, 0 FAILED", (True, True)),
        ("PASSED: 2 FAILED: 0", (True, True)),
        ("PASS=2 FAIL=0 TOTAL=2", (True, True)),
        ("PASS=1 FAIL=1 TOTAL=2", (False, True)),
        ("✗ too far", (False, False)),
        ("精度不通过", (False, False)),
        ("精度通过", (True, False)),
        ("name  PASS/FAIL", None),
        ("XFAIL", None),
        ("max error 0.1", None),
    ],
)
def test_words(text, expected):
    saying = saying_in(text)
    assert (saying and (saying.is_pass, saying.is_plain)) == expected


def test_our_error_is_shown_though_pypto_raises_another_for_it():
    wrapper = TypeError("missing 1 required positional argument")
    wrapper.__context__ = CompareError("GATHER cannot be computed.")
    assert ended_by(wrapper).ending[:2] == ("error", "GATHER cannot be computed.")


def test_statistics_that_a_batch_norm_updates_are_updated_once():
    done, report = trace("""
mean, variance = torch.zeros(32), torch.ones(32)
normed = torch.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.5)
torch.testing.assert_close(out, (normed * (x.var(0, False) + 1e-5).sqrt() + x.mean(0)) ** 2)
torch.testing.assert_close(mean, x.mean(0) / 2)
""")
    assert (done.returncode, report["verdict"]) == (0, "pass")


def test_word_does_not_fail_a_run_whose_checks_passed():
    done, _ = trace("assert torch.allclose(out, x * x * 1.05, atol=1)\nprint('timing FAILED')")
    assert done.returncode == 0


def test_printed_failure_with_no_check_in_sight_fails_and_blames_no_line():
    done, report = trace("sys.stdout.write('timing FAILED\\n')")
    assert (done.returncode, report["suspect_ops"]) == (1, [])
    assert 'printed "timing FAILED"' in done.stdout


def test_output_that_differs_from_its_likely_golden_is_no_pass():
    done, report = trace(
        "assert torch.allclose(out, x * x)\n"
        "square(x + 1, second := torch.zeros(16, 32))\n"
        "torch.save([second, (x + 1).square() * 1.1], 'for_another_program.pt')"
    )
    assert (done.returncode, "no check of out#2" in report["error"]) == (2, True)


@pytest.mark.parametrize(("scale", "code"), [(1, 0), (2, 1)])
def test_script_that_forks_and_exits_at_once(scale, code):
    done, report = trace(
        "if not os.fork():\n    sys.exit(3)\n"
        "assert os.waitstatus_to_exitcode(os.wait()[1]) == 3\n"
        f"os._exit(0 if torch.allclose(out, x * x * {scale}) else 1)"
    )
    assert (done.returncode, report["error"], bool(report["suspect_ops"])) == (
        code,
        None,
        code == 1,
    )


@pytest.mark.parametrize(
    ("script", "is_said"),
    [("pypto.set_options(runtime_options={'of_tomorrow': 1})", True), ("[][0]", False)],
)
def test_other_release_is_named_only_for_an_error_of_pyptos(script, is_said):
    done, report = trace(script)
    assert (done.returncode, "another release" in report["error"]) == (2, is_said)


def test_script_that_holds_pythons_lock_dies_with_us():
    Path("test_op.py").write_text(
        "import ctypes; print('started', flush=True); ctypes.PyDLL(None).sleep(120)"
    )
    with subprocess.Popen([*TRACE, "test_op.py"], stdout=subprocess.PIPE, bufsize=0) as ours:
        assert ours.stdout.readline() == b"started\n"
        ours.kill()
        # The pipe ends when the last process that holds it does.
        assert select.select([ours.stdout], [], [], 60)[0]
        assert ours.stdout.read() == b""


def test_recording_that_cannot_be_written_is_no_verdict():
    done, report = trace(
        "import resource\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))\n"
        "assert torch.allclose(out.repeat(512, 1), (x * x).repeat(512, 1))"
    )
    assert done.returncode == 2
    assert "cannot be written" in report["error"]
