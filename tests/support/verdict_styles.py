"""Ways to check a kernel. test_verdicts.py traces this file, and reads the row of each call.

Each style gets `run`, which calls a kernel: once a right one, and once one that is a little wrong.
The error is too small for our own rule, so only the style's own check can find it.
"""

import json
import logging
import math
import multiprocessing
import os
import pickle
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pypto
import pytest
import torch

BOUND = 1e-5
X = torch.randn(16, 32, generator=torch.Generator().manual_seed(0))
STYLES, CALLS = {}, []
case = unittest.TestCase()


@pypto.frontend.jit
def right(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    out[:] = x * x


@pypto.frontend.jit
def wrong(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    out[:] = x * x * 1.00002


@pypto.frontend.jit
def idle(x: pypto.Tensor(), out: pypto.Tensor(), forgotten: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    out[:] = x * x


def golden():
    return X.square()


def rough():
    """Too far off for our own rule."""
    return golden() * 1.05


def spotted():
    values = golden()
    values[3, 4] += 1
    return values


def error(a, b):
    return (a - b).abs().max()


def style(when_right="pass", when_wrong="fail"):
    def add(function):
        STYLES[function.__name__] = function, when_right, when_wrong
        return function

    return add


@style()
def asserts(run):
    torch.testing.assert_close(run(), golden(), rtol=0, atol=BOUND)


@style()
def raises(run):
    if (worst := error(run(), golden()).item()) > BOUND:
        raise Exception(worst)


@style()
def returns_early(run):
    worst = float(error(run(), golden()))
    if worst < BOUND:
        return
    raise RuntimeError(worst)


@style()
def keeps_errors_in_an_attribute(run):
    case.errors = []
    case.errors.append(float(error(run(), golden())))
    assert max(case.errors) < BOUND


@style()
def almost_equal(run):
    case.assertAlmostEqual((error(run(), golden()) + 1e-8).item(), 0, places=5)  # noqa: PT009


@style("pass", "pass")
def prints_that_the_bits_differ(run):
    print("Bit for bit:", torch.equal(run(), golden() * (1 + 2**-22)))


@style("fail", "fail")
def prints_two_measures(run):
    out, expected = run(), rough()
    print("Close:", torch.allclose(out, expected, rtol=0, atol=BOUND))
    print("Roughly:", torch.allclose(out, expected, rtol=0.1, atol=0.1))


@style()
def approx(run):
    assert run().numpy() == pytest.approx(golden().numpy(), abs=BOUND)


@style()
def lists(run):
    pairs = zip(run().flatten().tolist(), golden().flatten().tolist(), strict=True)
    assert all(math.isclose(a, b, abs_tol=BOUND) for a, b in pairs)


@style()
def lists_integers_as_sets(run):
    ours, theirs = ((side * 2**20).int().flatten().tolist() for side in (run(), golden()))
    assert set(ours) == set(theirs)


@style()
def counts_elements(run):
    ours, theirs = run().numpy().reshape(-1), spotted().numpy().reshape(-1)
    count = 0
    for at in range(ours.size):
        if abs(ours[at] - theirs[at]) > BOUND:
            count += 1
    print("PASSED" if count < 2 else "FAILED")


@style()
def compares_lists_twice(run):
    def compare(theirs, ours, bound):
        assert all(abs(a - b) < bound for a, b in zip(theirs, ours, strict=True))

    compare((-golden()).flatten().tolist(), (-run()).flatten().tolist(), 1)
    compare(golden().flatten().tolist(), run().flatten().tolist(), BOUND)


@style("missing", "missing")
def shows_two_elements(run):
    print("failure would show here", run().numpy()[0, 0], rough().numpy()[0, 0])


@style()
def has_a_budget(run):
    count = int(((run() - spotted()).abs() > BOUND).sum())
    if count:
        print(f"{count} elements failed")
    assert count < 2


@style()
def masks_in_numpy(run):
    ours, theirs = run().numpy(), spotted().numpy()
    ours[[3, 4]] = theirs[[3, 4]] = 0
    assert np.abs(ours - theirs).max() < BOUND


@style()
def returns_from_numpy(run):
    ours = torch.from_numpy(run().numpy()[1:].copy())
    assert error(ours, torch.from_numpy(np.square(X.numpy()))[1:]) < BOUND


@style()
def copies_from_numpy(run):
    assert error(torch.tensor(run().numpy(), dtype=torch.float64), golden()) < BOUND


@style()
def logs(run):
    if float(error(run(), golden())) > BOUND:
        logging.getLogger("style").error("too far")
    else:
        logging.getLogger("style").warning("ok")


@style()
def says_it_in_a_word(run):
    def word(worst):
        return "通过" if worst < BOUND else "失败"

    print(word(float(error(run(), golden()))))


def within(worst, bound):
    assert worst < bound


@style("pass", "pass")
def hands_a_loose_bound_to_a_helper(run):
    within(float(error(run(), rough())), 1)


@style()
def hands_a_tight_bound_to_a_helper(run):
    within(float(error(run(), golden())), BOUND)


@style()
def catches_its_assertion(run):
    worst = float(error(run(), golden()))
    try:
        assert worst < BOUND
        print("[PRECISION_PASS]")
    except AssertionError:
        print("[PRECISION_FAIL]: 0.5")


@style()
def prints_a_table(run):
    results = [True, torch.allclose(run(), golden(), rtol=0, atol=BOUND)]
    for is_right in results:
        print("PASS" if is_right else "FAIL")


@style("pass", "pass")
def counts_no_failures(run):
    worst = float(error(run(), rough()))
    print("PASSED:", int(worst < 1), "FAILED:", int(worst >= 1))


@style("pass", "pass")
def tries_a_looser_bound(run):
    worst = error(run(), rough()).item()
    if worst < BOUND:
        print("excellent")
    elif worst < 1:
        print("good")


@style("pass", "pass")
def keeps_the_worst_error(run):
    worst = max(0.0, error(run(), golden() + 1e-6).item())
    print("largest error", worst)


@style("fail", "fail")
def shows_only_the_worst_error(run):
    print(max(error(run(), rough()).item(), error(run(), rough()).item()))


@style()
def prints_a_bool_of_the_worst_error(run):
    print(max(error(run(), golden()).item(), error(run(), golden()).item()) < BOUND)


@style("pass", "pass")
def drops_the_answer(run):
    torch.allclose(run(), golden() + 1e-6, rtol=0, atol=1e-9)


@style("pass", "pass")
def holds_the_difference_against_zeros(run):
    assert torch.allclose(run() - rough(), torch.zeros(16, 32), atol=1)


@style("pass", "pass")
def goes_back_to_its_input(run):
    assert torch.allclose(run().sqrt() * X.sign() * 1.05, X, atol=1)


@style()
def checks_a_property(run):
    assert (run().sum() / X.square().sum() - 1).abs() < BOUND


@style()
def checks_a_constant(run):
    assert (run().max() - float(golden().max())).abs() < BOUND


@style("missing", "missing")
def checks_only_for_nan(run):
    rough()  # So that no golden is guessed.
    assert not run().isnan().any()


@style()
def must_differ(run):
    out = run()
    try:
        torch.testing.assert_close(out, rough())
    except AssertionError:
        pass
    else:
        raise RuntimeError("too close")
    assert not torch.allclose(out, X)
    assert error(out, golden()) < BOUND


@style("missing", "missing")
def only_must_differ(run):
    out = run()
    assert error(out, rough()) > BOUND
    assert torch.equal(out, run())


@style("pass", "pass")
def fails_for_another_reason(run):
    worst = float(error(run(), rough()))
    assert worst < 1
    assert X.dim() == 3, f"with an error of {worst}"


@style("pass", "pass")
def reuses_a_name(run):
    worst = float(error(run(), rough()))
    assert worst < 1
    worst = X.dim()
    assert worst < 1


@style("pass", "pass")
def fails_in_the_other_half(run):
    worst = error(run(), rough()).item()
    assert worst < 1 and X.dim() == 3  # noqa: PT018


@style()
def in_inference_mode(run):
    with torch.inference_mode():
        assert error(run().add_(X), torch.ops.aten.add(golden(), X)) < BOUND


def put_golden(queue):
    queue.put(golden().numpy())


@style()
def forks_a_worker(run):
    out, context = run(), multiprocessing.get_context("fork")
    worker = context.Process(target=put_golden, args=[queue := context.Queue()])
    worker.start()
    theirs = queue.get()
    worker.join()
    np.testing.assert_allclose(out.numpy(), theirs, rtol=0, atol=BOUND)


@style()
def saves_its_figures(run):
    out = run()
    figures = [error(out, golden()).item(), out.tolist(), out.numpy(), out.numpy().max()]
    assert b"compare_accuracy" not in pickle.dumps(figures)
    assert json.loads(json.dumps(figures[:2])) == figures[:2]
    assert figures[0] < BOUND
    assert [type(figure) for figure in figures[:2]] == [float, list]
    assert type(figures[3]) is np.float32


@style()
def writes_its_verdict_to_a_file(run):
    out = run()
    share = (~torch.isclose(out, golden(), rtol=0, atol=BOUND)).sum().item() / out.numel()
    Path("verdict.json").write_text(json.dumps({"ok": share < 0.001}))


@style("fail", "fail")
def meets_only_one_of_two_measures(run):
    out, theirs = run().flatten(), rough().flatten()
    worst, cosine = error(out, theirs).item(), torch.cosine_similarity(out, theirs, 0).item()
    json.dumps({"ok": worst < BOUND and cosine > 0.9})


def worst_error(a, b):
    return np.abs(a.numpy() - b.numpy()).max()


@style()
def holds_a_helpers_number_against_a_bound(run):
    worst = worst_error(run(), golden())
    limit = 2 * BOUND / 2
    print("within the limit:", worst <= limit)


@style("pass", "pass")
def has_a_tight_bound_in_a_branch_not_taken(run, strict=False):
    worst = error(run(), rough()).item()
    if strict:
        assert worst < BOUND
    within(worst, 1)


@style()
def catches_its_own_error(run):
    def verify():
        if error(run(), golden()).item() > BOUND:
            raise ValueError("too far")

    try:
        verify()
    except ValueError as caught:
        print("bad cases:", [caught])


@style()
def suppresses_its_assertion(run):
    with suppress(AssertionError):
        torch.testing.assert_close(run(), golden(), rtol=0, atol=BOUND)


@style()
def checks_in_a_thread(run):
    thread = threading.Thread(target=asserts, args=[run])
    thread.start()
    thread.join()


@style()
def checks_in_a_pool_of_threads(run):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asserts, run)


@style()
def lists_the_wrong_rows(run):
    rows = ((run() - golden()).abs().amax(-1) > BOUND).nonzero().flatten().tolist()
    if rows:
        raise AssertionError(rows)


@style()
def goes_through_lists_to_numpy(run):
    ours, theirs = (np.array(side.flatten().tolist()) for side in (run(), golden()))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=BOUND)


def runner(request, kernel, *others):
    def run():
        CALLS.append(request.node.name)
        Path("calls.json").write_text(json.dumps(CALLS))
        kernel(X, out := torch.zeros(16, 32), *others)
        return out

    return run


@pytest.mark.parametrize("kernel", [right, wrong], ids=["right", "wrong"])
@pytest.mark.parametrize("name", STYLES)
def test_style(request, name, kernel):
    STYLES[name][0](runner(request, kernel))


PAIRS = {}


def pair(function):
    """Gets a way to run each kernel. Only the call of the wrong one may fail."""
    PAIRS[function.__name__] = function
    return function


@pair
def takes_the_larger(good, bad):
    assert max(error(bad(), golden()).item(), error(good(), golden()).item()) < BOUND


@pair
def gathers_in_a_comprehension(good, bad):
    errors = [float(error(run(), golden())) for run in (good, bad, good)]
    assert all(worst < BOUND for worst in errors)


@pair
def gathers_in_a_loop(good, bad):
    errors = []
    for run in (bad, good):
        worst = math.sqrt((run() - golden()).square().max())
        errors.append(worst)
    assert max(errors) < BOUND


@pair
def has_a_bound_for_each_case(good, bad):
    for run, theirs, bound in ((good, rough(), 1), (bad, golden(), BOUND)):
        worst = float(error(run(), theirs))
        assert worst < bound


@pair
def hands_each_bound_to_a_helper(good, bad):
    within(float(error(good(), rough())), 1)
    within(float(error(bad(), golden())), BOUND)


@pair
def checks_one_because_of_the_other(good, bad):
    if error(good(), golden() + 1e-6) > 1e-9:
        assert error(bad(), golden()) < BOUND


@pytest.mark.parametrize("name", PAIRS)
def test_pair(request, name):
    PAIRS[name](runner(request, right), runner(request, wrong))


@pytest.mark.xfail(strict=True)
def test_expected_failure(request):
    assert error(runner(request, wrong)(), golden()) < BOUND


def test_forgotten_output(request):
    forgotten = torch.zeros(16, 32)
    runner(request, idle, forgotten)()
    torch.testing.assert_close(forgotten, golden())


def test_check_after_the_first_failure(request):
    forgotten = torch.zeros(16, 32)
    out = runner(request, idle, forgotten)()
    torch.testing.assert_close(forgotten, golden())
    torch.testing.assert_close(out, golden())
    os.mkdir("not_reached")
