"""Who lost the precision: the kernel, the reference or the tolerance."""

import re

import pytest
import torch
from support import CAN_RUN_PYPTO
from support.recorder import edited, opened, record, trying

from compare_accuracy.commands.trace.report import check_recording
from compare_accuracy.compare.settings import Override, Settings
from compare_accuracy.render import html

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")

ENERGY = """
import pypto
import torch

ROWS, COLUMNS, BLOCK = 64, 2048, 16


@pypto.frontend.jit
def spread(x: pypto.Tensor(), centre: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(ROWS, BLOCK)
    acc = pypto.tensor([ROWS, BLOCK], pypto.DT_FP32)
    for j in pypto.loop(COLUMNS // BLOCK):
        narrow = pypto.view(x, [ROWS, BLOCK], [0, j * BLOCK])
        wide = pypto.cast(narrow, pypto.DT_FP32)
        piece = (wide - centre) * (wide - centre)
        if pypto.is_loop_begin(j):
            acc[:] = piece
        else:
            acc[:] = acc + piece
        if pypto.is_loop_end(j):
            out[:] = pypto.cast(acc / 128.0, pypto.DT_FP16)


torch.manual_seed(0)
x, centre = torch.randn(ROWS, COLUMNS).half(), torch.zeros(ROWS, 1).uniform_(0.1, 0.2)
out = torch.zeros(ROWS, BLOCK).half()
spread(x, centre, out)
total = torch.zeros(ROWS, BLOCK)
for block in x.split(BLOCK, 1):
    total = total + (block.float() - centre).square()
expected = total / 128
torch.testing.assert_close(out.float(), expected, rtol=2e-3, atol=1e-5)
"""
PAIR = """
import pypto
import torch


@pypto.frontend.jit
def pair(x: pypto.Tensor(), third: pypto.Tensor(), twice: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    third[:] = pypto.exp(x) / 3.0
    twice[:] = pypto.cast(pypto.cast(x, pypto.DT_BF16), pypto.DT_FP32) * 2.0


def run():
    x, third, twice = torch.randn(16, 32), torch.zeros(16, 32), torch.zeros(16, 32)
    pair(x, third, twice)
    return x, third, twice


torch.manual_seed(0)
x, third, twice = run()
"""
CHECKS = """
torch.testing.assert_close(third, x.double().exp().div(3).float(), rtol=1e-8, atol=1e-9)
torch.testing.assert_close(twice, y * 2, rtol=1e-4, atol=1e-4)
"""
TWO_OUTPUTS = f"{PAIR}y = x{CHECKS}"
TWO_CALLS = f"{PAIR}y, _, twice = run(){CHECKS}"
ONE_OUTPUT = f"{PAIR}torch.testing.assert_close(third, x.double().exp().div(3).float())"
MASKED = """
import pypto
import torch


@pypto.frontend.jit
def scores(x: pypto.Tensor(), mask: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 16)
    out[:] = x * 0.3 + mask


torch.manual_seed(0)
x, mask, out = torch.randn(16, 16), torch.full((16, 16), -1e9).triu(1), torch.zeros(16, 16)
scores(x, mask, out)
torch.testing.assert_close(out, x.tanh() * 0.7 + mask)
"""
ROUNDED = """
import pypto
import torch


@pypto.frontend.jit
def rounded(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 64)
    y = x
    for factor in FACTORS:
        y = pypto.cast(pypto.cast(y * factor, pypto.DT_FP16), pypto.DT_FP32)
    out[:] = y


FACTORS = [1.1, 1.3, 1.7, 1.9]
torch.manual_seed(0)
x, out = torch.randn(16, 64), torch.zeros(16, 64)
rounded(x, out)
torch.testing.assert_close(out, (x * (1.1 * 1.3 * 1.7 * 1.9)).half().float(), rtol=1e-6, atol=0)
"""
LITTLE_IS_LEFT = edited(
    ROUNDED, ("torch.randn(16, 64)", "torch.randn(16, 64).mul(3).clamp(-8, 8).exp()")
)
ROUNDED_ONCE_MORE = edited(
    ROUNDED,
    (
        "    out[:] = y",
        "    out[:] = pypto.cast(pypto.cast(y * 0.7, pypto.DT_FP16), pypto.DT_FP32)",
    ),
    (
        "torch.testing.assert_close(out, (x * (1.1 * 1.3 * 1.7 * 1.9)).half().float(),",
        "for factor in FACTORS:\n    x = (x * factor).half().float()\n"
        "torch.testing.assert_close(out, x * 0.7,",
    ),
)
AMONG_OTHER_ROUNDINGS = edited(
    ROUNDED_ONCE_MORE,
    ("[1.1, 1.3, 1.7, 1.9]", "[1.1]"),
    ("y * 0.7, pypto.DT_FP16), pypto.DT_FP32)", "y * 0.7, pypto.DT_FP16), pypto.DT_FP32) * 1.3"),
    ("    out[:] = ", "    y = "),
    ("* 1.3\n", "* 1.3\n    out[:] = pypto.cast(y, pypto.DT_FP16)\n"),
    ("torch.zeros(16, 64)", "torch.zeros(16, 64).half()"),
    ("out, x * 0.7,", "out, (x * 0.7 * 1.3).half(),"),
)
LARGE = edited(
    TWO_OUTPUTS.replace("(16, 32), torch.z", "(16384, 32), torch.z"),
    ("torch.zeros(16, 32)", "torch.zeros(16384, 32)"),
    (
        "    third[:] = pypto.exp(x) / 3.0",
        "    for i in pypto.loop(16):\n"
        "        part = pypto.exp(pypto.view(x, [1024, 32], [i * 1024, 0])) / 3.0\n"
        "        pypto.assemble(part, [i * 1024, 0], third)",
    ),
    ("pypto.cast(pypto.cast(x, pypto.DT_BF16), pypto.DT_FP32) * 2.0", "pypto.abs(x) * 2.0"),
)
TIGHT = ("rtol=2e-3, atol=1e-5", "rtol=1e-5, atol=0")
SCRIPTS = {
    "right": [],
    "accumulator": [
        ("acc + piece", "pypto.cast(pypto.cast(acc + piece, pypto.DT_BF16), pypto.DT_FP32)")
    ],
    "reference": [("total = total +", "total = total.bfloat16() +")],
    "tolerance": [TIGHT],
    "small slip": [TIGHT, ("acc / 128.0", "acc / 128.0005")],
    "overflow": [
        ("torch.randn(ROWS, COLUMNS)", "(torch.randn(ROWS, COLUMNS) * 80)"),
        ("zeros(ROWS, 1).uniform_(0.1, 0.2)", "zeros(ROWS, 1)"),
        ("(wide - centre) * (wide - centre)", "pypto.cast(narrow * narrow, pypto.DT_FP32)"),
    ],
    "infinite sum": [
        ("(wide - centre) * (wide - centre)", "pypto.log(pypto.exp(wide * 50.0) + 1.0)"),
        ("(block.float() - centre).square()", "torch.nn.functional.softplus(block.float() * 50)"),
    ],
    "cancellation": [
        ("torch.randn(ROWS, COLUMNS)", "(torch.randn(ROWS, COLUMNS) + 1500)"),
        ("uniform_(0.1, 0.2)", "uniform_(1499.9, 1500.1)"),
        (
            "(wide - centre) * (wide - centre)",
            "wide * wide + centre * centre - wide * centre * 2.0",
        ),
    ],
    "unseen reference, a few wrong": [
        ("total / 128", "torch.tensor([[v / 128 for v in row] for row in total.tolist()])"),
        ("acc / 128.0", "pypto.minimum(acc / 128.0, 1.385)"),
    ],
    "nan": [
        ("out = torch.zeros(ROWS, BLOCK)", "x[0, 0] = torch.nan\nout = torch.zeros(ROWS, BLOCK)")
    ],
    "both far off": [
        ("torch.randn(ROWS, COLUMNS)", "(torch.randn(ROWS, COLUMNS) + 1500)"),
        ("uniform_(0.1, 0.2)", "uniform_(1499.9, 1500.1)"),
        (
            "(wide - centre) * (wide - centre)",
            "wide * wide + centre * centre - wide * centre * 2.0",
        ),
        ("(block.float() - centre).square()", "(block.float() * (block - 2 * centre) + centre**2)"),
    ],
    "dtype": [("assert_close(out.float(),", "assert_close(out,")],
    "unseen reference": [
        TIGHT,
        ("total / 128", "torch.tensor([[v / 128 for v in row] for row in total.tolist()])"),
    ],
}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    texts = {name: edited(ENERGY, *edits) for name, edits in SCRIPTS.items()}
    texts |= {"one output": ONE_OUTPUT, "two outputs": TWO_OUTPUTS, "two calls": TWO_CALLS}
    texts |= {"once more": ROUNDED_ONCE_MORE, "large": LARGE, "among": AMONG_OTHER_ROUNDINGS}
    return record(
        texts | {"masked": MASKED, "twice as far": ROUNDED, "little is left": LITTLE_IS_LEFT},
        tmp_path_factory.mktemp("precision"),
    )


@pytest.fixture
def explain(recordings, short_search):
    def report(name, rerun=None, **settings):
        given = opened(recordings[name]), Settings(**settings), trying(rerun)
        return check_recording(*given, search_seconds=600)

    return report


def added_lines(report):
    return [line[1:].strip() for line in report.patch.splitlines()[2:] if line.startswith("+")]


def test_narrow_accumulator_has_the_largest_share(explain):
    report = explain("accumulator")
    first = report.shares[0]
    assert (report.blame, first.remark) == ("kernel", "rounds to bf16 127 times")
    assert (first.line, first.share > 0.95) == (report.suspect_ops[0].line, True)
    assert first.source.startswith("acc[:] = pypto.cast")
    assert report.outputs[0].precision.ratios.rmse > 10
    assert "% of the error: rounds to bf16" in html.render(report).decode()


def test_less_exact_reference_is_blamed_and_no_kernel_line(explain):
    report = explain("reference", lambda *_: True)
    assert report.blame == "reference"
    assert {op.source[:7] for op in report.suspect_ops} == {"total ="}
    assert added_lines(report) == ["total = total + (block.float() - centre).square()"]


def test_tight_tolerance_blames_no_line_and_gets_one_that_works(explain):
    report = explain("tolerance", lambda *_: pytest.fail("nothing should be tried"))
    assert (report.exit_code, report.blame, report.suspect_ops) == (1, "tolerance", ())
    rtol, atol = map(
        float, re.search(r"needs rtol=(\S+), atol=(\S+)\.", report.conclusion).groups()
    )
    other = torch.randn(9999, 128, generator=torch.Generator().manual_seed(1)).square().mean(1)
    assert torch.allclose(other.half().float(), other, rtol, atol)
    assert not torch.allclose(other * 128 / 127, other, rtol, atol)


def test_rounding_that_the_reference_lacks_is_not_the_tolerances_fault(explain):
    report = explain("once more", lambda *_: True)
    assert report.blame == "kernel"
    assert "DT_FP16" not in added_lines(report)[0]
    assert added_lines(report)[0].startswith("out[:] = ")


def test_rounding_too_many_is_found_where_it_only_adds_a_little_to_the_others(explain):
    report = explain("among", lambda *_: True)
    assert (report.blame, added_lines(report)[0][:4]) == ("kernel", "y = ")
    assert "DT_FP16" not in added_lines(report)[0]


def test_one_tile_of_a_large_kernel_does_not_show_that_only_rounding_differs(explain):
    report = explain("large")
    assert not report.shares
    assert report.suspect_ops[0].source.startswith("twice[:] = ")


def test_slip_in_the_mathematics_is_never_the_tolerances_fault(explain):
    report = explain("small slip")
    assert report.blame in ("kernel", None)
    assert "in float64, the two still differ" in " ".join(report.next_step)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("overflow", "overflows fp16"),
        ("infinite sum", "overflows fp32"),
        ("cancellation", "cancels"),
    ],
)
def test_overflow_and_cancellation_are_named(explain, name, words):
    first = explain(name).suspect_ops[0]
    assert (first.source.startswith("piece = "), words in first.evidence) == (True, True)


def test_tolerance_is_not_blamed_where_both_sides_are_far_from_the_exact_result(explain):
    report = explain("both far off")
    assert report.blame != "tolerance"
    assert "rounding" not in report.conclusion


@pytest.mark.parametrize(
    ("name", "blame"), [("twice as far", "tolerance"), ("accumulator", "kernel")]
)
def test_side_is_blamed_only_if_it_is_over_three_times_as_far_off(explain, name, blame):
    report = explain(name)
    precision = report.outputs[0].precision
    assert report.blame == blame
    if blame == "tolerance":
        assert 1.3 < precision.actual.rmse / precision.golden.rmse < 3


def test_no_tolerance_is_suggested_that_would_hide_slips(explain):
    report = explain("little is left")
    assert (report.blame, "atol=" in report.conclusion) == (None, False)


def test_mask_does_not_hide_a_slip_in_the_other_elements(explain):
    report = explain("masked")
    assert (report.blame, report.suspect_ops[0].source[:6]) == (None, "out[:]")
    assert "rounding" not in " ".join([report.conclusion, *report.next_step])


def test_without_an_exact_result_nothing_is_claimed(explain):
    report = explain("unseen reference")
    assert (report.exit_code, report.blame, report.suspect_ops) == (1, None, ())
    assert "exact result" in report.notes[-1]


def test_few_wrong_elements_are_not_called_rounding(explain, monkeypatch):
    monkeypatch.setattr("compare_accuracy.repair.search._MOST_EDITS", 1000)
    report = explain("unseen reference, a few wrong", lambda *_: True)
    assert "rounding" not in report.conclusion
    assert added_lines(report) == ["out[:] = pypto.cast(acc / 128.0, pypto.DT_FP16)"]


@pytest.mark.parametrize(
    ("name", "words"), [("nan", "both NaN in 1 element"), ("dtype", "no output that we compared")]
)
def test_check_that_fails_for_another_reason_is_not_too_tight(explain, name, words):
    report = explain(name)
    assert (report.exit_code, report.blame, report.suspect_ops) == (1, None, ())
    assert words in report.conclusion


@pytest.mark.parametrize("name", ["two outputs", "two calls"])
def test_tight_tolerance_does_not_hide_a_later_loss(explain, name):
    report = explain(name)
    assert (report.blame, report.shares[0].source[:8]) == ("kernel", "twice[:]")


def test_tolerance_from_a_flag_is_not_called_the_tests(explain):
    conclusion = explain("one output", overrides=[Override("--rtol", 1e-9, 0)]).conclusion
    assert ("test's" in conclusion, "give --rtol 1e-5" in conclusion) == (False, True)


def test_pass_shows_its_margin_only_when_asked(explain):
    assert explain("right").outputs[0].precision is None
    report = explain("right", details=True)
    (row,) = report.outputs
    # One rounding to fp16 is off by 4.9e-4 at most, which is a quarter of the rtol.
    assert 20 <= int(re.search(r"uses (\d+)%", report.notes[-1])[1]) <= 25
    assert 4e-4 < row.precision.actual.max_relative < 5e-4
