"""One stage run from within another, in the same process, as when `sft` has a checkpoint evaluated."""

import gc
import sys
from collections.abc import Sequence
from typing import Any

from shared.open_files import make_room_for
from shared.stage.base import Stage
from shared.workflow.building import build, kind_of
from shared.workflow.composing import compose, outer_hydra_aside
from shared.workflow.launch import launch


def inner_stage(name: str, arguments: Sequence[str]) -> tuple[Stage, dict[str, Any]]:
    """The stage that `python -m NAME ARGUMENTS` would run, and its settings."""
    with outer_hydra_aside():
        return build(compose(name, arguments), kind_of(name))


def run_inner(name: str, arguments: Sequence[str]) -> None:
    """Run that stage, and give back any memory that it took on a GPU."""
    stage, settings = inner_stage(name, arguments)
    if "concurrency" in settings:
        make_room_for(settings["concurrency"], sandboxes="sandbox" in settings)
    launch(stage, settings, inputs=[], is_inner=True)
    del stage
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
