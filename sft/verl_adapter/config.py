"""The one place where the config of verl's SFT trainer is filled in from ours."""

from omegaconf import DictConfig

from sft.settings import SftSettings
from shared.training.verl_config import (
    compose_verl,
    fsdp_settings,
    model_settings,
    optimizer_settings,
    trainer_settings,
)


def verl_config(stage: SftSettings, steps: int, longest_row: int) -> DictConfig:
    """verl's config for a schedule of so many updates, and a longest row of so many tokens."""
    train = stage.train
    hardware = stage.hardware.model_copy(update={"offload": False})  # there are no rollouts to make room for
    model = model_settings(stage.model, hardware) | stage.lora.for_verl()
    if train.packing is not None:  # a pass's rows become one sequence, and position ids keep their attention apart
        model["use_remove_padding"] = train.packing
    optimizer = {**optimizer_settings(train), "total_training_steps": steps}
    if train.optimizer == "muon":
        optimizer |= {"optimizer": "Muon", "optimizer_impl": "shared.training.muon"}
    ours = {
        "data": {
            "train_batch_size": train.batch_size,
            "max_token_len_per_gpu": max(hardware.tokens_per_pass, longest_row),
        },
        "model": model,
        "engine": fsdp_settings(hardware, stage.seed),
        "optim": optimizer,
        "checkpoint.save_contents": ["model", "optimizer", "extra", "hf_model"],
        # One epoch, as verl sees it: resumed at the boundary between two, it can skip one and exit 0.
        "trainer": {**trainer_settings(hardware), "total_epochs": 1, "balance_batch": hardware.devices > 1},
    }
    return compose_verl("sft_trainer_engine", ours, stage.verl, stage.model)
