"""What a kernel's call gives besides its results: notes, notices, refusals and checkpoints."""

import gc
import shutil
from pathlib import Path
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
    monkeypatch.setattr("compare_accuracy.frontends.pypto.hooks.load_calculator", pytest.fail)
    out = torch.zeros(8, 16)
    outcome = outcome_of(exp_by_rows, X, out)
    assert_same(outcome.outputs[1], X.exp())
    assert (outcome.notes, outcome.notices, list(outcome.outputs)) == ([], [], [1])
    assert not out.any()


def test_unknown_op_goes_to_the_interpreter_with_a_note(exp_by_rows, monkeypatch):
    monkeypatch.delitem(KINDS, "EXP")
    outcome = outcome_of(exp_by_rows, X, torch.zeros(8, 16))
    assert outcome.notes == ["kernel ran on PyPTO's interpreter, as our evaluator lacks EXP."]
    assert (outcome.program, outcome.doubt) == (None, None)
    assert_same(outcome.outputs[1], X.exp())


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
    monkeypatch.setattr(hooks(), "interpret", pytest.fail)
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


def test_read_of_unwritten_scratch_is_a_notice_and_gives_zeros():
    outcome = through_scratch(written=6, kept=8)
    (notice,) = outcome.notices
    source = Path(__file__).read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if "scratch + 1.0" in text)
    assert notice.kind == "unwritten_read"
    assert f"{Path(__file__).name}:{line} before anything writes it" in notice.text
    assert_same(outcome.outputs[1], torch.cat([X[:6] * 2, torch.zeros(2, 16)]) + 1)


@pytest.mark.parametrize("rows", [8, 6], ids=["all is written", "the rest is dropped"])
def test_scratch_that_cannot_spoil_the_result_is_no_notice(rows):
    outcome = through_scratch(written=rows, kept=rows)
    assert outcome.notices == []
    assert_same(outcome.outputs[1], X[:rows] * 2 + 1)


def test_argument_is_unread_only_if_no_op_and_no_bound_reads_it():
    @jit
    def kernel(x: p.Tensor(), count: p.Tensor(), ignored: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        for i in p.loop(count[0]):
            p.assemble(p.view(x, [1, 16], [i, 0]) * 2.0, [i, 0], out)

    outcome = outcome_of(kernel, X, torch.tensor([3]).int(), X.clone(), torch.zeros(8, 16))
    assert outcome.unread == {2, 3}


def test_index_outside_its_tensor_names_the_op_and_its_line():
    @jit
    def kernel(x: p.Tensor(), index: p.Tensor(), out: p.Tensor()):
        p.set_vec_tile_shapes(8, 16)
        out[:] = p.index_select(x, 0, index)

    with pytest.raises(CompareError, match=r"GATHER at .*test_evaluator_calls.py:\d+ cannot be"):
        run(kernel, X, torch.arange(1, 9).int(), torch.zeros(8, 16))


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
