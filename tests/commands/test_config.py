import pytest
from support import randn

X = randn(4, 6)
TEAM = """
[dtype.fp32]
rtol = 0.01
atol = 0.02

[checkpoint."2_*"]
atol = 1
"""


def configured(work, text):
    (work.path / "compare-accuracy.toml").write_text(text)
    return work.pair(X, X).pair(X, X, "2_y").pair(X.half(), X.half(), "3_z")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0.01, 0.02), (0.01, 1), (1e-3, 1e-3)]),
        ({"atol": 0.5}, [(0.01, 0.5), (0.01, 0.5), (1e-3, 0.5)]),
        ({"tol": {"2_y": (0, 0)}}, [(0.01, 0.02), (0, 0), (1e-3, 1e-3)]),
    ],
)
def test_glob_beats_dtype_and_flags_beat_both(work, options, expected):
    report = configured(work, TEAM).report(**options)
    assert [(c.rtol, c.atol) for c in report.checkpoints] == expected


def test_output_says_where_a_tolerance_came_from(work):
    words = configured(work, TEAM).call().words
    assert "Tolerance 0.01,0.02 from [dtype.fp32] in compare-accuracy.toml: 1_x." in words


def test_strict_can_be_turned_off_by_flag(work):
    configured(work, "strict = true").golden(X, "9_unused")
    assert (work.call().code, work.call("--no-strict").code) == (1, 0)


def test_golden_dir_is_relative_to_the_file(work, tmp_path):
    (tmp_path / "team").mkdir()
    work.pair(X, X).goldens.rename(tmp_path / "team/refs")
    (tmp_path / "team/c.toml").write_bytes(b'\xef\xbb\xbfgolden_dir = "refs"\r\n')
    assert work.call("--config", "team/c.toml").code == 0
    assert work.call("--config", "team/c.toml", "-g", "elsewhere").code == 2


def test_glob_that_matches_nothing_is_warned_of(work):
    (warning,) = configured(work, '[checkpoint."7_*"]\natol = 1').report().warnings
    assert warning.startswith('[checkpoint."7_*"] in compare-accuracy.toml matches no checkpoint')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("golden-dir = 'a'", "Did you mean 'golden_dir'?"),
        ("[dtype.float32]\natol = 1", "Did you mean 'fp32'?"),
        ("[dtype.fp32]\nrtoll = 1", "Did you mean 'rtol'?"),
        ("[dtype.bool]\natol = 1", "exactly"),
        ("[dtype.fp32]\natol = -1", "atol=-1"),
        ("[dtype.fp32]\natol = nan", "atol=nan"),
        ("[dtype.fp32]\natol = true", "atol=True"),
        ("[dtype]\nfp32 = [0, 1]", "not a table"),
        ("strict = 'no'", "true or false"),
        ("golden_dir = 3", "not a path"),
        ("strict = ", "not valid TOML"),
    ],
)
def test_mistake_is_an_error_that_names_the_file(work, text, words):
    outcome = configured(work, text).call()
    assert outcome.code == 2
    assert "compare-accuracy.toml" in outcome.words
    assert words in outcome.words
