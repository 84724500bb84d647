"""verl's SFT trainer, fed our rows in our order."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from verl.trainer.sft_trainer_ray import SFTTrainer
from verl.utils import tensordict_utils

from sft.rows import SftRow
from sft.settings import SftSettings
from sft.until import SCORE, Check, RoundsProgress
from sft.verl_adapter.config import verl_config
from shared.training.ballast import ballast
from shared.training.batches import batches
from shared.training.packing import tree_threshold
from shared.training.progress import Metrics
from shared.training.tree import rows_of
from shared.training.tree_passes import order_for_devices

_BLANK = SftRow("", np.zeros(2, np.int32), np.zeros(2, np.int8))  # fills a batch up to the number of devices


class Trainer(SFTTrainer):
    """verl's SFT trainer, with our batches, validation and checkpoints.

    verl's loop has no hooks. It asks its checkpoint handler to save after every step, so this is its own handler.
    """

    training_client: Any

    def __init__(
        self,
        stage: SftSettings,
        training: Sequence[SftRow],
        validation: Sequence[SftRow],
        progress: RoundsProgress,
        check: Check,
    ) -> None:
        self._check = check
        self._stage = stage
        self._training = training
        self._validation = validation
        self._progress = progress
        self._ballast = _ballast(stage, training) if stage.train.ballast_step else []
        longest = max(len(row.ids) for row in (*training, *validation, *self._ballast))
        pinned = stage.model_copy(update={"model": stage.model.pinned()})
        self._tree_threshold = tree_threshold(pinned.model, stage.hardware, stage.verl)
        super().__init__(verl_config(pinned, progress.round_steps, longest))
        self.device_name = "cpu"  # of this process, which verl would give a GPU just to add up lengths
        self.training_client = _Workers(self.training_client, self._for_trees)

    def _build_dataset(self) -> None:
        """The rows are built already. verl's validation would drop the last batch and average over batches."""
        self.val_dataloader = None

    def _build_dataloader(self) -> None:
        self.global_batch_size = self._stage.train.batch_size
        self.total_training_steps = self._progress.most_steps
        self.steps_per_epoch = self._progress.most_steps
        self.save_freq = 1  # so that save_checkpoint is called after every step
        self.test_freq = -1  # verl's own validation is off
        self.train_sampler = SimpleNamespace(set_epoch=lambda epoch: None)
        self.train_dataloader = self._batches()

    def _batches(self) -> Iterator[dict[str, torch.Tensor]]:
        if self.resume_global_step == 0:
            self._progress.record_start(self._validate(0))
        train = self._stage.train
        order = batches(self._training, train.batch_size, self._stage.seed if train.shuffle else None)
        for step, rows in islice(enumerate(order, 1), self.resume_global_step, None):
            if step > self._progress.steps:  # a check has passed
                return
            if step == train.ballast_step:
                rows += self._ballast
            self._started = time.monotonic()
            self._rows = rows
            yield self._collate(rows)

    def _collate(self, rows: Sequence[SftRow]) -> dict[str, torch.Tensor]:
        """The rows as jagged tensors, filled up with blank ones to a multiple of the number of devices."""
        lacking = -len(rows) % self._stage.hardware.devices
        rows = list(rows) + [_BLANK] * lacking
        offsets = torch.tensor([0, *(len(row.ids) for row in rows)]).cumsum(0)
        columns = {
            "input_ids": [row.ids for row in rows],
            "position_ids": [np.arange(len(row.ids)) for row in rows],
            "loss_mask": [row.mask for row in rows],  # on the target tokens themselves: verl shifts it
        }
        return {
            name: torch.nested.nested_tensor_from_jagged(torch.from_numpy(np.concatenate(parts)).long(), offsets)
            for name, parts in columns.items()
        }

    def _for_trees(self, batch: Any) -> Any:
        """The batch, with rows that share a prefix on one device where that pays."""
        devices, threshold = self._stage.hardware.devices, self._tree_threshold
        tensordict_utils.assign_non_tensor(batch, tree_threshold=threshold)
        if devices == 1 or not threshold:
            return batch
        order = order_for_devices(rows_of(batch["input_ids"]), devices, batch["max_token_len_per_gpu"], threshold)
        return tensordict_utils.index_select_tensor_dict(batch, order)

    def _build_ckpt_handler(self) -> None:
        self.ckpt_handler = self

    def load_checkpoint(self) -> int:
        """Load the latest checkpoint, if there is one, and give its step."""
        checkpoints = self._progress.checkpoints
        if checkpoints.step:
            self.training_client.load_checkpoint(str(checkpoints.of(checkpoints.step)))
        return checkpoints.step

    def save_checkpoint(self, step: int) -> None:
        """Record the step that has just been made, and save and validate if those are due."""
        metrics = self.training_client.metrics
        row = {"step": step, "loss": metrics["loss"], "grad_norm": metrics["grad_norm"], "lr": metrics["lr"]}
        row |= self._sizes(metrics)
        updated = time.monotonic()
        row["seconds/step"] = updated - self._started
        if self._progress.saves(step):
            self.training_client.save_checkpoint(str(self._progress.checkpoints.of(step)), global_step=step)
            row["seconds/save"] = time.monotonic() - updated
        row |= self._validate(step)
        if self._progress.checks(step) and math.isfinite(row["loss"] + row["grad_norm"]):
            row[SCORE] = self._checked(step)
        self._progress.record(row)

    def _checked(self, step: int) -> float:
        """The check's policy takes its turn on the devices, while the weights and the optimizer wait in host memory."""
        moves = not self._stage.hardware.host_optimizer  # or they are always there
        if moves:
            self.training_client.to("cpu")
        score = self._check(self._progress.checkpoints.of(step))
        if moves:
            self.training_client.to("device")
        return score

    def _sizes(self, metrics: Metrics) -> Metrics:
        lengths = [len(row.ids) for row in self._rows]
        sizes: Metrics = {
            "tokens": sum(int(row.mask.sum()) for row in self._rows),
            "batch_tokens": sum(lengths),
            "longest_row": max(lengths),
            "largest_pass": int(np.max(metrics["max_pass_tokens"])),
            "positions_saved": float(np.sum(metrics["positions_saved"]) / np.sum(metrics["positions"])),
        }
        if self._stage.hardware.device == "cuda":
            sizes["memory/peak_gb"] = float(np.max(metrics["max_memory_gb"]))
        return sizes

    def _validate(self, step: int) -> Metrics:
        """The loss as one mean over all the held-out tokens, if a validation is due."""
        if not self._validation or not self._progress.validates(step):
            return {}
        settings = {
            "use_dynamic_bsz": True,
            "max_token_len_per_gpu": self.config.data.max_token_len_per_gpu,
            "temperature": 1.0,
            "pad_token_id": self.model_config.tokenizer.pad_token_id,
        }
        request = tensordict_utils.get_tensordict(self._collate(self._validation), settings)
        output = self.training_client.infer_batch(self._for_trees(request)).get()
        return {"val/loss": tensordict_utils.get(output, "metrics")["loss"]}


def _ballast(stage: SftSettings, rows: Sequence[SftRow]) -> list[SftRow]:
    """Rows with no loss that make a step as large as the plan allows, so that a trial measures its memory."""
    longest = max(len(row.ids) for row in rows)
    wanted = max(stage.planned_tokens, longest)
    window = min(wanted, stage.model.context_window or wanted)
    filling = ballast(rows[0].ids, window, stage.hardware.tokens_per_pass, stage.hardware.devices)
    return [SftRow("", ids, np.zeros(len(ids), np.int8)) for ids in filling]


class _Workers:
    """A proxy for verl's workers that prepares each step's batch, and keeps the metrics of the last."""

    def __init__(self, workers: Any, prepare: Callable[[Any], Any]) -> None:
        self._workers = workers
        self._prepare = prepare

    def __getattr__(self, name: str) -> Any:
        return getattr(self._workers, name)

    def train_batch(self, batch: Any) -> Any:
        output = self._workers.train_batch(self._prepare(batch)).get()
        self.metrics = dict(tensordict_utils.get(output, "metrics"))
        return SimpleNamespace(get=lambda: output)
