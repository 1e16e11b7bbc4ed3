"""Cross entropy with soft labels and a temperature, against log_softmax."""

import numpy as np
import pypto
import torch

ROWS, CLASSES, TILE = 96, 80, 32
TEMPERATURE = 2.5


def log_sum_exp(z):
    peak = pypto.amax(z, -1, True)
    mass = pypto.sum(pypto.exp(z - peak), -1, True)
    return pypto.log(mass) + peak


@pypto.frontend.jit
def cross_entropy(logits: pypto.Tensor(), labels: pypto.Tensor(), loss: pypto.Tensor()):
    pypto.set_vec_tile_shapes(TILE, CLASSES)
    for i in pypto.loop(ROWS // TILE):
        top = i * TILE
        z = pypto.cast(logits[top : top + TILE, :], pypto.DT_FP32) / TEMPERATURE
        wanted = labels[top : top + TILE, :]
        log_p = z - log_sum_exp(z)
        weighted = log_p * wanted
        loss[top : top + TILE, :] = pypto.sum(weighted, -1, True) * -1.0


def test_cross_entropy():
    torch.manual_seed(2)
    logits = (torch.randn(ROWS, CLASSES) * 4).half()
    labels = torch.softmax(torch.randn(ROWS, CLASSES) * 3, -1)
    loss = torch.zeros(ROWS, 1)
    cross_entropy(logits, labels, loss)

    log_p = torch.log_softmax(logits.float() / TEMPERATURE, -1)
    np.testing.assert_allclose(loss.numpy(), -(labels * log_p).sum(-1, True).numpy(), rtol=1e-4)


if __name__ == "__main__":
    test_cross_entropy()
