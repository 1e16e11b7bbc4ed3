"""The stand-in for torch_npu. It patches torch for good, so all cases run in one other process."""

import copy
import io
import json
import math
import subprocess
import sys
import traceback
import weakref
from importlib import import_module

import pytest

torch = pytest.importorskip("torch")
device = import_module("compare_accuracy.harness.npu")

CASES = {}
SEEN = []
"""The ops that reached a dispatch mode during the running case."""


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    subprocess.run([sys.executable, __file__], cwd=folder, check=True, timeout=300)
    return json.loads((folder / "failures.json").read_text())


def on_stand_in(case):
    CASES[case.__name__] = case

    def test(failures):
        assert not failures[case.__name__], failures[case.__name__]

    return test


def npu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="npu")


def assert_near(tensor, values):
    assert tensor.is_npu
    assert tensor.flatten().tolist() == pytest.approx(values, rel=1e-4)


@on_stand_in
def test_moving_makes_a_dense_copy():
    host = torch.arange(6.0).reshape(2, 3)[:, :2]
    for moved in (
        host.npu(),
        host.to("npu:0"),
        host.to(0),
        host.to(device=torch.device("npu"), dtype=torch.half, non_blocking=True),
        host.to(npu([1.0])),
        host.type_as(npu([1.0])),
        torch.as_tensor(host, device="npu"),
    ):
        assert type(moved) is torch.Tensor
        assert (str(moved.device), moved.is_contiguous()) == ("npu:0", True)
        back = moved.cpu()
        moved.zero_()
        assert back.device.type == "cpu"
        assert back.tolist() == host.tolist() == [[0, 1], [3, 4]]


@on_stand_in
def test_moving_to_where_it_is_copies_nothing():
    there, here = npu([1.0]), torch.ones(1)
    assert there.npu() is there.to("npu:0") is there.to(torch.float32) is there
    assert here.cpu() is here
    assert there.to("npu:1").device.index == 1


@on_stand_in
def test_results_and_views_know_their_device():
    x = torch.ones(2, 2, device="npu:3")
    results = [x + 1, x.t(), x[0], x.half(), torch.cat([x, x]), x.max(0).indices, x.new_ones(1)]
    results += [torch.zeros_like(x), torch.eye(2, device=x.device), copy.deepcopy(x)]
    assert {result.device for result in results} == {torch.device("npu", 3)}


@on_stand_in
def test_host_tensor_stays_there_when_it_meets_the_device():
    host, there = torch.zeros(2), npu([1.0, 2.0])
    host.copy_(there).view_as(there)
    assert (host.is_npu, host.is_cpu, host.get_device()) == (False, True, -1)
    assert not torch.zeros_like(there, device="cpu").is_npu


@on_stand_in
def test_marks_keep_no_memory_alive():
    assert weakref.ref(npu([1.0]).untyped_storage())() is None


@on_stand_in
def test_default_and_current_device_are_followed():
    torch.set_default_device("npu")
    try:
        with torch.npu.device(2):
            assert torch.ones(1).device == torch.get_default_device() == torch.device("npu:2")
        assert torch.nn.Linear(2, 2).weight.is_npu
        assert not torch.ones(1).cpu().is_npu
        assert not torch.ones(1, device="cpu").is_npu
    finally:
        torch.set_default_device(None)
    with torch.device("npu:1"):
        assert torch.arange(2).device.index == 1
    assert not torch.ones(1).is_npu


@on_stand_in
def test_generator_for_the_device_draws_as_one_for_the_host():
    there, here = torch.Generator(device="npu").manual_seed(3), torch.Generator().manual_seed(3)
    assert there.device.type == "npu"
    assert isinstance(torch.default_generator, torch.Generator)
    drawn = torch.randn(3, generator=there, device="npu")
    assert drawn.tolist() == torch.randn(3, generator=here).tolist()


@on_stand_in
def test_seeding_the_device_leaves_the_host_alone_and_is_noted():
    torch.manual_seed(0)
    host = torch.rand(2, device="npu").tolist()
    assert device.notes() == []
    drawn = []
    for _ in range(2):
        torch.manual_seed(0)
        torch.npu.manual_seed(1)
        drawn.append(torch.rand(2, device="npu").tolist())
        assert torch.rand(2).tolist() == host
    assert drawn[0] == drawn[1] != host
    assert "torch.npu.manual_seed" in device.notes()[0]
    torch.manual_seed(0)


@on_stand_in
def test_values_that_differ_from_the_cpus_are_noted():
    assert torch.rand(2, dtype=torch.int32, device="npu").tolist() == [0, 0]
    x = torch.randn(64)
    assert x.npu().topk(9, sorted=False)[1].tolist() == x.topk(9)[1].tolist()
    assert x.topk(9, sorted=False)[1].tolist() != x.topk(9)[1].tolist()
    assert torch.ones(64).npu().topk(9).indices.tolist() == list(range(9))
    assert all(any(name in note for note in device.notes()) for name in ("torch.rand", "topk"))


@on_stand_in
def test_torchs_own_code_takes_device_tensors():
    x = npu([1.0, 2.0])
    torch.testing.assert_close(x, x.cpu())
    assert "1., 2." in repr(x)
    torch.save(x, file := io.BytesIO())
    for location, expected in ((None, "npu:0"), ("cpu", "cpu"), ("npu:1", "npu:1")):
        file.seek(0)
        assert str(torch.load(file, map_location=location).device) == expected
    assert next(iter(torch.utils.data.DataLoader([x, x], batch_size=2))).is_npu
    assert torch.ones(1, pin_memory=True).pin_memory().tolist() == [1]


@on_stand_in
def test_backward_runs_on_the_device():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)

        @staticmethod
        def backward(context, gradient):
            assert gradient.is_npu
            return gradient * torch.full((1,), 2.0, device=gradient.device)

    layer = torch.nn.Linear(2, 1).npu()
    Double.apply(layer(npu([[1.0, 3.0]]))).sum().backward()
    assert_near(layer.weight.grad, [2, 6])
    assert not layer.to(device="cpu").weight.is_npu


@on_stand_in
def test_format_cast_marks_a_copy_whose_values_stay_in_order():
    import torch_npu

    plain = npu([[1, 2], [3, 4]])
    packed = torch_npu.npu_format_cast(plain, torch_npu.Format.FRACTAL_NZ)
    formats = map(torch_npu.get_npu_format, (plain, packed, packed.view(4), packed.cpu()))
    assert list(formats) == [2, 29, 29, 2]
    assert_near(packed, [1, 2, 3, 4])


def doubled(values, factor):
    return values * torch.full((1,), factor, device="npu")


@on_stand_in
def test_registered_operator_shows_the_ops_of_its_body():
    library = torch.library.Library("mine", "FRAGMENT")
    for name in "abcd":
        library.define(f"{name}(Tensor x, float by=2.0) -> Tensor")
    library.impl("a", doubled, "PrivateUse1")
    torch.library.impl(library, "b", "NPU")(doubled)
    torch.library.impl("mine::c", "npu", doubled, lib=library)
    for_npu = torch.library.Library("mine", "IMPL", "NPU")
    for_npu.impl("d", doubled)
    schema = "(Tensor x, float by=2.0) -> Tensor"
    torch.library.custom_op("mine::e", doubled, mutates_args=(), device_types="npu", schema=schema)
    x = npu([3.0])
    for name in "abcde":
        for is_inference in (False, True):
            SEEN.clear()
            with torch.inference_mode(is_inference):
                result = getattr(torch.ops.mine, name)(x=x)
            assert SEEN == ["aten::full", "aten::mul"]
            assert_near(result, [6])


@on_stand_in
def test_registered_operator_keeps_its_host_body_and_its_gradient():
    @torch.library.custom_op("mine::scale", mutates_args=(), device_types="cpu")
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x * 5

    scale.register_kernel("npu")(lambda x: doubled(x, 2.0))
    scale.register_autograd(lambda context, gradient: gradient * 7)
    assert scale(torch.ones(1)).tolist() == [5]
    x = npu([1.0]).requires_grad_()
    assert_near(result := scale(x), [2])
    result.backward()
    assert_near(x.grad, [7])


@on_stand_in
def test_graph_computes_only_at_replay_and_from_current_contents():
    for is_inference in (False, True):
        graph, host = torch.npu.NPUGraph(), torch.zeros(1)
        x, out, count = npu([[1.0, 2.0]] * 2), npu([0.0] * 4), npu([0])
        with torch.inference_mode(is_inference), torch.npu.graph(graph):
            flat = (x + torch.ones(2, device="npu")).t().reshape(4)
            device.launch(lambda flat=flat, out=out: out.copy_(flat * 10))
            total = out.sum()
            count += 1
            host += 1
        assert (out.tolist(), count.item(), host.item()) == ([0] * 4, 0, 1)
        graph.replay()
        assert_near(out, [20, 20, 30, 30])
        x.fill_(4)
        SEEN.clear()
        graph.replay()
        assert "aten::sum" in SEEN
        assert (total.item(), count.item(), host.item()) == (200, 2, 1)


@on_stand_in
def test_value_cannot_be_read_during_capture():
    x = npu([1.0])
    with pytest.raises(RuntimeError, match="captured"), torch.npu.graph(torch.npu.NPUGraph()):
        x.item()
    device.launch(x.zero_)
    assert x.item() == 0


@on_stand_in
def test_compiling_is_eager():
    import torchair
    from torchair.configs.compiler_config import CompilerConfig

    config = CompilerConfig()
    config.experimental_config.frozen_parameter = True
    backend = torchair.get_npu_backend(compiler_config=config)
    assert_near(torch.compile(torch.nn.ReLU(), backend=backend)(npu([-1.0, 2.0])), [0, 2])
    assert_near(torch.compile(backend="npugraph_ex")(torch.neg)(npu([1.0])), [-1])


@on_stand_in
def test_streams_and_events_time_the_work():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    with torch.npu.stream(torch.npu.Stream()):
        start.record()
        end.record()
    torch.npu.current_stream().synchronize()
    assert start.elapsed_time(end) > 0
    assert not device.has_device()


@on_stand_in
def test_what_is_lacking_is_refused_by_name():
    import torch_npu

    x = npu([[1.0, 2.0]])
    assert not hasattr(torch_npu, "npu_ffn")
    for name, attempt in {
        "torch_npu.npu_ffn": lambda: torch_npu.npu_ffn,
        "torch.ops.npu.npu_ffn": lambda: torch.ops.npu.npu_ffn,
        "dst_type": lambda: torch_npu.npu_dynamic_quant(x, dst_type=torch.quint4x2),
        "rotary_mode": lambda: torch_npu.npu_rotary_mul(x, x, x, "quarter"),
        "group_sizes": lambda: torch_npu.npu_quant_matmul(
            x.char(), x.char(), x, group_sizes=[1, 1, 8]
        ),
    }.items():
        with pytest.raises(device.NeedsDeviceError, match=name):
            attempt()


@on_stand_in
def test_float_operators_follow_their_formulas():
    ops, x = torch.ops.npu, npu([[1.0, 2.0, 3.0, 4.0]])
    normed, inverse_root = ops.npu_rms_norm(npu([[1.0, 7.0]]), npu([1.0, 2.0]), epsilon=0)
    assert_near(normed, [0.2, 2.8])
    assert_near(inverse_root, [0.2])
    assert_near(ops.npu_swiglu(x), [3 / (1 + math.exp(-1)), 8 / (1 + math.exp(-2))])
    cos, sin = npu([10.0]), npu([1.0])
    assert_near(ops.npu_rotary_mul(x, cos, sin), [7, 16, 31, 42])
    assert_near(ops.npu_rotary_mul(x, cos, sin, "interleave"), [8, 21, 26, 43])
    assert_near(ops.npu_scatter_nd_update(x, npu([[0, 2]]), npu([9.0])), [1, 2, 9, 4])


@on_stand_in
def test_quantizing_rounds_to_even_and_saturates():
    ops, x = torch.ops.npu, npu([[5.0, 254.0], [0.0, 0.0]])
    quantized, scale = ops.npu_dynamic_quant(x)
    assert_near(quantized, [2, 127, 0, 0])
    assert_near(scale, [2, 0])
    smooth = npu([[1.0, 0.5], [1.0, 2.0]])
    grouped = ops.npu_dynamic_quant(x[[0, 0]], smooth_scales=smooth, group_index=npu([1, 2]))
    assert_near(grouped[1], [1, 4])
    scales, zeros = npu([2.0, 4.0]), npu([1.0, -1.0])
    assert_near(ops.npu_quantize(x, scales, zeros, torch.qint8, -1, False), [11, 127, 1, -1])
    assert_near(ops.npu_quantize(x, scales, None, torch.quint8, 0), [2, 127, 0, 0])


@on_stand_in
def test_quantized_matmul_adds_an_integer_bias_before_scaling():
    ops = torch.ops.npu
    a, b, scale = npu([[100, 100]], torch.int8), npu([[2], [1]], torch.int8), npu([0.25])
    for bias, expected in ((npu([4], torch.int32), 152), (npu([4.0]), 154)):
        result = ops.npu_quant_matmul(
            a, b, scale, bias=bias, pertoken_scale=npu([2.0]), output_dtype=torch.half
        )
        assert_near(result, [expected])
    assert_near(ops.npu_quant_matmul(a, b, ops.npu_trans_quant_param(scale, npu([-5.0]))), [70])
    assert_near(ops.npu_quant_matmul(a, b, ops.npu_trans_quant_param(-scale)), [-75])
    assert ops.npu_trans_quant_param(npu([2.0001])).item() == 1 << 46 | 0x40000000


@on_stand_in
def test_hifloat8_is_decoded():
    import torch_npu

    codes = npu([0x00, 0x01, 0x08, 0x89, 0x10, 0x18, 0x6E, 0x6F], torch.uint8)
    values = torch_npu.npu_dtype_cast(codes, torch.float32, input_dtype=torch_npu.hifloat8)
    assert values.tolist() == [0, 2**-22, 1, -1.125, 2, 0.5, 2**15, math.inf]


@on_stand_in
def test_hifloat8_is_encoded_with_ties_away_from_zero():
    import torch_npu

    values = npu([-0.0, 2**-22, 1.06, -1.0625, 2.0, 40959.0, 40960.0, math.nan])
    codes = torch_npu.npu_dtype_cast(values, torch_npu.hifloat8)
    assert codes.tolist() == [0x00, 0x01, 0x08, 0x89, 0x10, 0x6E, 0x6F, 0x80]
    codes, scale = torch_npu.npu_dynamic_quant(npu([[2.0, -(2**-14)]]), dst_type=torch_npu.hifloat8)
    assert (codes.tolist(), scale.tolist()) == ([[0x6E, 0x88]], [2**-14])


@on_stand_in
def test_quantized_matmul_scales_each_block_of_8_bit_floats():
    import torch_npu

    a, b = (npu([[1.0] * 64] * 2).to(torch.float8_e4m3fn) for _ in range(2))
    of_a, of_b = npu([[[127, 128]], [[127, 127]]], torch.uint8), npu([[[127, 127], [129, 127]]])
    result = torch_npu.npu_quant_matmul(
        a,
        b.T,
        of_b.byte(),
        pertoken_scale=of_a,
        output_dtype=torch.bfloat16,
        scale_dtype=torch_npu.float8_e8m0fnu,
        pertoken_scale_dtype=torch_npu.float8_e8m0fnu,
        group_sizes=[1, 1, 32],
    )
    assert result.tolist() == [[96, 192], [64, 160]]


@on_stand_in
def test_nothing_so_far_has_imported_torchs_compiler():
    assert "torch._dynamo" not in sys.modules


@on_stand_in
def test_optimizer_steps_on_the_device():
    weight = npu([1.0]).requires_grad_()
    (weight * 3).sum().backward()
    torch.optim.Adam([weight], lr=0.5).step()
    assert_near(weight, [0.5])


def run_cases():
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    class Ops(TorchDispatchMode):
        _should_skip_dynamo = classmethod(lambda cls: False)

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            SEEN.append(func._schema.name)
            return func(*args, **(kwargs or {}))

    device.install(lambda: "910B")
    failures = dict.fromkeys(CASES, "")
    with Functions(), Ops():
        for name, case in CASES.items():
            try:
                case()
            except (Exception, pytest.fail.Exception):
                failures[name] = traceback.format_exc()
    with open("failures.json", "w") as file:
        json.dump(failures, file)


if __name__ == "__main__":
    run_cases()
