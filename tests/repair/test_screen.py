"""On how little an edit is screened: a draft of the kernel, and a part of its run."""

import pytest
from support import CAN_RUN_PYPTO
from support.recorder import edited, opened, record

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")

SCAN = """
import pypto
import torch


@pypto.frontend.jit
def scan(x: pypto.Tensor(), gates: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(1, 256)
    for b in pypto.loop(3):
        state = pypto.full([1, 256], 0.0, pypto.DT_FP32)
        for t in pypto.loop(8, unroll_list=[4, 1]):
            kept = state * 0.5
            fresh = pypto.view(x, [1, 256], [b * 8 + t, 0]) * 2.0
            extra = pypto.view(gates, [1, 256], [b * 8 + t, 0]) * 0.25
            state[:] = kept + fresh + extra
            pypto.assemble(state * 1.0, [b * 8 + t, 0], out)


torch.manual_seed(0)
x, gates, out = torch.randn(3, 8, 256), torch.randn(3, 8, 256), torch.zeros(24, 256)
gates[:, :2] = 0
scan(x.view(24, 256), gates.view(24, 256), out)
decays = 0.5 ** (torch.arange(8.0)[:, None] - torch.arange(8.0))
expected = decays.tril() @ torch.add(x, gates, alpha=0.125) * 2
torch.testing.assert_close(out, expected.view(24, 256))
"""
FAULTY = edited(SCAN, ("* 0.25", "* -0.25"))


WITH_STATES = edited(
    FAULTY,
    ("out: pypto.Tensor()", "out: pypto.Tensor(), last: pypto.Tensor()"),
    ("0], out)\n", "0], out)\n            pypto.assemble(state * 1.0, [b, 0], last)\n"),
    ("256), out)", "256), out, last := torch.zeros(3, 256))"),
    ("torch.testing.assert_close(out,", "print(torch.allclose(out,"),
    (
        "expected.view(24, 256))",
        "expected.view(24, 256), atol=1e-4))\nassert torch.allclose(last, expected[:, -1])",
    ),
)
LAST_STATES = edited(
    SCAN,
    ("1.0, [b * 8 + t, 0]", "1.0, [b + 0, 0]"),
    ("torch.zeros(24, 256)", "torch.zeros(3, 256)"),
    ("expected.view(24, 256)", "expected[:, -1]"),
    (", unroll_list=[4, 1]", ""),
    ("loop(3)", "loop(0 * 1, 3)"),
)
MISPLACED = {"gap at the start": ("0 * 1", "0 + 2"), "index of the inner loop": ("b + 0", "t + 0")}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    from compare_accuracy.explain.case import Case

    found, scripts = {}, {"scan": FAULTY, "with states": WITH_STATES}
    scripts |= {name: edited(LAST_STATES, edit) for name, edit in MISPLACED.items()}
    for name, folder in record(scripts, tmp_path_factory.mktemp("scan")).items():
        recording = opened(folder)
        checks = sorted(recording.checks, key=lambda check: check.output.place)
        found[name] = Case(recording, 0, checks, checks)
        assert found[name].ops
    return found


@pytest.fixture(scope="module")
def case(cases):
    return cases["scan"]


@pytest.fixture(scope="module")
def screen(case):
    from compare_accuracy.repair.rebuilding import Rebuilder
    from compare_accuracy.repair.screen import Screen

    return Screen(case, Rebuilder(case), lambda setup: False)


def test_draft_has_one_copy_of_an_unrolled_body(case, screen):
    def copies(kernel):
        return sum(op.opcode == "ADD" for op in kernel.ops) // 2

    assert (copies(case.bench.runners[0].kernel), copies(screen.kernels[0])) == (5, 1)


def test_loop_with_a_state_runs_up_to_its_first_wrong_tile(screen):
    assert list(screen.focus.iterations.values()) == [{0}, {0, 1, 2}]


def test_loop_whose_state_is_an_output_runs_to_its_end(cases):
    focus = cases["with states"].focus
    assert list(focus.iterations.values()) == [{0}]
    assert list(focus.of_wrong_tile.values()) == [{0}, {0}]  # The first four steps are unrolled.


def test_edit_that_makes_a_tile_huge_is_not_run(case, screen, monkeypatch):
    from compare_accuracy.repair.edits import Edit
    from compare_accuracy.repair.ranking import Ranked
    from compare_accuracy.repair.search import Search

    (values,) = screen.rebuilder.values.values()
    nodes = {case.source.segment(node): node for node in values.expressions}
    sums = (f"pypto.sum(pypto.expand_clone(state, [{n}, 256]), 0, True)" for n in (2, 1 << 20))
    edits = [Ranked(0, Edit({nodes["state * 0.5"]: text}, ("slip",))) for text in sums]
    search, score, scored = Search(case, screen, 600, lambda edit: None), screen.score, []
    monkeypatch.setattr(screen, "score", lambda setup: scored.append(setup) or score(setup))
    assert list(search.holding(edits)) == []
    assert (search.tries.count, len(scored)) == (2, 1)


def test_edits_wait_where_others_like_them_do_not_compile(case, screen, monkeypatch):
    from compare_accuracy.repair.edits import Edit
    from compare_accuracy.repair.ranking import Ranked
    from compare_accuracy.repair.search import Search

    (values,) = screen.rebuilder.values.values()
    nodes = {case.source.segment(node): node for node in values.expressions}
    hopeless = [Edit({nodes["0.5"]: f"unknown_{n}"}, ("slip",)) for n in range(30)]
    right = Edit({nodes["-0.25"]: "0.25"}, ("slip",))
    monkeypatch.setattr("compare_accuracy.repair.tries._CORES", 1)
    monkeypatch.setattr("compare_accuracy.repair.search._RIVALS", 0)
    search = Search(case, screen, 600, lambda edit: None)
    (found,) = next(search.holding([Ranked(0, edit) for edit in (*hopeless, right)]))
    assert (found.edit, search.tries.count) == (right, 4)


@pytest.mark.parametrize("name", MISPLACED)
def test_screen_takes_the_right_edit_though_it_moves_the_stores(cases, name):
    from compare_accuracy.repair.edits import Edit
    from compare_accuracy.repair.rebuilding import Rebuilder

    case, (right, wrong) = cases[name], MISPLACED[name]
    (values,) = (rebuilder := Rebuilder(case)).values.values()
    (node,) = (node for node in values.expressions if case.source.segment(node) == wrong)
    (kernel,) = rebuilder.start(Edit({node: right})).kernels().values()
    assert case.focus.iterations
    assert case.focus.score(kernel, None).holds


def test_rival_may_run_only_a_few_times_as_long_as_the_edit_that_holds(cases):
    from compare_accuracy.explain.bench import Setup
    from compare_accuracy.repair.limits import Limits

    limits = Limits(case := cases["scan"])
    case.bench.results(holding := Setup())
    assert 0 < holding.most_iterations_run < limits.iterations(holding) < limits.iterations(None)
