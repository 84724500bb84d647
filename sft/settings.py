"""The settings of `sft`, which the stage and its adapter to verl both read."""

from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from sft.rows import RowLimit
from sft.until import Until
from shared.stage.training import TrainingStage
from shared.training.lora import Lora
from shared.training.progress import Training
from shared.trajectory.source import Source
from shared.verl_keys import check_verl_keys


class SftTraining(Training):
    """The config's `train` section for `sft`."""

    epochs: PositiveInt
    max_steps: PositiveInt | None
    shuffle: bool
    optimizer: Literal["adamw", "muon"]
    packing: bool | None  # by default, where flash-attn is installed


class SftSettings(TrainingStage):
    """The settings of `sft`, and the checks that they fit together."""

    data: Source
    rows: RowLimit
    train: SftTraining
    until: Until = Until()
    lora: Lora
    verl: dict[str, Any]

    @model_validator(mode="after")
    def _muon_has_whole_matrices(self) -> Self:
        if self.train.optimizer == "muon" and self.hardware.devices > 1:
            raise ValueError("train.optimizer=muon runs on one device only")
        return self

    @model_validator(mode="after")
    def _verl_reads_its_keys(self) -> Self:
        check_verl_keys("sft", self.verl)
        return self

    @property
    def planned_tokens(self) -> int:
        """The longest row that a plan allows for, before the data is read."""
        return self.rows.max_tokens or self.hardware.tokens_per_pass
