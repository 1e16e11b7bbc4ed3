"""After `trace`, the user's files are as one plain run of the test leaves them."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import CAN_RUN_PYPTO, ROOT
from support.recorder import edited

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")
MACHINES = ["as it is", "unprivileged", "no namespaces"]
RIGHT = """\
import pypto
import torch

WIDTH, TILE = 32, 16


@pypto.frontend.jit
def centre(x: pypto.Tensor(), out: pypto.Tensor(), peak: pypto.Tensor()):
    pypto.set_vec_tile_shapes(TILE, WIDTH)
    out[:] = x - pypto.sum(x, -1, True) / WIDTH
    peak[:] = pypto.amax(x, -1, True)


def check(rows=16):
    x = torch.randn(rows, WIDTH, generator=torch.Generator().manual_seed(0))
    out, peak = torch.zeros(rows, WIDTH), torch.zeros(rows, 1)
    centre(x, out, peak)
    torch.testing.assert_close(out, x - x.mean(-1, keepdim=True))
    torch.testing.assert_close(peak, x.amax(-1, keepdim=True))
    return out


"""
WRONG = edited(RIGHT, ("True) / WIDTH", "True) / TILE"))
VANDAL = """
import os, shutil, socket, subprocess, sys
import numpy as np

elsewhere, port = sys.argv[1], int(sys.argv[2])
log, mapped = open("log.txt", "a", 1), np.memmap("mapped.bin", "u1", "r+")
log.write("ran\\n")
out = check()
for harm in (
    lambda: torch.save(out, "baseline.pt"),
    lambda: log.write("passed\\n"),
    lambda: os.chmod(f"{elsewhere}/dump.txt", 0o600),
    lambda: os.utime(f"{elsewhere}/dump.txt", (0, 0)),
    lambda: os.truncate(f"{elsewhere}/dump.txt", 1),
    lambda: subprocess.run(f"echo > {elsewhere}/dump.txt; touch {elsewhere}/new", shell=True),
    lambda: shutil.rmtree(elsewhere),
    lambda: socket.create_connection(("127.0.0.1", port)),
    lambda: mapped.fill(1),
):
    try:
        harm()
    except OSError:
        pass
"""


def confined(machine, *arguments, **options):
    command = [
        sys.executable,
        ROOT / "tests/support/confine.py",
        machine,
        sys.executable,
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def trace(*arguments, machine="as it is", **options):
    done = confined(
        machine, "-m", "compare_accuracy", "trace", "--json", "-", *arguments, **options
    )
    return json.loads(done.stdout)


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name).absolute()


def states(*files):
    return [(f.read_bytes(), f.stat().st_mode, f.stat().st_mtime_ns) for f in files]


@pytest.mark.parametrize("machine", MACHINES)
def test_neither_the_fork_nor_the_trial_changes_anything(machine):
    dump = write("elsewhere/dump.txt", "evidence")
    files = [dump, write("op/baseline.pt", "good"), write("op/mapped.bin", "zeros")]
    write("op/t.py", WRONG + VANDAL)
    before = states(*files)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        report = trace("t.py", str(dump.parent), port, machine=machine, cwd="op")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert report["certainty"] == "proven"
    assert [row["status"] for row in report["outputs"]] == ["fail", "pass"]  # The fork has run.
    assert states(*files) == before
    assert (Path("op/log.txt").read_text(), os.listdir("elsewhere")) == ("ran\n", ["dump.txt"])


@pytest.mark.parametrize("machine", MACHINES)
def test_trial_may_write_as_a_test_does_and_the_failing_runs_results_stay(machine):
    write(
        "test_t.py",
        f"{WRONG}def test_it(tmp_path):\n"
        "    import multiprocessing, os, shutil\n"
        "    shutil.rmtree('output', True), shutil.rmtree('data', True), os.mkdir('data')\n"
        "    torch.save(torch.zeros(2 << 20), os.path.dirname(__file__) + '/data/large.pt')\n"
        "    torch.save(1, tmp_path / 'small.pt'), multiprocessing.Lock()\n"
        "    check()\n",
    )
    report = trace("-m", "pytest", "--junitxml=junit.xml", machine=machine)
    assert report["certainty"] == "proven"
    assert 'failures="1"' in Path("junit.xml").read_text()
    assert "test_it" in Path(".pytest_cache/v/cache/lastfailed").read_text()


def test_without_namespaces_a_trial_may_write_anywhere_in_its_project():
    write("pyproject.toml", ""), write("results/out.pt", "")
    write("tests/t.py", f"{WRONG}torch.save(1, '../results/out.pt')\ncheck()\n")
    assert trace("t.py", machine="no namespaces", cwd="tests")["certainty"] == "proven"


def test_without_a_sandbox_the_test_runs_once_and_the_answer_says_so():
    write("t.py", f"{WRONG}print(file=open('runs', 'a'))\ncheck()\nopen('passed', 'w')")
    report = trace("t.py", machine="no sandbox")
    assert (report["suspect_ops"][0]["line"], report["patch"]) == (10, None)
    assert "was not run again" in report["notes"][-1]
    assert (Path("runs").read_text(), Path("passed").exists()) == ("\n", False)


def test_plugin_runs_a_failing_test_again_only_in_the_sandbox():
    write("test_t.py", f"{WRONG}def test_it():\n    print(file=open('runs', 'a'))\n    check()\n")
    printed = confined("as it is", "-m", "pytest", "--trace-kernels").stdout
    assert Path("runs").read_text() == "\n"
    assert Path(re.search(r"git apply (\S+)", printed)[1]).is_file()


def test_trial_that_cannot_come_to_the_kernel_says_why():
    write("t.py", f"{WRONG}import os\nos.mkdir('results')\ncheck()\n")
    report = trace("t.py")
    assert (report["certainty"], "FileExistsError" in report["next_step"][0]) == ("likely", True)


def test_recording_has_no_value_of_a_variable():
    config = "import os\nCONFIG = {'tile': 16, 'token': os.environ['TOKEN']}\n"
    ending = "try:\n    check()\nexcept AssertionError:\n    pass\nraise KeyError(CONFIG)\n"
    write("t.py", config + edited(WRONG, ("shapes(TILE,", "shapes(CONFIG['tile'],")) + ending)
    report = trace("t.py", env=os.environ | {"TOKEN": "made-up"})
    assert "/ TILE" in report["suspect_ops"][0]["source"]
    assert not [f for f in Path().rglob("*") if f.is_file() and b"made-up" in f.read_bytes()]


def test_pool_may_start_after_a_call_and_saved_values_are_plain():
    write(
        "t.py",
        f"{RIGHT}import multiprocessing\nout = check()\n"
        "with multiprocessing.Pool(1) as pool:\n    pool.map(check, [32])\n"
        "torch.save([out.max().item(), out.tolist()], 'figures.pt')\n",
    )
    assert trace("t.py")["verdict"] == "pass"
    assert list(map(type, torch.load("figures.pt"))) == [float, list]


@pytest.mark.parametrize(
    ("file", "change", "encoding"),
    [
        ("my src/op.py", ("", ""), "utf-8"),
        ("tests/my lib/op.py", ("32, 16\n", "32, 16\n\f\n"), "utf-8"),
        ("tests/op.py", ("WIDTH)\n", "WIDTH)\r\n"), "utf-8"),
        ("tests/op.py", ("/ TILE\n", "/ TILE  # 按行求均值\n"), "gbk"),
        ("venv/lib/site-packages/op/__init__.py", ("", ""), "utf-8"),
    ],
)
def test_printed_command_changes_the_faulty_word_and_no_other_byte(file, change, encoding):
    source = write(file, f"# coding: {encoding}\n{edited(WRONG, change)}", encoding)
    folder = source.parents[source.name == "__init__.py"]
    write("tests/t.py", f"import sys\nsys.path.append({str(folder)!r})\nimport op\nop.check()\n")
    subprocess.run(["git", "init", "-q"], check=True)
    wanted = source.read_bytes().replace(b"/ TILE", b"/ WIDTH")
    command = trace("t.py", cwd="tests")["next_step"][-1].removeprefix("Apply it with: ")
    subprocess.run(command, shell=True, cwd="tests", check=True, capture_output=True)
    assert source.read_bytes() == wanted


def test_control_characters_in_the_source_reach_no_report():
    write("t.py", edited(WRONG, ("/ TILE", "/ TILE  # \x1b[31m\u202e")) + "check()\n")
    trace("--markdown", "r.md", "--html", "r.html", "--junit", "r.xml", "t.py")
    for text in (Path(name).read_text() for name in ("r.md", "r.html", "r.xml")):
        assert "/ WIDTH" in text
        assert not {"\x1b", "\u202e"} & set(text)


@pytest.mark.parametrize("flags", [["-n", "2"], ["--forked"]])
def test_workers_of_pytest_are_turned_off(flags):
    write("test_t.py", f"{WRONG}def test_it():\n    check()\n")
    report = trace("-m", "pytest", *flags)
    assert (report["certainty"], "in one process" in report["notes"][-1]) == ("proven", True)


WIDTHS = """
import pypto
import pytest
import torch

TILE, HEAD = 16, 32


def mean(x):
    width = x.shape[1]

    @pypto.frontend.jit
    def row_mean(x: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(TILE, width)
        out[:] = pypto.sum(x, -1, True) / TILE

    row_mean(x, out := torch.zeros(TILE, 1))
    return out


@pytest.mark.parametrize("columns", [32, 64])
def test_mean(columns):
    x = torch.randn(TILE, columns, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(mean(x), x.mean(-1, keepdim=True))
"""


def test_patch_suits_every_case():
    write("test_t.py", WIDTHS)
    report = trace("-m", "pytest")
    assert (report["certainty"], "True) / width" in report["patch"]) == ("proven", True)


def test_edit_that_suits_one_case_of_several_is_no_patch():
    write(
        "test_t.py",
        edited(WIDTHS, ("mean(-1, keepdim=True)", "sum(-1, True) / (2 * columns - 32)")),
    )
    report = trace("-m", "pytest")
    assert (report["certainty"], report["patch"]) == ("possible", None)


def test_case_that_fails_for_another_fault_is_named_and_nothing_is_proven():
    write("test_t.py", f"{WIDTHS}\ndef test_other():\n    assert HEAD == 64\n")
    report = trace("-m", "pytest")
    assert (report["certainty"], "True) / width" in report["patch"]) == ("likely", True)
    assert "another fault: test_t.py::test_other" in report["next_step"][0]
    assert "the test passes" not in report["conclusion"]
