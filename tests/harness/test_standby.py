"""A standby outlasts the builds that hang or crash, and keeps no fork that has nothing to do."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from compare_accuracy.harness.process.workshop import Workshop

# The unrolling that is asked for says what the build does.
STANDBY = """
import os, signal, sys, time
from pathlib import Path
from compare_accuracy.frontends.interface import Build
from compare_accuracy.harness.process import standby
from compare_accuracy.source.lines import Line

class Scripted(Build):
    name, key, place = "kernel", 0, Line("kernel.py", 1)

    def program(self, folder, unrolling="all"):
        if unrolling == "hang":
            time.sleep(600)
        if unrolling == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return {"fork": os.getpid()}

Scripted.__abstractmethods__ = frozenset()
standby._IDLE_SECONDS = float(sys.argv[2])
print(standby.start(Scripted(), Path(sys.argv[1]), os.dup(0), ()), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def workshop(tmp_path, idle_seconds):
    workshop = Workshop(tmp_path, 0)
    command = [sys.executable, "-c", STANDBY, workshop.folder, str(idle_seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield workshop


@pytest.fixture
def idle_seconds():
    return 600


def built(workshop, how="all", seconds=600):
    return workshop.ask("program", {}, seconds, unrolling=how, is_on_host=False).reply()


def test_build_that_hangs_is_stopped_and_the_next_is_made(workshop):
    assert built(workshop, "hang", 1) == {"trouble": "it was stopped after 1 s"}
    assert "program" in built(workshop)


def test_build_that_crashes_is_told_of_and_the_next_is_made(workshop):
    assert signal.strsignal(signal.SIGKILL) in built(workshop, "crash")["trouble"]
    assert "program" in built(workshop)


def test_warm_fork_builds_the_next_edit_too(workshop):
    assert built(workshop)["program"] == built(workshop)["program"]


@pytest.mark.parametrize("idle_seconds", [0.1])
def test_idle_fork_is_ended(workshop):
    first = built(workshop)["program"]["fork"]
    for _ in range(600):
        if not Path(f"/proc/{first}").exists():
            break
        time.sleep(0.1)
    assert not Path(f"/proc/{first}").exists()
    assert built(workshop)["program"]["fork"] != first
