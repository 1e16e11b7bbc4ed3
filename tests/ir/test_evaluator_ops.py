"""Holds the evaluator to torch and to PyPTO's interpreter, op by op and on whole kernels."""

from functools import cache

import pytest
from support import CAN_RUN_PYPTO

if not CAN_RUN_PYPTO:
    pytest.skip("needs pypto, and cmake and g++", allow_module_level=True)

from support import control_cases
from support.engines import assert_same, outcome_of, run
from support.op_cases import AVAILABLE, kernel_of
from support.random_kernels import random_kernel

NOT_INTERPRETED = ("argmax", "argmin", "axpy", "online_softmax")
"""Some release's interpreter raises on these."""
DEPARTING = [name for name, row in AVAILABLE.items() if not row.interpreter_agrees]
AGREED = [name for name in AVAILABLE if name not in (*DEPARTING, *NOT_INTERPRETED)]
BATCHED = [name for name in AGREED if not AVAILABLE[name].is_for_ascend_950]
BATCH = 12


@pytest.fixture(scope="module")
def result_of(tmp_path_factory):
    """Rows share a kernel with their neighbours."""
    folder = tmp_path_factory.mktemp("kernels")

    @cache
    def results(names, engine):
        rows = [AVAILABLE[name] for name in names]
        kernel, arguments = kernel_of(rows, folder)
        left = iter(run(kernel, *arguments, engine=engine))
        return [[next(left) for _ in range(len(row.inputs) + 1)][-1] for row in rows]

    def result(name, engine):
        names = BATCHED if name in BATCHED else [name]
        batch, place = divmod(names.index(name), BATCH)
        return results(tuple(names[batch * BATCH : (batch + 1) * BATCH]), engine)[place]

    return result


@pytest.mark.parametrize("name", AVAILABLE)
def test_op_gives_what_torch_gives(result_of, name):
    row = AVAILABLE[name]
    assert_same(result_of(name, "own"), row.expect(*row.inputs))


@pytest.mark.parametrize("name", AGREED)
def test_op_gives_what_the_interpreter_gives(result_of, name):
    assert_same(result_of(name, "own"), result_of(name, "pypto"))


@pytest.mark.parametrize("name", DEPARTING)
def test_interpreter_is_doubted_where_it_departs_from_the_docs(name, tmp_path):
    kernel, arguments = kernel_of([AVAILABLE[name]], tmp_path)
    assert "PyPTO's interpreter" in outcome_of(kernel, *arguments, engine="pypto").doubt


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        (name, engine)
        for name, case in control_cases.CASES.items()
        for engine in ["own", "pypto"][: 1 + case.interpreter_agrees]
    ],
)
def test_control_flow(name, engine):
    kernel, arguments, expected = control_cases.CASES[name]()
    results = run(kernel, *arguments, engine=engine)
    for place, values in expected.items():
        assert_same(results[place], values, f"argument {place}")


@pytest.mark.parametrize("seed", range(16))
def test_engines_agree_on_a_random_kernel(seed, tmp_path):
    kernel, arguments = random_kernel(seed, tmp_path)
    ours, theirs = (run(kernel, *arguments, engine=engine) for engine in ("own", "pypto"))
    assert ours[3].any()
    for place in (2, 3):
        assert_same(ours[place], theirs[place], f"argument {place}")
