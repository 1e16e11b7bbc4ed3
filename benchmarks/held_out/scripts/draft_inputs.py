"""List the tokens that a draft model reads next: each request's, without the rejected ones."""

from dataclasses import dataclass

import pypto
import torch

INT32, DYN = pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class DraftConfig:
    block: int = 8
    unused: int = -1


CFG = DraftConfig()


def ceil_div(a, b):
    return (a + b - 1) // b


def consecutive(first, count):
    lanes = pypto.view(pypto.arange(0, CFG.block, 1), [CFG.block], [0], valid_shape=[count])
    return lanes + pypto.full([CFG.block], first, INT32, valid_shape=[count])


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def indices_kernel(
    query_starts: pypto.Tensor([DYN], INT32),
    kept_starts: pypto.Tensor([DYN], INT32),
    indices: pypto.Tensor([DYN], INT32),
):
    pypto.set_vec_tile_shapes(CFG.block)
    for r in pypto.loop(query_starts.shape[0] - 1, name="requests", idx_name="r"):
        source = query_starts[r]
        target = kept_starts[r]
        kept = kept_starts[r + 1] - target
        for i in pypto.loop(ceil_div(kept, CFG.block), name="blocks", idx_name="i"):
            done = i * CFG.block
            count = (kept - done).min(CFG.block)
            run = consecutive(source + done, count)
            pypto.assemble(run, [target + done], indices)


def starts_of(lengths):
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()


def draft_inputs(token_ids, query_lengths, rejected):
    kept_starts = starts_of(query_lengths - rejected)
    indices = torch.full((int(kept_starts[-1]),), CFG.unused, dtype=torch.int32)
    indices_kernel(starts_of(query_lengths), kept_starts, indices)
    return token_ids[indices.long()], indices.long()


def reference(tokens, sizes, dropped):
    places = torch.arange(len(tokens)).split(sizes.tolist())
    survivors = [own[: len(own) - n] for own, n in zip(places, dropped.tolist(), strict=True)]
    flat = torch.cat(survivors)
    return tokens[flat], flat


def main():
    torch.manual_seed(23)
    query_lengths, rejected = torch.tensor([5, 21, 5, 12]), torch.tensor([2, 0, 4, 1])
    token_ids = torch.randint(32000, (int(query_lengths.sum()),))
    arguments = token_ids, query_lengths, rejected

    torch.testing.assert_close(draft_inputs(*arguments), reference(*arguments))


if __name__ == "__main__":
    main()
