import math

import numpy as np
import pytest
import torch
from support import kinds, randn

from compare_accuracy import compare_tensors

G, NOISE = randn(56, 80), randn(56, 80, seed=1)
CUBE = randn(6, 10, 12)
WIDE = (G * 60).round()


def changed(tensor, where, value):
    tensor = tensor.clone()
    tensor[where] = value[where] if torch.is_tensor(value) else value
    return tensor


def truncated(tensor):
    return (tensor.view(torch.int32) & -65536).view(torch.float32)


S = np.s_
CASES = [
    (G * 0.75, G, "scale", "0.75 (3/4) times"),
    (G / math.sqrt(128), G, "scale", "(1/sqrt(128))"),
    (G * (63 / 64), G, "scale", "(63/64)"),
    (G * 1.2345, G, "scale", "is 1.23"),
    (-G, G, "scale", "Check the sign"),
    ((G * 100 / 8).bfloat16(), (G * 100).bfloat16(), "scale", "1/8 = 1/sqrt(64)"),
    ((WIDE * 2).clamp(-128, 127).char(), WIDE.clamp(-128, 127).char(), "scale", "is 2 times"),
    (changed(G * 2, S[0], -math.inf), changed(G, S[0], -math.inf), "scale", "is 2 times"),
    ((G - 0.5).half(), G.half(), "offset", "minus 0.5"),
    (WIDE.int() + 3, WIDE.int(), "offset", "plus 3"),
    (G.t(), G, "transpose", "transposed"),
    (G[:, :56].t(), G[:, :56], "transpose", "transposed"),
    (CUBE.transpose(0, 2), CUBE, "transpose", "axes 0 and 2"),
    (G.roll(3, 1), G, "shift", "3 columns, wrapping round: output[i] is golden[i - 3]"),
    (G[8:], G[:-8], "shift", "8 rows: output[i] is golden[i + 8]"),
    (G[28:], G[:28], None, ""),
    (CUBE[:, 2:], CUBE[:, :-2], "shift", "2 along axis 1"),
    ((G > 0).roll(-5, 0), G > 0, "shift", "golden[i + 5]"),
    (changed(G, S[48:], 0), G, "unwritten", "Rows [48:56] are all zero"),
    (changed(G.relu(), S[:, 64:], 0), G.relu(), "unwritten", "Columns [64:80]"),
    (changed(changed(G, S[8:16], 0), S[24:32], 0), G, "unwritten", "Rows [8:16] and [24:32]"),
    (changed(CUBE, S[2:4, 5:], 0), CUBE, "unwritten", "[2:4, 5:10, :]"),
    (G * 0, G, "unwritten", "all zero"),
    (changed(G, S[:, 64:], NOISE), G, "region", "columns [64:80]"),
    (changed(G, S[:, 1::2], NOISE), G, "region", "columns [1:80:2]"),
    (changed(G, S[16:32, 16:32], NOISE), G, "region", "[16:32, 16:32]"),
    (changed(G, S[5, 7], 9), G, "region", "element [5, 7]"),
    (changed(changed(G, S[40:], NOISE), S[1, 1], G + 0.02).half(), G.half(), "region", "[40:56]"),
    (changed(G, S[5:], NOISE), G, None, ""),
    (changed(G, S[3], math.nan), G, "nonfinite", "80 NaN that the golden does not, in rows [3:4]"),
    (G, changed(G, S[3, 4], math.inf), "nonfinite", "The golden has 1"),
    ((G * 60).trunc().int(), WIDE.int(), "rounding", "Half the values are one step toward zero"),
    ((G * 60).floor(), WIDE, "rounding", "one step down"),
    (truncated(G), G.bfloat16().float(), "rounding", "toward zero"),
    (WIDE.int().char(), WIDE.clamp(-128, 127).char(), "wrap", "-128 and 127"),
    (WIDE.int().byte(), WIDE.clamp(0, 255).byte(), "wrap", "0 and 255"),
    (G.topk(8).indices.sort().values, G.topk(8).indices, "reorder", "another order"),
    (G * (1 + NOISE * 6e-4), G, "near_miss", "--tol tensor="),
    (NOISE, G, None, ""),
    (G + NOISE * 0.05, G, None, ""),
    (NOISE * 1e-6, G, None, ""),
    (changed(G * 2, S[-1, -1], 50), G, None, ""),
    (WIDE.int() + NOISE.sign().int(), WIDE.int(), None, ""),
    (randn(2, 50_000).bfloat16(), randn(2, 50_000, seed=1).bfloat16(), None, ""),
]


@pytest.mark.parametrize(
    ("actual", "golden", "kind", "words"), CASES, ids=[f"{c[2]}: {c[3]}" for c in CASES]
)
def test_planted_fault_is_named_and_nothing_else(actual, golden, kind, words):
    result = compare_tensors(actual, golden)
    assert result.failed
    assert kinds(result) == [kind] * bool(kind)
    assert words in "".join(finding.text for finding in result.findings)


LARGE = randn(1200, 2000)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda x: x * 3, "scale"),
        (lambda x: x.roll(17, 0), "shift"),
        (lambda x: x.flip(1), "reorder"),
        (lambda x: changed(x, S[-3:], 0), "unwritten"),
    ],
)
def test_guess_from_a_sample_is_confirmed_on_the_whole_tensor(work, fault, kind):
    assert kinds(work.pair(fault(LARGE), LARGE).only()) == [kind]
    # Not the worst error, and far from every sampled window.
    spoilt = fault(LARGE)
    spoilt[23, 11:400] *= 1.1
    assert kind not in kinds(work.pair(spoilt, LARGE).only())


def test_tail_of_a_very_long_axis_is_found():
    golden = randn(3_000_000)
    (finding,) = compare_tensors(changed(golden, S[2_999_000:], 0), golden).findings
    assert (finding.kind, "[2999000:3000000]" in finding.text) == ("unwritten", True)


def test_no_cause_is_fitted_to_integers_that_floats_would_blur():
    golden = np.arange(100) * 7 + 2**62
    assert kinds(compare_tensors(golden + np.arange(100) % 7, golden)) == []


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize("shape", [(300,), (7, 9), (3, 50, 4), (130, 3)])
def test_details_agree_with_numpy(shape):
    actual = randn(*shape).numpy()
    golden = np.asfortranarray(actual + randn(*shape, seed=1).numpy() ** 5 * 0.01)
    details = compare_tensors(actual, golden, details=True).details
    ratio = abs(actual - golden) / ((abs(actual) + abs(golden)) * 5e-4 + 1e-4)

    worst = [np.unravel_index(at, shape) for at in np.argsort(-ratio.ravel())[:5]]
    assert [element.at for element in details.worst] == worst
    assert details.golden[:4] == pytest.approx(
        (golden.min(), golden.max(), golden.mean(), golden.std()), abs=1e-5
    )
    bins = np.searchsorted([0.25, 0.5, 1, 2, 4, 8, 32, 128], ratio.ravel())
    assert list(details.histogram) == np.bincount(bins, minlength=10).tolist()
    matrix, (height, width) = ratio.reshape(-1, shape[-1]), details.error_map.cell
    for (row, column), shown in np.ndenumerate(details.error_map.ratio):
        cell = matrix[row * height :][:height, column * width :][:, :width]
        assert shown == pytest.approx(cell.max(), rel=0.02)
