"""What is left out of a kernel is put back as its author had it."""

import pytest
from support import CAN_RUN_PYPTO, ROOT
from support.recorder import edited, opened, record, trying

from compare_accuracy.commands.trace.report import check_recording
from compare_accuracy.compare.settings import Settings

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")

ADAM = (ROOT / "benchmarks/kernels/adam_step.py").read_text()


def script(body, expected, rows=32):
    """Of a kernel with two inputs of 32 by 32, and a table."""
    lines = "".join(f"    {line}\n" for line in body.strip("\n").split("\n"))
    return f"""
import pypto
import torch

SIZE, TILE, EPS = 32, 4, 1e-2


def total_of(tensor, row, count):
    part = pypto.view(tensor, [TILE, SIZE], [row, 0], valid_shape=[count, SIZE])
    return pypto.sum(part, 0, True)


@pypto.frontend.jit
def op(x: pypto.Tensor(), y: pypto.Tensor(), starts: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(SIZE, SIZE)
    pypto.set_cube_tile_shapes([32, 32], [32, 32], [32, 32])
{lines}

torch.manual_seed(0)
x, y, out = torch.randn(32, 32), torch.randn(32, 32), torch.zeros({rows}, 32)
starts = torch.tensor([0, 2, 3, 6, 7], dtype=torch.int32)
op(x, y, starts, out)
torch.testing.assert_close(out, {expected}, rtol=1e-4, atol=1e-4)
"""


RAGGED = script(
    """
for b in pypto.loop(4):
    length = starts[b + 1] - starts[b]
    pypto.assemble(total_of(x, starts[b], length), [b, 0], out)
""",
    "torch.stack([x[a:b].sum(0) for a, b in zip(starts, starts[1:])])",
    rows=4,
)
NESTED = script(
    """
for block in pypto.loop(SIZE // TILE):
    first = block * TILE
    for j in pypto.loop(TILE):
        row = block * TILE + j
        both = pypto.view(x, [1, SIZE], [first + j, 0]) * pypto.view(y, [1, SIZE], [row, 0])
        pypto.assemble(both, [row, 0], out)
""",
    "x * y",
)
MANY_ROUNDS = script(
    """
for copy in pypto.loop(out.shape[0]):
    for part in pypto.loop(SIZE // 32):
        pypto.assemble(pypto.view(x, [1, SIZE], [part, 0]) * 2.0, [copy + part, 0], out)
""",
    "x[:1].expand(400, -1) * 2",
    rows=400,
)
SCALED = script("scale = SIZE ** -0.5\nboth = x * y\nout[:] = both * scale", "x * y * 32**-0.5")
OMISSIONS = {
    "only round of an inner loop": (MANY_ROUNDS, "SIZE // 32", "SIZE // 32 - 1"),
    "length that a helper is given": (RAGGED, ", valid_shape=[count, SIZE]", ""),
    "start of a sequence": (RAGGED, " - starts[b]", ""),
    "stride that an inner loop counts": (NESTED, "first = block * TILE", "first = block"),
    "index of a loop that overwrites": (NESTED, "TILE + j\n", "TILE\n"),
    "divisor of an index": (
        script(
            """
for h in pypto.loop(SIZE):
    shared = h // TILE
    gate = pypto.view(y, [1, SIZE], [shared, 0])
    pypto.assemble(pypto.view(x, [1, SIZE], [h, 0]) * gate, [h, 0], out)
""",
            "x * y[torch.arange(32) // 4]",
        ),
        "h // TILE",
        "h",
    ),
    "root of a result that lies unused": (
        script(
            "power = pypto.sum(x * x, -1, True)\nout[:] = x * y / pypto.sqrt(power + EPS)",
            "x * y / torch.cat([x, torch.full([32, 1], 0.1)], 1).norm(dim=1, keepdim=True)",
        ),
        " / pypto.sqrt(power + EPS)",
        "",
    ),
    "counterweight": (ADAM, " + grad * (1 - BETA1)", ""),
    "formula of the reference's": (
        script(
            "gate = y * y\nout[:] = pypto.exp(x) * pypto.sigmoid(gate)",
            "x.exp() * (y * y).sigmoid()",
        ),
        " * pypto.sigmoid(gate)",
        "",
    ),
    "half of a rotation": (
        script(
            """
low, high = pypto.view(x, [16, SIZE], [0, 0]), pypto.view(x, [16, SIZE], [16, 0])
angle = pypto.view(y, [16, SIZE], [0, 0])
cos, sin = pypto.cos(angle), pypto.sin(angle)
first = low * cos - high * sin
out[:] = pypto.concat([first, high * cos + low * sin], 0)
""",
            "torch.cat([x[:16] * y[:16].cos() - x[16:] * y[:16].sin(),"
            " x[16:] * y[:16].cos() + x[:16] * y[:16].sin()])",
        ),
        " - high * sin",
        "",
    ),
    "scale that is left at 1": (SCALED, "SIZE ** -0.5", "1"),
    "store in a loop of one round": (
        script(
            """
for i in pypto.loop(x.shape[0] // SIZE):
    at = [i * SIZE, 0]
    right = pypto.view(x, [SIZE, 16], at) * 2.0
    pypto.assemble(right, [i * SIZE, 16], out)
    both = pypto.view(x, [SIZE, 16], at) * pypto.view(y, [SIZE, 16], [0, 0])
    pypto.assemble(both, at, out)
""",
            "torch.cat([(x * y)[:, :16], x[:, :16] * 2], 1)",
        ),
        "        pypto.assemble(both, at, out)\n",
        "",
    ),
    "divisor that a name holds": (
        script("share = 1.0 / SIZE\nout[:] = x * y * share", "x * y / 32"),
        "1.0 / SIZE",
        "1.0",
    ),
    "triangle": (
        script("out[:] = pypto.tril(x * y)", "(x * y).tril()"),
        "pypto.tril(x * y)",
        "x * y",
    ),
}
MASK_FROM_GARBAGE = script(
    """
kept = pypto.view(y, [SIZE, SIZE], [16, 0], valid_shape=[SIZE, SIZE])
out[:] = pypto.where(pypto.logical_not(kept), 0.0, x)
""",
    "x",
)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    faulty = {name: edited(text, edit) for name, (text, *edit) in OMISSIONS.items()}
    return record(
        faulty | {"mask from garbage": MASK_FROM_GARBAGE}, tmp_path_factory.mktemp("omissions")
    )


@pytest.mark.parametrize("name", OMISSIONS)
@pytest.mark.usefixtures("short_search")
def test_first_edit_puts_it_back(recordings, name):
    offered = []
    trial = trying(lambda _, texts: offered.extend(texts.values()) or True)
    check_recording(opened(recordings[name]), Settings(), trial, search_seconds=600)
    assert [text.splitlines() for text in offered] == [OMISSIONS[name][0].splitlines()]


def test_mask_that_only_garbage_other_than_zero_gets_right_fails(recordings):
    report = check_recording(opened(recordings["mask from garbage"]), Settings(), search_seconds=0)
    assert (report.verdict, "outside y" in report.conclusion) == ("fail", True)


def test_step_that_changes_nothing_is_not_cleared(recordings):
    recording = opened(recordings["scale that is left at 1"])
    first = check_recording(recording, Settings(), search_seconds=0).suspect_ops[0]
    assert (first.source, "same values" in first.evidence) == ("out[:] = both * scale", True)


def test_loop_that_goes_round_is_not_said_never_to_run(recordings):
    recording = opened(recordings["only round of an inner loop"])
    suspects = check_recording(recording, Settings(), search_seconds=0).suspect_ops
    idle = [op.source for op in suspects if "never runs" in (op.evidence or "")]
    assert idle == ["for part in pypto.loop(SIZE // 32 - 1):"]
