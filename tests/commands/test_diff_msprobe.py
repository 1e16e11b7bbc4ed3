"""The dumps here have the layout and the keys that msprobe 26.2.0 writes."""

import json
from pathlib import Path

import pytest
import torch
from support import call, randn

from compare_accuracy import compare_files

X = randn(4, 6)
SOFTMAX, RELU, GELU = (
    "Tensor.softmax.0.forward",
    "Torch.relu.0.forward",
    "Functional.gelu.0.forward",
)
_CATEGORIES = {"input_args": "input", "input_kwargs": "kwargs"}


def dump(folder, ops, *, saves=lambda name: True, index="dump.json", **other_files):
    data = Path(folder, "dump_tensor_data")
    data.mkdir(parents=True)

    def described(value, name):
        if isinstance(value, dict):
            return {k: described(v, f"{name}.{_CATEGORIES.get(k, k)}") for k, v in value.items()}
        if isinstance(value, list):
            return [described(item, f"{name}.{place}") for place, item in enumerate(value)]
        if not isinstance(value, torch.Tensor):
            return value if value is None else {"type": type(value).__name__, "value": value}
        leaf = {"type": "torch.Tensor", "shape": list(value.shape), "Max": float("nan")}
        if saves(name):
            torch.save(value, data / f"{name}.pt")
            leaf["data_name"] = f"{name}.pt"
        return leaf

    listed = {name: described(record, name) for name, record in ops.items()}
    Path(folder, index).write_text(json.dumps({"task": "tensor", "data": listed}))
    for name, content in other_files.items():
        Path(folder, f"{name}.json").write_text(json.dumps(content))


def op(*inputs, gives, **keywords):
    return {"input_args": list(inputs), "input_kwargs": keywords, "output": [gives]}


def model(dim=-1, x=X):
    y = x.relu()
    z = y.softmax(dim)
    return {RELU: op(x, gives=y), SOFTMAX: op(y, gives=z, dim=dim), GELU: op(z, gives=z * 3)}


def both(make, **options):
    for side, is_wrong in (("a", True), ("b", False)):
        dump(f"{side}/step0/rank0", make(is_wrong), **options)
    return compare_files("a", "b")


def roots(report):
    return [row.name for row in report.checkpoints if row.failed and not row.inherited_from]


@pytest.mark.parametrize(
    "inside", ["", "step0", "step0/rank0", "step0/rank0/dump.json", "step0/rank0/dump_tensor_data"]
)
def test_any_folder_of_a_dump_gives_the_op_that_brings_the_error_in(inside):
    both(lambda wrong: model(0 if wrong else -1))
    report = compare_files(f"a/{inside}", "b")
    assert roots(report) == [report.first_failure] == [f"{SOFTMAX}.output.0"]
    assert report[f"{GELU}.output.0"].inherited_from == report.first_failure
    assert "dim is 0, but -1" in report.suspect_ops[0].evidence


FRAMES = [f"File {file}, line 7, in f, \n y = g(x)" for file in ("/site-packages/l.py", "net.py")]


@pytest.mark.parametrize("stack", [{"0": [[SOFTMAX], FRAMES]}, {SOFTMAX: FRAMES}])
def test_the_users_line_comes_from_either_form_of_stack(stack):
    (suspect,) = both(lambda wrong: model(0 if wrong else -1), stack=stack).suspect_ops
    assert (suspect.file, suspect.line, suspect.source) == ("net.py", 7, "y = g(x)")


def test_two_faults_each_have_their_own_heirs():
    def ops(wrong):
        p, q = (X * 2, X + 1) if wrong else (X, X)
        return {
            "Torch.p.0.forward": op(X, gives=p),
            "Torch.q.0.forward": op(X, gives=q),
            RELU: op(p.t(), gives=p.t().relu()),
        }

    report = both(ops)
    assert roots(report) == ["Torch.p.0.forward.output.0", "Torch.q.0.forward.output.0"]
    assert report[f"{RELU}.output.0"].inherited_from == "Torch.p.0.forward.output.0"


def test_no_op_is_blamed_for_other_data_or_without_its_inputs():
    report = both(lambda wrong: model(x=-X if wrong else X))
    assert (roots(report), report.suspect_ops) == ([f"{RELU}.input.0"], ())
    for side, dim in (("c", 0), ("d", -1)):
        dump(side, model(dim), saves=lambda name: "output" in name)
    report = compare_files("c", "d")
    assert (report.first_failure, report.suspect_ops) == (f"{SOFTMAX}.output.0", ())
    assert "only statistics of 3 tensors" in report.warnings[0]


def test_modules_and_gradients_inherit_from_the_op_inside():
    def ops(wrong):
        y = X * (2 if wrong else 1)
        return {
            RELU: op(X, gives=y),
            "Module.m.M.forward.0": op(X, gives=y + y),
            "Torch.relu.0.backward": {"input": [X], "output": [y * 5, None]},
            "Module.m.M.parameters_grad.0": {"input": [y * 7]},
            "Module.m.M.backward.0": {"input": [X], "output": [y * 5]},
        }

    report = both(ops, construct={RELU: ["Module.m.M.forward.0", 0]})
    assert roots(report) == [f"{RELU}.output.0"]
    assert report.checkpoints[0].name == "Module.m.M.forward.0.input.0"


def test_steps_are_in_order_and_one_can_be_chosen():
    for step in (2, 10):
        dump(f"a/step{step}/proc1", model(0))
        dump(f"b/step{step}/proc2", model())
    assert compare_files("a", "b").first_failure == f"step2/{SOFTMAX}.output.0"
    assert compare_files("a", "b/step10").first_failure == f"{SOFTMAX}.output.0"
    assert compare_files("b/step2", "b/step10").passed


def test_an_error_is_followed_through_a_collective_to_its_rank():
    for side, y in (("a", X * 2), ("b", X)):
        for rank, own in enumerate((X, y)):
            ops = {
                RELU: op(X, gives=own),
                "Distributed.all_reduce.0.forward": op(own, gives=X + y),
                GELU: op(X + y, gives=y - X),
            }
            dump(f"{side}/step0/rank{rank}", ops)
    report = compare_files("a", "b")
    assert roots(report) == [report.first_failure] == [f"rank1/{RELU}.output.0"]


def test_a_step_that_one_side_lacks_gives_no_pass():
    for folder in ("a/step0/rank0", "a/step1/rank0", "b/step0/rank0", "c/step5/rank0"):
        dump(folder, model())
    assert compare_files("a", "b").exit_code == 2
    assert "share no step" in compare_files("a", "c").error


def test_unwritten_memory_and_complex_tensors_are_no_failure():
    def ops(wrong):
        junk = X * wrong
        return {
            "Tensor.new_empty.0.forward": op(X, gives=junk),
            "Tensor.copy_.0.forward": op(junk, X, gives=X),
            "Torch.polar.0.forward": op(X, X, gives=torch.polar(X, X)),
        }

    assert both(ops).exit_code == 2
    assert compare_files("a", "b", ignore=["*polar*"]).passed


def test_a_call_that_shifts_the_numbers_gets_a_warning():
    report = both(
        lambda wrong: model() | ({"Torch.relu.1.forward": op(X, gives=X)} if wrong else {})
    )
    assert "paired by their number" in report.warnings[0]


def test_saved_variables_come_before_their_gradients_which_run_backwards():
    names = ["z.0.debug", "z_grad.0.debug", "a.0.debug", "a_grad.0.debug"]
    report = both(lambda _: dict.fromkeys(names, X), index="debug.json")
    assert [row.name for row in report.checkpoints] == [names[n] for n in (0, 2, 3, 1)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "has no dump.json"),
        ('{"task": "tensor", "data": {"a', "cut short"),
        ('{"task": "tensor", "data": {"a": 3}}', "cut short"),
        ('{"task": "structure", "data": {}}', '"task": "tensor"'),
        ('{"data": {"a": {"output": [{"type": "T", "shape": [2]}]}}}', '"task": "tensor"'),
        ('{"data": {"a": {"output": [{"data_name": "../x.pt"}]}}}', "not in its"),
    ],
)
def test_a_dump_that_cannot_be_compared_says_why(text, words):
    both(lambda _: model())
    index = Path("a/step0/rank0/dump.json")
    index.write_text(text) if text else index.unlink()
    outcome = call("diff", "a", "b")
    assert (outcome.code, words in outcome.words) == (2, True)


def test_processes_of_two_runs_in_one_step_are_refused():
    for folder in ("a/step0/proc1", "a/step0/proc2"):
        dump(folder, model())
    assert "proc1 and proc2" in compare_files("a", "a").error
