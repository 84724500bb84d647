"""Tiny actors with random weights, and networks to go with them."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from memory.actor import Actor
from memory.checkpoint import CONFIG, WEIGHTS, Card, Identity
from memory.encoder import Encoder
from memory.network import Network
from memory.ranks import Ranks
from memory.shape import Sizes
from shared.policy.model import Model
from shared.rehearsal.release import config_for, write_release

_COMMON = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "initializer_range": 0.2}
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
_LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
FAMILIES = {
    "llama": _HEADS,
    "qwen3": _HEADS,
    "qwen3_moe": _HEADS | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "qwen3_5": _HEADS | _LINEAR | {"head_dim": 32},
    "glm5_next": {"num_attention_heads": 2, "num_key_value_heads": 2, "linear_num_heads": 2, "linear_head_dim": 8}
    | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "index_n_heads": 2}
    | dict.fromkeys(("kv_lora_rank", "q_lora_rank", "v_head_dim", "qk_nope_head_dim", "index_head_dim"), 8),
}
_VISION = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "out_hidden_size": 32}
SIZES = Sizes(layers=2, block=8, slots=2, budget=8, taps=2)


def make_actor(family, tokenizer, folder, seed=0):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers lacks {family}")
    torch.manual_seed(seed)
    settings = (
        _COMMON | FAMILIES.get(family, _HEADS) | {"vocab_size": len(tokenizer), "eos_token_id": 0, "pad_token_id": 0}
    )
    kind = transformers.AutoModelForCausalLM
    if family in ("qwen3_5", "glm5_next"):  # published as models that also see images
        kind, settings = transformers.AutoModelForImageTextToText, {"text_config": settings, "vision_config": _VISION}
    kind.from_config(transformers.AutoConfig.for_model(family, **settings)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Model(path=str(folder))


def make_network(model, sizes=SIZES, seed=0):
    """Every weight is random, even those that start at zero, so that each part has an effect."""
    torch.manual_seed(seed)
    network = Network(sizes.for_actor(model.architecture), output_scale=0.2)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return network


def make_encoder(model, sizes=SIZES, tokens_per_pass=10_000):
    return Encoder(Actor(model.weights(), Ranks("cpu"), tokens_per_pass), make_network(model, sizes))


def save_network(model, folder, seed=0):
    network = make_network(model, seed=seed)
    folder.mkdir()
    save_file(network.state_dict(), folder / WEIGHTS)
    (folder / CONFIG).write_text(
        Card(actor=Identity.of(model), shape=network.shape, output_scale=0.2).model_dump_json()
    )
    return folder


def tiny_config(layout, actor):
    """A block has 12 slots, which is more than one run of DFlash-2's convolution. Four nodes merge, and six fit."""
    config = config_for(layout, actor)
    config["residual"] = {"block_tokens": 48, "compression_ratio": 4, "memory_budget": 72}
    config["compressor"]["target_layer_ids"] = [0, 3, 1] if layout == "glm" else [2, 0]
    return config


def save_release(actor, folder, layout="dflash2"):
    write_release(folder, tiny_config(layout, actor))
    return folder
