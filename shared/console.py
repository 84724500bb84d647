"""What a stage shows on the terminal. Text from tasks and models is never read as markup."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from shared.settings import flatten

# On a descriptor of its own, so that it still shows while a trainer's chatter is sent to a file.
_terminal = os.fdopen(os.dup(2), "w", errors="replace")
console = Console(file=_terminal, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bar() -> Progress:
    """A display of progress, each of whose tasks must be given a `note`."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        redirect_stdout=False,
        redirect_stderr=False,
    )


def number(value: Any) -> str:
    """A value as a table shows it."""
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def print_summary(summary: Mapping[str, Any]) -> None:
    """Print a run's figures to the standard output, each with its interval if it has one."""
    rows = {}
    intervals = summary.get("intervals", {})
    flat = flatten(summary)
    for key, value in flat.items():
        if not _is_shown(key, value):
            continue
        shown = number(value)
        low, high = intervals.get(key, (None, None))
        if low is not None:
            shown += f"  (95%: {low:.4g} to {high:.4g})"
        if key.rpartition(".")[2] == "pass_rate":
            shown += _over(flat, key.removesuffix("pass_rate"))
        rows[key] = shown
    width = max(map(len, rows), default=0)
    for key, shown in rows.items():
        print(f" {key:<{width}}  {shown}")  # never wrapped, so that a path can be copied whole


def _is_shown(key: str, value: Any) -> bool:
    if key.partition(".")[0] in ("format_version", "complete", "no_result") or isinstance(value, list | dict):
        return False
    return key.endswith(".pass_rate") or not key.startswith("subsets.")


def _over(flat: Mapping[str, Any], section: str) -> str:
    """The words after a pass rate, on the rollouts that it is taken over."""
    graded = flat[f"{section}graded"]
    lost = flat[f"{section}infrastructure_errors"]
    over = f"  over {graded} of {graded + lost} rollouts"
    cut_off = flat.get(f"{section}cut_off")
    return f"{over}, {cut_off:.1%} of them cut off by a token limit" if cut_off else over


def quiet_libraries() -> None:
    """Log nothing below a warning, and turn telemetry off unless the user has turned it on."""
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    defaults = {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "WANDB_ERROR_REPORTING": "false",
        "VLLM_NO_USAGE_STATS": "1",
        "HARBOR_TELEMETRY": "0",
    }
    if not console.is_terminal:
        defaults["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
