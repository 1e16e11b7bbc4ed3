"""The order in which built edits are handed over."""

from types import SimpleNamespace

import pytest

from compare_accuracy.repair import tries


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in a wait."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(tries, "time", clock)
    monkeypatch.setattr(tries, "_CORES", 2)
    return clock


def order_of(clock, durations, until=100):
    class Job:
        def __init__(self, edit):
            self._end = clock.now + durations[edit]

        @property
        def is_done(self):
            return clock.now >= self._end

    return [edit for edit, _ in tries.Tries(Job, until).of(range(len(durations)), until)]


def test_builds_that_differ_a_little_keep_their_order(clock):
    assert order_of(clock, [0.1, 0.01] * 10) == list(range(20))


def test_slow_build_is_overtaken_and_still_tried(clock):
    assert order_of(clock, [0.1, 5, *[0.1] * 8]) == [0, *range(2, 10), 1]


def test_slow_build_is_not_awaited_past_the_end(clock):
    assert order_of(clock, [0.1, 30], until=2) == [0]
    assert clock.now < 3
