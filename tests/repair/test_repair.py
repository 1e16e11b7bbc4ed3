"""Which edit is offered for which slip. test_trace.py has the trial of a patch on the real test."""

import pytest
from support import CAN_RUN_PYPTO, ROOT, kinds
from support.recorder import edited, opened, record, trying

from compare_accuracy.commands.trace.report import check_recording
from compare_accuracy.compare.settings import Settings

pytestmark = pytest.mark.skipif(not CAN_RUN_PYPTO, reason="needs pypto, cmake and g++")


def kernel(name, *edits):
    return edited((ROOT / f"benchmarks/kernels/{name}.py").read_text(), *edits)


CLAMPED = (
    kernel("rms_norm", ("expected = x *", "expected = x.clamp(-LIMIT, LIMIT) *"))
    .replace("ROWS, WIDTH, TILE = 40, 32, 16", "ROWS, WIDTH, TILE, LIMIT = 40, 32, 16, 1.5")
    .replace("scaled = block /", "scaled = pypto.clip(block, -LIMIT, LIMIT) /")
)
PACKED = kernel(
    "rms_norm",
    ("    out = torch", "    left, right = weight.chunk(2, 1)\n    out = torch"),
    ("weight.npu(), out", "torch.cat([left, right], 1).npu(), out"),
)
TWICE = kernel(
    "rms_norm",
    (
        "    out = torch",
        "    expected = expected * torch.rsqrt(expected.pow(2).mean(-1, True) + 1e-6) * weight\n"
        "    out = torch",
    ),
    ("    torch.testing", "    rms_norm(out.clone(), weight.npu(), out)\n    torch.testing"),
)
SQUARE = kernel("rms_norm", ("= 40, 32, 16", "= 48, 16, 16"))
WHOLE_TILES = edited(
    SQUARE,
    ("(x.shape[0] + TILE - 1) // TILE", "x.shape[0] // TILE"),
    ("(x.shape[0] - i * TILE).min(TILE)", "TILE"),
)
LONG = kernel("rms_norm", ("= 40, 32, 16", "= 8005, 32, 16"))
COMPLEX = kernel("rms_norm", ("x.pow(2)", "(1j * x).abs().pow(2)"))
FOREIGN = kernel(
    "rms_norm",
    ("import pypto\n", "import numpy as np\nimport pypto\n"),
    ("x.pow(2)", "torch.from_numpy(np.polyval([1, 0, 0], x.numpy())).float()"),
)
UNSEEN = kernel("rms_norm", ("x.pow(2)", "torch.tensor([[v * v for v in r] for r in x.tolist()])"))
WRAPPED = kernel(
    "rms_norm",
    ("@pypto", "def part(*given, **named):\n    return pypto.view(*given, **named)\n\n\n@pypto"),
    ("block = pypto.view", "block = part"),
)
OPTIONAL = kernel(
    "rms_norm",
    ("@pypto", "eps = 1e-6\n\n\ndef guarded(x, eps=0.1):\n    return x + eps\n\n\n@pypto"),
    ("mean + 1e-6", "guarded(mean, eps=eps)"),
)
LIKE_GOLDEN = kernel(
    "rms_norm", ('zeros(ROWS, WIDTH, device="npu:0")', "zeros_like(expected).npu()")
)
NAN_FIRST = kernel(
    "rms_norm",
    ("zeros(ROWS, WIDTH,", "full((ROWS, WIDTH), torch.nan,"),
    ("    torch.testing", "    assert not out.isnan().any()\n    torch.testing"),
    ("out.cpu(), expected)", "out.cpu(), x * torch.rsqrt(variance + 1e-6) * weight)"),
    ("    expected = x * torch.rsqrt(variance + 1e-6) * weight\n", ""),
)
THROUGH_A_FILE = kernel(
    "rms_norm",
    ("    torch.testing", "    torch.save([out.cpu(), expected], 'both.pt')\n    torch.testing"),
    ("(out.cpu(), expected)", "(*torch.load('both.pt'))"),
)
COUNTED = edited(
    SQUARE,
    ("    for i in", "    tiles = (x.shape[0] + TILE - 1) // TILE\n    for i in"),
    ("loop((x.shape[0] + TILE - 1) // TILE)", "loop(tiles)"),
)
EQUAL_LENGTHS = """
import pypto
import torch

BATCH, LONGEST = 4, 16


@pypto.frontend.jit
def pool(x: pypto.Tensor(), lengths: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(LONGEST, 32)
    for b in pypto.loop(BATCH):
        rows = pypto.view(x, [LONGEST, 32], [b * LONGEST, 0], valid_shape=[lengths[b], 32])
        pypto.assemble(pypto.sum(rows, 0, True), [b, 0], out)


torch.manual_seed(0)
x, out = torch.randn(BATCH, LONGEST, 32), torch.zeros(BATCH, 32)
lengths = torch.full([BATCH], 4, dtype=torch.int32)
pool(x.view(-1, 32), lengths, out)
torch.testing.assert_close(out, torch.stack([x[b, : lengths[b]].sum(0) for b in range(BATCH)]))
"""
UNMENDABLE = """
import pypto
import torch


@pypto.frontend.jit
def total(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    out[:] = pypto.sum(x, -1, True)


torch.manual_seed(0)
x, out = torch.randn(16, 24), torch.zeros(16, 1)
given = x
total(given, out)
torch.testing.assert_close(out, x.sum(-1, keepdim=True))
"""
TRAPS = {
    "garbage": edited(
        UNMENDABLE,
        ("given = x", "given = pad(x, (0, 8)) + pad(torch.rand(16, 8), (24, 0))"),
        ("import torch", "import torch\nfrom torch.nn.functional import pad"),
    ),
    "dirty output": edited(
        UNMENDABLE,
        ("given = x", "given = x\nout.fill_(1)"),
        (
            "= pypto.sum(x, -1, True)",
            "= pypto.sum(x + pypto.expand_clone(out, [16, 24]), -1, True)",
        ),
    ),
    "step after the kernel": edited(
        UNMENDABLE,
        ("close(out,", "close(taken_off,"),
        ("\ntorch.testing", "\ntaken_off = out.flip(0)\ntorch.testing"),
    ),
}
SETTINGS = """
@dataclasses.dataclass
class Settings:
    rows: int
    shifts: list = dataclasses.field(default_factory=lambda: [1, 4])


class Guard:
    def __init__(self, **given):
        self.size = given.get("size", 0.5)

    def of(self, x):
        return x + self.size


def tile_rows(settings):
    if settings.rows < 0:
        raise ValueError(settings)
    rows = 1
    while True:
        rows = rows << 1
        if rows >= max(1 << n for n in settings.shifts if n not in {1}):
            break
    settings.rows = rows
    return {"rows": settings.rows}["rows"]


@pypto"""
CONFIGURED = kernel(
    "rms_norm",
    ("import pypto\n", "import dataclasses\nimport pypto\n"),
    ("@pypto", SETTINGS),
    ("view(x, [TILE,", "view(x, [tile_rows(Settings(0)),"),
    ("mean + 1e-6", "Guard(size=1e-6).of(mean)"),
)
BROADCAST = kernel(
    "rms_norm", ("Tensor([1, WIDTH]", "Tensor([WIDTH]"), ("rand(1, WIDTH)", "rand(WIDTH)")
)
TIES = """
import pypto
import torch


@pypto.frontend.jit
def best(x: pypto.Tensor(), places: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 64)
    places[:] = pypto.topk(x, 8, -1, True)[1]


torch.manual_seed(0)
x, places = torch.randn(16, 64).round(), torch.zeros(16, 8, dtype=torch.int32)
best(x, places)
assert torch.equal(places, x.topk(8).indices.int())
"""
SHARED = """
import pypto
import torch


@pypto.frontend.jit
def both(x: pypto.Tensor(), first: pypto.Tensor(), second: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 64)
    scaled = x * 2.0
    first[:] = scaled + 1.0
    second[:] = scaled - 1.0


torch.manual_seed(0)
x, first, second = torch.randn(16, 64), torch.zeros(16, 64), torch.zeros(16, 64)
both(x, first, second)
torch.testing.assert_close(first, x * 2.0 + 1.0)
torch.testing.assert_close(second, x * 3.0 - 1.0)
"""
MASKED = kernel(
    "online_softmax",
    ("-30.0", 'float("-inf")'),
    (
        "pypto.maximum(peak, pypto.amax(s, -1, True))",
        "pypto.maximum(pypto.maximum(peak, pypto.amax(s, -1, True)), -1e30)",
    ),
    ("    out = torch", "    scores[::2, :BLOCK] = -torch.inf\n    out = torch"),
)
JOINED = "pypto.concat([block[:, :HALF], block[:, HALF:]], -1) * 1.0"
CUT = f"{JOINED}\n        both = pypto.view(both, [TILE, WIDTH], [0, 0], valid_shape=[rows, WIDTH])"
CONCATENATED = kernel(
    "rms_norm",
    ("TILE = 40, 32, 16", "TILE, HALF = 40, 32, 16, 16"),
    ("        square = block * block", f"        both = {CUT}\n        square = both * both"),
    ("scaled = block /", "scaled = both /"),
)
GUARDED = kernel(
    "rms_norm",
    ("@pypto", "IS_SHIFTED = False\n\n\n@pypto"),
    (
        "        root =",
        "        if IS_SHIFTED:\n            mean = mean + 1.0\n"
        "        mean = mean * 0.5 + 0.25\n        root =",
    ),
    ("variance + 1e-6", "torch.lerp(variance, torch.tensor(0.5), 0.5) + 1e-6"),
)
IN_TWO_FACTORS = kernel(
    "rms_norm",
    ("ROWS, WIDTH, TILE = 40, 32, 16", "ROWS, WIDTH, TILE, HEADS, LAYERS = 40, 32, 16, 3, 7"),
    ("root * weight", "root * weight / (HEADS * LAYERS)"),
    ("+ 1e-6) * weight", "+ 1e-6) * weight / (HEADS * LAYERS)"),
)
PASSED = kernel(
    "rms_norm",
    ("DT_FP32),\n):", "DT_FP32),\n    stride: int,\n):"),
    ("scaled, [i * TILE, 0]", "scaled, [i * stride, 0]"),
    ("    rms_norm(x.npu()", "    stride = len(x[:16])\n    rms_norm(x.npu()"),
    (".npu(), out)", ".npu(), out, stride)"),
)
CHOSEN_ON_HOST = edited(
    PASSED,
    ("    rms_norm(x.npu()", "    if stride > 99:\n        stride = -1\n    rms_norm(x.npu()"),
    ("[TILE, WIDTH], [i * TILE, 0], valid", "[stride, WIDTH], [i * TILE, 0], valid"),
    ("len(x[:16])", "2 * 8"),
)
COMPUTED_ON_HOST = edited(PASSED, ("len(x[:16])", "2 * 8"))
TRANSLATED = edited(
    EQUAL_LENGTHS,
    ("lengths: pypto.Tensor(),", "lengths: pypto.Tensor(), slots: pypto.Tensor(),"),
    ("        rows =", "        slot = slots[b]\n        rows ="),
    ("[b * LONGEST, 0]", "[slot * LONGEST, 0]"),
    (
        "pool(x.view(-1, 32), lengths,",
        "slots = torch.tensor([2, 0, 3, 1]).int()\npool(x.view(-1, 32), lengths, slots,",
    ),
    ("x[b, : lengths", "x[slots[b], : lengths"),
)
DECAYED = kernel(
    "rms_norm",
    (
        "block / root * weight",
        "block / root\n        gate = pypto.view(weight, [1, WIDTH], [0, 0])\n"
        "        scaled = scaled * pypto.exp(gate) + pypto.exp(gate)",
    ),
    ("+ 1e-6) * weight", "+ 1e-6) * weight.exp() + weight.exp()"),
)
CENTRED = kernel(
    "rms_norm",
    ("@pypto", "def row_mean(x):\n    return pypto.sum(x, -1, True) / WIDTH\n\n\n@pypto"),
    ("scaled = block /", "centred = block - row_mean(block)\n        scaled = centred /"),
    ("expected = x *", "expected = (x - x @ torch.ones(WIDTH, 1) / WIDTH) *"),
)
UPDATED = kernel(
    "rms_norm",
    ("root * weight", "root\n        for _ in range(2):\n            scaled = scaled * weight"),
    ("+ 1e-6) * weight", "+ 1e-6) * weight * weight"),
)
COPIED = kernel(
    "rms_norm",
    ("TILE = 40, 32, 16", "TILE, HEAD, REST = 48, 32, 16, 24, 8"),
    (
        "        square = block * block",
        "        room = pypto.tensor([TILE, HEAD + REST], pypto.DT_FP32)\n"
        "        pypto.assemble(block * block, [0, 0], room)\n"
        "        square = pypto.view(room, [TILE, WIDTH], [0, 0])",
    ),
)
UNROLLED = kernel(
    "online_softmax", ("COLUMNS // BLOCK)", "COLUMNS // BLOCK, unroll_list=[4, 2, 1])")
)
IN_BATCHES = kernel(
    "rms_norm",
    ("= 40, 32, 16", "= 40, 32, 4"),
    ("i in pypto.loop((x.shape[0] + TILE - 1) // TILE)", "i, n in pypto.loop_unroll(COUNT)"),
    ("COUNT", "x.shape[0] // TILE, unroll_list=[4, 2, 1]"),
    ("(x.shape[0] - i * TILE).min(TILE)", "n * TILE"),
    ("view(x, [TILE, WIDTH]", "view(x, [rows, WIDTH]"),
)
PIECES = edited(
    SHARED,
    ("    first[:] = scaled + 1.0\n", "    room = pypto.tensor([16, 128], pypto.DT_FP32)\n"),
    (
        "    second[:] = scaled - 1.0",
        "    lower = scaled - 1.0\n    pypto.assemble(scaled, [0, 0], room)\n"
        "    pypto.assemble(lower, [0, 64], room)\n    first[:] = pypto.sum(room, -1, True)",
    ),
    (", second: pypto.Tensor()", ""),
    ("torch.zeros(16, 64), torch.zeros(16, 64)", "torch.zeros(16, 1), None"),
    ("first, second)", "first)"),
    ("x * 2.0 + 1.0)", "(x * 4.0 - 1.0).sum(-1, True), rtol=1e-4, atol=1e-4)"),
    ("torch.testing.assert_close(second, x * 3.0 - 1.0)\n", ""),
)
TWINS = edited(
    SHARED,
    ("x * 2.0\n", "x * 2.0\n    tripled = x * 3.0\n"),
    ("scaled + 1.0", "pypto.abs(scaled) + x"),
    ("scaled - 1.0", "pypto.abs(tripled) + x"),
    ("x * 2.0 + 1.0", "(x * 2.0).abs() + x"),
    ("x * 3.0 - 1.0", "(x * 3.0).abs() + x"),
)
TWO_ARMS = """
import pypto
import torch


@pypto.frontend.jit
def summed(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    total = pypto.tensor([16, 32], pypto.DT_FP32)
    for j in pypto.loop(3):
        term = pypto.exp(pypto.view(x, [16, 32], [j * 16, 0]))
        if pypto.is_loop_begin(j):
            total[:] = term
        else:
            total[:] = total + term
        if pypto.is_loop_end(j):
            out[:] = total * 0.5


torch.manual_seed(0)
x, out = torch.randn(48, 32), torch.zeros(16, 32)
summed(x, out)
torch.testing.assert_close(out, x.exp().view(3, 16, 32).sum(0) / 2)
"""
GROUPED = """
import pypto
import torch

HEADS, SHARED_HEADS, GROUP = 6, 2, 3


@pypto.frontend.jit
def gated(x: pypto.Tensor(), gates: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(1, 32)
    for h in pypto.loop(HEADS):
        row = h // GROUP
        gate = pypto.view(gates, [1, 32], [row, 0])
        pypto.assemble(pypto.view(x, [1, 32], [h, 0]) * gate, [h, 0], out)


torch.manual_seed(0)
x, gates, out = torch.randn(HEADS, 32), torch.randn(HEADS, 32), torch.zeros(HEADS, 32)
gated(x, gates, out)
torch.testing.assert_close(out, x * gates[torch.arange(HEADS) // GROUP])
"""
PITCHED = edited(
    GROUPED,
    ("Tensor()):", "Tensor(), size: int, pitch: int):"),
    ("gates, out)", "gates, out, 3, 3)"),
    ("h // GROUP", "h // size * pitch + h % size"),
    ("gates[torch.arange(HEADS) // GROUP]", "gates"),
)
BLOCKS = edited(
    SHARED,
    ("16, 64)\n    scaled", "16, 16)\n    lower = x * 3.0\n    scaled"),
    (
        "    first[:] = scaled + 1.0\n    second[:] = scaled - 1.0",
        "    first[0:16, 0:64] = scaled\n    first[0:16, 64:128] = x + 1.0\n"
        "    first[16:32, 64:128] = x - 1.0\n    first[16:32, 0:64] = lower",
    ),
    ("torch.zeros(16, 64),", "torch.zeros(32, 128),"),
    ("x * 2.0 + 1.0)", "torch.cat([torch.cat([x * 2, x + 1], 1), torch.cat([x * 3, x - 1], 1)]))"),
    ("torch.testing.assert_close(second, x * 3.0 - 1.0)\n", ""),
)
TWO_MEANS = edited(
    SHARED,
    ("@pypto", "def mean(x):\n    return pypto.sum(x, -1, True) / x.shape[-1]\n\n\n@pypto"),
    ("scaled + 1.0", "scaled + mean(x) * mean(x[:, 0:16])"),
    ("x * 2.0 + 1.0", "x * 2.0 + x.mean(-1, True) * x[:, :16].mean(-1, True)"),
    ("x * 3.0", "x * 2.0"),
)
ONE_CHECK_FOR_NAN = edited(
    TWINS,
    ("torch.zeros(16, 64)\n", "torch.empty(16, 64)\n"),
    (
        "torch.manual_seed",
        "def check(got, want):\n    if got.isnan().sum().item() > 0:\n        assert False\n"
        "    assert (got - want).abs().max().item() < 1e-4\n\n\ntorch.manual_seed",
    ),
).replace("torch.testing.assert_close", "check")
UNCHECKED_FIRST = edited(
    kernel("rms_norm", ("    torch.testing", "    doubled(out.clone(), out)\n    torch.testing")),
    ("out.cpu(), expected)", "out.cpu(), expected * 2)"),
    (
        "def test_",
        "@pypto.frontend.jit\ndef doubled(x: pypto.Tensor(), out: pypto.Tensor()):\n"
        "    pypto.set_vec_tile_shapes(TILE, WIDTH)\n    out[:] = x * 2.0\n\n\ndef test_",
    ),
)
ROOTED = kernel(
    "rms_norm",
    ("assemble(scaled,", "assemble(scaled * TILE**-0.5,"),
    ("+ 1e-6) * weight", "+ 1e-6) * weight * TILE**-0.5"),
)
ROTATED = """
import pypto
import torch


def turned(x):
    return pypto.concat([x[:, 16:32] * -1.0, x[:, 0:16]], -1)


@pypto.frontend.jit
def rope(x: pypto.Tensor(), angles: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    cos, sin = angles[0:16, :], angles[16:32, :]
    out[:] = x * cos + turned(x) * sin


torch.manual_seed(0)
x, angles, out = torch.randn(16, 32), torch.randn(32, 32), torch.zeros(16, 32)
rope(x, angles, out)
turn = torch.cat([-x[:, 16:], x[:, :16]], -1)
torch.testing.assert_close(out, x * angles[:16] + turn * angles[16:])
"""
STATES = """
import pypto
import torch


@pypto.frontend.jit
def step(states: pypto.Tensor(), out: pypto.Tensor(), new_states: pypto.Tensor()):
    pypto.set_vec_tile_shapes(1, 16, 32)
    for b in pypto.loop(3):
        state = states[b]
        pypto.set_vec_tile_shapes(16, 32)
        newer = pypto.exp(state) * 0.5
        pypto.assemble(newer + 1.0, [b * 16, 0], out)
        new_states[b] = newer


torch.manual_seed(0)
states, out, new_states = torch.randn(3, 16, 32), torch.zeros(48, 32), torch.zeros(3, 16, 32)
step(states, out, new_states)
torch.testing.assert_close(out, states.exp().view(48, 32) / 2 + 1)
torch.testing.assert_close(new_states, states.exp() / 2)
"""
TOLERANT = kernel(
    "rms_norm",
    (
        "expected = x * torch.rsqrt(variance + 1e-6)",
        "expected = x / (variance + 1e-6).sqrt().half()",
    ),
    (
        "torch.testing.assert_close(out.cpu(), expected)",
        "assert (~torch.isclose(out.cpu(), expected, rtol=4e-4)).sum() < 0.2 * out.numel()",
    ),
)
STATIC = edited(SQUARE, ("pypto.DYNAMIC", "ROWS"))
ONE_TILE = kernel("rms_norm", ("= 40, 32, 16", "= 16, 32, 16"))
LISTS = kernel(
    "rms_norm",
    ("        block = ", "        here, origin = [i * TILE, 0], [0, 0]\n        block = "),
    ("WIDTH], [i * TILE, 0]", "WIDTH], here"),
    ("root * weight", "root * pypto.view(weight, [1, WIDTH], origin)"),
)
FILLED = kernel(
    "rms_norm",
    (
        "def test_",
        "def launch(x, out, gain=1.0):\n"
        "    rms_norm(x.npu(), torch.full((1, WIDTH), gain).npu(), out)\n\n\ndef test_",
    ),
    ("torch.rand(1, WIDTH) + 0.5", "1.7"),
    ("rms_norm(x.npu(), weight.npu(), out)", "launch(x, out, gain=weight)"),
)
LOOKED_UP = kernel(
    "rms_norm",
    ("DT_FP32),\n):", "DT_FP32),\n    starts: pypto.Tensor([3, 1], pypto.DT_INT32),\n):"),
    ("WIDTH], [i * TILE, 0]", "WIDTH], [starts[i, 0], 0]"),
    (".npu(), out)", ".npu(), out, torch.arange(0, ROWS, TILE).int()[:, None].npu())"),
)
IN_CHUNKS = kernel(
    "rms_norm",
    (
        "    rms_norm(x.npu(), weight.npu(), out)\n",
        "    parts = []\n    for chunk in x.split(16):\n"
        "        rms_norm(chunk.npu(), weight.npu(), out := torch.zeros_like(chunk).npu())\n"
        "        parts.append(out.cumsum(1))\n",
    ),
    ("out.cpu(), expected)", "torch.cat(parts).cpu(), expected.cumsum(1))"),
)
NAMED_TERM = kernel(
    "rms_norm",
    (
        "        rows = (x.shape[0] - i * TILE)",
        "        done = i * TILE\n        rows = (x.shape[0] - done)",
    ),
    ("WIDTH], [i * TILE, 0]", "WIDTH], [done, 0]"),
    ("scaled, [i * TILE, 0]", "scaled, [done, 0]"),
)
IN_HALVES = kernel(
    "rms_norm",
    (
        "    out: pypto",
        "    squares: pypto.Tensor([pypto.DYNAMIC, WIDTH], pypto.DT_FP32),\n    out: pypto",
    ),
    ("[i * TILE, 0], valid_shape=[rows, WIDTH])", "[i * TILE, LEFT], valid_shape=[rows, WIDTH])"),
    ("@pypto", "LEFT = 0\n\n\n@pypto"),
    ("        mean = ", "        pypto.assemble(square, [i * TILE, 0], squares)\n        mean = "),
    (
        "        pypto.assemble(scaled, [i * TILE, 0], out)",
        "        for left in (0, 16):\n"
        "            pypto.assemble(scaled[:, left : left + 16], [i * TILE, left], out)",
    ),
    ("weight.npu(), out)", "weight.npu(), squares := out.clone(), out)"),
    (
        "    torch.testing",
        "    torch.testing.assert_close(squares.cpu(), x * x)\n    torch.testing",
    ),
)
SLIPS = {
    "kernel that is called for each chunk": (IN_CHUNKS, "True) / WIDTH", "True) / TILE"),
    "term that has a name": (NAMED_TERM, "x.shape[0] - done", "x.shape[0]"),
    "store at offsets that no other has": (
        IN_HALVES,
        "        pypto.assemble(square, [i * TILE, 0], squares)\n",
        "",
    ),
    "number that fills a tensor on the host": (FILLED, ", gain=weight", ""),
    "first row of a table": (LOOKED_UP, "starts[i, 0]", "starts[0, 0]"),
    "stride that one tile does not need": (ONE_TILE, "H], [i * TILE, 0]", "H], [i * TILE + 1, 0]"),
    "list of offsets": (LISTS, "WIDTH], here", "WIDTH], origin"),
    "bound that parts one growing tile": (
        edited(IN_BATCHES, ("= 40, 32, 4", "= 16, 32, 4")),
        "// TILE, unroll",
        "// TILE - 1, unroll",
    ),
    "offset that one large tile would hide": (
        STATIC,
        "H], [i * TILE, 0]",
        "H], [i * TILE // 2, 0]",
    ),
    "overlapping views": (SQUARE, "WIDTH], [i * TILE, 0]", "WIDTH], [i * TILE // 2, 0]"),
    "term whose factor lies unused": (ROTATED, " + turned(x) * sin", ""),
    "store at the index of a load": (STATES, "        new_states[b] = newer\n", ""),
    "name in the shape of scratch": (COPIED, "[TILE, HEAD + REST]", "[REST, HEAD + REST]"),
    "check that lets some elements be wrong": (TOLERANT, "True) / WIDTH", "True) / TILE"),
    "name in a formula": (ROOTED, "scaled * TILE**", "scaled * WIDTH**"),
    "block of a matrix": (BLOCKS, "    first[16:32, 0:64] = lower\n", ""),
    "sum for a mean of two lengths": (TWO_MEANS, " / x.shape[-1]", ""),
    "unwritten output that is checked for NaN": (
        ONE_CHECK_FOR_NAN,
        "    second[:] = pypto.abs(tripled) + x\n",
        "",
    ),
    "store outside in a call that feeds another": (
        UNCHECKED_FIRST,
        "rows = (x.shape[0] - i",
        "rows = (x.shape[0] + i",
    ),
    "unrolled loop": (UNROLLED, "exp(peak - higher)", "exp(higher - peak)"),
    "loop with growing tiles": (IN_BATCHES, "True) / WIDTH", "True) / TILE"),
    "fault that only unrolling shows": (IN_BATCHES, "n * TILE", "n * TILE // n"),
    "piece of a tensor": (PIECES, "    pypto.assemble(lower, [0, 64], room)\n", ""),
    "twin of a store": (TWINS, "    second[:] = pypto.abs(tripled) + x\n", ""),
    "store in one arm": (TWO_ARMS, "total[:] = total + term", "pass"),
    "heads dealt in turns": (GROUPED, "h // GROUP", "h % SHARED_HEADS"),
    "argument that an easier edit cuts off": (PITCHED, "h // size * pitch + ", ""),
    "grouping": (PITCHED, "h // size * pitch + h % size", "(h // size + h % size) * pitch"),
    "shape of scratch": (COPIED, "HEAD + REST]", "HEAD - REST]"),
    "table that is not read": (TRANSLATED, "slots[b]\n", "b\n"),
    "decay": (DECAYED, "scaled * pypto.exp(gate)", "scaled"),
    "helper's result as an operand": (CENTRED, "block - row_mean(block)", "block"),
    "valid shape that an op loses": (CONCATENATED, CUT, JOINED),
    "statement in a branch": (GUARDED, "        mean = mean * 0", "            mean = mean * 0"),
    "factor that two names make": (IN_TWO_FACTORS, " / (HEADS * LAYERS)", ""),
    "state that is never updated": (kernel("online_softmax"), "        peak[:] = higher\n", ""),
    "state that is never reset": (
        kernel("online_softmax"),
        "            total[:] = pypto.full([ROWS, 1], 0.0, pypto.DT_FP32)\n",
        "",
    ),
    "update under a new name": (UPDATED, "scaled = scaled *", "weighted = scaled *"),
    "branch on the host that is not taken": (CHOSEN_ON_HOST, "True) / WIDTH", "True) / TILE"),
    "number on the host": (COMPUTED_ON_HOST, "2 * 8", "2 + 8"),
    "complex reference": (COMPLEX, "True) / WIDTH", "True) / TILE"),
    "foreign step in the reference": (FOREIGN, "True) / WIDTH", "True) / TILE"),
    "helper that passes its arguments on": (WRAPPED, "True) / WIDTH", "True) / TILE"),
    "reference that we cannot follow": (UNSEEN, "True) / WIDTH", "True) / TILE"),
    "settings in objects": (CONFIGURED, "True) / WIDTH", "True) / TILE"),
    "operands of two ranks": (BROADCAST, "True) / WIDTH", "True) / TILE"),
    "option that is not passed on": (OPTIONAL, "mean, eps=eps", "mean"),
    "constant": (kernel("rms_norm"), "True) / WIDTH", "True) / TILE"),
    "epsilon": (kernel("rms_norm"), "mean + 1e-6", "mean + 1e-3"),
    "loop bound": (kernel("rms_norm"), "(x.shape[0] + TILE - 1) // TILE", "x.shape[0] // TILE"),
    "loop bound that any larger one mends": (WHOLE_TILES, "// TILE)", "// TILE - 1)"),
    "factor": (kernel("rms_norm"), "block / root * weight", "block / root"),
    "offset": (kernel("rms_norm"), "scaled, [i * TILE, 0]", "scaled, [i, 0]"),
    "stride that two names have": (SQUARE, "scaled, [i * TILE, 0]", "scaled, [0, 0]"),
    "bound too many": (kernel("rms_norm"), ".min(TILE)", ".min(TILE).min(9)"),
    "valid length": (kernel("rms_norm"), "(x.shape[0] - i * TILE).min(TILE)", "x.shape[0] % TILE"),
    "operator": (kernel("adam_step"), "- step * RATE", "+ step * RATE"),
    "second output": (kernel("adam_step"), "(first, at, m_out)", "(step, at, m_out)"),
    "order of steps": (kernel("lora"), "base + update * ALPHA", "(base + update) * ALPHA"),
    "rescale": (kernel("online_softmax"), "total * fade + pypto", "total + pypto"),
    "operands": (kernel("online_softmax"), "exp(peak - higher)", "exp(higher - peak)"),
    "valid shape": (kernel("masked_pool"), ", valid_shape=[length, WIDTH]", ""),
    "clamp": (CLAMPED, "pypto.clip(block, -LIMIT, LIMIT) /", "block /"),
    "calling code": (PACKED, "[left, right]", "[right, left]"),
    "output made like the golden": (LIKE_GOLDEN, "True) / WIDTH", "True) / TILE"),
    "check for NaN first": (NAN_FIRST, "(x.shape[0] + TILE - 1) // TILE", "x.shape[0] // TILE"),
    "check that we cannot see": (THROUGH_A_FILE, "True) / WIDTH", "True) / TILE"),
    "whole tiles, but a dynamic axis": (COUNTED, "loop(tiles)", "loop(tiles - 1)"),
    "equal lengths": (EQUAL_LENGTHS, "[lengths[b], 32]", "[LONGEST, 32]"),
    "called twice": (TWICE, "True) / WIDTH", "True) / TILE"),
    "long loop": (LONG, "True) / WIDTH", "True) / TILE"),
    "long loop's tail": (LONG, "(x.shape[0] + TILE - 1) // TILE", "x.shape[0] // TILE"),
    "empty block": (
        MASKED,
        "pypto.maximum(pypto.maximum(peak, pypto.amax(s, -1, True)), -1e30)",
        "pypto.maximum(peak, pypto.amax(s, -1, True))",
    ),
}
FAULTY = {name: edited(text, edit) for name, (text, *edit) in SLIPS.items()}
FIRST_ROW = "pypto.view(weight, [1, WIDTH], [0, 0])"
VALID_ROW = "pypto.view(weight, [1, WIDTH], [0, 0], valid_shape=[1, WIDTH])"
EMPTY_ROW = """
import pypto
import torch


@pypto.frontend.jit
def shares(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(16, 32)
    mass = pypto.exp(x - pypto.amax(x, -1, True))
    out[:] = mass / pypto.maximum(pypto.sum(mass, -1, True), 1e-30)


torch.manual_seed(0)
x, out = torch.randn(16, 32), torch.zeros(16, 32)
x[3] = -torch.inf
shares(x, out)
torch.testing.assert_close(out, x.softmax(-1).nan_to_num())
"""
OTHERS = {
    "empty row": EMPTY_ROW,
    "next row": kernel(
        "rms_norm",
        ("= 40, 32, 16", "= 6, 32, 1"),
        ("WIDTH], [i * TILE, 0]", "WIDTH], [(i + 1).min(ROWS - 1), 0]"),
    ),
    "faint way to a right output": edited(
        SHARED,
        ("scaled = x * 2.0", "scaled = x * 2.0 + 0.25"),
        ("scaled + 1.0", "scaled * 1e-9 + pypto.exp(x)"),
        ("x * 2.0 + 1.0", "x.exp()"),
    ),
    "last element not stored": kernel(
        "rms_norm",
        ("(x.shape[0] - i * TILE)", "(x.shape[0] - 1 - i * TILE)"),
        ("    variance =", "    x[-1] *= 1e-7\n    variance ="),
    ),
    "store outside and wrong values": edited(
        CONCATENATED, (CUT, JOINED), ("True) / WIDTH", "True) / TILE")
    ),
    "condition too many": kernel(
        "rms_norm", ("block / root * weight", "block / root * weight if __doc__ is None else block")
    ),
    "wrong argument": kernel(
        "rms_norm",
        ("DT_FP32),\n):", "DT_FP32),\n    count: int,\n):"),
        ("True) / WIDTH", "True) / count"),
        ("    rms_norm(x.npu()", "    count = len(x[:23])\n    rms_norm(x.npu()"),
        (".npu(), out)", ".npu(), out, count)"),
    ),
    "first block only": kernel("masked_pool", ("first = b * LENGTH", "first = b * 0")),
    "one token more": kernel("masked_pool", ("lengths[b]\n", "(lengths[b] + 1).min(LENGTH)\n")),
    "ties": TIES,
    "ties and a fault": edited(TIES, ("-1, True", "-1, False")),
    "no edit": kernel("rms_norm", ("block * block", "pypto.exp(pypto.abs(block) * 0.37) + 0.11")),
    "other tiles": edited(
        UNSEEN,
        ("= 40, 32, 16", "= 8005, 32, 16"),
        ("True) / WIDTH", "True) / TILE"),
        ("    out = torch", "    expected[20] *= 1.37\n    out = torch"),
    ),
    "shared step": SHARED,
    "two slips": edited(FAULTY["constant"], ("root * weight", "root + weight")),
    "term too many": edited(SQUARE, ("root * weight", f"root * weight + {FIRST_ROW}")),
    "valid term too many": edited(SQUARE, ("root * weight", f"root * weight + {VALID_ROW}")),
    "fault on the check's line": edited(
        FAULTY["calling code"],
        ("    torch.testing.assert_close(out.cpu(), expected)\n", ""),
        ("rms_norm(x.npu()", "torch.testing.assert_close((rms_norm(x.npu()"),
        (".npu(), out)", ".npu(), out), out)[1].cpu(), expected)"),
    ),
    "two failing calls": edited(
        FAULTY["constant"],
        (
            "    torch.testing.assert_close(out.cpu(), expected)",
            "    rms_norm(x.npu(), weight.npu(), again := torch.zeros_like(out))\n"
            "    for result in (again, out):\n"
            "        print('PASS' if torch.allclose(result.cpu(), expected) else 'FAIL')",
        ),
    ),
    "constant inputs": edited(
        FAULTY["constant"],
        (
            "torch.randn(ROWS, WIDTH), torch.rand(1, WIDTH)",
            "torch.ones(ROWS, WIDTH), torch.ones(1, WIDTH)",
        ),
    ),
    "weight that grows from chunk to chunk": edited(
        IN_CHUNKS, ("        parts.append", "        weight = weight + 1\n        parts.append")
    ),
    "gap": kernel(
        "rms_norm",
        ("(x.shape[0] + TILE - 1) // TILE", "x.shape[0].min(x.shape[0] // 39)"),
    ),
    "nan": kernel(
        "rms_norm",
        ("sqrt(mean + 1e-6)", "sqrt(pypto.log(mean))"),
    ),
    "ignored argument": kernel(
        "rms_norm",
        (" * weight\n        pypto", "\n        pypto"),
    ),
}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return record(FAULTY | OTHERS | TRAPS, tmp_path_factory.mktemp("slips"))


@pytest.fixture
def explain(recordings, short_search):
    return lambda name, rerun=None: check_recording(
        opened(recordings[name]), Settings(), trying(rerun), search_seconds=600
    )


@pytest.mark.parametrize("name", SLIPS)
def test_first_edit_is_what_the_author_would_type(explain, name):
    offered = []
    explain(name, lambda _, texts: offered.append(texts) or True)
    lines = [text.splitlines() for texts in offered for text in texts.values()]
    assert lines == [SLIPS[name][0].splitlines()]


def test_edit_that_can_move_the_later_tiles_is_tried_early(explain, monkeypatch):
    from compare_accuracy.repair.names import MOVING_LATER_TILES

    monkeypatch.setattr(
        "compare_accuracy.repair.ranking._weights", lambda: dict.fromkeys(MOVING_LATER_TILES, -99)
    )
    monkeypatch.setattr("compare_accuracy.repair.search._MOST_EDITS", 60)
    assert offered_for(explain, "first row of a table")[:1] == [LOOKED_UP]


def test_counterpart_of_an_insertion_is_that_of_the_new_line(explain):
    assert "(x * 3.0).abs() + x" in " ".join(explain("twin of a store").next_step)


def test_edit_that_was_not_tried_is_only_likely(explain):
    report = explain("constant")
    assert (report.certainty, report.patch, report.blame) == ("likely", None, "kernel")
    assert report.suspect_ops[0].source.startswith("mean = ")
    assert "x.pow(2).mean(" in report.next_step[1]


def test_edit_with_which_the_test_still_fails_is_no_patch(explain):
    trials = []
    report = explain("constant", lambda _, texts: trials.append(texts))
    assert (report.certainty, report.patch) == ("possible", None)
    assert 1 <= len(trials) <= 3


def test_no_edit_hides_a_missing_rescale_by_freezing_the_maximum(explain):
    offered = offered_for(explain, "rescale")
    assert offered
    assert all("1], -30.0, " in text and "maximum(peak, pypto.amax(s" in text for text in offered)


def test_no_edit_gets_rid_of_a_nan_by_giving_up_the_shift(explain):
    offered = offered_for(explain, "empty row")
    guard = ("pypto.amax(x, -1, True)", "pypto.maximum(pypto.amax(x, -1, True), -1e30)")
    assert offered[0] == edited(EMPTY_ROW, guard)


def test_two_slips_get_one_patch(explain):
    assert offered_for(explain, "two slips")[0] == kernel("rms_norm")


def test_store_outside_and_wrong_values_get_one_patch(explain):
    cut_first = f"pypto.view({JOINED[:-6]}, [TILE, WIDTH], [0, 0], valid_shape=[rows, WIDTH]) * 1.0"
    mended = CONCATENATED, edited(CONCATENATED, (CUT, cut_first))
    assert offered_for(explain, "store outside and wrong values")[0] in mended


def test_condition_too_many_is_taken_out(explain):
    assert offered_for(explain, "condition too many")[0] == kernel("rms_norm")


def test_no_constant_takes_the_place_of_an_argument_and_its_origin_is_named(explain):
    report = explain("wrong argument", lambda *_: pytest.fail("nothing should be tried"))
    assert report.suspect_ops[0].source == "count = len(x[:23])"
    assert "not for other inputs" in report.suspect_ops[0].evidence


def test_no_constant_is_fitted(explain):
    report = explain("no edit", lambda *_: pytest.fail("nothing should be tried"))
    assert (report.certainty, report.blame) == ("possible", None)
    assert report.suspect_ops[0].source.startswith("square = ")


def test_edit_that_mends_one_tile_is_held_against_the_others(explain):
    report = explain("other tiles", lambda *_: pytest.fail("nothing should be tried"))
    assert (report.verdict, report.certainty) == ("fail", "possible")


def offered_for(explain, name):
    offered = []
    assert explain(name, lambda _, texts: offered.extend(texts.values())).verdict == "fail"
    return offered


def test_no_edit_mends_one_output_by_breaking_another(explain):
    offered = offered_for(explain, "shared step")
    assert edited(SHARED, ("scaled = x * 2.0", "scaled = x * 3.0")) not in offered


@pytest.mark.parametrize("name", ["term too many", "valid term too many"])
def test_no_edit_silences_a_term_by_reading_what_is_not_there(explain, name):
    offered = offered_for(explain, name)
    assert offered[0] == SQUARE
    assert all(text == SQUARE or FIRST_ROW in text or VALID_ROW in text for text in offered)


@pytest.mark.parametrize("name", TRAPS)
def test_what_the_test_does_to_catch_a_fault_is_never_edited(explain, name):
    own_part = TRAPS[name].partition("manual_seed")[2]
    assert all(text.endswith(own_part) for text in offered_for(explain, name))


def test_patch_of_the_calling_code_says_that_the_kernel_is_unchanged(explain):
    assert "kernel is unchanged" in explain("calling code", lambda *_: True).conclusion
    assert "kernel is unchanged" in explain("number on the host", lambda *_: True).conclusion
    assert "unchanged" not in explain("constant", lambda *_: True).conclusion


def test_no_edit_touches_the_line_of_a_check(explain):
    assert offered_for(explain, "fault on the check's line") == []


def test_first_failing_call_is_explained_though_it_is_checked_last(explain):
    report = explain("two failing calls")
    assert [row.status for row in report.outputs] == ["fail", "fail"]
    assert report.first_failure == "out#1"


def test_order_of_equal_elements_is_nobodys_fault(explain):
    report = explain("ties")
    assert (report.verdict, report.blame, report.suspect_ops) == ("fail", None, ())
    assert "Neither is wrong: torch's topk at op.py:15" in report.conclusion
    assert explain("ties and a fault").suspect_ops[0].source.startswith("places[:] =")


def test_constant_inputs_prove_nothing(explain):
    report = explain("constant inputs", lambda *_: pytest.fail("nothing should be tried"))
    assert "constant_inputs" in kinds(report)
    assert "constant_inputs" not in kinds(explain("constant"))


@pytest.mark.parametrize(
    ("name", "start", "evidence"),
    [
        ("gap", "for i in", "No store reaches rows [16:40] of out"),
        ("nan", "root = ", "first op that makes a NaN"),
        ("first block only", "valid = ", "a part of tokens that the kernel does not read"),
        ("one token more", "valid = ", "a part of tokens that the reference does not"),
        ("ignored argument", "pypto.assemble", "never reads weight"),
    ],
)
def test_without_a_search_the_line_comes_from_the_evidence(recordings, name, start, evidence):
    first = without_a_search(recordings, name).suspect_ops[0]
    assert (first.source.startswith(start), evidence in first.evidence) == (True, True)


def without_a_search(recordings, name):
    return check_recording(opened(recordings[name]), Settings(), search_seconds=0)


def test_line_is_not_said_to_be_right_if_it_is_only_so_for_the_first_chunk(recordings):
    report = without_a_search(recordings, "weight that grows from chunk to chunk")
    assert "op.py:22 is still right" not in " ".join(report.next_step)
    assert "op.py:21 is still right" in " ".join(report.next_step)


@pytest.mark.parametrize("name", ["overlapping views", "next row"])
def test_tile_from_another_place_is_not_said_to_be_right(recordings, name):
    report = without_a_search(recordings, name)
    assert "No line is known to be right" in " ".join(report.next_step)
    assert "from other places" in " ".join(op.evidence or "" for op in report.suspect_ops)


def test_output_that_hardly_depends_on_a_line_does_not_clear_it(recordings):
    from compare_accuracy.explain.case import Case
    from compare_accuracy.explain.lines.leads import leads_of

    recording = opened(recordings["faint way to a right output"])
    rejected = [check for check in recording.checks if check.verdict == "rejected"]
    case = Case(recording, 0, recording.checks, rejected)
    own = (lead for lead in leads_of(case)[0] if "0.25" in case.source.at(lead.line).source)
    assert {"cleared", "depth 0, warily"} <= {trait for lead in own for trait in lead.traits}


def test_output_with_no_store_is_said_to_have_none(recordings):
    report = without_a_search(recordings, "store at the index of a load")
    assert "has no store to new_states" in " ".join(report.next_step)


def test_element_that_is_not_stored_is_never_put_down_to_rounding(recordings):
    report = without_a_search(recordings, "last element not stored")
    assert report.blame not in ("tolerance", "reference")
    assert "No store reaches" in report.suspect_ops[0].evidence


def test_fault_of_ours_in_the_search_leaves_the_rest_of_the_answer(explain, monkeypatch):
    monkeypatch.setattr("compare_accuracy.repair.mending.Search", None)
    report = explain("constant")
    assert report.suspect_ops[0].source.startswith("mean = ")
    assert ("TypeError" in report.notes[-1], "Please report" in report.notes[-1]) == (True, True)
