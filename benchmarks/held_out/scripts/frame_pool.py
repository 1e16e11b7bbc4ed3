"""Average pooling over the frames of audio features, with ceil mode and ONNX-style pads."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, FP16, INT32, DYN = pypto.DT_FP32, pypto.DT_FP16, pypto.DT_INT32, pypto.DYNAMIC
CHANNELS = 40


@dataclass(frozen=True)
class PoolConfig:
    window: int
    stride: int
    pads: tuple[int, int] = (0, 0)
    ceil_mode: bool = True
    count_pads: bool = True

    def output_frames(self, frames):
        room = frames + sum(self.pads) - self.window
        steps = -(-room // self.stride) if self.ceil_mode else room // self.stride
        if steps * self.stride >= frames + self.pads[0]:
            steps -= 1
        return steps + 1


def window_sum(features, row, count, window):
    frames = pypto.view(features, [window, CHANNELS], [row, 0], valid_shape=[count, CHANNELS])
    return pypto.sum(pypto.cast(frames, FP32), 0, True)


def divided(total, count):
    return pypto.cast(total / pypto.cast(pypto.full([1, CHANNELS], count, INT32), FP32), FP16)


def build_pool(cfg):
    before, after = cfg.pads

    @pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
    def pool_kernel(
        features: pypto.Tensor([DYN, CHANNELS], FP16),
        in_starts: pypto.Tensor([DYN], INT32),
        out_starts: pypto.Tensor([DYN], INT32),
        pooled: pypto.Tensor([DYN, CHANNELS], FP16),
    ):
        pypto.set_vec_tile_shapes(8, 48)
        for c in pypto.loop(in_starts.shape[0] - 1, name="clips", idx_name="c"):
            frames = in_starts[c + 1] - in_starts[c]
            for o in pypto.loop(out_starts[c + 1] - out_starts[c], name="outputs", idx_name="o"):
                begin = o * cfg.stride - before
                end = (begin + cfg.window).min(frames + after)
                first = begin.max(0)
                real = end.min(frames) - first
                total = window_sum(features, in_starts[c] + first, real, cfg.window)
                divisor = end - begin if cfg.count_pads else real
                pypto.assemble(divided(total, divisor), [out_starts[c] + o, 0], pooled)

    return pool_kernel


def starts_of(sizes):
    return torch.tensor([0, *sizes]).cumsum(0).int()


def average_pool(clips, cfg):
    sizes = [cfg.output_frames(len(clip)) for clip in clips]
    pooled = torch.zeros(sum(sizes), CHANNELS, dtype=torch.float16)
    build_pool(cfg)(torch.cat(clips), starts_of(map(len, clips)), starts_of(sizes), pooled)
    return pooled


def golden(clip, cfg):
    def pool(signal):
        padded = F.pad(signal, cfg.pads)
        return F.avg_pool1d(padded, cfg.window, cfg.stride, ceil_mode=cfg.ceil_mode)

    means = pool(clip.float().T)
    if not cfg.count_pads:
        means = means / pool(torch.ones(1, len(clip)))
    return means.T


def main():
    torch.manual_seed(23)
    clips = [(torch.randn(frames, CHANNELS) + 1).half() for frames in (17, 9, 25)]
    for cfg in (
        PoolConfig(window=4, stride=2, pads=(1, 1), ceil_mode=False, count_pads=False),
        PoolConfig(window=7, stride=3, pads=(1, 3)),
    ):
        pooled = average_pool(clips, cfg)
        want = torch.cat([golden(clip, cfg) for clip in clips])
        torch.testing.assert_close(pooled.float(), want, rtol=2e-3, atol=1e-3)


if __name__ == "__main__":
    main()
