"""The `evaluate` stage, and the totals of its summary."""

from collections import defaultdict
from collections.abc import Sequence

from evaluate.measures import GENERAL, MeasuredRollout, by_task, measure, measures_of, pass_within, telling_budgets
from evaluate.predictions import write_predictions
from shared.run.folder import RunFolder, Summary
from shared.run.logger import MetricsLog
from shared.run.results import Result, summarise
from shared.run.rollouts import costs, write_results
from shared.stage.base import Work
from shared.stage.tasks import MeasuringStage
from shared.tasks import problems
from shared.tasks.base import Task
from shared.trajectory.cost import Pricing
from shared.trajectory.own_files import own_files
from shared.trajectory.reading import read_trajectory


class Evaluate(MeasuringStage):
    """The stage that runs a policy on a set of tasks, and measures the rollouts."""

    can_grow = True
    takes_programs = True

    def screen(self, tasks: list[Task]) -> list[Task]:
        kept = self.untrained(problems.of_tasks(tasks))
        return [task for task in tasks if task.id in kept]

    def prepare(self) -> Work:
        tasks, core = self.ready()

        def work(folder: RunFolder, log: MetricsLog) -> Summary:
            results = self.roll_out(tasks, core, folder, log)
            files = [folder.trajectory_file(result.task_id, result.repeat) for result in results]
            write_predictions(folder, map(read_trajectory, files), self.run_name)
            rollouts = [MeasuredRollout.of(read_trajectory(file), self.pricing) for file in files]
            # A run that only scores again has no model to ask.
            window = core.window if self._samples else (folder.summary() or {})["context_window"]
            if not self.agent.budget_usd:  # a run that had a budget says nothing of a larger one
                log_budget_curves(log, rollouts)
            spent = costs(folder, results, self.pricing)
            return {**self.totals(rollouts), **spent, "context_window": window}

        return work

    def totals(self, rollouts: Sequence[MeasuredRollout]) -> Summary:
        """The measures in the summary. A benchmark with scores of its own overrides this."""
        return totals(rollouts)


def totals(rollouts: Sequence[MeasuredRollout]) -> Summary:
    """The summary of these rollouts: their counts and means, each score with its interval, and each subset's own."""
    results = [rollout.result for rollout in rollouts]
    tasks = by_task(rollouts)
    headlines = ["pass_rate"]
    if any(result.reward not in (None, 0, 1) for result in results):
        headlines.append("reward")
    scores = {name: how for name, how in measures_of(tasks).items() if name in headlines or name not in GENERAL}
    found = measure(tasks, scores)
    subsets: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.subset:
            subsets[result.subset].append(result)
    return {
        **summarise(results),
        **{name: estimate.value for name, estimate in found.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in found.items()},
        "subsets": {name: summarise(own) for name, own in subsets.items()},
    }


def log_budget_curves(log: MetricsLog, rollouts: Sequence[MeasuredRollout]) -> None:
    """Log the pass rate within each of some budgets, in tokens and, with prices, in dollars."""
    graded = [rollout for rollout in rollouts if rollout.result.reward is not None]
    for unit, in_tokens in (("tokens", True), ("usd", False)):
        for budget in telling_budgets(graded, in_tokens, count=40):
            passed, known = pass_within(budget, in_tokens)(graded)
            log.point({f"budget/{unit}": budget, f"budget/pass_rate_by_{unit}": passed / known})


def read_back(folder: RunFolder, log: MetricsLog, pricing: Pricing) -> Summary:
    """The results and totals of a folder's trajectories, which another harness has graded."""
    files = own_files(folder.path / "trajectories")
    rollouts = [MeasuredRollout.of(read_trajectory(file), pricing) for file in files]
    results = [rollout.result for rollout in rollouts]
    write_results(folder, log, results, files, pricing)
    return {**totals(rollouts), **costs(folder, results, pricing)}
