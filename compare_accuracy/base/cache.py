"""Where we keep what outlasts a run."""

from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return user_cache_path("compare-accuracy")
