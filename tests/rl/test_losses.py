"""The estimators and losses against their papers, through the function that verl's workers call."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from rl.advantages import Advantage, group_advantages
from rl.losses import Clip, Gspo, Loss, Ppo, divisors_of, mean_by_rollout
from rl.rollout import Rollout, share_out
from rl.stage import Rl
from shared.errors import UserError
from tests.helpers import ROOT, run, typed
from tests.rl import papers

# For each rollout, the mask of each of its segments' responses. The first four are one group, and the rest another.
MASKS = [
    [[1, 1, 0, 1], [1], [1, 0, 0, 1, 1]],
    [[1]],
    [[1, 1, 1, 1, 1, 1, 1], [1, 1]],
    [[1, 0, 1]],
    [[1], [1], [1], [1, 1]],
    [[1, 1, 1]],
    [[1, 0, 1], [1, 1, 1, 1]],
]
REWARDS = [[1.0, 0.0, 0.25, 1.0], [0.0, 1.0, -0.5]]
# For each rank, its passes, as positions among the 14 segments. None is a row of padding.
LAYOUTS = {
    "one pass": [[list(range(14))]],
    "passes": [[[13, 0, 4], [1, 7, 8, 11], [2, 3, 5, 6, 9, 10, 12]]],
    "two ranks": [[[0, 4, 7], [12, 2, 8, 9], [None]], [[1, 5], [3, 6, None], [10, 11, 13]]],
}
PLAIN = SimpleNamespace(entropy_coeff=0, use_kl_loss=False)


def made_up_segments():
    stream = torch.Generator().manual_seed(0)
    segments = []
    for rollout, masks in enumerate(MASKS):
        for mask in masks:
            old = -torch.rand(len(mask), generator=stream) - 1
            drift = 0.3 * torch.randn(len(mask), generator=stream) + 0.25 * (rollout % 3 - 1)
            now = (old + drift).requires_grad_()
            segments.append(SimpleNamespace(rollout=rollout, mask=torch.tensor(mask), old=old, sampled=old, now=now))
    return segments


def of_each_rollout(segments, name):
    return [
        torch.cat([getattr(each, name)[each.mask.bool()] for each in segments if each.rollout == rollout])
        for rollout in range(len(MASKS))
    ]


def verls_pass(segments, advantages, **settings):
    """The model's output and the batch. A row has a prompt of two tokens, and each position predicts the next."""
    from verl.utils.tensordict_utils import get_tensordict

    columns = {
        "prompts": [torch.ones(2) for _ in segments],
        "responses": [each.mask for each in segments],
        "response_mask": [each.mask for each in segments],
        "old_log_probs": [each.old for each in segments],
        "ref_log_prob": [each.old for each in segments],
        "rollout_log_probs": [each.sampled for each in segments],
        "advantages": [each.mask * advantages[each.rollout] for each in segments],
        "rollout_ids": [torch.full_like(each.mask, each.rollout) for each in segments],
    }
    nested = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in columns.items()}
    rows = [torch.nn.functional.pad(each.now, (1, 1), value=-9.0) for each in segments]
    logprobs = torch.nested.as_nested_tensor(rows, layout=torch.jagged)
    return {"log_probs": logprobs, "entropy": logprobs.square()}, get_tensordict(nested, settings)


def update(stage, segments, advantages, layout, is_first=False, actor=PLAIN):
    """The loss and the metrics of each pass. As in verl, a rank adds its passes up, and the ranks are averaged."""
    from rl.verl_adapter.loss import PolicyObjective, WholeUpdate, policy_loss

    now, old = of_each_rollout(segments, "now"), of_each_rollout(segments, "old")
    lengths = [len(tokens) for tokens in now]
    ids = torch.repeat_interleave(torch.tensor(lengths))
    log_ratios = mean_by_rollout((torch.cat(now) - torch.cat(old)).detach(), ids).tolist()
    divisors = divisors_of(lengths, stage.advantage, stage.loss)
    whole = WholeUpdate(is_first, divisors, log_ratios if stage.loss.needs_rollout_ratios else None)
    objective = PolicyObjective(stage.loss, stage.clip, stage.asynchrony.importance_cap, actor)
    zero = torch.zeros(1)
    padding = SimpleNamespace(rollout=0, mask=zero.long(), old=zero, sampled=zero, now=zero.clone().requires_grad_())
    total, metrics = 0, []
    for positions in (positions for rank in layout for positions in rank):
        rows = [padding if position is None else segments[position] for position in positions]
        settings = {"dp_size": len(layout), "batch_num_tokens": sum(lengths), "whole_update": whole}
        loss, of_pass = policy_loss(objective, *verls_pass(rows, advantages, **settings))
        total = total + loss / len(layout)
        metrics.append({name: metric.aggregate() for name, metric in of_pass.items()})
    return total, metrics


def gradient(loss, segments):
    return torch.cat(torch.autograd.grad(loss, [each.now for each in segments]))


def smoke(*settings):
    return typed(Rl, "+experiment=smoke", *settings)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["grpo", "dr_grpo", "rloo"])
@pytest.mark.parametrize("loss", ["ppo", "gspo"])
def test_value_and_gradient_are_the_papers_however_the_segments_are_spread(estimator, loss):
    clip = "train.clip_low=0.1", "train.clip_high=0.15", "train.updates_per_batch=2"
    stage = smoke(f"advantage={estimator}", f"loss={loss}", "sampling.max_tokens=11", *clip)
    ours = [advantage for rewards in REWARDS for advantage in group_advantages(stage.advantage, rewards)]
    theirs = [advantage for rewards in REWARDS for advantage in papers.advantages(estimator, rewards)]
    assert ours == pytest.approx(theirs)

    segments = made_up_segments()
    now, old = of_each_rollout(segments, "now"), of_each_rollout(segments, "old")
    expected = papers.loss(loss, now, old, theirs, 0.1, 0.15, 11 if estimator == "dr_grpo" else None)
    expected_gradient = gradient(expected, segments)
    trained = torch.cat([each.mask for each in segments]).bool()
    assert 0.1 < (expected_gradient[trained] == 0).float().mean() < 0.9  # the clip binds, and not everywhere
    for layout in LAYOUTS.values():
        found, _ = update(stage, segments, ours, layout)
        assert found.item() == pytest.approx(expected.item(), rel=1e-5)
        torch.testing.assert_close(gradient(found, segments), expected_gradient)


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, False])
def test_a_token_is_weighted_by_the_old_policy_over_the_sampler_up_to_the_cap(is_first):
    stage, segments = smoke("train.clip_low=1", "train.clip_high=100"), made_up_segments()
    for number, each in enumerate(segments):
        each.old = each.now.detach() if is_first else each.old
        each.sampled = each.old - torch.tensor([0.5, 1.5, 3.0][number % 3]).log()
    loss, metrics = update(stage, segments, [1.0] * len(MASKS), LAYOUTS["two ranks"], is_first)
    tokens = sum(each.mask.sum().item() for each in segments)
    expected = [-[0.5, 1.5, 2][i % 3] * (each.now - each.old).exp() * each.mask for i, each in enumerate(segments)]
    torch.testing.assert_close(gradient(loss, segments), torch.cat(expected) / tokens)
    assert max(each["logprob_gap"] for each in metrics) == pytest.approx(torch.tensor(3).log().item())
    capped = sum(each.mask.sum().item() for each in segments[2::3])
    assert sum(each["importance_capped"] for each in metrics) / 2 == pytest.approx(capped / tokens)


@pytest.mark.slow
def test_verls_entropy_bonus_and_kl_term_are_means_over_the_same_tokens():
    actor = SimpleNamespace(entropy_coeff=0.1, use_kl_loss=True, kl_loss_type="kl", kl_loss_coef=0.3)
    segments = made_up_segments()
    loss, _ = update(smoke(), segments, [0.0] * len(MASKS), LAYOUTS["two ranks"], actor=actor)
    now, reference = (torch.cat(of_each_rollout(segments, name)) for name in ("now", "old"))
    torch.testing.assert_close(loss, 0.3 * (now - reference).mean() - 0.1 * now.square().mean())


class AlreadyAveraged(Loss):
    def per_token(self, tokens, clip):
        return tokens.logprobs.mean()


class Undeclared(Loss):
    def per_token(self, tokens, clip):
        return tokens.rollout_ratios()


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "cause"), [(AlreadyAveraged(), "for each token"), (Undeclared(), "needs_rollout")])
def test_a_loss_that_would_train_on_wrong_numbers_is_refused(loss, cause):
    with pytest.raises(UserError, match=cause):
        update(smoke().model_copy(update={"loss": loss}), made_up_segments(), [1.0] * 7, LAYOUTS["passes"])


@pytest.mark.parametrize("answer", [[1.0], [1.0, float("nan")]])
def test_an_estimator_must_give_a_finite_number_for_each_reward(answer):
    class Broken(Advantage):
        def estimate(self, rewards):
            return answer

    with pytest.raises(UserError, match=r"Broken\.estimate"):
        group_advantages(Broken(), [0.0, 1.0])


@pytest.mark.parametrize(("updates", "sizes"), [(1, [7]), (2, [3, 4]), (3, [2, 2, 3]), (8, [1] * 7)])
def test_updates_share_out_whole_rollouts_whatever_their_segments(updates, sizes):
    for segments in ([1] * 7, [9, 1, 1, 2, 30, 1, 4]):
        graded = [Rollout(None, group, 1, {}, rows=["key"] * count) for group, count in enumerate(segments)]
        lost = Rollout(None, 9, 1, {})
        shares = share_out([[*graded[:3], lost], graded[3:]], updates)
        assert [len(share) for share in shares] == sizes
        assert [rollout for share in shares for rollout in share] == graded


def test_a_clip_is_the_losss_own_unless_it_is_set():
    assert (smoke().loss, smoke().clip) == (Ppo(), Clip(0.2, 0.2))
    assert (smoke("loss=gspo").loss, smoke("loss=gspo").clip) == (Gspo(), Clip(3e-4, 4e-4))
    assert smoke("train.clip_high=0.28").clip == Clip(0.2, 0.28)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["algorithm=compactionrl", "advantage=rloo"], "the critic gives the advantages"),
        (["train.updates_per_batch=49"], "updates_per_batch is over"),
        (["+verl.actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-mean"], "loss_agg_mode cannot be set"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        smoke(*settings)


@pytest.mark.slow
def test_a_clip_that_can_have_no_effect_is_refused_and_in_an_experiment_is_warned_of(caplog):
    refused = run("rl", "train.clip_high=0.28", "dry_run=true", status=2)
    assert "train.clip_high has no effect here, since train.updates_per_batch is 1" in refused.stderr
    for updates, warned in ((2, False), (1, True)):
        smoke("train.clip_high=0.28", f"train.updates_per_batch={updates}", "preflight=false").prepare()
        assert ("The clip that is set has no effect" in caplog.text) == warned


def test_the_base_classes_load_no_torch():
    program = "import sys, rl.advantages, rl.losses; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
