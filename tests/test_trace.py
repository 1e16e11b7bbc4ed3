"""Runs real PyPTO. The first test on a machine waits for its calculator to compile."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import CAN_RUN_PYPTO, ROOT, kinds

from compare_accuracy import compare_run

pytestmark = pytest.mark.skipif(
    not CAN_RUN_PYPTO,
    reason="needs pypto, which is built only for Linux, and cmake and g++",
)
WRONG_DIVISOR = ("True) / WIDTH", "True) / TILE")
CHECK = "torch.testing.assert_close(out.cpu(), expected)"
CALL = "rms_norm(x.npu(), weight.npu(), out)"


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


@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [
        ("rms_norm", "(x.shape[0] + TILE - 1) // TILE", "x.shape[0] // TILE"),
        ("rms_norm", "block / root * weight", "block / root"),
        ("adam_step", "assemble(first, at, m_out)", "assemble(step, at, m_out)"),
        ("cross_entropy", "return pypto.log(mass) + peak", "return pypto.log(mass)"),
        ("cross_entropy", "labels[top : top + TILE, :]", "labels[0:TILE, :]"),
        ("online_softmax", "total * fade + pypto", "total + pypto"),
        ("lora", "[TILE, RANK], [j * TILE", "[TILE, RANK], [i * TILE"),
    ],
)
def test_planted_line_comes_first(kernel, old, new):
    write_test((old, new), kernel=kernel)
    done, report = trace()
    assert (done.returncode, new in report["suspect_ops"][0]["source"]) == (1, True)


def test_dynamic_reshape_that_pypto_does_not_dump_is_followed():
    flat = "x = pypto.reshape(x, [x.shape[0], WIDTH], inplace=True)\n    pypto.set_vec"
    write_test(WRONG_DIVISOR, ("pypto.set_vec", flat))
    assert trace()[1]["suspect_ops"][0]["source"].startswith("mean = ")


def test_golden_that_nothing_compares_is_the_final_value():
    write_test(("block / root * weight", "block / root"), (CHECK, "pass"))
    assert trace()[0].returncode == 1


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
        ([(CALL, "import torch_npu; torch_npu.npu_rms_norm(x)")], "only with an NPU"),
    ],
)
def test_other_endings_are_no_verdict(edits, words):
    write_test(*edits)
    done, report = trace()
    assert (done.returncode, words in report["error"]) == (2, True)


def test_state_that_is_rebound_makes_pypto_raise_and_is_named():
    write_test(("state[:] = state + gained", "state = state + gained"), kernel="linear_attention")
    done, report = trace()
    assert (done.returncode, "test_op.py:31" in report["next_step"][0]) == (2, True)


def test_pytest_can_be_traced():
    write_test(WRONG_DIVISOR)
    done, report = trace("-m", "pytest", "test_op.py", "-k", "rms")
    assert (done.returncode, report["certainty"]) == (1, "proven")


def test_plugin_explains_only_the_failing_test_and_is_idle_when_off():
    Path("test_right.py").write_text(write_test())
    write_test(WRONG_DIVISOR)
    output = python("-m", "pytest", "--trace-kernels").stdout
    assert (output.count("The fault is at test_op.py"), "1 failed, 1 passed" in output) == (1, True)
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
        "from compare_accuracy.recording.pypto_hooks import Pypto\n"
        "Pypto(print, print)\n"
    )
    assert "has moved pypto.frontend.parser.entry" in python("moved.py").stderr


def test_compare_run_in_the_kernels_own_process_fails_what_the_command_fails(tmp_path):
    """PyPTO's verdict is still buffered then."""
    shutil.copy(ROOT / "fixtures/harness.py", tmp_path)
    shutil.copy(ROOT / "fixtures/pypto-0.2.0/fault_after_last_checkpoint/kernel.py", tmp_path)
    program = (
        "import runpy, torch; from compare_accuracy import compare_run;"
        "from compare_accuracy.recording.pypto_hooks import Pypto;"
        "Pypto(print, len)._load_calculator(); runpy.run_path('kernel.py');"
        "print('verdict', compare_run(strict=True).verdict)"
    )
    assert "verdict fail" in python("-c", program).stdout
    report = compare_run(strict=True)
    assert (report.verdict, "unfinished_run" in kinds(report)) == ("fail", False)
