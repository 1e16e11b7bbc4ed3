"""One decode step of a causal depthwise convolution, over a pool of cached input histories."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class ConvConfig:
    channels: int = 48
    width: int = 4
    history: int = 6


CFG = ConvConfig()
PAST = CFG.width - 1


def rows_of(source, row, rows):
    return pypto.view(source, [rows, CFG.channels], [row, 0])


def silu(x):
    return x / (pypto.exp(pypto.neg(x)) + 1.0)


def convolve(past, token, taps, bias):
    earlier = pypto.sum(past * rows_of(taps, 0, PAST), 0, True)
    return silu(earlier + token * rows_of(taps, PAST, 1) + bias)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def conv_step_kernel(
    x: pypto.Tensor([DYN, CFG.channels], FP32),
    pool: pypto.Tensor([DYN, CFG.channels], FP32),
    taps: pypto.Tensor([CFG.width, CFG.channels], FP32),
    bias: pypto.Tensor([1, CFG.channels], FP32),
    slots: pypto.Tensor([DYN], INT32),
    resumed: pypto.Tensor([DYN], INT32),
    out: pypto.Tensor([DYN, CFG.channels], FP32),
    advanced: pypto.Tensor([DYN, CFG.channels], FP32),
):
    pypto.set_vec_tile_shapes(8, CFG.channels)
    for r in pypto.loop(x.shape[0], name="requests", idx_name="r"):
        history = pypto.tensor([CFG.history, CFG.channels], FP32, "history")
        if resumed[r] > 0:
            history[:] = pypto.clone(rows_of(pool, slots[r] * CFG.history, CFG.history))
        else:
            history[:] = pypto.full([CFG.history, CFG.channels], 0.0, FP32)
        token = rows_of(x, r, 1)
        past = rows_of(history, CFG.history - PAST, PAST)
        pypto.assemble(convolve(past, token, taps, bias), [r, 0], out)
        shifted = pypto.concat([rows_of(history, 1, CFG.history - 1), token], 0)
        pypto.assemble(shifted, [r * CFG.history, 0], advanced)


def conv_step(x, pool, weight, bias, slots, seen):
    out, advanced = torch.zeros_like(x), x.new_zeros(len(x), CFG.history, CFG.channels)
    taps, resumed = weight.T.contiguous(), (seen > 0).int()
    conv_step_kernel(
        x, pool.flatten(0, 1), taps, bias[None], slots.int(), resumed, out, advanced.flatten(0, 1)
    )
    return out, pool.index_copy(0, slots, advanced)


def reference(inputs, cache, weight, bias, slots, seen):
    signal = torch.cat([cache[slots] * seen.bool()[:, None, None], inputs[:, None]], 1)
    filtered = torch.conv1d(signal.transpose(1, 2), weight[:, None], bias, groups=CFG.channels)
    cache = cache.clone()
    cache[slots] = signal[:, 1:]
    return torch.nn.functional.silu(filtered[..., -1]), cache


def main():
    torch.manual_seed(11)
    slots, seen = torch.tensor([5, 0, 3, 6, 2]), torch.tensor([40, 0, 9, 17, 0])
    x, pool = torch.randn(len(slots), CFG.channels), torch.randn(7, CFG.history, CFG.channels)
    weight, bias = 0.5 * torch.randn(CFG.channels, CFG.width), torch.randn(CFG.channels)
    arguments = x, pool, weight, bias, slots, seen

    torch.testing.assert_close(conv_step(*arguments), reference(*arguments), rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
