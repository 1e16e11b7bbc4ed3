"""A distillation loss: project a chunk of tokens at a time, and compare with sparse targets."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, INT32, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class LossConfig:
    hidden: int = 64
    vocab: int = 96
    tile: int = 16
    chunk: int = 32
    temperature: float = 2.0
    ignore_index: int = -100
    tiny: float = 1e-10


CFG = LossConfig()


def tile_of(source, row, rows, width):
    return pypto.view(source, [CFG.tile, width], [row, 0], valid_shape=[rows, width])


def log_softmax(logits):
    shifted = logits - pypto.amax(logits, -1, True)
    return shifted - pypto.log(pypto.sum(pypto.exp(shifted), -1, True))


def divergence(target, log_student):
    log_target = pypto.log(pypto.maximum(target, CFG.tiny))
    terms = target * (log_target - log_student)
    return pypto.sum(terms, -1, True)


def counted(labels):
    return pypto.ne(pypto.cast(labels, FP32), float(CFG.ignore_index))


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def loss_kernel(
    hidden: pypto.Tensor([DYN, CFG.hidden], BF16),
    head: pypto.Tensor([CFG.vocab, CFG.hidden], BF16),
    teacher: pypto.Tensor([DYN, CFG.vocab], FP32),
    labels: pypto.Tensor([DYN, 1], INT32),
    losses: pypto.Tensor([DYN, 1], FP32),
    d_logits: pypto.Tensor([DYN, CFG.vocab], FP32),
    share: float,
):
    pypto.set_cube_tile_shapes([16, 16], [32, 32], [32, 32])
    pypto.set_vec_tile_shapes(CFG.tile, CFG.vocab)
    tokens = hidden.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="tiles", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        logits = pypto.matmul(tile_of(hidden, row, rows, CFG.hidden), head, FP32, b_trans=True)
        log_student = log_softmax(logits / CFG.temperature)
        target = tile_of(teacher, row, rows, CFG.vocab)
        live = counted(tile_of(labels, row, rows, 1))
        pypto.assemble(pypto.where(live, divergence(target, log_student), 0.0), [row, 0], losses)
        slope = (pypto.exp(log_student) - target) * (share / CFG.temperature)
        pypto.assemble(pypto.where(live, slope, 0.0), [row, 0], d_logits)


def distill(hidden, head, teacher, labels):
    share = 1.0 / max(int((labels != CFG.ignore_index).sum()), 1)
    labels = labels.int()[:, None]
    losses, d_hidden = [], []
    for begin in range(0, len(hidden), CFG.chunk):
        span = slice(begin, begin + CFG.chunk)
        part = hidden[span]
        part_losses, d_logits = torch.zeros(len(part), 1), torch.zeros(len(part), CFG.vocab)
        loss_kernel(part, head, teacher[span], labels[span], part_losses, d_logits, share)
        losses.append(part_losses[:, 0])
        d_hidden.append(d_logits @ head.float())
    return torch.cat(losses), torch.cat(d_hidden)


def golden(hidden, head, teacher, labels):
    leaf = hidden.float().requires_grad_()
    log_student = (F.linear(leaf, head.float()) / CFG.temperature).log_softmax(-1)
    live = labels != CFG.ignore_index
    losses = F.kl_div(log_student, teacher, reduction="none").sum(-1) * live
    losses[live].mean().backward()
    return losses.detach(), leaf.grad


def top_k_teacher(tokens, k):
    scores, ids = torch.randn(tokens, CFG.vocab).topk(k)
    return torch.zeros(tokens, CFG.vocab).scatter(1, ids, scores.softmax(-1))


def main():
    torch.manual_seed(109)
    tokens = 75
    hidden = torch.randn(tokens, CFG.hidden).bfloat16()
    head = (0.3 * torch.randn(CFG.vocab, CFG.hidden)).bfloat16()
    teacher = top_k_teacher(tokens, 20)
    labels = teacher.argmax(-1).masked_fill(torch.rand(tokens) < 0.25, CFG.ignore_index)

    losses, d_hidden = distill(hidden, head, teacher, labels)
    want_losses, want_d_hidden = golden(hidden, head, teacher, labels)

    torch.testing.assert_close(losses, want_losses, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(d_hidden, want_d_hidden, rtol=1e-3, atol=1e-6)


if __name__ == "__main__":
    main()
