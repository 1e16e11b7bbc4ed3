import math
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import kinds, randn

from compare_accuracy import compare_tensors
from compare_accuracy.tensors import stream

NAN, INF = math.nan, math.inf
TOLERANCES = st.sampled_from([0, 1e-30, 1e-6, 1e-4, 1e-3, 2**-7, 0.05, 0.5, 1, 3, 1e20])
SHAPES = arrays.array_shapes(min_dims=1, max_dims=4, max_side=5)


def by_the_book(actual, golden, rtol, atol):
    """The rule, one element at a time, in Python's numbers."""
    active = warn = fail = nonfinite = 0
    largest = largest_relative = 0
    for a, g in zip(actual.ravel().tolist(), golden.ravel().tolist(), strict=True):
        active += a != 0 or g != 0
        if not math.isfinite(a) or not math.isfinite(g):
            nonfinite += not (a == g or (math.isnan(a) and math.isnan(g)))
            continue
        largest = max(largest, abs(a - g))
        unit = 2.0**-200 if max(abs(a), abs(g)) > 1e250 else 1  # Exact, and nothing overflows.
        a, g = a * unit, g * unit
        allowed = (abs(float(a)) + abs(float(g))) * rtol / 2 + atol * unit
        warn += abs(a - g) > allowed
        fail += abs(a - g) > allowed * 128
        if a != g:
            largest_relative = max(largest_relative, 2 * abs(a - g) / (abs(a) + abs(g)))
    budget = min(max(16, math.isqrt(active) // 2), int(active * min(rtol, atol)))
    status = "pass" if warn <= budget and not fail and not nonfinite else "fail"
    return (status, warn, fail, nonfinite, budget), (largest, largest_relative)


def assert_follows_the_rule(actual, golden, rtol, atol):
    result = compare_tensors(actual, golden, rtol=rtol, atol=atol, details=True)
    counts, figures = by_the_book(actual, golden, rtol, atol)
    assert counts == (
        result.status,
        result.warn_count,
        result.fail_count,
        result.nonfinite_count,
        result.warn_budget,
    )
    assert (result.max_abs_diff, result.max_rel_diff) == pytest.approx(figures, rel=1e-6, abs=0)


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "u4", "i8", "u8"])
@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES, rtol=TOLERANCES, atol=TOLERANCES)
def test_streamed_counts_are_those_of_the_rule(dtype, data, shape, rtol, atol):
    golden, other = (data.draw(arrays.arrays(dtype, shape)) for _ in range(2))
    actual = np.where(data.draw(arrays.arrays(bool, shape)), golden, other)
    if data.draw(st.booleans()):
        golden = np.asfortranarray(golden)
    assert_follows_the_rule(actual, golden, rtol, atol)


@pytest.mark.parametrize("factor", [1, 128])
@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([1e-30, 1e-8, 1e-3, 1, 1e4, 1e14, 1e30]),
    rtol=st.sampled_from([0, 1e-6, 1e-3, 5e-3]),
    atol=st.sampled_from([1e-9, 1e-4, 0.05]),
)
def test_errors_within_a_few_bits_of_a_threshold_are_counted_exactly(
    factor, seed, size, rtol, atol
):
    random = np.random.default_rng(seed)
    golden = (random.random(500) * size).astype("f4")
    half = factor * rtol / 2
    on_the_border = ((golden.astype("f8") * (1 + half) + factor * atol) / (1 - half)).astype("f4")
    actual = (on_the_border.view("i4") + random.integers(-2, 3, 500, "i4")).view("f4")
    assert_follows_the_rule(actual, golden, rtol, atol)


@pytest.mark.parametrize(
    ("dtype", "actual", "golden"),
    [
        ("i1", 127, -128),
        ("i8", 2**63 - 1, -(2**63)),
        ("i8", 2**62 + 1, 2**62),
        ("u8", 2**64 - 1, 2**64 - 2),
        ("f2", 65504, -65504),
        ("f4", 3e38, -3e38),
    ],
)
def test_differences_are_exact_at_the_extremes(dtype, actual, golden):
    result = compare_tensors(np.array([actual], dtype), np.array([golden], dtype))
    assert result.status == "fail"
    expected = actual - golden
    assert result.max_abs_diff == (pytest.approx(expected) if dtype == "f4" else expected)


@pytest.mark.parametrize(("count", "status"), [(40, "pass"), (41, "fail")])
def test_budget_is_the_last_count_that_passes(count, status):
    golden = np.ones(40_000, "f2")
    actual = golden.copy()
    actual[:count] = 1.005
    result = compare_tensors(actual, golden)
    assert (result.status, result.warn_count, result.warn_budget) == (status, count, 40)


@pytest.mark.parametrize(
    ("actual", "golden", "status"),
    [
        (NAN, 1, "fail"),
        (1, NAN, "fail"),
        (INF, -INF, "fail"),
        (NAN, INF, "fail"),
        (INF, INF, "pass"),
        (NAN, NAN, "pass"),
    ],
)
def test_nan_and_inf_match_only_themselves(actual, golden, status):
    result = compare_tensors(np.array([actual, 2.0]), np.array([golden, 2.0]), atol=1)
    assert (result.status, result.max_abs_diff) == (status, 0)


def test_bool_stays_exact_under_any_tolerance():
    assert compare_tensors(np.array([True]), np.array([False]), rtol=9, atol=9).status == "fail"


def test_cosine_is_that_of_torch():
    actual, golden = randn(300, 700), randn(300, 700) + randn(300, 700, seed=1)
    expected = torch.cosine_similarity(actual.double().ravel(), golden.double().ravel(), 0)
    assert compare_tensors(actual, golden).cosine == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.usefixtures("tiny_chunks")
def test_result_is_the_same_for_any_number_of_cores(monkeypatch):
    results = []
    for cores in (1, 2, 7):
        monkeypatch.setattr(stream, "usable_cores", lambda cores=cores: cores)
        results.append(compare_tensors(randn(30, 41), randn(41, 30, seed=1).t(), details=True))
    assert results[0] == results[1] == results[2]


def test_memory_does_not_grow_with_the_tensor(work, monkeypatch):
    monkeypatch.setattr(stream, "usable_cores", lambda: 2)
    golden = randn(4096, 6144)  # 96 MiB
    work.pair(golden.t() * 2, golden.t())
    tracemalloc.start()
    try:
        checkpoint = work.only(details=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kinds(checkpoint) == ["scale"]
    assert peak < 48 << 20


class TestNotices:
    def test_tolerance_that_would_pass_zeros_is_loose_and_the_suggestion_is_not(self, work):
        golden = randn(8, 2048).mul(0.3).softmax(1).bfloat16()
        checkpoint = work.pair(torch.zeros_like(golden), golden).only()
        assert (checkpoint.status, kinds(checkpoint)) == ("pass", ["loose_tolerance"])
        assert work.call(*checkpoint.findings[0].text.split()[-2:]).code == 1

    def test_indices_that_pass_only_by_rtol_are_loose(self):
        golden = np.arange(1000, 1100, dtype="i4")
        assert "loose_tolerance" in kinds(compare_tensors(golden + 1, golden, rtol=0.01))
        assert kinds(compare_tensors(golden, golden, rtol=0.01)) == []

    def test_large_error_within_the_budget_is_pointed_at(self):
        golden = torch.ones(200, 200, dtype=torch.bfloat16)
        actual = golden.clone()
        actual[17, 5] = 0
        result = compare_tensors(actual, golden)
        assert (result.status, kinds(result)) == ("pass", ["tolerated_outliers"])
        assert "[17, 5]" in result.findings[0].text

    @pytest.mark.parametrize(
        ("values", "expected"),
        [([0, 0], ["all_zero"]), ([NAN, 1], ["shared_nan"]), ([], ["empty"]), ([-INF, 1], [])],
    )
    def test_pass_that_proves_little_fails_under_strict(self, work, values, expected):
        tensor = torch.tensor(values, dtype=torch.float32)
        assert kinds(work.pair(tensor, tensor).only()) == expected
        assert (work.call().code, work.call("--strict").code) == (0, len(expected))


class TestMismatch:
    @pytest.mark.parametrize(
        ("change", "words"),
        [
            (lambda x: x.bfloat16(), "golden is bf16 4x6. The values agree as far as both"),
            (lambda x: x.reshape(2, 12), "agree after a reshape"),
            (lambda x: x.half().reshape(24), "agree after a cast and reshape"),
            (lambda x: -x.half(), "differ even after a cast"),
            (lambda x: x[:2], "agree where both have values"),
            (lambda x: -x[:2], "save the same block"),
        ],
    )
    def test_says_whether_the_values_agree(self, change, words):
        result = compare_tensors(randn(4, 6), change(randn(4, 6)))
        assert result.status == "mismatch"
        assert result.message.startswith("The output is fp32 4x6")
        assert words in result.message
