"""Cross entropy with label smoothing. The forward pass leaves a gradient for backward to scale."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class LossConfig:
    vocab: int = 120
    row_tile: int = 8
    smoothing: float = 0.1
    ignore_index: int = -100


CFG = LossConfig()


def tile_of(tensor, row, rows, width):
    return pypto.view(tensor, [CFG.row_tile, width], [row, 0], valid_shape=[rows, width])


def log_softmax(logits):
    centred = logits - pypto.amax(logits, -1, True)
    return centred - pypto.log(pypto.sum(pypto.exp(centred), -1, True))


def smoothed_targets(labels):
    classes = pypto.reshape(pypto.arange(0.0, float(CFG.vocab), 1.0), [1, CFG.vocab])
    floor = CFG.smoothing / CFG.vocab
    return pypto.where(pypto.eq(labels - classes, 0.0), 1.0 - CFG.smoothing + floor, floor)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def forward_kernel(
    logits: pypto.Tensor([DYN, CFG.vocab], FP32),
    targets: pypto.Tensor([DYN, 1], INT32),
    losses: pypto.Tensor([DYN, 1], FP32),
    grads: pypto.Tensor([DYN, CFG.vocab], FP32),
    counted: int,
    reduce: bool,
):
    pypto.set_vec_tile_shapes(CFG.row_tile, 128)
    tokens = logits.shape[0]
    for i in pypto.loop((tokens + CFG.row_tile - 1) // CFG.row_tile, name="rows", idx_name="i"):
        row = i * CFG.row_tile
        rows = (tokens - row).min(CFG.row_tile)
        labels = pypto.cast(tile_of(targets, row, rows, 1), FP32)
        active = pypto.where(pypto.eq(labels, float(CFG.ignore_index)), 0.0, 1.0)
        log_probs = log_softmax(tile_of(logits, row, rows, CFG.vocab))
        wanted = smoothed_targets(labels)
        loss = pypto.neg(pypto.sum(log_probs * wanted, -1, True))
        pypto.assemble(loss * active, [row, 0], losses)
        slope = (pypto.exp(log_probs) - wanted) * active
        weight = 1.0 / counted if reduce else 1.0
        pypto.assemble(slope * weight, [row, 0], grads)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def backward_kernel(
    grads: pypto.Tensor([DYN, CFG.vocab], FP32),
    upstream: pypto.Tensor([DYN, 1], FP32),
    out: pypto.Tensor([DYN, CFG.vocab], FP32),
    upstream_stride: int,
):
    pypto.set_vec_tile_shapes(1, 128)
    for t in pypto.loop(grads.shape[0], name="tokens", idx_name="t"):
        factor = pypto.view(upstream, [1, 1], [t * upstream_stride, 0])
        pypto.assemble(pypto.view(grads, [1, CFG.vocab], [t, 0]) * factor, [t, 0], out)


def loss_forward(logits, targets, reduce):
    counted = max(int((targets != CFG.ignore_index).sum()), 1)
    losses, grads = torch.zeros(len(logits), 1), torch.zeros_like(logits)
    forward_kernel(logits, targets.int()[:, None], losses, grads, counted, reduce)
    return losses.sum() / counted if reduce else losses[:, 0], grads


def loss_backward(grads, upstream):
    out = torch.zeros_like(grads)
    backward_kernel(grads, upstream.reshape(-1, 1), out, int(upstream.numel() > 1))
    return out


def golden(logits, targets, upstream, reduction):
    logits = logits.clone().requires_grad_()
    loss = F.cross_entropy(
        logits,
        targets,
        ignore_index=CFG.ignore_index,
        reduction=reduction,
        label_smoothing=CFG.smoothing,
    )
    loss.backward(upstream)
    return loss.detach(), logits.grad


def main():
    torch.manual_seed(44)
    tokens = 19
    logits = 2 * torch.randn(tokens, CFG.vocab)
    targets = torch.randint(CFG.vocab, (tokens,))
    targets[[3, 4, 11, 18]] = CFG.ignore_index
    for reduction, upstream in ("mean", torch.tensor(0.5)), ("none", torch.rand(tokens) + 0.5):
        loss, grads = loss_forward(logits, targets, reduction == "mean")
        d_logits = loss_backward(grads, upstream)
        want_loss, want_d_logits = golden(logits, targets, upstream, reduction)
        torch.testing.assert_close(loss, want_loss, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(d_logits, want_d_logits, rtol=1e-4, atol=1e-6)


if __name__ == "__main__":
    main()
