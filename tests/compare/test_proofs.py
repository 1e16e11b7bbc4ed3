"""A cause is guessed from a sample, so each must fail when the fault is not the whole story."""

import pytest
import torch
from support import kinds, randn

from compare_accuracy import compare_tensors

# No window of the sample covers row 30 of so large a tensor.
X = randn(2000, 128)


def truncated():
    return (X * 20).trunc().char(), (X * 20).round().char()


def wrapped():
    return (X * 60).round().long().char(), (X * 60).round().clamp(-128, 127).char()


def linear(factor, addend):
    return lambda: (X * factor + addend, X)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("rounding", truncated),
        ("wrap", wrapped),
        ("scale", linear(8, 0)),
        ("offset", linear(1, 5)),
        ("shift", lambda: (X.roll(5, 1), X)),
        ("reorder", lambda: (X.sort().values, X)),
    ],
)
def test_cause_needs_the_whole_tensor(kind, make):
    actual, golden = make()
    assert kinds(compare_tensors(actual, golden)) == [kind]
    # More errors than the budget, but none the worst, to which the sample would be drawn.
    if kind == "rounding":
        exact = (golden[30] > 0) & (actual[30] == golden[30])
        actual[30][exact] += 1
    else:
        actual[30, 40:100] += 2 if kind == "wrap" else 0.1
    assert kind not in kinds(compare_tensors(actual, golden))


def test_near_miss_asks_the_rule(monkeypatch):
    noisy = X * (1 + randn(2000, 128, seed=1) * 6e-4)
    assert kinds(compare_tensors(noisy, X)) == ["near_miss"]
    monkeypatch.setattr(
        "compare_accuracy.compare.patterns.explain.round_up", lambda value, _: value / 2
    )
    assert "near_miss" not in kinds(compare_tensors(noisy, X))


@pytest.mark.parametrize(("excess", "warn_count"), [(0, 0), (1, 1)])
def test_int64_difference_that_float64_rounds_onto_the_tolerance(excess, warn_count):
    actual, golden = torch.tensor([2**60 + excess]), torch.tensor([0])
    assert compare_tensors(actual, golden, rtol=0, atol=2.0**60).warn_count == warn_count


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize("shape", [(5, 7, 11), (35, 11), (7, 55)])
def test_reshaped_sides_are_read_in_step_across_partial_rows(shape):
    values = torch.arange(385.0)
    assert "values agree" in compare_tensors(values.view(shape), values.view(77, 5)).message
    other = values.clone()
    other[[40, 41]] = other[[41, 40]]
    assert "values differ" in compare_tensors(other.view(shape), values.view(77, 5)).message
