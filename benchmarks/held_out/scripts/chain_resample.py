"""Speculative sampling: keep a prefix of the drafted tokens, then draw one token to follow it."""

from dataclasses import dataclass

import pypto
import torch

FP32, INT32, DYN = pypto.DT_FP32, pypto.DT_INT32, pypto.DYNAMIC


@dataclass(frozen=True)
class SamplingConfig:
    vocab: int = 96
    drafts: int = 3
    no_token: int = -1


CFG = SamplingConfig()


def distribution(probs, row):
    return pypto.view(probs, [1, CFG.vocab], [row, 0])


def inverse_cdf(mass, coin):
    threshold = pypto.sum(mass, -1, True) * coin
    passed = pypto.where(pypto.le(pypto.cumsum(mass, 1) - threshold, 0.0), 1.0, 0.0)
    token = pypto.minimum(pypto.sum(passed, -1, True), float(CFG.vocab - 1))
    return pypto.cast(token, INT32, pypto.CastMode.CAST_RINT)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def resample_kernel(
    draft_probs: pypto.Tensor([DYN, CFG.vocab], FP32),
    target_probs: pypto.Tensor([DYN, CFG.vocab], FP32),
    coins: pypto.Tensor([DYN, CFG.drafts + 1], FP32),
    accepted: pypto.Tensor([DYN], INT32),
    tokens: pypto.Tensor([DYN, CFG.drafts + 1], INT32),
):
    pypto.set_vec_tile_shapes(1, CFG.vocab)
    for b in pypto.loop(accepted.shape[0], name="requests", idx_name="b"):
        place = accepted[b]
        target_row = b * (CFG.drafts + 1) + place
        draft_row = b * CFG.drafts + place
        coin = pypto.view(coins, [1, 1], [b, (place + 1).min(CFG.drafts)])
        target = distribution(target_probs, target_row)
        if place < CFG.drafts:
            excess = pypto.maximum(target - distribution(draft_probs, draft_row), 0.0)
            pypto.assemble(inverse_cdf(excess, coin), [b, place], tokens)
        else:
            pypto.assemble(inverse_cdf(target, coin), [b, place], tokens)


def accepted_prefix(draft_ids, draft_probs, target_probs, coins):
    proposed = draft_probs.gather(2, draft_ids[..., None])[..., 0]
    judged = target_probs[:, :-1].gather(2, draft_ids[..., None])[..., 0]
    return (coins[:, :-1] * proposed < judged).cumprod(1).bool()


def chain_sample(draft_ids, draft_probs, target_probs, coins):
    kept = accepted_prefix(draft_ids, draft_probs, target_probs, coins)
    tokens = torch.full(coins.shape, CFG.no_token, dtype=torch.int32)
    tokens[:, :-1] = torch.where(kept, draft_ids, CFG.no_token)
    resample_kernel(
        draft_probs.flatten(0, 1), target_probs.flatten(0, 1), coins, kept.sum(1).int(), tokens
    )
    return tokens.long()


def one_request(draft_ids, draft_probs, target_probs, coins):
    stream, emitted = iter(coins.tolist()), []
    weights = target_probs[-1]
    for token, small, large in zip(draft_ids.tolist(), draft_probs, target_probs, strict=False):
        if next(stream) >= large[token] / small[token]:
            weights = (large - small).relu()
            break
        emitted.append(token)
    cdf = (weights / weights.sum()).cumsum(0)
    emitted.append(int(torch.searchsorted(cdf, next(stream), right=True)))
    return emitted + [CFG.no_token] * (CFG.drafts + 1 - len(emitted))


def main():
    torch.manual_seed(61)
    batch = 12
    logits = torch.randn(batch, CFG.drafts + 1, CFG.vocab)
    target_probs = logits.softmax(-1)
    draft_probs = (logits[:, :-1] + 0.9 * torch.randn(batch, CFG.drafts, CFG.vocab)).softmax(-1)
    draft_ids = torch.multinomial(draft_probs.flatten(0, 1), 1).view(batch, CFG.drafts)
    arguments = draft_ids, draft_probs, target_probs, torch.rand(batch, CFG.drafts + 1)

    tokens = chain_sample(*arguments)

    want = torch.tensor([one_request(*request) for request in zip(*arguments, strict=True)])
    torch.testing.assert_close(tokens, want)


if __name__ == "__main__":
    main()
