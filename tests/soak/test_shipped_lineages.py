"""Every shipped experiment, with each step's model stood in for by the record that its training would leave."""

import re

import pytest

from evaluate.stage import Evaluate
from memory.stage import MemoryStage
from rl.stage import Rl
from sft.stage import Sft
from shared.run.habits import Habits
from shared.run.lineage import Lineage
from shared.tasks import problems
from shared.workflow.building import build, kind_of, plain
from shared.workflow.composing import compose
from shared.workflow.experiment import CONF
from shared.workflow.steps import _bare_commands, _in_order

pytestmark = pytest.mark.soak
EXPERIMENTS = sorted(file.stem for file in CONF.glob("experiment/*.yaml"))


def steps_that_train_or_take_a_model(is_generated):
    names = [name for name in EXPERIMENTS if bool(re.search("^(desk|smoke|study)|_tuning$", name)) == is_generated]
    commands = _in_order({command.name: command for name in names for command in _bare_commands(name, None)})
    return [command for command in commands if command.inputs or not command.stage.startswith("evaluate")]


def config_of(command, runs, **options):
    return compose(command.stage, [*command.arguments, f"runs_dir={runs}", "dry_run=true"], **options)


def trained_on(stage, source, is_generated):
    """All that it could be: of a `collect` run, every task. A set that would be downloaded counts as empty."""
    if not is_generated:
        return {}
    if isinstance(stage, Rl):
        return problems.of_tasks(stage.tasks.load())
    if source:
        return problems.of_tasks(source.tasks.load())
    sources = [stage.data] if isinstance(stage, Sft) else [kind.source for kind in stage.histories.values()]
    return problems.of_runs(run for each in sources for run in each.trajectories())


@pytest.mark.parametrize("is_generated", [True, False], ids=["desk", "full_scale"])
def test_no_step_is_refused_or_takes_other_settings_than_its_file_gives(tmp_path, is_generated):
    stages, changed, left_out = {}, [], {}
    for command in steps_that_train_or_take_a_model(is_generated):
        composed = config_of(command, tmp_path)
        config = plain(composed, resolve=False)
        stage, _ = build(composed, kind_of(command.stage))
        stages[command.name] = stage
        if "prompts" in config and Lineage.of(stage.model).habits != Habits():
            bare = plain(config_of(command, tmp_path, models_defaults=False), resolve=False)
            groups = Habits.model_fields.keys() & config.keys()
            changed += [f"{command.name}: {group}" for group in groups if config[group] != bare[group]]
        if isinstance(stage, Evaluate) and is_generated and "_tuning/" not in command.name:  # that is on training tasks
            tasks = stage.tasks.load()
            assert stage.screen(tasks) == tasks
        if isinstance(stage, Sft | Rl | MemoryStage):
            source = stages.get(command.inputs.get("data.path") or command.inputs.get("histories.runs.source.path"))
            start = Lineage.in_folder(stage.network.path) if isinstance(stage, MemoryStage) else Lineage.of(stage.model)
            known = trained_on(stage, source, is_generated)
            held_out, overlap = stage.divide(known, start) if known else (set(), None)
            if overlap and overlap.ids:
                left_out[command.name] = f"{len(overlap.ids)}, and {len(held_out)} remain"
                assert len(held_out) >= 100
            habits = stage.habits if isinstance(stage, Rl) else None
            if isinstance(stage, Sft) and source:
                compaction = (source.insertion or source).compaction
                habits = Habits.of(source.prompts, source.protocol, compaction)
            (stage.run_dir / "model").mkdir(parents=True)
            start.after(stage.stage, known, held_out, habits).write(stage.run_dir / "model")
    print(len(stages), "steps. Validation tasks left out:", left_out)
    assert len(stages) > 50 and not changed
