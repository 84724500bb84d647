"""`sft` on several sources. Its stage is prepared and launched as it is, and only verl's loop is left out."""

import json
import shutil
import stat

import pytest

from collect.stage import Collect
from evaluate.export import export
from sft.habits import habits_of
from sft.stage import Sft
from shared.errors import UserError
from shared.holdout import hold_out
from shared.run.lineage import Lineage
from shared.tasks import problems
from shared.trajectory.source import Files
from shared.workflow.building import build
from shared.workflow.composing import compose
from shared.workflow.experiment import expand
from shared.workflow.launch import launch
from tests.helpers import run, run_here, summary_of, typed, write_lines


def chats(file, numbers):
    rows = []
    for number in numbers:
        messages = [{"role": "user", "content": f"{number}?"}, {"role": "assistant", "content": f"{file.stem} says"}]
        rows.append({"messages": messages})
    return write_lines(file, rows)


def listed(*paths):
    return f"data.path=[{','.join(map(str, paths))}]"


@pytest.fixture
def sft(tiny_model, tmp_path, monkeypatch):
    """Runs the stage up to its training, and keeps the rows that it would train on."""

    def train(self, training, validation, export, check, folder, log):
        start.training, start.validation = training, validation
        folder.holds_work()
        return {}

    def start(*arguments, folder=tmp_path / "run"):
        return run_here(Sft, folder, f"model.path={tiny_model.folder}", "estimates=warn", *arguments)

    monkeypatch.setattr(Sft, "_train", train)
    monkeypatch.setattr(Sft, "check_hardware", lambda self: None)
    return start


@pytest.fixture
def collected(endpoint, sandbox_choice, tmp_path):
    def collect(name, *settings):
        endpoint.answer = lambda request: f"Done, in {name}."
        tasks = write_lines(tmp_path / "t.jsonl", [{"id": task, "prompt": task, "check": "true"} for task in "ab"])
        given = "tasks=shell", f"tasks.path={tasks}", sandbox_choice, "judge=none", *endpoint.as_policy()
        run_here(Collect, tmp_path / name, *given, *settings)
        return tmp_path / name

    return collect


def test_each_source_is_counted_and_a_problem_is_on_one_side_in_all(sft, tmp_path):
    first, second = chats(tmp_path / "é (1).jsonl", range(30)), chats(tmp_path / "b.jsonl", range(20, 60))
    summary = sft(listed(first, second), "validation.share=0.3")
    both = problems.of_runs(Files(path=chats(tmp_path / "one.jsonl", range(60))).trajectories())
    held_out = hold_out({name: problem.name for name, problem in both.items()}, 0.3, 100)
    assert {row.task_id for row in sft.validation} == held_out and not held_out & {row.task_id for row in sft.training}
    for path in (first, second):
        names = [each.task_id for each in Files(path=path).trajectories()]
        held = sum(name in held_out for name in names)
        rows = {"training": len(names) - held, "validation": held}
        assert held and summary["sources"][str(path)] == {"trajectories": len(names), "repeated": 0, "rows": rows}
    assert summary["trajectories"] == len(sft.training) + len(sft.validation) == 70


def test_what_two_sources_share_is_trained_once_and_said(sft, tmp_path, caplog):
    (tmp_path / "later").mkdir()
    first, second = chats(tmp_path / "a.jsonl", range(4)), chats(tmp_path / "later/a.jsonl", range(3, 6))
    counts = sft(listed(first, second), "validation.share=0")["sources"][str(second)]
    assert (len(sft.training), counts["trajectories"], counts["repeated"]) == (6, 2, 1)
    assert "1 of the 3 trajectories" in caplog.text


@pytest.mark.slow
def test_a_source_that_is_named_twice_in_any_way_is_refused(sft, collected, tmp_path):
    folder = collected("first")
    export(folder, tmp_path / "atif")
    for again in (folder, folder / "kept", shutil.copytree(folder, tmp_path / "copy"), tmp_path / "atif"):
        with pytest.raises(UserError, match=f"{again} adds nothing: .* such as {folder}"):
            sft(listed(folder, again))
    with pytest.raises(UserError, match="list is empty"):
        sft("data.path=[]")


def test_a_change_to_any_source_refuses_the_run(sft, tmp_path):
    sources = listed(chats(tmp_path / "a.jsonl", range(3)), chats(tmp_path / "b.jsonl", range(3)))
    assert sft(sources) == sft(sources)
    chats(tmp_path / "b.jsonl", range(4))
    with pytest.raises(UserError, match=r"data\.path\.1 names has changed"):
        sft(sources)


@pytest.mark.slow
def test_any_source_that_is_incomplete_or_in_the_way_is_refused(sft, collected, tmp_path):
    good, folder = chats(tmp_path / "a.jsonl", range(3)), collected("first")
    with pytest.raises(UserError, match=r"data\.path\.1 names .* would write there"):
        sft(listed(good, tmp_path), folder=tmp_path)
    (folder / "summary.json").write_text(json.dumps(summary_of(folder) | {"complete": False}))
    with pytest.raises(UserError, match=r"data\.path\.1 names .* which is incomplete"):
        sft(listed(good, folder))
    assert sft(listed(good, folder), "use_incomplete_inputs=true")["trajectories"] == 5


@pytest.mark.slow
def test_one_private_source_closes_the_run_folder(sft, collected, tmp_path):
    good = chats(tmp_path / "a.jsonl", range(3))
    for name, closed in (("false", False), ("true", True)):
        sft(listed(good, collected(name, f"tasks.private={name}")), folder=tmp_path / f"sft-{name}")
        assert (stat.S_IMODE((tmp_path / f"sft-{name}").stat().st_mode) & 0o077 == 0) == closed


@pytest.mark.slow
def test_the_model_takes_the_habits_of_the_first_run_and_the_others_are_named(collected, tmp_path, caplog):
    paths = chats(tmp_path / "a.jsonl", [0]), collected("fixed", "compaction=fixed"), collected("auto")
    assert habits_of(Files(path=paths).contributions()).compaction.kind == "fixed"
    assert f"{paths[2]} was made with another compaction than {paths[1]}" in caplog.text


def test_an_experiments_inputs_name_several(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "description: Two rounds.\n"
        "steps:\n"
        "  sft: {stage: sft, overrides: [model=smoke], inputs: {data.path: [./collect, custom/collect/kept]}}\n"
        "  collect: {stage: collect}\n"
    )
    stage = typed(Sft, "+experiment=mine", f"--config-dir={tmp_path}", "runs_dir=here")
    assert [str(path) for path in stage.data.path] == ["here/mine/collect", "here/custom/collect/kept"]
    needs = expand("mine", "sft", None, [], [tmp_path]).inputs
    assert [(need.experiment, need.step) for need in needs] == [("mine", "collect"), ("custom", "collect")]
    assert expand("mine", "sft", None, ["data.path=other"], [tmp_path]).inputs == []


def test_a_dry_run_names_a_source_that_is_missing(tmp_path, capsys):
    sources = listed(chats(tmp_path / "a.jsonl", [0]), tmp_path / "gone")
    launch(*build(compose("sft", ["model=smoke", sources, "dry_run=true"]), Sft), [])
    missing = [line for line in capsys.readouterr().out.splitlines() if "Missing" in line]
    assert missing == [f"  Missing: data.path.1 names {tmp_path / 'gone'}, which does not exist."]


def test_the_exported_model_lists_the_tasks_of_every_source(tiny_model, tmp_path, monkeypatch):
    def train(self, training, validation, export, check, folder, log):
        (folder.path / "model").mkdir()
        export(folder.path, folder.path / "model")
        return {}

    monkeypatch.setattr(Sft, "_train", train)
    monkeypatch.setattr(Sft, "check_hardware", lambda self: None)
    monkeypatch.setattr("shared.training.lora.Lora.export", lambda *_: None)
    paths = chats(tmp_path / "a.jsonl", range(2)), chats(tmp_path / "b.jsonl", range(2, 5))
    run_here(Sft, tmp_path / "run", f"model.path={tiny_model.folder}", listed(*paths), "validation.share=0")
    lineage = Lineage.in_folder(tmp_path / "run/model")
    for path in paths:
        assert all(
            each.known_by <= lineage.trained for each in problems.of_runs(Files(path=path).trajectories()).values()
        )
    assert lineage.rounds[-1].trained_tasks == 5


@pytest.mark.soak
def test_verl_trains_on_the_rows_of_both(tiny_model, tmp_path):
    sources = listed(chats(tmp_path / "a.jsonl", range(3)), chats(tmp_path / "bb.jsonl", range(5)))
    settings = "validation.share=0", "train.epochs=1", "logger=none", f"run_dir={tmp_path}/run"
    run("sft", f"model.path={tiny_model.folder}", sources, *settings)
    assert summary_of(tmp_path / "run")["trained_tokens"] == 3 * (len("a says") + 1) + 5 * (len("bb says") + 1)
