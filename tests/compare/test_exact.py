"""diff with a third side, the exact result."""

import math
from dataclasses import astuple

import pytest
import torch
from support import call, randn

from compare_accuracy import compare_files

EXACT = randn(24, 10).double()
EXACT[0, :3] = torch.tensor([0, 1e-5, 1e-3])
INF, NAN = math.inf, math.nan


def report_of(actual, golden, exact, **options):
    for name, side in (("a.pt", actual), ("g.pt", golden), ("e.pt", exact)):
        torch.save(side, name)
    return compare_files("a.pt", "g.pt", exact="e.pt", **options)


def torchs_errors(side, exact, floor):
    kept = exact.abs() >= floor
    error = (side.double() - exact)[kept]
    relative = error.abs() / (exact[kept].abs() + 1e-7)
    return [figure.item() for figure in (relative.max(), relative.mean(), (error**2).mean() ** 0.5)]


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize(
    ("dtype", "floor"), [(torch.float16, 2**-11), (torch.bfloat16, 2**-8), (torch.float32, 2**-14)]
)
def test_errors_and_ratios_are_those_that_torch_computes(dtype, floor):
    actual, golden = ((EXACT + randn(24, 10, seed=n) * 0.01 * n).to(dtype) for n in (3, 1))
    precision = report_of(actual, golden, EXACT.t().contiguous().t())["a"].precision
    ours, theirs = (torchs_errors(side, EXACT, floor) for side in (actual, golden))
    assert astuple(precision.actual) == pytest.approx(ours)
    assert astuple(precision.golden) == pytest.approx(theirs)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    assert astuple(precision.ratios) == pytest.approx(ratios)


@pytest.mark.parametrize(
    ("actual", "golden", "exact", "rmses"),
    [
        (3, 2, 2, (1, 0, 2**14)),
        ([2, INF, NAN], [3, INF, NAN], [1, INF, NAN], (1, 2, 0.5)),
        ([1, NAN], [2, 0], [1, 0], (INF, 1, INF)),
        ([2, INF], [1, -INF], [1, INF], (1, INF, 0)),
        ([NAN], [INF], [1], (INF, INF, NAN)),
        ([1], [0], [0], (NAN, NAN, NAN)),
        ([], [], [], (NAN, NAN, NAN)),
        ([0], [0], [1e200], (1e200, 1e200, 1)),
    ],
    ids=["exact_golden", "shared", "stray", "goldens", "both", "zeros", "empty", "huge"],
)
def test_nan_inf_and_zero_never_look_precise(actual, golden, exact, rmses):
    sides = (torch.tensor(side, dtype=torch.float32) for side in (actual, golden))
    precision = report_of(*sides, torch.tensor(exact, dtype=torch.float64))["a"].precision
    assert [rmse for *_, rmse in astuple(precision)] == pytest.approx(rmses, nan_ok=True)


def test_exact_side_has_no_say_in_the_verdict():
    sides = dict.fromkeys(("far", "absent", "turned"), EXACT)
    report = report_of(
        sides, sides, {"far": -EXACT, "turned": EXACT.t(), "more": EXACT}, strict=True
    )
    assert report.passed
    assert [row.name for row in report.checkpoints if row.precision] == ["far"]
    absent, turned = report.warnings
    assert ("absent" in absent, "10x24, not 24x10" in turned) == (True, True)
    assert report_of(EXACT, -EXACT, EXACT).exit_code == 1


def test_tiles_are_measured_in_their_place_and_nothing_is_rounded(work):
    actual, golden = EXACT.bfloat16(), EXACT.float()
    for tile in actual.split(8):
        work.dump(tile)
    torch.save({"1_x": EXACT.view(2, 12, 10)}, "e.pt")
    work.golden(golden)
    precision = compare_files(work.run, work.goldens, exact="e.pt", align=True)["1_x"].precision
    assert astuple(precision.actual) == pytest.approx(torchs_errors(actual, EXACT, 2**-8))
    assert astuple(precision.golden) == pytest.approx(torchs_errors(golden, EXACT, 2**-8))


@pytest.mark.parametrize("flags", [(), ("--markdown", "-"), ("--html", "-")])
def test_reports_for_people_show_the_figures_only_if_asked(flags):
    report_of(*(torch.tensor([value]) for value in (107.0, 104.0, 100.0)))
    shown = call("diff", "a.pt", "g.pt", "--exact", "e.pt", *flags).out
    assert all(part in shown for part in ("MARE", "0.07", "0.04", "1.75"))
    assert "MARE" not in call("diff", "a.pt", "g.pt", *flags).out


def test_json_has_the_figures_and_null_for_infinite_ones():
    report_of(*(torch.tensor([value]) for value in (NAN, 104.0, 100.0)))
    (row,) = call("diff", "a.pt", "g.pt", "--exact", "e.pt", "--json", "-").json["checkpoints"]
    golden = {"max_relative": 0.04, "mean_relative": 0.04, "rmse": 4}
    nulls = dict.fromkeys(golden)
    assert row["precision"] == {"actual": nulls, "golden": pytest.approx(golden), "ratios": nulls}
