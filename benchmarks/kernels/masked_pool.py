"""The mean of each sequence's valid tokens, made a unit vector, against a loop in Python."""

import pypto
import torch

BATCH, LENGTH, WIDTH = 5, 24, 64


@pypto.frontend.jit
def masked_pool(
    tokens: pypto.Tensor(),
    lengths: pypto.Tensor(),
    shares: pypto.Tensor(),
    centre: pypto.Tensor(),
    out: pypto.Tensor(),
):
    pypto.set_vec_tile_shapes(LENGTH, WIDTH)
    for b in pypto.loop(BATCH):
        length = lengths[b]
        first = b * LENGTH
        valid = pypto.view(tokens, [LENGTH, WIDTH], [first, 0], valid_shape=[length, WIDTH])
        total = pypto.sum(pypto.abs(valid), 0, True)
        mean = total * pypto.view(shares, [1, 1], [b, 0])
        centred = mean - centre
        norm = pypto.sqrt(pypto.sum(centred * centred, -1, True))
        pypto.assemble(centred / norm, [b, 0], out)


def test_masked_pool():
    torch.manual_seed(5)
    tokens, centre = torch.randn(BATCH, LENGTH, WIDTH), torch.rand(1, WIDTH)
    lengths = torch.tensor([24, 7, 16, 11, 20], dtype=torch.int32)
    means = [tokens[b, :length].abs().mean(0) for b, length in enumerate(lengths.tolist())]
    expected = torch.nn.functional.normalize(torch.stack(means) - centre)

    out = torch.zeros(BATCH, WIDTH)
    masked_pool(tokens.view(-1, WIDTH), lengths, 1 / lengths[:, None], centre, out)
    assert torch.allclose(out, expected, atol=1e-5)


if __name__ == "__main__":
    test_masked_pool()
