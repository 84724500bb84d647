"""The stand-in for a network that Remory's authors released: their three files, with tiny random weights."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from shared.ownership import whole_folder
from shared.policy.model import Model

Shapes = dict[str, tuple[int, ...]]
_FRAME = {
    "student_summary_before_ids": "<|user|>Summary\n",
    "student_summary_after_ids": "<|end|>",
    "student_memory_before_ids": "<|user|>Memory\n",
    "student_memory_after_ids": "<|end|>",
}


def config_for(layout: str, actor: Model) -> dict[str, Any]:
    """The config.json of a tiny network for a tiny actor. The layout is `dflash`, `dflash2` or `glm`."""
    text = actor.architecture.get_text_config()
    compressor: dict[str, Any] = {
        "hidden_size": text.hidden_size,
        "intermediate_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "target_layer_ids": [0, text.num_hidden_layers - 2],
        "local_window": 2048,
    }
    if layout == "dflash2":
        compressor["architecture"] = "DFlash2SummaryResidualCompressor"
        compressor["dflash2"] = {"block_size": 8, "conv_group_size": 16, "conv_kernel_size": 2}
    config = {
        "compressor": compressor,
        "residual": {"block_tokens": 32, "compression_ratio": 8, "memory_budget": 64},
        "target_model": Path(actor.describe()).name,
    }
    encode = actor.renderer.tokenizer.encode
    contract = {name: encode(words, add_special_tokens=False) for name, words in _FRAME.items()}
    if layout == "glm":
        return config | {"schema": "remory_glm53_local_evaluation_v1", "token_contract": contract}
    return config | {"summary_contract": contract}


def tensor_shapes(config: dict[str, Any]) -> Shapes:
    """The name and the shape of each parameter, in a checkpoint with this config."""
    sizes = config["compressor"]
    width, inner, head = sizes["hidden_size"], sizes["intermediate_size"], sizes["head_dim"]
    queries, keys = head * sizes["num_attention_heads"], head * sizes["num_key_value_heads"]
    attention: Shapes = {"q_proj": (queries, width), "k_proj": (keys, width), "v_proj": (keys, width)}
    attention |= {"o_proj": (width, queries), "q_norm": (head,), "k_norm": (head,)}
    mlp: Shapes = {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}
    reads_summary = "summary_contract" in config

    shapes: Shapes = {"mask_embedding": (1, 1, width), "fc.weight": (width, len(sizes["target_layer_ids"]) * width)}

    def add(prefix: str, modules: Shapes, *norms: str) -> None:
        modules = modules | dict.fromkeys(norms, (width,))
        shapes.update({f"{prefix}{name}.weight": shape for name, shape in modules.items()})

    add("", {"depth_embedding": (8, width)} if reads_summary else {}, "hidden_norm", "norm")
    for layer in range(sizes["num_hidden_layers"]):
        add(f"layers.{layer}.", {}, "input_layernorm", "post_attention_layernorm")
        add(f"layers.{layer}.self_attn.", attention)
        add(f"layers.{layer}.mlp.", mlp)
        for conv in ("attention_conv", "mlp_conv") if "dflash2" in sizes else ():
            shapes[f"layers.{layer}.{conv}.base_kernel"] = 2, 2, width
            shapes[f"layers.{layer}.{conv}.kernel_projection.weight"] = 2 * 2 * width // 16, width
        if reads_summary and layer < sizes["num_hidden_layers"] - 1:
            add(f"summary_attention.{layer}.", attention, "query_norm", "summary_norm")
            shapes[f"summary_attention.{layer}.gate"] = (1,)
    return shapes


def random_tensors(config: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Weights under which every part has an effect."""
    draws = torch.Generator().manual_seed(0)
    tensors = {"output_embedding_rms": torch.tensor(0.2)}
    for name, shape in tensor_shapes(config).items():
        tensors[name] = 0.2 * torch.randn(shape, generator=draws) + (len(shape) == 1)
    return tensors


def write_release(folder: Path, config: dict[str, Any], tensors: dict[str, torch.Tensor] | None = None) -> None:
    """Write a checkpoint with this config, and these weights or random ones."""
    weights = save(tensors or random_tensors(config))
    text = json.dumps(config, sort_keys=True, separators=(",", ":"))
    hashed = {"config_sha256": text.encode(), "safetensors_sha256": weights}
    manifest = {name: hashlib.sha256(content).hexdigest() for name, content in hashed.items()}
    with whole_folder(folder) as draft:
        (draft / "model.safetensors").write_bytes(weights)
        (draft / "config.json").write_text(json.dumps(config, indent=2))
        (draft / "manifest.json").write_text(json.dumps(manifest))
