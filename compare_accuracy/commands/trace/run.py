"""Runs a test under trace, and again with each patch that is to be tried."""

import os
import time
from contextlib import suppress
from importlib import import_module

from ...compare.settings import Settings
from ...harness.process.launcher import Test, recorded
from ...report import Report
from .report import SEARCH_SECONDS, check_recording
from .trials import Trials

_HAS_IDLE_CORE = (os.cpu_count() or 1) > 1
_WAITING = "OMP_WAIT_POLICY"
_TRIAL_FACTOR, _TRIAL_SECONDS = 4, 60
"""A trial may take so many times as long as the test did, and so much more: with the patch, a test
goes on past the check at which it had stopped."""


def _load_explanation() -> None:
    """A failure needs torch here too, and an idle core can load it beside the test."""
    if _HAS_IDLE_CORE:
        # Its threads would spin as they wait, on cores that the builds and the trial need.
        is_ours = _WAITING not in os.environ
        os.environ.setdefault(_WAITING, "passive")
        with suppress(Exception):  # The test's own process tells of a broken torch.
            import_module("...explain.replayed_bench", __package__)
        if is_ours:
            del os.environ[_WAITING]  # A trial must not inherit it.


def trace_test(
    test: Test,
    settings: Settings,
    *,
    tries_patches: bool = True,
    search_seconds: float = SEARCH_SECONDS,
) -> Report:
    began = time.time()
    with recorded(test._replace(meanwhile=_load_explanation)) as recording:
        seconds = _TRIAL_FACTOR * (time.time() - began) + _TRIAL_SECONDS
        again = test._replace(has_run_at=test.has_run_at or began)
        with Trials(again, recording, settings, seconds) as trials:
            has_failed = any(ending.outcome == "assertion" for ending in recording.endings)
            if tries_patches and search_seconds and has_failed and _HAS_IDLE_CORE:
                trials.prepare()
            rerun = trials.of if tries_patches else None
            return check_recording(
                recording, settings, rerun, saves=True, search_seconds=search_seconds
            )
