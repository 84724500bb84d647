"""verl's real SFT trainer on a real Ray."""

from itertools import islice

import pytest
import torch
from transformers import AutoModelForCausalLM

from sft.stage import Sft
from shared.training.batches import batches
from tests.helpers import read_lines, run, stop_after_a_checkpoint, summary_of, typed, write_lines


@pytest.fixture
def arguments(tiny_model, tmp_path):
    chats = [[("user", f"{i}+{i}?" + "!" * i), ("assistant", f"It is {2 * i}." * (1 + i % 3))] for i in range(14)]
    rows = [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in chats]
    data = f"data.path={write_lines(tmp_path / 'chats.jsonl', rows)}", "validation.share=0.25", "train.batch_size=4"
    return f"model.path={tiny_model.folder}", *data, "logger=none", f"run_dir={tmp_path}/run"


def split_rows(arguments, folder):
    stage, held_out = typed(Sft, *arguments), summary_of(folder)["held_out_tasks"]
    rows = stage.rows.build(stage.data.trajectories(), stage.model.renderer, None).rows
    return [row for row in rows if row.task_id not in held_out], [row for row in rows if row.task_id in held_out]


def plain_loss(model, rows):
    """Each row by itself, and one mean over the trained tokens."""
    total = 0
    for row in rows:
        ids, mask = torch.tensor(row.ids).long(), torch.tensor(row.mask).bool()
        total = total + torch.nn.functional.cross_entropy(
            model(ids[None]).logits[0, :-1][mask[1:]], ids[1:][mask[1:]], reduction="sum"
        )
    return total / sum(int(row.mask.sum()) for row in rows)


@pytest.mark.slow
def test_packed_on_two_ranks_and_stopped_at_an_epochs_end_it_equals_plain_training(arguments, tiny_model, tmp_path):
    options = (
        "train.epochs=12",
        "train.save_every=3",
        "train.lr=1e-3",
        "train.packing=true",
        "hardware.devices_per_node=2",
        "hardware.fused_kernels=true",
        "hardware.host_optimizer=true",
    )
    folder = tmp_path / "run"
    assert stop_after_a_checkpoint(folder, "sft", *arguments, *options) in range(3, 36, 3)
    run("sft", *arguments, *options)
    training, validation = split_rows(arguments, folder)
    assert (len(training), len(validation)) == (11, 3)  # an epoch is three steps
    model = tiny_model.load(AutoModelForCausalLM)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.01), []
    assert summary_of(folder)["validation"]["start"] == pytest.approx(plain_loss(model, validation).item(), rel=1e-5)
    for batch in islice(batches(training, 4, seed=0), 36):
        optimizer.zero_grad()
        (loss := plain_loss(model, batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    rows = read_lines(folder / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, 37))
    assert [row["loss"] for row in rows] == pytest.approx(losses, rel=1e-3)
    summary = summary_of(folder)
    assert (summary["trained_rows"], summary["trained_tokens"]) == (11, 12 * sum(row.mask.sum() for row in training))


@pytest.mark.soak  # tests/shared/training/test_fsdp.py checks the same without Ray
def test_a_lora_export_is_the_model_that_was_validated(arguments, tmp_path):
    run("sft", *arguments, "lora.rank=4", "train.lr=1e-2", "train.epochs=3")
    scores = summary_of(tmp_path / "run")["validation"]
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "run/model", output_loading_info=True)
    assert not any(report.values()) and scores["last"] < scores["start"] - 0.1
    assert plain_loss(model, split_rows(arguments, tmp_path / "run")[1]).item() == pytest.approx(
        scores["last"], rel=1e-4
    )


@pytest.mark.slow
def test_the_papers_values_reach_verl(tiny_model):
    from verl.utils.config import omega_conf_to_dataclass

    from sft.verl_adapter.config import verl_config

    stage = typed(Sft, "+experiment=autocompact_qwen30b", f"model.path={tiny_model.folder}")
    config = verl_config(stage, steps=10, longest_row=32_768)
    engine, optimizer = map(omega_conf_to_dataclass, (config.engine, config.optim))
    assert (stage.train.epochs, config.data.train_batch_size, optimizer.lr, engine.strategy) == (2, 8, 5e-7, "fsdp2")


@pytest.mark.soak
def test_a_run_that_max_steps_ends_counts_only_what_it_trained_on(arguments, tmp_path):
    run("sft", *arguments, "train.max_steps=2")
    training, summary = split_rows(arguments, tmp_path / "run")[0], summary_of(tmp_path / "run")
    reached = [row for batch in islice(batches(training, 4, seed=0), 2) for row in batch]
    assert summary["trained_rows"] == len(reached) < len(training)
    assert summary["trained_tokens"] == sum(row.mask.sum() for row in reached)
