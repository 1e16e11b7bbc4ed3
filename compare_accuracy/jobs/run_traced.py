"""Runs a test under trace, and again with each patch that is to be tried."""

import time
from collections.abc import Mapping
from functools import cache

from ..base import progress
from ..errors import CompareError
from ..files.recording import Recording
from ..options.settings import Settings
from ..recording.launcher import Test, recorded, recorded_with
from ..report import Report
from .trace import call_blamed_on_compiler, check_recording, failed_tests
from .trace_passes import is_cleared

_TRIAL_FACTOR, _TRIAL_SECONDS = 4, 60
"""A trial may take so many times as long as the test did, and so much more: with the patch, a test
goes on past the check at which it had stopped."""


def trace_test(test: Test, settings: Settings, *, tries_patches: bool = True) -> Report:
    started = time.monotonic()
    with recorded(test) as folder:
        seconds = _TRIAL_FACTOR * (time.monotonic() - started) + _TRIAL_SECONDS
        recording = Recording(folder, verify=False)
        failed_before = cache(lambda: failed_tests(recording, settings))
        # A patch of the kernel's own slip is proven without the compiler.
        blamed = call_blamed_on_compiler(recording, settings)
        again = test._replace(checks_passes=blamed is not None)

        def rerun(name: str, texts: Mapping[str, str]) -> bool:
            """Tests that failed for other reasons may still fail."""
            progress.announce("trying", 0, 1)
            try:
                with recorded_with(texts, again, seconds) as other:
                    patched = Recording(other, verify=False)
                    ended = {end.test for end in patched.endings if end.outcome == "ok"}
                    failed = failed_tests(patched, settings)
            except CompareError:
                return False
            is_checked = len(patched.checks) > 0 and name in ended
            if blamed is not None:
                is_checked = name in ended and is_cleared(recording, patched, blamed)
            return is_checked and name not in failed and failed <= failed_before()

        return check_recording(recording, settings, rerun if tries_patches else None, saves=True)
