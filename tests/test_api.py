import ast
import inspect

import numpy as np
import pytest
import torch
from support import kinds, randn

import compare_accuracy
from compare_accuracy import (
    CompareError,
    UsageError,
    assert_run_matches,
    compare_run,
    compare_tensors,
    load_checkpoint,
    save_golden,
)

X = randn(4, 6)


def test_every_public_name_exists_and_is_documented():
    for name in set(compare_accuracy.__all__) - {"__version__"}:
        # A dataclass without a docstring is given its signature as one, so read the source.
        (definition,) = ast.parse(inspect.getsource(getattr(compare_accuracy, name))).body
        assert ast.get_docstring(definition), name


def test_report_prints_as_the_command_does_and_writes_nothing(work):
    report = work.pair(X, X).pair(-X, X, "2_y").report()
    assert not list(work.path.glob("*.log"))
    assert str(report) == work.call().out


def test_only_a_pass_is_true(work):
    assert not work.report()
    assert work.pair(X, X).report()
    assert not compare_tensors(-X, X)


@pytest.mark.parametrize(
    "options",
    [
        {"rtol": "0.1"},
        {"tol": ["x=0,1"]},
        {"tol": {"x": 1}},
        {"iteration": 1.5},
        {"raw_shape": {"x": "4x4"}},
    ],
    ids=str,
)
def test_wrong_argument_raises(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        compare_run(**options)


def test_assertion_holds_the_table_the_cause_and_the_lines(recorded):
    with pytest.raises(AssertionError) as raised:
        assert_run_matches(recorded("9.1.0/rmsnorm_divisor"))
    first_line, *rest = str(raised.value).splitlines()
    assert first_line.endswith("First failure: 2_mean_square.")
    for words in ("> 2_mean_square", "0.75 (3/4) times", "kernel.py:31"):
        assert any(words in line for line in rest)


def test_assertion_is_raised_when_nothing_was_compared(work):
    with pytest.raises(AssertionError, match="No run was found"):
        assert_run_matches(work.path)
    assert assert_run_matches(work.pair(X, X).path, strict=True).passed


def test_frame_has_a_typed_row_for_each_checkpoint(work):
    frame = work.pair(X * 2, X).dump(X, "2_y").report().to_frame().set_index("name")
    assert frame["status"].tolist() == ["fail", "missing"]
    assert frame["first_failure"].tolist() == [True, False]
    assert frame["warn_count"].sum() == 24
    assert frame.loc["1_x", "max_abs_diff"] == X.abs().max()


@pytest.mark.parametrize(
    ("actual", "golden"),
    [
        (X.clone().requires_grad_(), X.numpy()),
        (X.t().bfloat16(), X.bfloat16().t().contiguous()),
        (X.to_sparse(), X),
        (X.numpy()[::-1], X.flip(0).numpy().astype(">f4")),
        (torch.tensor(2.0), np.float32(2)),
        (X > 0, X.numpy() > 0),
    ],
)
def test_tensors_and_arrays_mix(actual, golden):
    result = compare_tensors(actual, golden)
    assert (result.status, kinds(result), result.max_abs_diff) == ("pass", [], 0)


def test_comparing_leaves_the_arrays_unchanged():
    actual, golden = randn(40, 50).numpy(), randn(40, 50, seed=1).numpy()
    actual.flags.writeable = golden.flags.writeable = False
    assert compare_tensors(actual, golden, details=True).details.worst


@pytest.mark.parametrize("value", [X.to("meta"), X.to(torch.complex64), np.array(["a"]), None])
def test_value_that_is_no_tensor_of_numbers_is_refused(value):
    with pytest.raises(UsageError):
        compare_tensors(value, X)


class TestLoadCheckpoint:
    def test_by_name_and_iteration(self, work):
        work.dump(X.bfloat16()).dump(X > 0)
        first = load_checkpoint("1_x", work.path, iteration=0)
        np.testing.assert_array_equal(first, X.bfloat16().float().numpy(), strict=True)
        np.testing.assert_array_equal(load_checkpoint("1_x", work.path), X.numpy() > 0, strict=True)

    def test_unknown_name_lists_the_known_ones(self, work):
        with pytest.raises(CompareError, match="Choose from 1_x"):
            load_checkpoint("2_y", work.dump(X).path)


class TestSaveGolden:
    def test_view_is_saved_without_the_rest_of_its_storage(self, work):
        row = randn(1000, 100).requires_grad_()[7]
        path = save_golden("1_x", row, work.goldens / "new")
        assert path == work.goldens / "new/golden_1_x.pt"
        assert torch.load(path).untyped_storage().nbytes() == 400
        assert work.dump(row).report(golden_dir=path.parent).passed

    @pytest.mark.parametrize("array", [X.numpy().T, X.numpy() > 0, np.arange(5, dtype="u2")])
    def test_array_keeps_its_dtype(self, tmp_path, array):
        loaded = torch.load(save_golden("1_x", array, tmp_path))
        np.testing.assert_array_equal(loaded.numpy(), array, strict=True)

    def test_name_cannot_leave_the_folder(self, tmp_path):
        with pytest.raises(UsageError):
            save_golden("a/../../b", X, tmp_path)
