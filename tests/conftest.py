import shutil
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings
from support import FIXTURES, Work

from compare_accuracy.tensors import stream

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    for name in ("TILE_FWK_OUTPUT_DIR", "ASCEND_WORK_PATH", "COLUMNS", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def short_search(monkeypatch):
    """Ends a search after a count of edits, so that a test's outcome is the same on any machine."""
    monkeypatch.setattr("compare_accuracy.repair.search._MOST_EDITS", 120)
    monkeypatch.setattr("compare_accuracy.repair.search._SECOND_HALVES", 12)
    monkeypatch.setattr("compare_accuracy.repair.search._RIVALS_SECONDS", 60)


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "work")


@pytest.fixture
def recorded(tmp_path):
    """Copies a real run, such as "0.2.0/two_loops"."""
    return lambda name: shutil.copytree(FIXTURES / f"pypto-{name}", tmp_path / "recorded")


@pytest.fixture
def tiny_chunks(monkeypatch):
    """Puts many chunk and slab borders into small tensors."""
    for late in (
        "compare.patterns.explain",
        "compare.details",
    ):  # Or they would keep these sizes for good.
        import_module(f"compare_accuracy.{late}")
    monkeypatch.setattr(stream, "CHUNK", 8)
    monkeypatch.setattr(stream, "SLAB", 32)
