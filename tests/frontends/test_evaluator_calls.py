"""What a kernel's call gives besides its results: notes, faults, refusals and checkpoints."""

import gc
import shutil
from types import GeneratorType

import pytest
from support import CAN_RUN_PYPTO, RUN

if not CAN_RUN_PYPTO:
    pytest.skip("needs pypto, and cmake and g++", allow_module_level=True)

import pypto as p
import torch
from support import control_cases
from support.engines import assert_same, hooks, jit, launch_of, outcome_of, run
from support.op_cases import normal

from compare_accuracy.errors import CompareError
from compare_accuracy.frontends.pypto import interpreter
from compare_accuracy.frontends.pypto.builds import JitBuild
from compare_accuracy.ir.ops import KINDS

X = normal(8, 16)


@pytest.fixture
def exp_by_rows():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(x.shape[0]):
            p.assemble(p.exp(p.view(x, [1, 16], [i, 0])), [i, 0], out)

    return kernel


def test_known_ops_need_neither_the_interpreter_nor_its_calculator(exp_by_rows, monkeypatch):
    monkeypatch.setattr("compare_accuracy.frontends.pypto.launch.load_calculator", pytest.fail)
    out = torch.zeros(8, 16)
    outcome = outcome_of(exp_by_rows, X, out)
    assert_same(outcome.outputs[1], X.exp())
    assert (outcome.notes, outcome.faults, list(outcome.outputs)) == ([], [], [1])
    assert not out.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_large_input_is_decoded_as_it_is_used(dtype, monkeypatch):
    @jit
    def kernel(viewed: p.Tensor(), whole: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(4):
            row = p.cast(p.view(viewed, [1, 16], [2 * i, 0]), p.DT_FP32)
            p.assemble(row + p.cast(whole, p.DT_FP32), [i, 0], out)

    monkeypatch.setattr("compare_accuracy.ir.arguments._LEAST_UNDECODED", 1)
    x = X.to(dtype)
    assert_same(
        run(kernel, x, x[1:2].clone(), torch.zeros(4, 16))[2], x[::2].float() + x[1].float()
    )


def test_unknown_op_goes_to_the_interpreter_with_a_note(exp_by_rows, monkeypatch):
    monkeypatch.delitem(KINDS, "EXP")
    outcome = outcome_of(exp_by_rows, X, torch.zeros(8, 16))
    assert outcome.notes == ["kernel ran on PyPTO's interpreter, as our evaluator lacks EXP."]
    assert (outcome.program, outcome.doubt) == (None, None)
    assert_same(outcome.outputs[1], X.exp())


def test_argument_that_is_read_and_moved_gets_an_error_with_the_remedy():
    @jit
    def kernel(x: p.Tensor(), twice: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        twice[:] = x * 2.0
        out[:] = x

    with pytest.raises(CompareError, match=r"moves an argument.*pypto\.assemble"):
        outcome_of(kernel, X, torch.zeros(8, 16), torch.zeros(8, 16))


def test_later_releases_refuse_a_call_that_does_not_match_the_annotations(monkeypatch):
    @jit
    def kernel(x: p.Tensor([8, 32], p.DT_FP32), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        out[:] = x * 2.0

    monkeypatch.setattr(hooks(), "release", hooks().release._replace(checks_annotations=True))
    launch = launch_of(kernel, X, torch.zeros(8, 16))
    with pytest.raises(Exception, match="does not match the shape"):
        launch.compute()
    refusal = launch.result.refusal
    assert ("does not match the shape" in refusal["reason"], refusal["place"].file) == (
        True,
        __file__,
    )


def test_unknown_attribute_is_not_guessed(monkeypatch):
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        out[:] = p.round(x, 1)

    monkeypatch.setitem(KINDS, "ROUND", KINDS["ROUND"]._replace(attributes=""))
    (note,) = outcome_of(kernel, X, torch.zeros(8, 16)).notes
    assert "ROUND with the attribute decimals" in note


@pytest.mark.parametrize(
    ("engine", "remedy"), [("own", "evaluator lacks EXP"), ("pypto", "Leave out --engine pypto")]
)
def test_call_that_cannot_fit_is_refused_at_once(exp_by_rows, monkeypatch, engine, remedy):
    needed = 8 * 2 * (2 * X.nbytes)  # Iterations, copies and arguments.
    monkeypatch.delitem(KINDS, "EXP")
    monkeypatch.setattr(interpreter, "bytes_free", lambda: needed)
    assert outcome_of(exp_by_rows, X, torch.zeros(8, 16), engine=engine).outputs
    monkeypatch.setattr(interpreter, "bytes_free", lambda: needed - 1)
    monkeypatch.setattr(JitBuild, "interpret", pytest.fail)
    with pytest.raises(CompareError, match=remedy):
        outcome_of(exp_by_rows, X, torch.zeros(8, 16), engine=engine)


def through_scratch(written, kept):
    """Writes some rows of a scratch tensor, reads all, and stores some."""

    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        scratch = p.tensor([8, 16], p.DT_FP32, "scratch")
        for i in p.loop(written):
            p.assemble(p.view(x, [1, 16], [i, 0]) * 2.0, [i, 0], scratch)
        for _ in p.loop(1):
            p.assemble(p.view(scratch + 1.0, [kept, 16], [0, 0]) * 1.0, [0, 0], out)

    return outcome_of(kernel, X, torch.zeros(kept, 16))


def undefined_rows(outcome, place):
    return outcome.undefined[place].any(-1).nonzero()[0].tolist()


def test_what_is_computed_from_unwritten_scratch_is_undefined():
    outcome = through_scratch(written=6, kept=8)
    assert undefined_rows(outcome, 1) == [6, 7]
    assert_same(outcome.outputs[1][:6], X[:6] * 2 + 1)


@pytest.mark.parametrize("rows", [8, 6], ids=["all is written", "the rest is dropped"])
def test_scratch_that_cannot_spoil_the_result_is_no_fault(rows):
    outcome = through_scratch(written=rows, kept=rows)
    assert (outcome.undefined, outcome.faults) == ({}, [])
    assert_same(outcome.outputs[1], X[:rows] * 2 + 1)


def test_garbage_is_seen_through_a_comparison_that_loses_a_nan():
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for _ in p.loop(1):
            below = p.view(x, [8, 16], [1, 0], valid_shape=[8, 16])
            p.assemble(p.where(p.gt(below, 0.0), 1.0, 2.0), [0, 0], out)

    assert undefined_rows(outcome_of(kernel, X, torch.zeros(8, 16)), 1) == [7]


@pytest.mark.parametrize(("offset", "span"), [([4, 0], (0, 4, 12, 8)), ([0, 8], (1, 8, 24, 16))])
def test_store_past_the_end_of_any_axis_is_a_fault(offset, span):
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(2):
            p.assemble(x + 1.0, [i * offset[0], i * offset[1]], out)

    (fault,) = outcome_of(kernel, X, torch.zeros(8, 16)).faults
    assert (fault["kind"], tuple(fault["span"]), fault["iteration"][0][1]) == (
        "store_outside",
        span,
        1,
    )


def test_bf16_results_stay_in_fp32_until_something_else_reads_them():
    @jit
    def kernel(x: p.Tensor(), y: p.Tensor(), chained: p.Tensor(), stored: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        total = x + y
        chained[:] = total - x
        stored[:] = total

    x, y = (X * 100).bfloat16(), normal(8, 16).flip(0).bfloat16()
    *_, chained, stored = run(kernel, x, y, torch.zeros_like(x), torch.zeros_like(x))
    assert torch.equal(chained, (x.float() + y.float() - x.float()).bfloat16())
    assert torch.equal(stored, x + y)
    assert not torch.equal(chained, x + y - x)


def test_sigmoid_of_a_tail_is_a_tail():
    @jit
    def kernel(x: p.Tensor([p.DYNAMIC, 16], p.DT_FP32), out: p.Tensor([p.DYNAMIC, 16], p.DT_FP32)):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(1):
            tail = p.view(x, [8, 16], [i * 8, 0], valid_shape=[x.shape[0], 16])
            p.assemble(p.sigmoid(tail), [i * 8, 0], out)

    outcome = outcome_of(kernel, X[:5].clone(), torch.zeros(5, 16))
    assert outcome.faults == []
    assert_same(outcome.outputs[1], X[:5].sigmoid())


def test_argument_is_unread_only_if_no_op_and_no_bound_reads_it():
    @jit
    def kernel(x: p.Tensor(), count: p.Tensor(), ignored: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(count[0]):
            p.assemble(p.view(x, [1, 16], [i, 0]) * 2.0, [i, 0], out)

    outcome = outcome_of(kernel, X, torch.tensor([3]).int(), X.clone(), torch.zeros(8, 16))
    assert outcome.unread == {2, 3}


def test_what_an_index_outside_its_tensor_picks_is_undefined():
    @jit
    def kernel(x: p.Tensor(), index: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        out[:] = p.index_select(x, 0, index)

    outcome = outcome_of(kernel, X, torch.arange(1, 9).int(), torch.zeros(8, 16))
    assert undefined_rows(outcome, 2) == [7]


def test_nz_argument_holds_plain_values_and_the_interpreter_is_doubted():
    @jit
    def kernel(
        a: p.Tensor(),
        b: p.Tensor([32, 32], p.DT_FP16, format=p.TileOpFormat.TILEOP_NZ),
        out: p.Tensor(),
    ):
        p.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
        out[:] = p.matmul(a, b, p.DT_FP32)

    a, b, out = normal(16, 32).half(), normal(32, 32).half(), torch.zeros(16, 32)
    assert_same(run(kernel, a, b, out)[2], a.float() @ b.float())
    assert "b in the NZ layout" in outcome_of(kernel, a, b, out, engine="pypto").doubt


@pytest.mark.parametrize(("scale", "verdict"), [(2, "pass"), (3, "fail")])
def test_checkpoints_inside_a_kernel_can_be_compared(scale, verdict, work):
    @jit
    def kernel(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(2):
            doubled = p.view(x, [4, 16], [i * 4, 0]) * 2.0
            p.pass_verify_save(doubled, "1_doubled", cond=(i == 1))
            p.assemble(doubled + 1.0, [i * 4, 0], out)

    outcome = outcome_of(kernel, X, torch.zeros(8, 16))
    (saved,) = outcome.run.glob("tensor/1_doubled_*.data")
    assert saved.read_bytes() == (X[4:] * 2).numpy().tobytes()
    shutil.copytree(saved.parent, work.path / "output" / RUN / "tensor", dirs_exist_ok=True)
    assert work.golden(X[4:] * scale, "1_doubled").report().verdict == verdict


def test_kernel_that_does_not_compile_spoils_no_later_one(exp_by_rows):
    @jit
    def broken(x: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for _ in p.loop(2):
            out[:] = x + p.view(x, [3, 5], [0, 0])

    with pytest.raises(Exception, match=r"(?i)shape|broadcast") as failure:
        launch_of(broken, X, torch.zeros(8, 16)).compute()
    # A loop that is still open would end some later kernel's options when it is collected.
    loops = [x for x in gc.get_objects() if type(x) is GeneratorType and x.__name__ == "loop"]
    assert not any(loop.gi_frame for loop in loops), failure
    assert_same(run(exp_by_rows, X, torch.zeros(8, 16))[1], X.exp())


def test_error_in_the_interpreter_spoils_no_later_kernel(exp_by_rows):
    kernel, arguments, _ = control_cases.bound_comes_from_a_computed_tensor()
    for _ in range(3):
        with pytest.raises(Exception, match=r"F[23]FFFF"):
            outcome_of(kernel, *arguments, engine="pypto")
        assert_same(run(exp_by_rows, X, torch.zeros(8, 16))[1], X.exp())


@pytest.mark.parametrize(
    ("name", "doubt"),
    [
        ("nested_loops_with_tails", "fills with zero"),
        ("store_to_one_argument_shows_in_its_twin", "out and x share"),
        ("scratch_becomes_the_output_under_another_shape", "reach out through a reshape"),
        ("store_through_a_reshape_reaches_the_argument", "reach out through a reshape"),
        ("scratch_passes_between_loops", None),
        ("state_is_carried_through_branches", None),
    ],
)
def test_interpreter_is_doubted_only_where_it_is_known_to_err(name, doubt):
    if name not in control_cases.CASES:
        pytest.skip("needs a later release of PyPTO")
    kernel, arguments, _ = control_cases.CASES[name]()
    given = outcome_of(kernel, *arguments, engine="pypto").doubt
    assert doubt in given if doubt else given is None


def test_without_a_device_nothing_is_awaited_and_no_device_is_refused(exp_by_rows, monkeypatch):
    wrapper = type(exp_by_rows)
    monkeypatch.setattr(p.runtime, "_device_synchronize", pytest.fail)
    if hasattr(wrapper, "_resolve_device"):  # So that it is put back.
        monkeypatch.setattr(wrapper, "_resolve_device", wrapper._resolve_device)
    hooks()._do_without_device()
    p.runtime._device_synchronize()
    launch_of(exp_by_rows, X, torch.zeros(8, 16, device="meta"))
