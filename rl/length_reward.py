"""What is added to a group's task rewards for their lengths. A length counts the outputs of every segment."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rl.mastery import length_rewards
from shared.run.results import Result
from shared.settings import Settings

Group = Sequence[Result]  # the rollouts of one prompt, lost ones included


class LengthReward(Settings):
    """The base of a reward that is added to the task's, and that sees a whole group. By itself it adds nothing."""

    @property
    def token_cap(self) -> int | None:
        """Where a training rollout is cut off."""
        return None

    def penalties(self, group: Group) -> list[float]:
        """What is added to each rollout's reward."""
        return [0.0] * len(group)

    def rewards(self, group: Group) -> list[float | None]:
        """What is trained on. A lost rollout has none."""
        pairs = zip(group, self.penalties(group), strict=True)
        return [None if result.reward is None else result.reward + penalty for result, penalty in pairs]


class Mastery(LengthReward):
    """The mastery gate: a penalty on the longer rollouts of a group that is all right."""

    # Tokens from a group's median length to its longest. With no more than this, there is no penalty.
    min_spread: NonNegativeFloat = 0
    always_open: bool = False  # a control: the right rollouts of every group get the penalty, mastered or not

    def penalties(self, group: Group) -> list[float]:
        """A lost rollout has not passed, so it keeps the gate shut."""
        correct = [result.passed for result in group]
        lengths = [result.output_tokens for result in group]
        return length_rewards(correct, lengths, self.min_spread, self.always_open)


class Dapo(LengthReward):
    """DAPO's overlong penalty (arXiv 2503.14476), which falls over the buffer before the cap, and stays at -factor."""

    cap: PositiveInt
    buffer_share: float = Field(gt=0, le=1)  # of the cap
    factor: PositiveFloat

    def penalties(self, group: Group) -> list[float]:
        buffer = self.buffer_share * self.cap
        depths = [(self.cap - buffer - result.output_tokens) / buffer for result in group]
        return [self.factor * max(-1.0, min(0.0, depth)) for depth in depths]


class Truncation(LengthReward):
    """A hard cap: sampling stops there, and a rollout that it stops earns nothing."""

    cap: PositiveInt

    @property
    def token_cap(self) -> int | None:
        return self.cap

    def penalties(self, group: Group) -> list[float]:
        return [-(result.reward or 0.0) if result.status == "output_limit" else 0.0 for result in group]
