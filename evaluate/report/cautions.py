"""The notes under a table: whatever a reader must know before trusting it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from evaluate.report.runs import IMPORTED, ReportedRun
from shared.run.results import Result

_MOST_NAMED = 3
_GIVEN = "at the prices that were given"


def _counts(run: ReportedRun) -> dict[str, int]:
    """What a reader is told the number of, wherever that is not 0."""
    results = [rollout.result for rollout in run.rollouts]
    sound = [result for result in results if result.status != "infrastructure_error"]
    summary = run.summary or {}
    return {
        "Rollouts lost to the infrastructure, which are in no measure": len(results) - len(sound),
        "Rollouts that were never graded, which are in no score": sum(result.reward is None for result in sound),
        "Rollouts that ended still calling compact()": sum(result.stuck_compacting for result in results),
        "Rollouts whose tokens are estimated": sum(result.usage_estimated for result in results),
        "Rollouts whose logs give only a lower bound on output, and so on cost": sum(
            rollout.output_is_lower_bound for rollout in run.rollouts
        ),
        "Retries, whose tokens and cost leave out the calls that an earlier trajectory has": run.retries,
        "Tasks that the preflight left out": summary.get("tasks_left_out", 0),
        "Tasks that were graded with a network": summary.get("tasks_with_network", 0),
        "Tasks that the model was trained on": len(summary.get("trained_on", ())),
        "Tasks left out, since the model was trained on them": len(summary.get("trained_left_out", ())),
    }


def cautions(runs: Sequence[ReportedRun], baselines: Mapping[ReportedRun, ReportedRun]) -> Iterator[str]:
    """The notes for a table of these runs. `baselines` has what each run is compared with."""
    yield from _about_counts(runs)
    yield from _about_losses(runs)
    for run in runs:
        yield from run.no_result
        if undone := (run.summary or {}).get("undone"):
            yield f"{run.label} has learned nothing from the length reward. {undone}"
        yield from _about_files(run)
        yield from about_departures(run)
    yield from _about_pairs(runs, baselines)
    yield from about_prices(runs)


def _about_counts(runs: Sequence[ReportedRun]) -> Iterator[str]:
    counts = {run: _counts(run) for run in runs}
    for what in counts[runs[0]]:
        having = [f"{run.label} {counts[run][what]:,}" for run in runs if counts[run][what]]
        if having:
            yield f"{what}: {'; '.join(having)}."


def _about_losses(runs: Sequence[ReportedRun]) -> Iterator[str]:
    results = [rollout.result for run in runs for rollout in run.rollouts]
    causes = Counter(result.detail for result in results if result.status == "infrastructure_error" and result.detail)
    if causes:
        cause, _ = causes.most_common(1)[0]
        yield f"The commonest cause of a loss: {cause[:200]}"


def _about_files(run: ReportedRun) -> Iterator[str]:
    if run.stage not in (IMPORTED, "memory.serve") and not (run.summary or {}).get("complete"):
        yield f"{run.label} has not finished."
    if run.missing:
        names = ", ".join(file.name for file in run.missing[:_MOST_NAMED])
        more = ", and others that its page names" if len(run.missing) > _MOST_NAMED else ""
        yield f"{run.label} has {len(run.missing):,} trajectories missing or damaged: {names}{more}."
    if run.unaccounted:
        yield f"{run.label} is not measured, since nothing is left of {run.unaccounted:,} of its rollouts."
    elif run.missing:
        yield f"For those, {run.label} is measured by its results.jsonl, which gives no budgets and no scores of parts."


def about_departures(run: ReportedRun) -> Iterator[str]:
    """A note if the run used other prompts, another protocol or another compaction than its model's own."""
    if keys := (run.summary or {}).get("departures"):
        yield f"{run.label} departs from what its model was trained with, in {', '.join(keys)}."


def _about_pairs(runs: Sequence[ReportedRun], baselines: Mapping[ReportedRun, ReportedRun]) -> Iterator[str]:
    for run, base in baselines.items():
        paired, _ = run.paired_with(base)
        if others := sum(task in base.tasks and task not in paired for task in run.tasks):
            yield f"{others:,} ids name other tasks in {run.label} than in {base.label}, and are not paired."
        if run.instruction != base.instruction:
            yield f"{run.label} and {base.label} give their tasks different instructions."
        if run.config.get("harness") != base.config.get("harness"):
            yield f"{run.label} and {base.label} ran behind different harnesses, or with other settings of one."
    compared = {*baselines, *baselines.values()}
    alone = [run.label for run in runs if run.tasks and run not in compared]
    if alone and len(runs) > 1 and not any(run.no_result for run in runs):
        yield f"Not compared, for want of tasks that are equal to a baseline's: {'; '.join(alone)}."


def about_prices(runs: Sequence[ReportedRun]) -> Iterator[str]:
    """Notes that say where the dollars come from, and which runs have none."""
    by_source = defaultdict(list)
    for run in runs:
        results = [rollout.result for rollout in run.rollouts if rollout.result.cost_usd is not None]
        for source in dict.fromkeys(_source(run, result) for result in results):
            by_source[source].append(run.label)
    for source, labels in by_source.items():
        whose = "" if len(labels) == len(runs) else f": {'; '.join(labels)}"
        if source != _GIVEN or len(by_source) > 1:
            yield f"Dollars are {source}{whose}."
    priced = [run for run in runs if any(rollout.result.cost_usd is not None for rollout in run.rollouts)]
    for run in priced:
        yield from _about_costs(run)
    if any(run.pricing != priced[0].pricing for run in priced):
        yield "The runs are billed at different prices."
    if priced and len(priced) < len(runs):
        yield f"Without prices, and so without dollars: {'; '.join(run.label for run in runs if run not in priced)}."


def _source(run: ReportedRun, result: Result) -> str:
    if result.recorded_cost_usd is not None and not result.repriced:
        return "as the logs recorded them"
    dated = f", as listed on {result.prices_as_of}" if result.prices_as_of else ""
    if run.pricing.model:
        return f"at the prices of {run.pricing.model}{dated}"
    return f"at the prices of each call's model{dated}" if dated else _GIVEN


def _about_costs(run: ReportedRun) -> Iterator[str]:
    results = [rollout.result for rollout in run.rollouts]
    if unknown := sum(result.cost_usd is None for result in results):
        yield f"{run.label} has {unknown:,} rollouts of unknown cost, which are in no mean of dollars."
    recorded = [result.recorded_cost_usd for result in results if result.repriced]
    if replaced := [cost for cost in recorded if cost is not None]:
        yield (
            f"{run.label} is shown at other prices than it was billed at, in {len(replaced):,} rollouts. "
            f"Their logs recorded ${sum(replaced):,.4f} in all."
        )
