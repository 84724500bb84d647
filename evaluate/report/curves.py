"""The curves of training. Runs of RL on the same tasks share their panels, so that methods can be compared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from evaluate.report.charts import FAINT, PAPER, Chart, add_legend, look, panel
from evaluate.report.naming import without_seed
from evaluate.report.runs import ReportedRun, marked
from evaluate.report.systems import System, systems_of

Seeded = Mapping[str, Sequence[ReportedRun]]  # for each label, a run for each seed
# The metrics that get a panel, if they are ever other than 0. Each is drawn with its val/ twin.
_OF_RL = {
    "reward": "Reward",
    "length": "Tokens out",
    "compactions": "Compactions",
    "proactive": "Share that asks to compact",
    "gate_open": "Share of groups with the gate open",
    "short_wrong": "Share that is short and wrong",
    "grad_norm": "Gradient norm",
}
_OF_THE_GATE = ("gate_open", "short_wrong")  # only beside a length reward
_OF_THE_REST = {"loss": "Loss", "check": "Pass rate in the check"}
_MEMORIES = {"kl": "with its memory", "kl_shuffled": "with another's", "kl_no_memory": "with none"}


def curves(name: str, every: Sequence[ReportedRun]) -> Iterator[Chart]:
    """The panels of one training under its seeds, or of several side by side."""
    runs = {_label(system): system.runs for system in systems_of(every)}
    keys = {key for run in every for row in run.metrics for key, value in row.items() if value}
    is_penalised = any(run.has_length_reward for run in every)
    for key, title in (_OF_RL if every[0].stage == "rl" else _OF_THE_REST).items():
        if keys & {key, f"val/{key}"} and (is_penalised or key not in _OF_THE_GATE):
            yield _over_steps(name, runs, key, title)
    if is_penalised and {"val/length", "val/pass_rate"} <= keys:
        yield _accuracy_against_length(name, runs)
    for phase in ("reconstruct", "continue"):
        if f"val/{phase}/kl" in keys:
            yield _against_controls(name, runs, phase)


def _label(system: System) -> str:
    """Without the seed that tells its first run from the others."""
    label = system.label
    if len(system.runs) > 1:
        label = without_seed(label.removesuffix(f" (seed {system.runs[0].seed})"))
    return marked(label, system.has_ended, has_result=bool(system.results))


def _over_steps(name: str, runs: Seeded, key: str, title: str) -> Chart:
    figure, axes = panel(1.9)
    handles = []
    for place, seeds in enumerate(runs.values()):
        style = look(place)
        for run in seeds if len(seeds) > 1 and len(runs) <= 2 else ():  # more would hide the means
            axes.plot(*_series([run], "step", key), color=style["color"], linewidth=0.5, alpha=0.25)
        axes.plot(*_series(seeds, "step", key), color=style["color"], linewidth=1.1)
        handles += axes.plot(*_series(seeds, "step", f"val/{key}"), linestyle="", zorder=3, **style)
    if len(runs) > 1:
        add_legend(figure, handles, list(runs))
    else:
        _mark_phases(axes, next(iter(runs.values()))[0])
    _label_steps(axes, key)
    return Chart(f"{name}: {key}", title, figure)


def _accuracy_against_length(name: str, runs: Seeded) -> Chart:
    """The path of the validations, which begins at a hollow mark."""
    figure, axes = panel(1.9)
    handles: list[Artist] = []
    for place, seeds in enumerate(runs.values()):
        lengths, rates = _series(seeds, "val/length", "val/pass_rate")
        handles += axes.plot(lengths, rates, linewidth=0.9, markersize=3, **look(place))
        axes.plot(lengths[:1], rates[:1], markerfacecolor=PAPER, markersize=6, **look(place))
    axes.set(xlabel="val/length", ylabel="val/pass_rate")
    if len(runs) > 1:
        add_legend(figure, handles, list(runs))
    return Chart(f"{name}: accuracy against length", "Held-out pass rate against length, from the hollow mark", figure)


def _against_controls(name: str, runs: Seeded, phase: str) -> Chart:
    """How far the actor is from its teacher with a memory, and in the two controls."""
    figure, axes = panel(1.9)
    handles: dict[str, Artist] = {}
    for label, seeds in runs.items():
        for key, condition in _MEMORIES.items():
            series = _series(seeds, "step", f"val/{phase}/{key}")
            text = f"{label}, {condition}" if len(runs) > 1 else condition
            (handles[text],) = axes.plot(*series, markersize=3, **look(len(handles)))
    add_legend(figure, list(handles.values()), list(handles))
    _label_steps(axes, "KL")
    return Chart(f"{name}: {phase} kl", f"Held-out KL, {phase}", figure)


def _label_steps(axes: Axes, metric: str) -> None:
    axes.set(xlabel="step", ylabel=metric)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def _mark_phases(axes: Axes, run: ReportedRun) -> None:
    """Name the phases beside the lines that part them. The first may be short, so its name ends at its line."""
    phases = sorted(run.phases, key=run.phases.__getitem__)
    above: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
    above |= {"color": FAINT, "fontsize": 7}
    for before, phase in pairwise(phases):
        x = run.phases[phase] - 0.5
        axes.axvline(x, color=FAINT, linewidth=0.6, linestyle=":")
        axes.annotate(phase, (x, 1), (3, 2), **above)
        if before == phases[0]:
            axes.annotate(before, (x, 1), (-3, 2), ha="right", **above)


def _series(seeds: Sequence[ReportedRun], x: str, y: str) -> tuple[list[float], list[float]]:
    """The means over seeds, at the steps that all of them have. A mean over fewer would jump where one stops."""
    by_step = defaultdict(list)
    for run in seeds:
        for row in run.metrics:
            if row.get(x) is not None and row.get(y) is not None:
                by_step[row["step"]].append(row)
    steps = [rows for _, rows in sorted(by_step.items()) if len(rows) == len(seeds)]
    return [fmean(row[x] for row in rows) for rows in steps], [fmean(row[y] for row in rows) for rows in steps]
