"""A clipped policy loss and a Jensen-Shannon distillation loss, averaged over completion tokens."""

from dataclasses import dataclass

import pypto
import torch
import torch.nn.functional as F

FP32, BF16, DYN = pypto.DT_FP32, pypto.DT_BF16, pypto.DYNAMIC


@dataclass(frozen=True)
class LossConfig:
    vocab: int = 96
    tile: int = 8
    beta: float = 0.3
    clip: float = 0.2


CFG = LossConfig()


def load(source, row, rows, width=1):
    return pypto.view(source, [CFG.tile, width], [row, 0], valid_shape=[rows, width])


def log_probs(logits, row, rows):
    wide = pypto.cast(load(logits, row, rows, CFG.vocab), FP32)
    shifted = wide - pypto.amax(wide, -1, True)
    return shifted - pypto.log(pypto.sum(pypto.exp(shifted), -1, True))


def jensen_shannon(log_student, log_teacher):
    student, teacher = pypto.exp(log_student), pypto.exp(log_teacher)
    log_mix = pypto.log(student * (1.0 - CFG.beta) + teacher * CFG.beta)
    from_teacher = pypto.sum(teacher * (log_teacher - log_mix), -1, True)
    from_student = pypto.sum(student * (log_student - log_mix), -1, True)
    return from_teacher * CFG.beta + from_student * (1.0 - CFG.beta)


def surrogate_loss(log_new, log_old, advantage):
    ratio = pypto.exp(log_new - log_old)
    bounded = pypto.clip(ratio, 1.0 - CFG.clip, 1.0 + CFG.clip)
    return pypto.neg(pypto.minimum(ratio * advantage, bounded * advantage))


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
def loss_kernel(
    student: pypto.Tensor([DYN, CFG.vocab], BF16),
    teacher: pypto.Tensor([DYN, CFG.vocab], BF16),
    tokens: pypto.Tensor([DYN, 1], pypto.DT_INT32),
    log_old: pypto.Tensor([DYN, 1], FP32),
    advantages: pypto.Tensor([DYN, 1], FP32),
    token_share: pypto.Tensor([DYN, 1], FP32),
    policy_out: pypto.Tensor([DYN, 1], FP32),
    distill_out: pypto.Tensor([DYN, 1], FP32),
):
    pypto.set_vec_tile_shapes(CFG.tile, CFG.vocab)
    count = student.shape[0]
    for i in pypto.loop((count + CFG.tile - 1) // CFG.tile, name="tokens", idx_name="i"):
        row = i * CFG.tile
        rows = (count - row).min(CFG.tile)
        share = load(token_share, row, rows)
        log_student = log_probs(student, row, rows)
        chosen = pypto.gather(log_student, 1, load(tokens, row, rows))
        policy = surrogate_loss(chosen, load(log_old, row, rows), load(advantages, row, rows))
        pypto.assemble(pypto.sum(policy * share, 0, True), [i, 0], policy_out)
        distance = jensen_shannon(log_student, log_probs(teacher, row, rows))
        pypto.assemble(pypto.sum(distance * share, 0, True), [i, 0], distill_out)


def fused_losses(student, teacher, tokens, log_old, advantages, mask):
    per_token = tokens.int(), log_old, advantages[:, None].expand_as(mask), mask / mask.sum()
    columns = [value.reshape(-1, 1).contiguous() for value in per_token]
    tiles = -(-mask.numel() // CFG.tile)
    policy, distill = torch.zeros(tiles, 1), torch.zeros(tiles, 1)
    loss_kernel(student.flatten(0, 1), teacher.flatten(0, 1), *columns, policy, distill)
    return policy.sum(), distill.sum()


def reference(student, teacher, tokens, log_old, advantages, mask):
    log_s, log_t = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    ratio = (log_s.gather(-1, tokens[..., None])[..., 0] - log_old).exp()
    gain = advantages[:, None]
    policy = torch.maximum(-gain * ratio, -gain * ratio.clamp(1 - CFG.clip, 1 + CFG.clip))
    log_m = torch.lerp(log_s.exp(), log_t.exp(), CFG.beta).log()
    to_s, to_t = (F.kl_div(log_m, p, reduction="none", log_target=True) for p in (log_s, log_t))
    return policy[mask].mean(), torch.lerp(to_s, to_t, CFG.beta).sum(-1)[mask].mean()


def main():
    torch.manual_seed(14)
    lengths = torch.tensor([9, 4, 7])
    mask = torch.arange(9) < lengths[:, None]
    student, teacher = (1.5 * torch.randn(2, *mask.shape, CFG.vocab)).bfloat16()
    tokens = torch.randint(CFG.vocab, mask.shape)
    behaviour = (student + 0.3 * torch.randn(student.shape)).log_softmax(-1)
    log_old = behaviour.gather(-1, tokens[..., None])[..., 0]
    arguments = student, teacher, tokens, log_old, torch.tensor([1.1, -0.9, -0.2]), mask

    policy, distill = fused_losses(*arguments)
    want_policy, want_distill = reference(*arguments)

    torch.testing.assert_close(policy, want_policy, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(distill, want_distill, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()
