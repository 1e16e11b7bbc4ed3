"""Runs the examples of the README and the docs."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import torch
from support import CAN_RUN_PYPTO, FIXTURES, ROOT, call, randn

from compare_accuracy.cli import commands as cli
from compare_accuracy.tensors.dtypes import DTYPES

PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "SKILL.md"]


def blocks(*languages):
    return [
        pytest.param(code, id=f"{page.name}:{number}")
        for page in PAGES
        for number, (language, code) in enumerate(
            re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
        )
        if language in languages
    ]


@pytest.fixture
def project(work, monkeypatch):
    """A user's folder, whose run passes only if the quantized checkpoint may be off by 1."""
    quantized = (randn(8, 8) * 20).char()
    off_by_one = quantized + randn(8, 8, seed=1).round().clamp(-1, 1).char()
    work.pair(off_by_one, quantized, "1_int8").pair(randn(8, 8), randn(8, 8), "2_out")
    for name in ("device.pt", "want.pt"):
        torch.save(randn(8, 8), work.path / name)
    torch.save(randn(8, 8).double(), work.path / "float64.pt")
    for name in ("before", "after"):
        (work.path / name).symlink_to(FIXTURES / "traced/rms_norm_right")
    test = (ROOT / "benchmarks/kernels/rms_norm.py").read_text()
    (work.path / "test_op.py").write_text(test.replace("test_rms_norm", "test_small"))
    (work.path / "kernel.py").write_text("@pypto.jit\ndef kernel(x, out):\n    out[:] = x\n")
    monkeypatch.chdir(work.path)
    return work


@pytest.mark.parametrize("code", blocks("python"))
def test_python_example_runs(project, code):
    script = project.path / "test_example.py"
    script.write_text(code)
    if "import pypto" in code:  # It needs PyPTO to run, but must at least be a sound kernel.
        assert call("--lint", script)[:2] == (0, "")
    elif "def test_" in code:
        command = [sys.executable, "-m", "pytest", script]
        assert subprocess.run(command, capture_output=True).returncode == 0
        project.golden(-randn(8, 8), "2_out")
        assert b"First failure: 2_out" in subprocess.run(command, capture_output=True).stdout
    else:
        exec(compile(code, script, "exec"), {})


@pytest.mark.parametrize("code", blocks("toml"))
def test_settings_example_takes_effect(project, code):
    assert call().code == 1
    (project.path / "compare-accuracy.toml").write_text(code)
    assert call().code == 0


@pytest.mark.parametrize(
    "line",
    dict.fromkeys(
        line.partition("#")[0].strip()
        for block in blocks("sh", "yaml")
        for line in re.findall(r"^(?: *- (?:run: )?)?(compare-accuracy .*)", block.values[0], re.M)
    ).keys(),
)
def test_command_example_works(project, line):
    (project.path / "compare-accuracy.toml").write_text('[checkpoint."*_int8"]\natol = 1')
    _, *arguments = shlex.split(line.replace("$GITHUB_STEP_SUMMARY", "summary.md"), comments=True)
    if "trace" in arguments and not CAN_RUN_PYPTO:
        pytest.skip("needs pypto, cmake and g++")
    assert call(*arguments).code == 0
    for name in (argument for argument in arguments if "." in argument):
        assert (project.path / name).exists()


@pytest.mark.parametrize("readme", PAGES[:2], ids=lambda page: page.name)
def test_readme_shows_what_its_command_prints(readme, monkeypatch):
    text = readme.read_text("utf-8")
    runs, shown = re.findall(r"-w (fixtures/[\w/.-]+)", text), re.findall(r"```text\n([^`]*)", text)
    monkeypatch.setenv("COLUMNS", "100")
    assert len(runs) == 2
    for number, (run, block) in enumerate(zip(runs, shown, strict=True)):
        outcome = call("-w", shutil.copytree(ROOT / run, f"run{number}"))
        assert outcome.code == 1
        assert [part for part in block.split("...\n") if part not in outcome.out] == []


def test_both_readmes_have_the_same_commands_and_links():
    def facts(page):
        text = page.read_text("utf-8")
        commands = re.findall(r"^(?:compare-accuracy|pytest|python3) [^#\n]*", text, re.M)
        return commands, re.findall(r"\]\((docs/[^)]*)\)", text)

    assert facts(PAGES[0]) == facts(PAGES[1])


def test_every_flag_and_dtype_is_documented():
    parameters = [*cli.command.params, *cli.trace.params, *cli.diff.params, *cli.show.params]
    flags = {flag for parameter in parameters for flag in parameter.opts if "-" in flag}
    assert flags <= set(re.findall(r"-[\w-]+", (ROOT / "docs/command.md").read_text("utf-8")))
    formats = (ROOT / "docs/formats.md").read_text("utf-8")
    assert [name for name in DTYPES if f"`{name}`" not in formats] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
