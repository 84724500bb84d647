"""The loss function that verl's training workers call for each pass. It turns verl's rows into a loss's tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict
from verl.trainer.ppo.core_algos import kl_penalty
from verl.utils.metric import AggregationType, Metric
from verl.workers.config import ActorConfig

from rl.asynchrony import importance_weights
from rl.losses import Clip, Loss, Tokens
from shared.errors import UserError


@dataclass(frozen=True)
class PolicyObjective:
    """What every update of a run minimises."""

    loss: Loss
    clip: Clip
    importance_cap: float
    actor: ActorConfig  # for verl's entropy bonus and KL term, which are off by default


@dataclass(frozen=True)
class WholeUpdate:
    """What a pass must know of the update that it is a part of. The lists are indexed by a rollout's id."""

    is_first: bool  # of its step, so the weights are still the old ones
    divisors: list[int]
    rollout_log_ratios: list[float] | None  # if the loss needs them


class _TrainedTokens:
    """Picks the trained tokens out of a pass's rows, as one flat tensor."""

    def __init__(self, data: TensorDict) -> None:
        self._data = data
        masks = data["response_mask"]
        self._in_responses = masks.values().nonzero()[:, 0]
        prompts_so_far = data["prompts"].offsets()[1:]  # tokens, up to each row's response
        shifts = prompts_so_far.repeat_interleave(masks.offsets().diff())
        self._predicting = self._in_responses + shifts[self._in_responses] - 1

    def of_column(self, name: str) -> torch.Tensor:
        """A column has a value for each token of a response."""
        return self._data[name].values()[self._in_responses]

    def of_output(self, output: torch.Tensor) -> torch.Tensor:
        """The model has a value at each position of a row, which is about the next token."""
        return output.values()[self._predicting]


def policy_loss(
    objective: PolicyObjective, model_output: Any, data: TensorDict, dp_group: Any = None
) -> tuple[torch.Tensor, dict[str, Metric]]:
    """This pass's share of the update's loss, and of its metrics."""
    update: WholeUpdate = data["whole_update"]
    trained = _TrainedTokens(data)
    tokens = _tokens(trained, model_output, update)
    losses = objective.loss.per_token(tokens, objective.clip)
    if losses.shape != tokens.logprobs.shape:
        raise UserError(
            f"{type(objective.loss).__name__}.per_token must give a loss for each token. "
            f"For {len(tokens.logprobs)} tokens it gave the shape {list(losses.shape)}."
        )

    # The sampler differed from the old policy: by its arithmetic, and perhaps by older weights.
    sampled = trained.of_column("rollout_log_probs")
    weights = importance_weights(tokens.old_logprobs, sampled, objective.importance_cap)
    losses = losses * weights

    actor = objective.actor
    if actor.entropy_coeff:
        losses = losses - actor.entropy_coeff * trained.of_output(model_output["entropy"])
    if actor.use_kl_loss:
        divergences = kl_penalty(tokens.logprobs, trained.of_column("ref_log_prob"), actor.kl_loss_type)
        losses = losses + actor.kl_loss_coef * divergences

    # verl adds up the passes of a device, and then takes the mean over devices.
    divisors = torch.tensor(update.divisors, device=losses.device)[tokens.rollout_ids]
    loss = (losses / divisors).sum() * data["dp_size"]
    share = data["dp_size"] / data["batch_num_tokens"]
    sums = {
        "loss": loss,
        "entropy": -sampled.sum() * share,
        "importance_capped": (weights >= objective.importance_cap).sum() * share,
        "outside_clip": _outside_clip(tokens, objective).sum() * share,
    }
    metrics = {name: Metric(value=value, aggregation=AggregationType.SUM) for name, value in sums.items()}
    gaps = (tokens.old_logprobs - sampled).abs()
    largest_gap = gaps.max() if len(gaps) else 0.0  # a pass may hold padding alone
    return loss, metrics | {"logprob_gap": Metric(value=largest_gap, aggregation=AggregationType.MAX)}


def _tokens(trained: _TrainedTokens, model_output: Any, update: WholeUpdate) -> Tokens:
    logprobs = trained.of_output(model_output["log_probs"])
    log_ratios = update.rollout_log_ratios
    return Tokens(
        logprobs=logprobs,
        old_logprobs=logprobs.detach() if update.is_first else trained.of_column("old_log_probs"),
        advantages=trained.of_column("advantages"),
        rollout_ids=trained.of_column("rollout_ids"),
        rollout_log_ratios=None if log_ratios is None else torch.tensor(log_ratios, device=logprobs.device),
    )


def _outside_clip(tokens: Tokens, objective: PolicyObjective) -> torch.Tensor:
    ratios = tokens.rollout_ratios() if objective.loss.needs_rollout_ratios else tokens.ratios()
    return (ratios < 1 - objective.clip.low) | (ratios > 1 + objective.clip.high)
