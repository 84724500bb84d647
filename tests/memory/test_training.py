import shutil
from itertools import islice

import pytest
import torch
from safetensors.torch import load_file

from memory import training
from memory.checkpoint import WEIGHTS
from memory.plan import Span, Timetable
from memory.stage import MemoryStage
from shared.errors import UserError
from shared.run.lineage import Lineage
from shared.training.checkpoints import Checkpoints
from shared.workflow.building import build
from shared.workflow.composing import compose
from shared.workflow.launch import launch
from tests.helpers import read_lines, run, stop_after_a_checkpoint, summary_of, typed, write_lines
from tests.memory.test_encoder import example
from tests.offline_wandb import drawn, offline_run

_UNCOMPARED = {"seconds/step": 0, "phase": 0}


@pytest.fixture
def arguments(brief_actor, tmp_path):
    """Histories of uneven length, so that ranks differ in passes, chunks, merges and carried memories."""
    passages = write_lines(tmp_path / "passages.jsonl", [{"text": f"passage {i} " * (1 + i % 4)} for i in range(14)])
    turns = [
        [f"task {i}", "look", "seen " * (1 + 3 * (i % 4)), "more", "so", "done"][: 4 + i % 2 * 2] for i in range(9)
    ]
    chats = [[{"role": ("user", "assistant")[j % 2], "content": said} for j, said in enumerate(chat)] for chat in turns]
    histories = write_lines(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    words = "passages=files histories=[runs] histories.runs.compactions=2 passages.request=again passages.max_tokens=50"
    words += " prompts=desk sampling.max_tokens=5 compaction.keep_turns=0 hardware.tokens_per_pass=60 logger=none"
    words += " network.layout=dflash2 network.layers=2 network.block=8 network.slots=2 network.budget=8 save_every=1"
    words += " train.reconstruct.warmup_steps=1 validation.share=0.4 validation.every=4"
    for phase in ("reconstruct", "continue"):
        words += f" train.{phase}.batch_size=3 train.{phase}.lr=2e-3"
    paths = f"model.path={brief_actor.path}", f"passages.path={passages}", f"histories.runs.source.path={histories}"
    return [*words.split(), *paths, f"runs_dir={tmp_path}"]


def train_here(folder, *arguments):
    launch(*build(compose("memory", [*arguments, f"run_dir={folder}"]), MemoryStage), [])
    return folder


def assert_same_runs(one, other, tolerance):
    for ours, theirs in zip(read_lines(one / "metrics.jsonl"), read_lines(other / "metrics.jsonl"), strict=True):
        assert ours | _UNCOMPARED == pytest.approx(theirs | _UNCOMPARED, rel=tolerance, abs=0)
    torch.testing.assert_close(*(load_file(run / "model" / WEIGHTS) for run in (one, other)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.slow
def test_a_run_that_is_stopped_within_and_between_phases_ends_the_same(arguments, tmp_path, monkeypatch, optimizer):
    arguments.append(f"train.reconstruct.optimizer={optimizer}")
    arguments.append("cache_gb=0")  # a resumed run has lost its cache, and a pass of another shape rounds otherwise
    whole, train = train_here(tmp_path / "whole", *arguments), training.train

    def stopping(job, device):
        for row in train(job, device):
            if row["step"] == job.checkpoints.step + 1 and row["step"] in stops:
                stops.remove(row["step"])
                raise KeyboardInterrupt  # its checkpoint is written, and not committed
            yield row

    assert summary_of(whole)["reconstruct"]["steps"] == 4
    stops = [3, 5, 7]
    monkeypatch.setattr(training, "train", stopping)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train_here(tmp_path / "stopped", *arguments)
    assert_same_runs(train_here(tmp_path / "stopped", *arguments), whole, tolerance=0)


@pytest.mark.slow
def test_phases_that_level_off_end_early_and_resume_the_same(arguments, tmp_path, monkeypatch):
    """No validation halves the KL. So the second of a phase ends it, two steps later."""
    arguments += ["cache_gb=0", "validation.every=2"]
    for phase in ("reconstruct", "continue"):
        arguments += [f"train.{phase}.epochs=9", f"train.{phase}.min_gain=0.5", f"train.{phase}.patience=1"]
    whole, train = train_here(tmp_path / "whole", *arguments), training.train
    assert [row["phase"] for row in read_lines(whole / "metrics.jsonl")] == ["reconstruct"] * 6 + ["continue"] * 6
    assert summary_of(whole)["continue"]["levelled_off"] and (whole / "after_reconstruct" / WEIGHTS).exists()

    def stopping(job, device):
        yield from islice(train(job, device), 5 if job.checkpoints.step else 6)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "train", stopping)
        for _ in range(2):  # as the first phase cools, and as the second levels off
            with pytest.raises(KeyboardInterrupt):
                train_here(tmp_path / "stopped", *arguments)
    assert_same_runs(train_here(tmp_path / "stopped", *arguments), whole, tolerance=0)


@pytest.mark.parametrize(
    ("scores", "last"),
    [
        ([8, 4, 2, 1, 0.5, 0.2], 100),
        ([8, 4, 3.9, 3.8], 50),
        ([8, 4, 3.8, 3.5, 3.4, 3.3], 70),  # small gains add up
        ([1, 8, 4, 2], 100),  # the first is of the warm-up
        ([9, 8, 7, 6, 5, 4, 3, 2, 2, 2], 100),
    ],
)
def test_when_a_phase_levels_off(scores, last):
    settings = {"min_gain": 0.1, "warmup_steps": 10 if scores[0] == 1 else 0, "lr": 1.0}
    stage = typed(MemoryStage, "validation.every=10")
    span = Span("continue", range(1, 101), stage.train["continue"].model_copy(update=settings), [], [])
    rows = [{"step": 10 * number, "val/continue/kl": score} for number, score in enumerate(scores, 1)]
    (cut,) = Timetable([span], stage.validation, save_every=99).after(rows).spans
    rates = [cut.lr(step) for step in cut.taken[10:]]
    assert cut.taken[-1] == last and rates == sorted(rates, reverse=True) and rates[-1] == pytest.approx(0.1)


@pytest.mark.slow
def test_a_finished_runs_checkpoints_are_dropped_even_if_that_is_cut_short(arguments, tmp_path, monkeypatch):
    kept = train_here(tmp_path / "kept", *arguments)
    assert list(kept.glob("checkpoints/*/optimizer.safetensors"))

    def cut_short(self):
        next(self.root.glob("*/optimizer.safetensors")).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "drop", cut_short)
        train_here(tmp_path / "dropped", *arguments, "keep_checkpoints=false")
    monkeypatch.setattr(training, "train", None)  # both runs are finished
    for folder in (tmp_path / "dropped", kept):  # the second was made without the setting
        train_here(folder, *arguments, "keep_checkpoints=false")
        assert not list(folder.glob("checkpoints/global_step_*")) and (folder / "checkpoints/start.json").exists()
        assert all(load_file(folder / name / WEIGHTS) for name in ("best", "after_reconstruct"))
    assert_same_runs(tmp_path / "dropped", kept, tolerance=0)
    (kept / "summary.json").unlink()
    with pytest.raises(UserError, match="were dropped"):
        train_here(kept, *arguments)


@pytest.mark.slow
def test_the_phases_singly_equal_the_phases_together(arguments, brief_actor, tmp_path):
    before = (brief_actor.folder / "model.safetensors").read_bytes()
    assert "steps" not in summary_of(train_here(tmp_path / "prepare", *arguments, "phases=[prepare]"))
    first = train_here(tmp_path / "first", *arguments, "phases=[reconstruct]")
    second = train_here(tmp_path / "second", *arguments, "phases=[continue]", f"network.path={first}/model")
    shutil.rmtree(tmp_path / "prepared")
    together = train_here(tmp_path / "together", *arguments)
    for alone, part in ((first, "after_reconstruct"), (second, "model")):
        assert (alone / "model" / WEIGHTS).read_bytes() == (together / part / WEIGHTS).read_bytes()
    assert summary_of(second)["continue"] == summary_of(together)["continue"]
    marks = [Lineage.in_folder(folder / "model").trained for folder in (first, second, together)]
    assert set() < marks[0] < marks[1] == marks[2]  # a network carries its tasks, and those of the one it started from
    exported = b"".join(file.read_bytes() for file in (second / "best").iterdir())
    assert str(brief_actor.folder.parent).encode() not in exported and b"passage" not in exported
    gates = [load_file(folder / "model" / WEIGHTS)["layers.0.summary.gate"].item() for folder in (first, second)]
    assert gates[0] == pytest.approx(0.001) != gates[1]  # reconstruction has no summary
    assert (brief_actor.folder / "model.safetensors").read_bytes() == before


@pytest.mark.slow
def test_bf16_with_gradient_checkpointing_follows_fp32(arguments, tmp_path):
    """The steps are small: large ones compound the rounding, which differs between processors."""
    arguments += ["train.reconstruct.lr=1e-5", "train.continue.lr=1e-5"]
    options = "precision=bfloat16", "hardware.gradient_checkpointing=true"
    runs = train_here(tmp_path / "fp32", *arguments), train_here(tmp_path / "bf16", *arguments, *options)
    for metric, tolerance in (("loss", 0.02), ("grad_norm", 0.15)):
        full, half = ([row[metric] for row in read_lines(folder / "metrics.jsonl")] for folder in runs)
        assert half != full and half == pytest.approx(full, rel=tolerance)


@pytest.mark.soak
def test_two_ranks_on_ray_match_one_process_and_resume(arguments, tmp_path):
    one, two = train_here(tmp_path / "one", *arguments), tmp_path / "two"
    options = "hardware.devices_per_node=2", "hardware.gradient_checkpointing=true", f"run_dir={two}"
    stop_after_a_checkpoint(two, "memory", *arguments, *options)
    assert "Starting at step 0" not in run("memory", *arguments, *options).stderr
    assert_same_runs(two, one, tolerance=2e-3)


@pytest.mark.slow
def test_every_metric_of_the_dashboard_is_logged(arguments, tmp_path):
    folder = train_here(tmp_path / "run", *arguments, "logger.mode=offline")
    assert drawn("Remory") - offline_run(folder).metrics == {"val/loss"}  # which is sft's


def test_the_papers_schedule_and_order(actor):
    train = typed(MemoryStage).train["continue"].model_copy(update={"batch_size": 2})
    examples = [example(actor, result="r" * size) for size in (5, 1, 4, 2, 6, 3)]
    span = Span("continue", range(101, 1601), train, examples, [])
    assert [span.lr(100 + step) for step in (1, 500, 1000, 1500)] == pytest.approx([2e-7, 1e-4, 5.5e-5, 1e-5])
    lengths = [len(one.teacher) for batch in islice(span.batches(seed=0), 6) for one in batch]
    assert lengths[:6] == sorted(lengths[6:]) != lengths[6:]
