"""Runs real PyPTO. Tests that need its interpreter wait for that to compile, once."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import CAN_RUN_PYPTO, ROOT, kinds

from compare_accuracy import compare_files, compare_run

pytestmark = pytest.mark.skipif(
    not CAN_RUN_PYPTO,
    reason="needs pypto, which is built only for Linux, and cmake and g++",
)
WRONG_DIVISOR = ("True) / WIDTH", "True) / TILE")
CHECK = "torch.testing.assert_close(out.cpu(), expected)"
CALL = "rms_norm(x.npu(), weight.npu(), out)"
BLOCKS = """
import pypto, pytest, torch

def block(name, x):
    out = torch.zeros_like(x)
    given, result = map(pypto.from_torch, (x, out))
    with pypto.function(name, given, result):
        for _ in pypto.loop(1):
            pypto.set_vec_tile_shapes(2, 8)
            result[:] = given * 2.0
    return out, (given, result)
"""


def write_test(*edits, kernel="rms_norm"):
    source = (ROOT / f"benchmarks/kernels/{kernel}.py").read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new, 1)
    Path("test_op.py").write_text(source)
    return source


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def trace(*target):
    done = python("-m", "compare_accuracy", "trace", "--json", "r.json", *target or ["test_op.py"])
    return done, json.loads(Path("r.json").read_text())


def test_correct_test_for_a_device_passes_with_its_own_values_and_output():
    write_test((CHECK, f"{CHECK}; print('drawn', torch.rand(1).item(), expected.sum().item())"))
    done, report = trace()
    assert (done.returncode, report["suspect_ops"]) == (0, [])
    assert "No device was used" in done.stdout
    alone = (
        "import torch; torch.manual_seed(0); x, w = torch.randn(40, 32), torch.rand(1, 32) + 0.5;"
        "y = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w;"
        "print('drawn', torch.rand(1).item(), y.sum().item())"
    )
    assert python("-c", alone).stdout in done.stdout + done.stderr


def test_patch_is_tried_and_is_in_every_report_and_git_applies_it():
    source = write_test(WRONG_DIVISOR)
    flags = ["--patch", "p.diff", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml"]
    done, report = trace(*flags, "test_op.py")
    assert (done.returncode, report["certainty"], report["blame"]) == (1, "proven", "kernel")
    assert Path("test_op.py").read_text() == source
    for text in (done.stdout, *(Path(name).read_text() for name in flags[1::2])):
        assert "mean = pypto.sum(square, -1, True) / WIDTH" in text
    assert compare_run().patch == report["patch"] == Path("p.diff").read_text()
    assert len(list(Path("output").iterdir())) == 1

    subprocess.run(re.search(r"git apply \S+", done.stdout)[0].split(), check=True)
    assert Path("test_op.py").read_text() == write_test()


def test_trial_that_began_with_another_edit_does_not_decide():
    from compare_accuracy.commands.trace.trials import Trials
    from compare_accuracy.compare.settings import Settings
    from compare_accuracy.harness.process import launcher
    from compare_accuracy.repair.trial import TrialOutcome

    right, wrong, file = write_test(), write_test(WRONG_DIVISOR), str(Path("test_op.py").resolve())
    with (
        launcher.recorded(test := launcher.Test(["test_op.py"], compiles=False)) as recording,
        Trials(test._replace(has_run_at=0), recording, Settings(), 600) as trials,
    ):
        trial = trials.of(0)
        trial.begin({file: right})
        assert trial.run({file: f"{wrong}\n"}).outcome is TrialOutcome.FAILED
        trial.begin({file: right})
        assert trial.run({file: right}).outcome is TrialOutcome.PASSED


def test_patch_keeps_the_line_ends_of_a_kernel_in_another_file():
    right = write_test()
    kernel, test = write_test(WRONG_DIVISOR).split("def test_")
    Path("kernels").mkdir()
    Path("kernels/norm.py").write_bytes(kernel.replace("\n", "\r\n").encode("utf-8-sig"))
    Path("test_op.py").write_text(f"from kernels.norm import *\ndef test_{test}")
    trace("--patch", "p.diff", "test_op.py")
    subprocess.run(["git", "apply", "p.diff"], check=True)
    wanted = right.split("def test_")[0].replace("\n", "\r\n").encode("utf-8-sig")
    assert Path("kernels/norm.py").read_bytes() == wanted


IS_EDITED = "inspect.getsource(sys.modules[__name__]) != open('pinned.txt').read()"


def trace_pinned(*edits):
    """The test can tell whether its source has been edited."""
    imports = ("import torch", "import inspect, pytest, sys, torch")
    Path("pinned.txt").write_text(write_test(WRONG_DIVISOR, imports, *edits))
    done, report = trace("--search", "15", "-m", "pytest", "test_op.py")
    assert (done.returncode, report["certainty"], report["patch"]) == (1, "possible", None)
    return report


def test_edit_that_breaks_another_test_is_not_proven():
    other = f"def test_pinned():\n    assert not {IS_EDITED}\n\n\nif __name__"
    report = trace_pinned(("if __name__", other))
    assert "test_pinned raised AssertionError" in report["next_step"][0]


def test_edit_with_which_the_test_is_skipped_is_not_proven():
    report = trace_pinned((CALL, f"if {IS_EDITED}: pytest.skip()\n    {CALL}"))
    assert "the test is skipped" in report["next_step"][0]


def test_without_a_trial_the_test_runs_once():
    write_test(WRONG_DIVISOR, (CALL, f"print(file=open('runs', 'a')); {CALL}"))
    _, report = trace("--no-trial", "test_op.py")
    assert (report["certainty"], report["patch"], Path("runs").read_text()) == (
        "likely",
        None,
        "\n",
    )


def test_interpreter_gives_the_same_patch():
    write_test(WRONG_DIVISOR)
    done, report = trace("--engine", "pypto", "test_op.py")
    assert ("on PyPTO's interpreter" in done.stdout, "/ WIDTH" in report["patch"]) == (True, True)


def test_two_traced_runs_part_at_the_edited_line():
    for folder, edits in {"before": [], "after": [("mean + 1e-6", "mean + 1e-2")]}.items():
        write_test(*edits)
        trace("--no-trial", "test_op.py")
        Path(folder).mkdir()
        shutil.move("output", folder)
    assert compare_files("after", "before").suspect_ops[0].source.startswith("root = ")
    assert compare_files("before", "before").passed


def test_dynamic_reshape_that_pypto_does_not_dump_is_followed():
    flat = "x = pypto.reshape(x, [x.shape[0], WIDTH], inplace=True)\n    pypto.set_vec"
    write_test(WRONG_DIVISOR, ("pypto.set_vec", flat))
    assert trace()[1]["suspect_ops"][0]["source"].startswith("mean = ")


def test_golden_that_is_only_guessed_fails_nothing():
    write_test(("block / root * weight", "block / root"), (CHECK, "pass"))
    done, report = trace()
    assert (done.returncode, report["suspect_ops"]) == (2, [])


def test_tolerance_of_one_output_is_not_taken_for_anothers_golden():
    check = "assert ((out - expected).abs() < 1e-4 + 1e-4 * expected.abs()).all()"
    edits = [
        ("- step * RATE", "+ step * RATE"),
        ("torch.testing.assert_close(out, expected)", check),
    ]
    write_test(*edits, kernel="adam_step")
    assert [row["name"] for row in trace()[1]["outputs"] if row["status"] == "fail"] == ["p_out"]


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ([(CALL, "return")], "called no kernel"),
        ([(CHECK, "raise KeyError('mine')")], "KeyError"),
        ([(CHECK, "import os; os.kill(os.getpid(), 11)")], "Segmentation fault"),
        ([(CHECK, "pass"), ("expected = x *", "# "), ("variance =", "# ")], "no golden"),
        ([(CALL, "import torch_npu; torch_npu.npu_nms_v4(x)")], "npu_nms_v4"),
    ],
)
def test_other_endings_are_no_verdict(edits, words):
    write_test(*edits)
    done, report = trace()
    assert (done.returncode, words in report["error"]) == (2, True)


def test_state_that_is_rebound_gets_its_patch_and_makes_the_interpreter_raise():
    write_test(("state[:] = state + gained", "state = state + gained"), kernel="linear_attention")
    assert "+        state[:] = state + gained" in trace()[1]["patch"]
    done, report = trace("--engine", "pypto", "test_op.py")
    assert (done.returncode, "test_op.py:31" in report["next_step"][0]) == (2, True)


def test_pytest_can_be_traced():
    write_test(WRONG_DIVISOR)
    done, report = trace("-m", "pytest", "test_op.py", "-k", "rms")
    assert (done.returncode, report["certainty"]) == (1, "proven")


@pytest.mark.parametrize(
    ("body", "flags", "words"),
    [
        ("pass", ["-k", "other"], r"pytest selected no test.* --chip"),
        ("pytest.skip()", [], r"Every test was skipped"),
        ("block('unused', torch.ones(2, 8))", [], r"The test builds unused but runs no kernel"),
    ],
)
def test_suite_that_runs_no_kernel_says_why(body, flags, words):
    Path("test_op.py").write_text(f"{BLOCKS}def test_it():\n    {body}\n")
    done, report = trace("-m", "pytest", "test_op.py", *flags)
    assert (done.returncode, bool(re.match(words, report["error"]))) == (2, True)


def test_block_does_not_meet_those_of_an_earlier_test():
    test = """
def test_{0}():
    x = torch.randn(2, 8)
    out, tensors = block("{0}", x)
    pypto.runtime._device_run_once_data_from_host(*tensors)
    torch.testing.assert_close(out, x * 2)
"""
    Path("test_op.py").write_text(BLOCKS + test.format("first") + test.format("second"))
    assert trace("-m", "pytest", "test_op.py")[0].returncode == 0


def test_plugin_explains_only_the_failing_test_and_is_idle_when_off():
    Path("test_right.py").write_text(write_test())
    write_test(WRONG_DIVISOR)
    output = python("-m", "pytest", "--trace-kernels").stdout
    assert (output.count("With this patch, the test passes"), "1 failed, 1 passed" in output) == (
        1,
        True,
    )
    assert len(list(Path("output").iterdir())) == 1

    Path("test_off.py").write_text("import sys\ndef test():\n  assert 'torch' not in sys.modules")
    assert python("-m", "pytest", "test_off.py").returncode == 0


def test_device_that_differs_from_the_interpreter_is_blamed():
    """With a stand-in for the device, which writes ones."""
    Path("torch_npu.py").write_text(
        "import types, pypto\n"
        "from pypto.frontend.parser import entry\n"
        "npu = types.SimpleNamespace(is_available=lambda: True)\n"
        "entry._current_stream = lambda: 0\n"
        "pypto.pypto_impl.LaunchKernelTorch = lambda _, __, tensors, ___: tensors[-1].fill_(1)\n"
    )
    on_device = (
        "rms_norm._runtime_options['run_mode'] = pypto.RunMode.NPU; rms_norm(x, weight, out)"
    )
    write_test((', device="npu:0"', ""), (CALL, on_device))
    done, report = trace()
    assert (done.returncode, report["suspect_ops"]) == (1, [])
    assert "in a compiler pass or on the device" in report["next_step"][0]


def test_release_that_moved_a_private_name_is_named():
    Path("moved.py").write_text(
        "import pypto.frontend.parser.entry as entry\n"
        "del entry.JitCallableWrapper._run_with_cpu\n"
        "from compare_accuracy import frontends\n"
        "from compare_accuracy.frontends.interface import Host\n"
        "print(frontends.install(Host(print, print, print, False))[0].notes())\n"
    )
    assert "has moved pypto.frontend.parser.entry" in python("moved.py").stdout


def test_compare_run_in_the_kernels_own_process_fails_what_the_command_fails(tmp_path):
    """PyPTO's verdict is still buffered then."""
    shutil.copy(ROOT / "fixtures/harness.py", tmp_path)
    shutil.copy(ROOT / "fixtures/pypto-0.2.0/fault_after_last_checkpoint/kernel.py", tmp_path)
    program = (
        "import runpy, torch; from compare_accuracy import compare_run;"
        "from compare_accuracy.frontends.pypto.calculator import load_calculator;"
        "load_calculator(); runpy.run_path('kernel.py');"
        "print('verdict', compare_run(strict=True).verdict)"
    )
    assert "verdict fail" in python("-c", program).stdout
    report = compare_run(strict=True)
    assert (report.verdict, "unfinished_run" in kinds(report)) == ("fail", False)


def test_8_bit_floats_that_are_checked_as_bytes_are_compared_as_bytes():
    Path("test_op.py").write_text("""
import pypto, torch

@pypto.frontend.jit
def copy(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    pypto.assemble(x, [0, 0], out)

x, out = (values.to(torch.float8_e4m3fn) for values in (torch.randn(16, 32), torch.zeros(16, 32)))
copy(x, out)
assert torch.equal(out.view(torch.uint8), x.clone().view(torch.uint8))
""")
    done, _ = trace("--no-compile", "test_op.py")
    assert (done.returncode, "tolerated_output" in done.stdout) == (0, False)
