"""One row for each rollout, and their totals."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, Self

from shared.agent.compaction import calls_compact
from shared.trajectory import measures
from shared.trajectory.cost import Pricing
from shared.trajectory.prices import total_cost
from shared.trajectory.record import Status, Trajectory


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome and the measures of one rollout: a row of `results.jsonl`."""

    task_id: str
    repeat: int
    subset: str
    status: Status
    reward: float | None
    steps: int
    compactions: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None  # none without prices
    encoder_tokens: int
    encoder_cost_usd: float | None
    peak_context: int
    proactive: bool
    repeated_outputs: int
    tool_errors: int
    summaries_without_state: int
    summaries_without_next_action: int
    cut_off: bool  # a token limit ended it, or one of its outputs
    usage_estimated: bool
    detail: str
    failed_summaries: int = 0  # paid for, and not used: cut off, empty, or an action
    cache_write_tokens: int = 0
    recorded_cost_usd: float | None = None  # by the log that it was imported from
    repriced: bool = False  # `cost_usd` is not the recorded cost, or is at the prices of another model than was called
    prices_as_of: str | None = None  # the date of the named prices that `cost_usd` is at
    edits: int = 0  # changes to the context other than summaries
    stuck_compacting: bool = False  # its last two turns both called compact()

    @classmethod
    def of(cls, trajectory: Trajectory, pricing: Pricing) -> Self:
        at_limit = trajectory.ending.status in ("output_limit", "context_limit")
        summaries = [compaction.summary for compaction in trajectory.compactions]
        return cls(
            task_id=trajectory.task_id,
            repeat=trajectory.repeat,
            subset=trajectory.subset,
            status=trajectory.ending.status,
            reward=trajectory.reward,
            steps=len(trajectory.turns),
            compactions=len(trajectory.compactions),
            peak_context=measures.peak_context(trajectory),
            proactive=measures.is_proactive(trajectory),
            repeated_outputs=measures.repeated_outputs(trajectory),
            tool_errors=measures.tool_errors(trajectory),
            summaries_without_state=sum(not measures.states_progress(summary) for summary in summaries),
            summaries_without_next_action=sum(not measures.names_next_action(summary) for summary in summaries),
            cut_off=at_limit or any(output.cut_off for output in trajectory.outputs),
            usage_estimated=any(output.usage.estimated for output in trajectory.outputs),
            detail=trajectory.ending.detail,
            failed_summaries=sum(output.purpose == "summary" and bool(output.error) for output in trajectory.outputs),
            edits=len(trajectory.edits),
            stuck_compacting=sum(map(calls_compact, trajectory.turns[-2:])) == 2,
            repriced=pricing.reprices(trajectory),
            prices_as_of=pricing.date_for(trajectory),
            **dataclasses.asdict(pricing.bill(trajectory)),
        )

    @property
    def passed(self) -> bool:
        return self.reward is not None and self.reward >= 1


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None, or None if there is no such value."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


# Every stage reports its rollouts under these names. Each gives a rollout's share of a sum and of its divisor.
METRICS: dict[str, Callable[[Result], tuple[float, float]]] = {
    "reward": lambda result: (result.reward or 0, result.reward is not None),
    "pass_rate": lambda result: (result.passed, result.reward is not None),
    "length": lambda result: (result.output_tokens, 1),
    "input_tokens": lambda result: (result.input_tokens, 1),
    "cached_tokens": lambda result: (result.cached_tokens, 1),
    "cache_write_tokens": lambda result: (result.cache_write_tokens, 1),
    "encoder_tokens": lambda result: (result.encoder_tokens, 1),
    "rounds": lambda result: (result.steps, 1),
    "peak_context": lambda result: (result.peak_context, 1),
    "cost_usd": lambda result: (result.cost_usd or 0, result.cost_usd is not None),
    "encoder_cost_usd": lambda result: (result.encoder_cost_usd or 0, result.encoder_cost_usd is not None),
    "compactions": lambda result: (result.compactions, 1),
    "compacted": lambda result: (result.compactions > 0, 1),
    "edits": lambda result: (result.edits, 1),
    "edited": lambda result: (result.edits > 0, 1),
    "failed_summaries": lambda result: (result.failed_summaries, 1),
    "proactive": lambda result: (result.proactive, 1),
    "stuck_compacting": lambda result: (result.stuck_compacting, 1),
    "summary_lacks_state": lambda result: (result.summaries_without_state, result.compactions),
    "summary_lacks_next_action": lambda result: (result.summaries_without_next_action, result.compactions),
    "repeated_outputs": lambda result: (result.repeated_outputs, 1),
    "tool_errors": lambda result: (result.tool_errors, 1),
    "cut_off": lambda result: (result.cut_off, 1),
}


def metrics(results: Sequence[Result]) -> dict[str, float | None]:
    """Each of `METRICS` over these rollouts. Those that the infrastructure failed are counted, and are in no mean."""
    sound = [result for result in results if result.status != "infrastructure_error"]
    found: dict[str, float | None] = {}
    for name, share in METRICS.items():
        shares = [share(result) for result in sound]
        total = sum(amount for amount, _ in shares)
        count = sum(divisor for _, divisor in shares)
        found[name] = total / count if count else None
    statuses = Counter(result.status for result in results)
    found |= {"graded": len(sound), "infrastructure_errors": len(results) - len(sound)}
    return found | {f"status/{status}": count / len(results) for status, count in statuses.items()}


def summarise(results: Sequence[Result]) -> dict[str, Any]:
    """The totals for `summary.json`. Rates and means are over graded rollouts, and the cost is that of them all."""
    graded = [result for result in results if result.reward is not None]
    counts = ("steps", "compactions", "edits", "failed_summaries")
    billed = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "cost_usd")
    encoder = ("encoder_tokens", "encoder_cost_usd") if any(result.encoder_tokens for result in results) else ()
    dates = [result.prices_as_of for result in results if result.prices_as_of]
    stuck = sum(result.stuck_compacting for result in results)
    return {
        "complete": len(graded) == len(results),
        "pass_rate": mean(result.passed for result in graded),
        "cut_off": mean(result.cut_off for result in graded),
        "passed": sum(result.passed for result in graded),
        "graded": len(graded),
        "infrastructure_errors": len(results) - len(graded),
        "tasks": len({result.task_id for result in results}),
        "statuses": dict(Counter(result.status for result in results).most_common()),
        **({"rollouts_stuck_compacting": stuck} if stuck else {}),
        "mean": {column: mean(getattr(result, column) for result in graded) for column in (*counts, *billed, *encoder)},
        "cost_usd": total_cost(result.cost_usd for result in results),
        **({"prices_as_of": min(dates)} if dates else {}),
        "rollouts_with_estimated_usage": sum(result.usage_estimated for result in results),
    }


def commonest_failure(results: Sequence[Result]) -> str:
    """A sentence on why most of the ungraded rollouts failed."""
    causes = Counter(result.detail for result in results if result.reward is None)
    cause, count = causes.most_common(1)[0]
    return f"The commonest cause, in {count} of {len(results)}: {cause}"
