"""`python -m evaluate.dashboards ENTITY` saves a W&B dashboard for each method. It needs `wandb login`."""

import argparse
from typing import Any

from shared.errors import UserError
from shared.workflow.exits import exit_statuses

_OPTIMISER = [["loss", "val/loss"], ["grad_norm"], ["lr"], ["seconds/step"], ["memory/peak_gb"]]
_TIME = [f"seconds/{part}" for part in ("generation", "sandbox", "grading", "update", "idle", "send_weights", "save")]
_UPDATES = [
    ["entropy"],
    ["logprob_gap"],
    ["importance_capped", "outside_clip"],
    ["critic_loss", "critic_grad_norm"],
    ["positions_saved"],
    ["batch_tokens"],
    ["longest_row", "largest_pass"],
]
_HEALTH = [["infrastructure_errors"], ["cut_off"], ["staleness"], ["val/check"], _TIME]
# For each method and each of its sections: the panels, each as the metrics that it draws against the step.
CURVES = {
    "AutoCompact": {
        "Learning": [["reward", "val/reward"], ["rounds", "val/rounds"], ["input_tokens", "val/input_tokens"]],
        "Compaction": [
            ["proactive"],
            ["compactions", "edits"],
            ["compacted", "edited"],
            ["peak_context"],
            ["summary_lacks_state", "summary_lacks_next_action"],
            ["failed_summaries", "stuck_compacting"],
        ],
        "Cost": [["cost_usd", "val/cost_usd"], ["cached_tokens", "cache_write_tokens"]],
        "Tools": [["repeated_outputs"], ["tool_errors"]],
        "Updates": _UPDATES,
        "Optimiser": _OPTIMISER,
        "Health": _HEALTH,
    },
    "Mastery gate": {
        "Compression": [["pass_rate", "val/pass_rate"], ["length", "val/length"], ["gate_open"], ["length_spread"]],
        "Signs of collapse": [["length_right", "length_wrong"], ["short_wrong"]],
        "Updates": _UPDATES,
        "Optimiser": _OPTIMISER,
        "Health": _HEALTH,
    },
    "Remory": {
        "Reconstruct": [
            ["val/reconstruct/kl", "val/reconstruct/kl_no_memory", "val/reconstruct/kl_shuffled"],
            ["val/reconstruct/beats_shuffled"],
        ],
        "Continue": [
            ["val/continue/kl", "val/continue/kl_no_memory", "val/continue/kl_shuffled"],
            ["val/continue/beats_shuffled"],
        ],
        "Optimiser": _OPTIMISER,
    },
}
# The papers' curves that are not against the step, each as its x and its y.
_BUDGETS = [("budget/usd", "budget/pass_rate_by_usd"), ("budget/tokens", "budget/pass_rate_by_tokens")]
TRADE_OFFS = {"AutoCompact": _BUDGETS, "Mastery gate": [("val/length", "val/pass_rate")], "Remory": _BUDGETS}
# For each method: the metrics whose last values are compared across runs. The score is first, and its cost second.
BARS = {
    "AutoCompact": ["pass_rate", "input_tokens", "cost_usd", "cached_tokens", "proactive", "edits", "peak_context"],
    "Mastery gate": ["pass_rate", "length", "rounds"],
    "Remory": ["pass_rate", "input_tokens", "encoder_tokens", "encoder_cost_usd", "repeated_outputs", "tool_errors"],
}


def dashboard(method: str, entity: str, project: str) -> Any:
    """The W&B workspace of one method, not yet saved."""
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    contents: dict[str, list[Any]] = {}
    for title, plots in CURVES[method].items():
        contents[title] = [panels.LinePlot(title=", ".join(names), x="step", y=names) for names in plots]
    contents["Score against cost"] = [panels.LinePlot(title=f"{y} by {x}", x=x, y=[y]) for x, y in TRADE_OFFS[method]]
    if method == "Remory":
        summhay = panels.ScatterPlot(title="SummHay by positions", x="totals.answer_context", y="totals.joint")
        contents["Score against cost"].append(summhay)
    contents["Results"] = [panels.BarPlot(title=name, metrics=[name]) for name in BARS[method]]
    score, cost, *_ = BARS[method]
    contents["Sweep"] = [  # a point for each job, and a column with the settings in which they differ
        panels.ScatterPlot(title=f"{score} by {cost}", x=cost, y=score),
        panels.RunComparer(diff_only=True),
    ]
    contents["Trajectories"] = [panels.WeavePanelSummaryTable(table_name="trajectories")]
    sections = [workspaces.Section(name=title, panels=found, is_open=True) for title, found in contents.items()]
    return workspaces.Workspace(entity, project, method, sections, workspaces.WorkspaceSettings(x_axis="step"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evaluate.dashboards", description=__doc__)
    parser.add_argument("entity", help="your user or team on W&B")
    parser.add_argument("--project", default="palimpsest")
    arguments = parser.parse_args()
    with exit_statuses():
        import wandb

        for method in CURVES:
            try:
                print(f"{method}: {dashboard(method, arguments.entity, arguments.project).save().url}")
            except wandb.errors.Error as error:
                raise UserError(f"W&B did not save the dashboard: {error}\nRun `wandb login`.") from error


if __name__ == "__main__":
    main()
