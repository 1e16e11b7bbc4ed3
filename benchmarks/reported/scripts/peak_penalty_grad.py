"""Backward of a loss with a penalty on each token's largest logit, under gradient accumulation."""

import pypto
import torch

TOKENS, VOCAB, TILE = 24, 32, 8
PENALTY, MICRO_BATCHES = 0.01, 4


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def penalty_kernel(
    logits: pypto.Tensor([TOKENS, VOCAB], pypto.DT_FP32),
    grad: pypto.Tensor([TOKENS, VOCAB], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(TILE, VOCAB)
    for t in pypto.loop(TOKENS // TILE, name="tokens", idx_name="t"):
        x = pypto.view(logits, [TILE, VOCAB], [t * TILE, 0])
        peak = pypto.expand_clone(pypto.amax(x, -1, True), [TILE, VOCAB])
        only_peak = pypto.where(pypto.ge(x, peak), x, 0.0)
        pypto.assemble(only_peak * (PENALTY / TOKENS), [t * TILE, 0], grad)


def penalty_backward(logits, upstream):
    """The gradients for the wrapped loss and for the logits."""
    d_logits = torch.zeros(TOKENS, VOCAB)
    penalty_kernel(logits, d_logits)
    return upstream, d_logits * upstream


def main():
    torch.manual_seed(17)
    logits = torch.randn(TOKENS, VOCAB) * 3

    d_loss, d_logits = penalty_backward(logits, torch.tensor(1 / MICRO_BATCHES))

    loss, leaf = torch.tensor(2.5, requires_grad=True), logits.clone().requires_grad_()
    ((loss + 0.5 * PENALTY * leaf.amax(-1).square().mean()) / MICRO_BATCHES).backward()
    torch.testing.assert_close(d_loss, loss.grad)
    torch.testing.assert_close(d_logits, leaf.grad, rtol=1e-4, atol=1e-8)


if __name__ == "__main__":
    main()
