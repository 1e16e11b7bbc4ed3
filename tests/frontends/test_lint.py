import textwrap

import pytest
from support import FIXTURES, call

HEAD = "import pypto\n\n@pypto.frontend.jit(debug=1)\ndef kernel(x, lengths, out):\n"
LOOP = "for b in pypto.loop(8):\n    "
VIEW = "v = pypto.view(x, [64, 8], [b * 64, 0]{})"
STORE = "\n    pypto.assemble(v, [b * 64, 0], out)"


def lint(tmp_path, source):
    """The lines reported, and those that the source marks with "# !"."""
    (tmp_path / "k.py").write_text(source)
    outcome = call("--lint", "k.py")
    reported = [int(line.split(":")[1]) for line in outcome.out.splitlines()]
    assert outcome.code == bool(reported)
    assert all(line.startswith("k.py:") for line in outcome.out.splitlines())
    return reported, [n for n, line in enumerate(source.splitlines(), 1) if "# !" in line]


@pytest.mark.parametrize(
    "body",
    [
        "out = x + 1  # !",
        "out: pypto.Tensor = pypto.exp(x)  # !",
        "y = x * 2\nout, _ = pypto.topk(y, 4)  # !",
        "out = x + 1  # !\npypto.pass_verify_save(out, '1_out')",
        "pypto.pass_verify_save(out, '0_out')\nout = x + 1  # !",
        "for _ in pypto.loop(out.shape[0]):\n    out = x + 1  # !\n    out = out * 2",
        "if x.shape[0] > 1:\n    out = x + 1  # !\nelse:\n    out = x - 1",
        "def step():\n    out = x + 1  # !\nstep()",
        "out[:] = x + 1",
        "out.move(x + 1)",
        "pypto.assemble(x + 1, [0, 0], out)",
        "pypto.assemble(x + 1, [0, 0], out=out)",
        "x = x * 2\nout[:] = x",
        "x = pypto.full(x.shape, 1.0, x.dtype)\nout[:] = x",
        "y = x + 1\nx = y * 2\nout[:] = x",
        "helper(x, out)\nout = x + 1",
        "if lengths is None:\n    lengths = x * 0\nout[:] = lengths",
        "if x.shape[0] > 1:\n    lengths = x * 0\nout[:] = lengths",
        "lengths = 16\nout[:] = x * lengths",
        "def step(out):\n    out = x + 1\n    return out\nout[:] = step(x)",
        "out += x",
        "at = 0\n" + LOOP + "pypto.assemble(x, [at, 0], out)\n    at = at + 8  # !",
        "count = 0\n" + LOOP + "out[:] = x\n    print(f'{count}')\n    count = count + 1",
        LOOP + "n = lengths[b]\n    " + VIEW.format("") + "  # !" + STORE,
        LOOP
        + "n = lengths[b, 0]\n    m = (n + 63) // 64\n    "
        + VIEW.format("")
        + "  # !"
        + STORE,
        LOOP + "n = lengths[b]\n    n.as_variable()\n    " + VIEW.format("") + "  # !" + STORE,
        LOOP + "n = lengths[b]\n    " + VIEW.format(", valid_shape=None") + "  # !" + STORE,
        LOOP + "n = lengths[b]\n    " + VIEW.format(", valid_shape=[n, 8]") + STORE,
        LOOP
        + "n = lengths[b]\n    m = n.min(64)\n    "
        + VIEW.format(", valid_shape=[m, 8]")
        + STORE,
        LOOP
        + "n = lengths[b]\n    for s in pypto.loop(n // 64):\n        "
        + VIEW.format("")
        + STORE,
        LOOP + "n = lengths[b]\n    v = pypto.view(x, [64, 8], [n * 64, 0])" + STORE,
        LOOP + "n = lengths[b]\n    " + VIEW.format("") + "\n    v = v[:n]" + STORE,
        LOOP + "n = lengths[b]\n    " + VIEW.format("") + "\n    out[:] = v * n",
        LOOP + "n = lengths[b]\n    if pypto.cond(n > 0):\n        " + VIEW.format("") + STORE,
        LOOP + "n = x.shape[0]\n    " + VIEW.format("") + STORE,
        LOOP + "row = x[b]\n    " + VIEW.format("") + STORE,
        LOOP + VIEW.format("") + STORE,
    ],
)
def test_reports_the_marked_lines_and_no_others(tmp_path, body):
    reported, marked = lint(tmp_path, HEAD + textwrap.indent(body, "    ") + "\n")
    assert reported == marked


@pytest.mark.parametrize(
    ("imports", "decorator", "is_kernel"),
    [
        ("import pypto", "@pypto.jit", True),
        ("import pypto as pt", "@pt.frontend.jit()", True),
        ("from pypto import frontend", "@frontend.jit", True),
        ("from pypto.frontend import jit as compiled", "@compiled", True),
        ("from numba import jit", "@jit", False),
        ("import pypto", "", False),
    ],
)
def test_only_pyptos_kernels_are_checked(tmp_path, imports, decorator, is_kernel):
    reported, _ = lint(tmp_path, f"{imports}\n{decorator}\ndef f(x, out):\n    out = x + 1\n")
    assert reported == [4] * is_kernel


def test_scalar_parameters_may_be_rebound(tmp_path):
    source = "@pypto.jit\ndef f(x, eps: float, tile=4):\n    eps = x + 1\n    tile = x * 2\n"
    assert lint(tmp_path, source) == ([], [])


def test_recorded_kernels_raise_no_alarm(tmp_path):
    for path in FIXTURES.glob("*/*/kernel.py"):
        source = path.read_text().replace("def kernel(", "@pypto.jit\ndef kernel(")
        assert "@pypto.jit" in source
        assert lint(tmp_path, source) == ([], [])


def test_calls_are_followed_across_the_files_of_a_folder(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/steps.py").write_text("def add_one(x, result):\n    result = x + 1\n")
    (tmp_path / "ops/k.py").write_text(
        "from steps import add_one\n" + HEAD + "    add_one(x, out)\n"
    )
    assert call("--lint", "ops").out.startswith("ops/steps.py:2: 'result' is rebound")


def test_clean_file_is_said_to_be_so(tmp_path):
    (tmp_path / "k.py").write_text(HEAD + "    out[:] = x + 1\n")
    outcome = call("--lint", "k.py")
    assert (outcome.code, "Nothing was found in 1 kernel" in outcome.err) == (0, True)


def test_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "k.py").write_text("x = 1\n" * 200_000)
    assert "limit of 1 MiB" in call("--lint", "k.py").words


def test_findings_go_into_the_reports(tmp_path):
    (tmp_path / "k.py").write_text(HEAD + "    out = x + 1\n")
    report = call("--lint", "k.py", "--json", "-").json
    assert (report["verdict"], report["findings"][0]["text"][:7]) == ("fail", "k.py:5:")
    assert "<failure" in call("--lint", "k.py", "--junit", "-").out


def test_source_is_never_run(tmp_path):
    lint(tmp_path, "open('ran', 'w')\n")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [None, b"def f(:\n", b"\xff\x00", b"x = " + b"-" * 100_000 + b"1"],
    ids=["absent", "syntax", "binary", "deep"],
)
def test_bad_file_is_an_error_and_the_others_are_still_checked(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.py").write_bytes(content)
    (tmp_path / "k.py").write_text(HEAD + "    out = x + 1\n")
    assert call("--lint", "bad.py").code == 2
    outcome = call("--lint", "bad.py", "k.py")
    assert outcome.err.startswith("Error: bad.py")
    assert outcome.out.startswith("k.py:5: 'out' is rebound")
