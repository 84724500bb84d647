import pytest

from evaluate import dashboards
from shared.run.folder import RunFolder
from shared.run.logger import Logger
from shared.run.results import METRICS
from tests.helpers import bash, run, summary_of, write_lines
from tests.offline_wandb import drawn, offline_run

EXPERIMENT = """
description: Two stages.
steps:
  collect: {stage: collect, overrides: [judge=none]}
  evaluate: {stage: evaluate}
"""


@pytest.mark.slow
def test_an_experiments_stages_share_a_group_and_the_names_of_their_metrics(endpoint, sandbox_choice, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(EXPERIMENT)
    endpoint.answer = lambda request: "Done." if len(request["messages"]) > 2 else bash("echo '<b>hi'")
    rows = write_lines(
        tmp_path / "t.jsonl", [{"id": check, "prompt": "Go.", "check": check} for check in ("true", "false")]
    )
    common = "+experiment=mine", f"--config-dir={tmp_path}", "tasks=shell", f"tasks.path={rows}", f"runs_dir={tmp_path}"
    for stage in ("collect", "evaluate"):
        run(stage, *common, sandbox_choice, *endpoint.as_policy())
        found = offline_run(tmp_path / "mine" / stage)
        assert (found.group, found.job_type) == ("mine", stage)
        unknown = {"summary_lacks_state", "summary_lacks_next_action", "cost_usd", "encoder_cost_usd"}
        assert set(METRICS) - found.metrics == unknown  # it made no summary, and has no prices
        assert found.history[0] | {"pass_rate": 0.5, "rounds": 2, "length": 20} == found.history[0]
        assert found.summary["totals"]["pass_rate"] == summary_of(tmp_path / "mine" / stage)["pass_rate"]
        (table,) = found.tables
        assert [(row["task_id"], row["reward"]) for row in table] == [("true", 1), ("false", 0)]
        assert "[result]\n<b>hi" in table[0]["transcript"]
    x, y = dashboards.TRADE_OFFS["AutoCompact"][1]
    curve = [(row[x], row[y]) for row in found.history if x in row]
    assert {(budget > 110, rate) for budget, rate in curve} == {(False, 0), (True, 0.5)}  # the first call's tokens


@pytest.mark.slow
def test_an_offline_run_that_was_resumed_holds_each_step_once_from_the_start(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.claim({"stage": "rl"}):
        with Logger().open(folder, "a/rl") as log:
            (tmp_path / "checkpoints").mkdir()
            (tmp_path / "checkpoints/start.json").write_text('{"val/reward": 0.25}')
            for step in (1, 2, 3):
                log.step({"step": step, "reward": step})
        with Logger().open(folder, "a/rl") as log:
            log.rewind(2)  # its checkpoint
            log.step({"step": 3, "reward": 30})
    history = [(row["step"], row.get("reward"), row.get("val/reward")) for row in offline_run(tmp_path).history]
    assert history == [(0, None, 0.25), (1, 1, None), (2, 2, None), (3, 30, None)]


def test_every_measure_of_a_rollout_is_on_a_dashboard():
    assert set(METRICS) <= {name for method in dashboards.CURVES for name in (*drawn(method), *dashboards.BARS[method])}


def test_each_dashboard_makes_a_view_that_names_all_its_metrics():
    """That the stages log these names is checked where they train."""
    for method in dashboards.CURVES:
        view = dashboards.dashboard(method, "team", "project")._to_model().model_dump_json()
        assert all(f'"{name}"' in view for name in drawn(method)) and "trajectories" in view
        assert set(dashboards.BARS[method]) <= set(METRICS)
