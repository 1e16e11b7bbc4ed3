"""Runs programs that each release of PyPTO compiled. It needs neither PyPTO nor torch."""

import json
from pathlib import Path

import numpy as np
import pytest

from compare_accuracy.base import progress
from compare_accuracy.errors import CompareError
from compare_accuracy.frontends.pypto.program.loader import EXTRAS, UnsupportedError, load_program
from compare_accuracy.ir.arguments import Passed, held
from compare_accuracy.ir.evaluator import Evaluator, KernelError, Options

PROGRAMS = Path(__file__).parents[2] / "fixtures/programs"
FILES = sorted(str(path.relative_to(PROGRAMS)) for path in PROGRAMS.glob("*/*.npz"))
NESTED = "nested_loops_with_tails"
"""It has 3 x 3 tiles of 4 x 8, and stores exp(x) plus a whole number."""


class Call:
    def __init__(self, path):
        with np.load(path) as file:
            self.program = json.loads(file["program"].tobytes())
            self.arguments, self.expected = (
                {int(key.removeprefix(kind)): file[key] for key in file if key.startswith(kind)}
                for kind in ("argument_", "expected_")
            )

    def run(self, options=None, rounding=None):
        kernel = load_program(self.program)
        passed = [Passed(values, place, 0) for place, values in self.arguments.items()]
        arrays = held(kernel, passed, is_wide=rounding is not None)
        Evaluator(kernel, rounding).run(arrays, options)
        return arrays


@pytest.fixture(params=["0.2.0", "9.1.0", "9.2.0"])
def call_of(request):
    return lambda name: Call(PROGRAMS / request.param / f"{name}.npz")


@pytest.mark.parametrize("file", FILES)
def test_program_gives_what_torch_gave(file):
    call = Call(PROGRAMS / file)
    assert call.expected
    for place, values in enumerate(call.run()):
        expected = call.expected.get(place, call.arguments[place])
        np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-5)


def test_float64_leaves_out_the_roundings(call_of):
    call = call_of(NESTED)
    exact = np.exp(call.arguments[0].astype("f8")) + (np.arange(10)[:, None] // 4 - 2)
    assert np.abs(call.run(rounding=())[1] - exact).max() < 1e-13
    assert np.abs(call.run()[1] - exact).max() > 1e-8


def test_loops_and_stores_have_their_lines(call_of):
    kernel = load_program(call_of(NESTED).program)
    exp, store = (
        next(op for op in kernel.ops if op.opcode == code) for code in ("EXP", "ASSEMBLE")
    )
    outer, inner = kernel.loops_around[store][-2:]
    file, line = outer.line
    assert file == "control_cases.py"
    assert [inner.line, exp.line, store.line] == [(file, line + n) for n in (1, 3, 3)]


def test_only_the_chosen_iterations_run(call_of):
    call = call_of(NESTED)
    outer = load_program(call.program).loops[-2]
    out = call.run(Options(iterations={outer.index: [1, 99]}))[1]
    np.testing.assert_allclose(out[4:8], call.expected[1][4:8], atol=1e-5)
    assert not out[:4].any()
    assert not out[8:].any()


def test_watcher_sees_a_tail_tile_without_its_padding(call_of):
    call, shapes = call_of(NESTED), []

    def watch(op, state):
        if op.opcode == "EXP":
            shapes.append(state[op.output.id].shape)

    call.run(Options(watcher=watch))
    assert shapes == [(rows, columns) for rows in (4, 4, 2) for columns in (8, 8, 4)]


def test_limit_counts_the_iterations_of_all_loops(call_of):
    call = call_of(NESTED)
    with pytest.raises(KernelError, match=r"control_cases.py:\d+ .* past 11 iterations"):
        call.run(Options(max_iterations=11))
    # PyPTO may put a loop of one iteration around the kernel.
    assert call.run(Options(max_iterations=13))[1].all()


def test_limit_starts_anew_with_each_run(call_of):
    call = call_of(NESTED)
    evaluator = Evaluator(load_program(call.program))
    for _ in range(2):
        out = np.zeros_like(call.arguments[1])
        evaluator.run([call.arguments[0], out], Options(max_iterations=13))
        assert out.all()


@pytest.mark.parametrize(("limit", "expected"), [(None, [(0, 3), (1, 3), (2, 3)]), (99, [])])
def test_outermost_loop_shows_progress_unless_the_run_is_bounded(call_of, limit, expected):
    heard = []
    with progress.listening(lambda _, *counts: heard.append(counts)):
        call_of(NESTED).run(Options(max_iterations=limit))
    assert heard == expected


def test_unknown_opcode_is_refused_by_name(call_of):
    text = json.dumps(call_of(NESTED).program).replace('"EXP"', '"GAMMA"')
    with pytest.raises(UnsupportedError, match=r"^GAMMA$"):
        load_program(json.loads(text))


def test_argument_of_another_width_than_declared_is_refused(call_of):
    program = call_of(NESTED).program
    program[EXTRAS]["arguments"][0]["bytes"] //= 2
    with pytest.raises(CompareError, match=r"declares x as fp32.* 800 bytes, but .* has 400"):
        load_program(program)
