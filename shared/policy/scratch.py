"""A tiny Qwen with random weights and a word-level tokenizer."""

import hashlib
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt

from shared.files import cache_folder
from shared.ownership import whole_folder
from shared.settings import Settings

_END = "<|end|>"
_UNKNOWN = "<|unknown|>"
_SPECIAL = (_END, "<|system|>", "<|user|>", "<|assistant|>", _UNKNOWN)
_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}
_VISION = {"depth": 1, "hidden_size": 64, "num_heads": 2, "intermediate_size": 64, "num_position_embeddings": 16}


class Scratch(Settings):
    """The settings of a tiny Qwen with random weights, for tests and the desk worlds.

    vLLM can serve it if a head, `width / heads`, is 32, 64 or 128 wide.
    """

    vocabulary: tuple[str, ...]  # text is cut into the longest of these that fits; a run of anything else is one token
    one_word_replies: bool = False  # each of those ends a reply, since a random model seldom stops by itself
    architecture: Literal["qwen3", "qwen3_moe", "qwen3_5"] = "qwen3"  # the last is the hybrid with linear attention
    tied: bool = True  # the output layer is the embedding table
    width: PositiveInt = 128
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    kv_heads: PositiveInt | None = None  # by default, one for each head
    mlp: PositiveInt = 256  # in a MoE, that of each expert
    positions: PositiveInt = 2048
    rope_theta: PositiveFloat = 10_000.0  # with a larger one, more of a head matches tokens at any distance
    seed: int = 0

    def build(self) -> Path:
        """The model's folder in the cache, which is made on first use."""
        name = hashlib.sha256((self.model_dump_json() + _TEMPLATE).encode()).hexdigest()[:16]
        folder = cache_folder() / "models" / name
        if not folder.exists():
            tokenizer = self._tokenizer()
            with whole_folder(folder) as draft:
                tokenizer.save_pretrained(draft)
                self._model(tokenizer).save_pretrained(draft)
        return folder

    def _tokenizer(self) -> Any:
        from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
        from transformers import PreTrainedTokenizerFast

        pieces = dict.fromkeys((*_SPECIAL, *self.vocabulary))
        ids = {piece: index for index, piece in enumerate(pieces)}
        backend = Tokenizer(models.WordLevel(ids, unk_token=_UNKNOWN))
        longest_first = sorted(self.vocabulary, key=len, reverse=True)
        any_piece = "|".join(map(re.escape, longest_first))
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(any_piece), behavior="isolated")
        backend.decoder = decoders.Fuse()
        backend.add_special_tokens(list(_SPECIAL))
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE
        )

    def _model(self, tokenizer: Any) -> Any:
        import torch
        from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

        kind: Any = AutoModelForImageTextToText if self.architecture == "qwen3_5" else AutoModelForCausalLM
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            model = kind.from_config(self._config(tokenizer))
        if self.one_word_replies:
            model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids([_END, *self.vocabulary])
            model.generation_config._from_model_config = False  # or loading takes the config's one stop token again
        return model

    def _config(self, tokenizer: Any) -> Any:
        from transformers import AutoConfig

        text = self.sizes() | {"vocab_size": len(tokenizer)}
        text |= {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
        if self.architecture != "qwen3_5":
            return AutoConfig.for_model(self.architecture, **text)
        # The hybrid is published as part of a model that sees images.
        vision = _VISION | {"out_hidden_size": self.width}
        return AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision, tie_word_embeddings=self.tied)

    def sizes(self) -> dict[str, Any]:
        """The keys of its language model's config, with nothing built or imported."""
        sizes: dict[str, Any] = {
            "vocab_size": len({*_SPECIAL, *self.vocabulary}),
            "hidden_size": self.width,
            "intermediate_size": self.mlp,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads or self.heads,
            "head_dim": self.width // self.heads,
            "max_position_embeddings": self.positions,
            "tie_word_embeddings": self.tied,
            "rope_parameters": {"rope_type": "default", "rope_theta": self.rope_theta},
        }
        if self.architecture == "qwen3_moe":
            sizes |= _EXPERTS | {"moe_intermediate_size": self.mlp}
        if self.architecture == "qwen3_5":
            sizes |= self._hybrid(sizes["rope_parameters"])
        return sizes

    def _hybrid(self, rope: dict[str, Any]) -> dict[str, Any]:
        head = self.width // self.heads
        frequencies = head // 8  # a quarter of a head rotates, in pairs. They are shared out among three axes
        sections = [(frequencies + 2 - axis) // 3 for axis in range(3)]
        return {
            "full_attention_interval": min(4, self.layers),
            "linear_num_key_heads": self.kv_heads or self.heads,
            "linear_num_value_heads": self.heads,
            "linear_key_head_dim": head,
            "linear_value_head_dim": head,
            "rope_parameters": rope | {"mrope_section": sections, "mrope_interleaved": True},
        }
