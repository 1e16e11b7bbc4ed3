"""Cross entropy for each token and its gradient, a chunk of logits at a time to save memory."""

from dataclasses import dataclass

import pypto
import torch

FP32, DYN = pypto.DT_FP32, pypto.DYNAMIC


@dataclass(frozen=True)
class LossConfig:
    vocab: int = 80
    chunk: int = 12
    tile: int = 8
    smoothing: float = 0.1
    ignore: int = -100


CFG = LossConfig()


def load(source, row, rows, width):
    return pypto.view(source, [CFG.tile, width], [row, 0], valid_shape=[rows, width])


def log_softmax(logits):
    shifted = logits - pypto.amax(logits, -1, True)
    return shifted - pypto.log(pypto.sum(pypto.exp(shifted), -1, True))


def smoothed_target(label, rows):
    ids = pypto.reshape(pypto.arange(0.0, float(CFG.vocab), 1.0), [1, CFG.vocab])
    spread = pypto.expand_clone(label, [CFG.tile, CFG.vocab], valid_shape=[rows, CFG.vocab])
    floor = CFG.smoothing / CFG.vocab
    return pypto.where(pypto.eq(spread - ids, 0.0), 1.0 - CFG.smoothing + floor, floor)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def loss_kernel(
    logits: pypto.Tensor([DYN, CFG.vocab], FP32),
    labels: pypto.Tensor([DYN, 1], FP32),
    upstream: pypto.Tensor([DYN, 1], FP32),
    losses: pypto.Tensor([DYN, 1], FP32),
    d_logits: pypto.Tensor([DYN, CFG.vocab], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.vocab)
    tokens = logits.shape[0]
    for i in pypto.loop((tokens + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="i"):
        row = i * CFG.tile
        rows = (tokens - row).min(CFG.tile)
        label = load(labels, row, rows, 1)
        counted = pypto.where(pypto.eq(label, float(CFG.ignore)), 0.0, 1.0)
        log_probs = log_softmax(load(logits, row, rows, CFG.vocab))
        target = smoothed_target(label, rows)
        loss = pypto.neg(pypto.sum(target * log_probs, -1, True))
        pypto.assemble(loss * counted, [row, 0], losses)
        d_loss = load(upstream, row, rows, 1)
        gradient = (pypto.exp(log_probs) - target) * (counted * d_loss)
        pypto.assemble(gradient, [row, 0], d_logits)


def token_losses(hidden, head, labels, upstream):
    losses, d_hidden = torch.zeros(len(hidden), 1), torch.zeros_like(hidden)
    label_column = labels.float()[:, None]
    for start in range(0, len(hidden), CFG.chunk):
        part = slice(start, start + CFG.chunk)
        logits = hidden[part] @ head.T
        d_logits = torch.zeros_like(logits)
        loss_kernel(logits, label_column[part], upstream[part, None], losses[part], d_logits)
        d_hidden[part] = d_logits @ head
    return losses[:, 0], d_hidden


def reference(features, embedding, classes, d_each):
    leaf = features.clone().requires_grad_()
    each = torch.nn.functional.cross_entropy(
        leaf @ embedding.T, classes, reduction="none", label_smoothing=CFG.smoothing
    )
    return each.detach(), torch.autograd.grad(each, leaf, d_each)[0]


def main():
    torch.manual_seed(18)
    tokens = 31
    hidden, head = torch.randn(tokens, 24), 0.3 * torch.randn(CFG.vocab, 24)
    labels = torch.randint(CFG.vocab, (tokens,))
    labels[[0, 1, 2, 17, 18]] = CFG.ignore
    arguments = hidden, head, labels, 0.5 + torch.rand(tokens)

    torch.testing.assert_close(
        token_losses(*arguments), reference(*arguments), rtol=1e-4, atol=1e-4
    )


if __name__ == "__main__":
    main()
