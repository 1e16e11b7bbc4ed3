"""Which releases of pypto_pro are taken. PyPTO need not be installed."""

import pytest

from compare_accuracy.errors import CompareError
from compare_accuracy.frontends.pypto_pro import private


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(fields):
        (folder := tmp_path / "pypto-0.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: pypto\n{fields}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_wheel_is_known_by_the_release_that_it_was_built_for(install):
    install("Version: 0.2.1\nX-Run-Version: 9.2.0")
    assert private.check_release() is None


@pytest.mark.parametrize("fields", ["Version: 0.2.1\nX-Run-Version: 9.3.0", "Version: 9.3.0"])
def test_unknown_release_is_refused_by_name(install, fields):
    install(fields)
    with pytest.raises(CompareError, match=r"PyPTO 9\.3\.0"):
        private.check_release()
