"""The figures of a comparison: its effects, the score against a cost, and the pass rate within a budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evaluate.measures import Measure, measure, telling_budgets
from evaluate.report.charts import (
    BLUE,
    FAINT,
    INK,
    PAPER,
    RED,
    RULE,
    Chart,
    add_legend,
    fit_scale,
    look,
    panel,
    wrapped,
)
from evaluate.report.columns import column_of
from evaluate.report.comparison import Comparison
from evaluate.report.contests import Contest
from evaluate.report.gaps import Gap
from evaluate.report.systems import System

_MOST_BANDS = 3  # more of them would hide the curves


def effects(contest: Contest, of_cost: bool) -> Chart | None:
    """A row for each duel, with its gap in the score or in the cost."""
    rows = [(duel.title, duel.cost if of_cost else duel.score) for duel in contest.duels]
    rows = [(title, gap) for title, gap in rows if gap.values]
    if not rows:
        return None
    labels = [wrapped(f"against {title}" if contest.of_a_method else title, 38) for title, _ in rows]
    heights = np.cumsum([2.5 + label.count("\n") for label in labels])  # in lines of text
    figure, axes = panel(0.55 + 0.15 * heights[-1])
    for height, label, (_, gap) in zip(heights, labels, rows, strict=True):
        _draw_gap(axes, -height, label, gap)
    _, gap = rows[0]
    unit = "%" if of_cost else "points" if gap.column.scale == 100 else ""
    what = f"{'Change' if of_cost else 'Difference'} in {column_of(gap.name).noun}"
    axes.set(xlabel=f"{what}, {unit}".removesuffix(", "), yticks=[], ylim=(-heights[-1] - 0.8, -0.6))
    axes.grid(False)
    anchor = contest.anchor.label
    caption = f"{what}: {anchor}" if contest.of_a_method else f"{what}, against {anchor}"
    hints = ["Small dots are seeds."] * contest.has_seeds + ["The band is the margin."] * bool(gap.margin)
    return Chart(f"{contest.title}, {gap.name}", " ".join([f"{caption}.", *hints]), figure)


def _draw_gap(axes: Axes, y: float, label: str, gap: Gap) -> None:
    colour = {1: BLUE, 0: FAINT, -1: RED}[gap.sign]
    scale = gap.column.scale
    axes.axhline(y, color=RULE, linewidth=0.5)
    axes.plot([0, 0], [y - 0.45, y + 0.45], color=INK, linewidth=0.8)
    if gap.margin:
        axes.fill_betweenx([y - 0.45, y + 0.45], -scale * gap.margin, scale * gap.margin, color=RULE, linewidth=0)
    if len(gap.values) > 1:
        seeds = scale * np.array(gap.each_seed)
        axes.plot(seeds, np.full_like(seeds, y - 0.3), "o", color=colour, alpha=0.5, markersize=2.5, markeredgewidth=0)
    axes.plot(scale * np.array(gap.effect.ends), [y, y], color=colour, linewidth=1.8, solid_capstyle="round")
    axes.plot(scale * (gap.effect.value or 0), y, "o", color=colour, markersize=5.5)
    above: dict[str, Any] = {"y": y + 0.5, "transform": axes.get_yaxis_transform(), "va": "bottom"}
    axes.text(0, s=label, color=INK, **above)
    axes.text(1, s=gap.cell().text, color=colour, ha="right", weight="bold", **above)


def costs(benchmark: str, systems: Sequence[System], measures: Mapping[str, Measure]) -> Chart | None:
    """Each system's score against its mean cost. The measures are those two."""
    score, cost = measures
    column = column_of(score)
    figure, axes = panel()
    handles = {}
    amounts = []
    for place, system in enumerate(systems):
        found = system.estimates(measures)
        y, x = found[score].value, found[cost].value
        if y is None or not x or not system.results:
            continue
        style = look(place)
        y *= column.scale
        axes.plot(found[cost].ends, [y, y], color=style["color"], linewidth=0.8, alpha=0.6)
        axes.plot([x, x], column.scale * np.array(found[score].ends), color=style["color"], linewidth=0.8, alpha=0.6)
        face = PAPER if system.role == "control" else style["color"]
        (handles[system],) = axes.plot(x, y, linestyle="", markerfacecolor=face, markersize=5.5, zorder=3, **style)
        amounts.append(x)
    if not handles:
        return None
    unit = "$" if cost == "cost_usd" else column_of(cost).noun
    is_size = cost in ("positions", "peak_context")
    axes.set(xlabel=column_of(cost).heading if is_size else f"Mean cost of a rollout, {unit}", ylabel=column.heading)
    fit_scale(axes, amounts)
    add_legend(figure, list(handles.values()), [system.marked_label for system in handles])
    caption = f"{column.noun.capitalize()} against {column_of(cost).noun}."
    if cost == "cost_usd":
        _name_prices(figure, systems)
    return Chart(f"{benchmark}: {score} against {cost}", caption, figure)


def budgets(benchmark: str, systems: Sequence[System], in_tokens: bool) -> Chart | None:
    """Each system's pass rate against the budget, if a budget could stop a rollout."""
    rollouts = [rollout for system in systems for run in system.results for rollout in run.rollouts]
    amounts = telling_budgets(rollouts, in_tokens, count=80)
    if not amounts or not any(system.tasks for system in systems):
        return None
    has_bands = len(systems) <= _MOST_BANDS and not systems[0].runs[0].seeded
    figure, axes = panel()
    handles = {}
    for place, system in enumerate(systems):
        if not system.tasks:
            continue
        found = measure(system.tasks, Comparison.within(amounts, *system.results, in_tokens=in_tokens)).values()
        rates = 100 * np.array([estimate.value for estimate in found], float)
        (handles[system],) = axes.plot(amounts, rates, markevery=[-1], **look(place))
        if has_bands:
            low, high = 100 * np.transpose([estimate.ends for estimate in found])
            axes.fill_between(amounts, low, high, color=look(place)["color"], alpha=0.13, linewidth=0)
    axes.set(xlabel=f"Budget for a rollout, {'tokens' if in_tokens else '$'}", ylabel="Pass rate within it, %")
    fit_scale(axes, amounts)
    if not in_tokens:
        _name_prices(figure, systems)
    add_legend(figure, list(handles.values()), [system.marked_label for system in handles])
    return Chart(f"{benchmark}: budgets", "Pass rate if a rollout is stopped at a budget.", figure)


def _name_prices(figure: Figure, systems: Sequence[System]) -> None:
    """In the figure itself, which may be shown without the page."""
    models = dict.fromkeys(run.pricing.model for system in systems for run in system.runs if run.pricing.model)
    if models:
        figure.suptitle(wrapped(f"At the prices of {' and '.join(models)}", 54), fontsize=7, color=FAINT)
