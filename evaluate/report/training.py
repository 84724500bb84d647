"""The table of the runs that train, or collect for training."""

import re
from collections.abc import Sequence

from evaluate.report.cautions import about_departures
from evaluate.report.pages import run_page
from evaluate.report.runs import ReportedRun
from evaluate.report.table import Cell, Table
from shared.console import number
from shared.settings import flatten

_VALIDATION = re.compile(r"val/(loss|check|reward|length|(?P<phase>\w+)/kl)")


def training(runs: Sequence[ReportedRun]) -> Table:
    rows = [[Cell(run.marked_label, link=run_page(run)), Cell(run.stage), Cell(_result(run))] for run in runs]
    notes = [*why_no_result(runs), *(note for run in runs for note in about_departures(run))]
    for run in runs:
        if seen := (run.summary or {}).get("trained_on"):
            notes.append(f"{run.label} was validated on {len(seen):,} tasks that its model had been trained on.")
    return Table("Training and collection", ["Run", "Stage", "Result"], rows, notes=list(dict.fromkeys(notes)))


def why_no_result(runs: Sequence[ReportedRun]) -> list[str]:
    """Each reason once. A step has the same name under every seed, so among several the seed is named."""
    several = len({run.seed for run in runs}) > 1
    reasons = [f"Seed {run.seed}: {reason}" if several else reason for run in runs for reason in run.no_result]
    return list(dict.fromkeys(reasons))


def _result(run: ReportedRun) -> str:
    """What came of the run, or has come of it so far."""
    summary = flatten(run.summary or {})
    if not run.metrics:
        shown = [key for key in summary if key in ("kept", "unjudged", "pearson") or key.startswith("corrections.")]
        return ", ".join(f"{key} {number(summary[key])}" for key in shown)
    parts = [f"{run.metrics[-1]['step']:,} steps"]
    for key in dict.fromkeys(key for row in run.metrics for key, value in row.items() if value is not None):
        if match := _VALIDATION.fullmatch(key):
            parts.append(_progress(run, key, begins=run.phases.get(match["phase"], 1)))
    if too_long := summary.get("too_long.rows"):
        parts.append(f"{too_long:,} rows shortened or dropped")
    return "; ".join(parts)


def _progress(run: ReportedRun, key: str, begins: int) -> str:
    """From the value before the step at which its training `begins`, and never from a later one."""
    values = {row["step"]: row[key] for row in run.metrics if row.get(key) is not None}
    last = max(values)
    if begins - 1 not in values:
        return f"{key} {values[last]:.3g} at step {last:,}, not measured before training"
    before = f"{key} {values[begins - 1]:.3g} before training"
    return before if last < begins else f"{before}, {values[last]:.3g} at step {last:,}"
