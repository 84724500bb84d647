"""A run's measures, each with its interval, and paired comparisons of two runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evaluate.intervals import Measured, differences, estimates
from shared.run.results import METRICS, Result
from shared.trajectory.cost import Pricing
from shared.trajectory.record import Grade, Trajectory, Usage

_BY_THE_TOKEN = Pricing(input=1e6, cached=1e6, output=1e6)  # its bill is a count of tokens


@dataclass(frozen=True)
class MeasuredRollout:
    """All that the measures need of a trajectory."""

    result: Result
    needs_over: float | None  # dollars: a budget of this or less would have stopped it. None without prices
    needs_tokens: float | None  # the same, for a budget of tokens in and out
    last_context: int  # the size of its last prompt
    parts: Mapping[str, Mapping[str, float]]
    judge_usage: tuple[Usage, ...]
    output_is_lower_bound: bool = False  # its log lacks the final counts

    @classmethod
    def of(cls, trajectory: Trajectory, pricing: Pricing) -> Self:
        grade = trajectory.grade or Grade(reward=0)
        outputs = trajectory.outputs
        caveats = trajectory.logged.caveats if trajectory.logged else ()
        return cls(
            result=Result.of(trajectory, pricing),
            needs_over=pricing.needs_over(trajectory),
            needs_tokens=_BY_THE_TOKEN.needs_over(trajectory),
            last_context=outputs[-1].usage.input_tokens if outputs else 0,
            parts=grade.parts or {},
            judge_usage=grade.usage,
            output_is_lower_bound="output_is_lower_bound" in caveats,
        )

    def needs(self, in_tokens: bool) -> float | None:
        """The largest budget that would have stopped it, in tokens or in dollars."""
        return self.needs_tokens if in_tokens else self.needs_over


Share = tuple[float, float]  # of a sum, and of what that is divided by
Measure = Callable[[Sequence[MeasuredRollout]], Share]  # from the rollouts of one task
Tasks = Mapping[str, Sequence[MeasuredRollout]]


def by_task(rollouts: Iterable[MeasuredRollout]) -> Tasks:
    """Each task's rollouts, less those that the infrastructure failed."""
    tasks = defaultdict(list)
    for rollout in rollouts:
        if rollout.result.status != "infrastructure_error":
            tasks[rollout.result.task_id].append(rollout)
    return dict(sorted(tasks.items()))


def _pooled(shares: Iterable[Share]) -> Share:
    shares = list(shares)
    return float(sum(total for total, _ in shares)), float(sum(count for _, count in shares))


# The measures that apply to every run. Any other is a score of its tasks.
GENERAL: dict[str, Callable[[Result], Share]] = {
    **METRICS,
    "all_tokens": lambda result: (result.input_tokens + result.output_tokens + result.encoder_tokens, 1),
}


def metric(name: str) -> Measure:
    """The measure of this name in GENERAL."""
    return lambda rollouts: _pooled(GENERAL[name](rollout.result) for rollout in rollouts)


def _graded(rollouts: Sequence[MeasuredRollout]) -> list[MeasuredRollout]:
    return [rollout for rollout in rollouts if rollout.result.reward is not None]


def pass_at(k: int) -> Measure:
    """The chance that k of a task's rollouts, drawn without replacement, hold a pass. A task with fewer is left out."""

    def measure(rollouts: Sequence[MeasuredRollout]) -> Share:
        count = len(_graded(rollouts))
        if count < k:
            return 0, 0
        failed = count - sum(rollout.result.passed for rollout in rollouts)
        return 1 - math.comb(failed, k) / math.comb(count, k), 1

    return measure


def pass_within(budget: float, in_tokens: bool = False) -> Measure:
    """The pass rate that `agent.budget_usd=budget` would have given, or such a budget of tokens.

    A run without prices has none in dollars.
    """

    def measure(rollouts: Sequence[MeasuredRollout]) -> Share:
        passed = known = 0
        for rollout in _graded(rollouts):
            needs = rollout.needs(in_tokens)
            if needs is None:
                continue
            known += 1
            if rollout.result.passed and needs < budget:
                passed += 1
        return passed, known

    return measure


def telling_budgets(rollouts: Sequence[MeasuredRollout], in_tokens: bool, count: int) -> list[float]:
    """So many budgets, from one that would stop all these rollouts to one that stops none. None if no budget would."""
    needs = [need for rollout in _graded(rollouts) if (need := rollout.needs(in_tokens))]
    return np.geomspace(0.8 * min(needs), 1.25 * max(needs), count).tolist() if needs else []


def score(name: str) -> Measure:
    """The mean over all parts that have this score."""
    return lambda rollouts: _pooled((part[name], 1) for part in _parts(rollouts) if name in part)


def _parts(rollouts: Iterable[MeasuredRollout]) -> list[Mapping[str, float]]:
    return [part for rollout in rollouts for part in rollout.parts.values()]


def measures_of(*runs: Tasks) -> dict[str, Measure]:
    """Every measure that applies to any of these runs."""
    groups = [rollouts for tasks in runs for rollouts in tasks.values()]
    most = max((len(_graded(rollouts)) for rollouts in groups), default=0)
    powers_of_two = {2**power for power in range(most.bit_length())}
    found = {name: metric(name) for name in GENERAL}
    for k in sorted(powers_of_two | {most}):
        if k > 1:
            found[f"pass@{k}"] = pass_at(k)
    for rollouts in groups:
        for part in _parts(rollouts):
            found |= {name: score(name) for name in part}
    return found


def _shares(groups: Iterable[Sequence[MeasuredRollout]], measures: Mapping[str, Measure]) -> np.ndarray:
    """An array of (tasks, measures, 2), from each task's rollouts."""
    rows = [measure(rollouts) for rollouts in groups for measure in measures.values()]
    return np.array(rows, float).reshape(-1, len(measures), 2)


def measure(tasks: Tasks, measures: Mapping[str, Measure]) -> dict[str, Measured]:
    """Each of the measures over these tasks, with its interval."""
    return dict(zip(measures, estimates(_shares(tasks.values(), measures)), strict=True))


def compare(
    ours: Tasks,
    theirs: Tasks,
    measures: Mapping[str, Measure],
    how: Callable[[np.ndarray, np.ndarray], list[Measured]] = differences,
) -> dict[str, Measured]:
    """Ours against theirs in each measure, paired over the tasks that both have."""
    common = [task for task in ours if task in theirs]
    our_shares = _shares([ours[task] for task in common], measures)
    their_shares = _shares([theirs[task] for task in common], measures)
    return dict(zip(measures, how(our_shares, their_shares), strict=True))


def where_both_score(name: str, ours: Tasks, theirs: Tasks) -> tuple[Tasks, Tasks]:
    """Both runs, with only the parts on which each has this score: for citations, the insights that both cover."""
    both = _parts_with(name, ours) & _parts_with(name, theirs)
    return _with_only(both, ours), _with_only(both, theirs)


def _parts_with(name: str, tasks: Tasks) -> set[tuple[str, str]]:
    """Each (task, part) that has this score in some rollout."""
    found = set()
    for task, rollouts in tasks.items():
        for rollout in rollouts:
            found |= {(task, key) for key, part in rollout.parts.items() if name in part}
    return found


def _with_only(wanted: set[tuple[str, str]], tasks: Tasks) -> Tasks:
    """The rollouts, with only these (task, part)."""
    narrowed: dict[str, list[MeasuredRollout]] = {task: [] for task in tasks}
    for task, rollouts in tasks.items():
        for rollout in rollouts:
            parts = {key: part for key, part in rollout.parts.items() if (task, key) in wanted}
            narrowed[task].append(replace(rollout, parts=parts))
    return narrowed
