"""The gradient of mean cross entropy for bfloat16 logits, on tokens that are mostly learnt."""

import pypto
import torch

TOKENS, VOCAB, TILE = 24, 64, 8


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def grad_kernel(
    logits: pypto.Tensor([TOKENS, VOCAB], pypto.DT_BF16),
    targets: pypto.Tensor([TOKENS, VOCAB], pypto.DT_FP32),
    grad: pypto.Tensor([TOKENS, VOCAB], pypto.DT_BF16),
):
    pypto.set_vec_tile_shapes(TILE, VOCAB)
    for t in pypto.loop(TOKENS // TILE, name="tokens", idx_name="t"):
        x = pypto.cast(pypto.view(logits, [TILE, VOCAB], [t * TILE, 0]), pypto.DT_FP32)
        weights = pypto.exp(x - pypto.amax(x, -1, True))
        total = pypto.sum(weights, -1, True)
        share = weights / total / float(TOKENS)
        hit = pypto.view(targets, [TILE, VOCAB], [t * TILE, 0]) / float(TOKENS)
        pypto.assemble(pypto.cast(share - hit, pypto.DT_BF16), [t * TILE, 0], grad)


def main():
    torch.manual_seed(16)
    labels = torch.randint(VOCAB, (TOKENS,))
    targets = torch.nn.functional.one_hot(labels, VOCAB).float()
    logits = (torch.randn(TOKENS, VOCAB) + targets * (4 + 6 * torch.rand(TOKENS, 1))).bfloat16()

    grad = torch.zeros(TOKENS, VOCAB, dtype=torch.bfloat16)
    grad_kernel(logits, targets, grad)

    exact = logits.double().requires_grad_()
    torch.nn.functional.cross_entropy(exact, labels).backward()
    torch.testing.assert_close(grad, exact.grad.bfloat16(), rtol=2e-2, atol=1e-7)


if __name__ == "__main__":
    main()
