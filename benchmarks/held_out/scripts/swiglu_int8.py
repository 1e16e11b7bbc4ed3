"""SwiGLU and per-token int8 quantization of the rows that the local experts received."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, FP16, INT8, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DT_INT8, pypto.DYNAMIC


@dataclass(frozen=True)
class QuantConfig:
    inner: int = 80
    column_block: int = 32
    row_tile: int = 4
    limit: float = 127.0

    @property
    def padded(self):
        return -(-self.inner // self.column_block) * self.column_block


CFG = QuantConfig()


def branch(hidden, row, rows, column):
    shape = [CFG.row_tile, CFG.padded]
    return pypto.cast(pypto.view(hidden, shape, [row, column], valid_shape=[rows, CFG.inner]), FP32)


def swiglu(hidden, row, rows):
    gate = branch(hidden, row, rows, 0)
    return gate * pypto.sigmoid(gate) * branch(hidden, row, rows, CFG.inner)


def to_codes(block, scale):
    levels = block / scale
    levels = pypto.clip(pypto.floor(levels + 0.5), -CFG.limit, CFG.limit)
    return pypto.cast(pypto.cast(levels, FP16), INT8)


def store_codes(activation, scale, row, rows, codes):
    """Block by block, so that the casts' buffers fit in local memory."""
    shape = [CFG.row_tile, CFG.column_block]
    for column in range(0, CFG.inner, CFG.column_block):
        columns = min(CFG.column_block, CFG.inner - column)
        block = pypto.view(activation, shape, [0, column], valid_shape=[rows, columns])
        pypto.assemble(to_codes(block, scale), [row, column], codes)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def swiglu_quant_kernel(
    hidden: pypto.Tensor([DYN, 2 * CFG.inner], FP16),
    expert_ends: pypto.Tensor([DYN], pypto.DT_INT32),
    codes: pypto.Tensor([DYN, CFG.inner], INT8),
    scales: pypto.Tensor([DYN, 1], FP32),
):
    pypto.set_vec_tile_shapes(CFG.row_tile, CFG.padded)
    received = expert_ends[expert_ends.shape[0] - 1]
    for i in pypto.loop((received + CFG.row_tile - 1) // CFG.row_tile, name="rows", idx_name="i"):
        row = i * CFG.row_tile
        rows = (received - row).min(CFG.row_tile)
        activation = swiglu(hidden, row, rows)
        scale = pypto.amax(pypto.abs(activation), -1, True) / CFG.limit
        pypto.assemble(scale, [row, 0], scales)
        store_codes(activation, scale, row, rows, codes)


def swiglu_quant(hidden, tokens_per_expert):
    codes = torch.zeros(len(hidden), CFG.inner, dtype=torch.int8)
    scales = torch.zeros(len(hidden), 1)
    swiglu_quant_kernel(hidden, tokens_per_expert.cumsum(0).int(), codes, scales)
    return codes, scales[:, 0]


def golden(hidden, tokens_per_expert):
    codes = torch.zeros(len(hidden), CFG.inner, dtype=torch.int8)
    scales = torch.zeros(len(hidden))
    for token in range(int(tokens_per_expert.sum())):
        gate, up = hidden[token].float().chunk(2)
        value = F.silu(gate) * up
        scales[token] = value.norm(float("inf")) / 127
        codes[token] = torch.round(value / scales[token])
    return codes, scales


def main():
    torch.manual_seed(9)
    tokens_per_expert = torch.tensor([3, 0, 6, 2])
    hidden = torch.randn(16, 2 * CFG.inner).half()

    codes, scales = swiglu_quant(hidden, tokens_per_expert)

    want_codes, want_scales = golden(hidden, tokens_per_expert)
    torch.testing.assert_close(scales, want_scales, rtol=1e-5, atol=1e-7)
    torch.testing.assert_close(codes, want_codes, rtol=0, atol=0)


if __name__ == "__main__":
    main()
