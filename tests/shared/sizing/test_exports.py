"""An export loads as it was trained."""

import json

import pytest
import torch
import transformers

from shared.policy.scratch import Scratch
from shared.training.checkpoints import export_model


@pytest.mark.parametrize("architecture", ["qwen3", "qwen3_5"])
@pytest.mark.slow
def test_an_export_loads_in_the_precision_that_it_was_trained_in(architecture, tmp_path):
    """As verl saves one: fp32 weights, through a model that was made in bf16."""
    source = Scratch(vocabulary=("a",), architecture=architecture).build()
    kind = transformers.AutoModelForImageTextToText if architecture == "qwen3_5" else transformers.AutoModelForCausalLM
    trained, saved = kind.from_pretrained(source), tmp_path / "checkpoint/huggingface"
    shell = kind.from_config(transformers.AutoConfig.from_pretrained(source), dtype=torch.bfloat16)
    shell.save_pretrained(saved, state_dict={k: v for k, v in trained.state_dict().items() if k != "lm_head.weight"})
    assert kind.from_pretrained(saved).dtype == torch.bfloat16

    export_model(tmp_path / "checkpoint", tmp_path / "model")
    loaded = kind.from_pretrained(tmp_path / "model").state_dict()
    torch.testing.assert_close(loaded, trained.state_dict(), rtol=0, atol=0)
    assert "bfloat16" not in (tmp_path / "model/config.json").read_text()
    assert json.loads((saved / "config.json").read_text())["dtype"] == "bfloat16"  # the checkpoint is left alone
