import _ctypes
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from compare_accuracy.frontends.pypto import calculator_cache as calculator

LIBRARY = Path(getattr(_ctypes, "__file__", np.random.mtrand.__file__)).read_bytes()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "compare-accuracy"


def builds_for(*keys):
    built = []

    def build():
        built.append(None)
        return LIBRARY

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda key: calculator.load(key, build), keys))
    return len(built)


def test_is_built_once_for_each_key_though_several_start_at_once(cache):
    assert builds_for(*"aaaabb") == 2
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_is_rebuilt_if_damaged(cache):
    builds_for("a")
    (library,) = cache.glob("*.so")
    library.write_bytes(LIBRARY[:-1])
    assert [builds_for("a"), builds_for("a")] == [1, 0]


def test_folder_that_others_can_write_to_is_not_used(cache):
    builds_for("a")
    cache.chmod(0o777)
    assert builds_for("a") == 1


def test_key_follows_the_builds_and_the_sources(tmp_path):
    (source := tmp_path / "calc.cpp").write_text("1")
    keys = {calculator.key_of([torch], [source]) for torch in ("2.12", "2.13", "2.13")}
    source.write_text("2")
    assert len(keys | {calculator.key_of(["2.13"], [source])}) == 3
