"""The frozen actor: any Hugging Face decoder, read at a few of its layers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from memory import on_cpu
from memory.ranks import Ranks
from shared.errors import UserError
from shared.policy.attention import speed_up
from shared.policy.decoding import embed
from shared.products import speed_up_products
from shared.trajectory.renderer import SLOT

# The settings of a model that change its logits, each with the values at which it does not.
_PLAIN_LOGITS = {"final_logit_softcapping": (None,), "logit_scale": (None, 1), "logits_scaling": (None, 1)}
# Families whose layers are plain attention and an MLP, for which `on_cpu` and `Actor.begin` are tested.
_PLAIN_FAMILIES = "llama", "qwen2", "qwen3", "qwen3_moe"
_LARGE = 4096  # layers times width, from which activations take memory that is worth the time to compute them again


class Part(NamedTuple):
    """Some positions of one of the sequences that are read together."""

    row: int
    start: int
    stop: int
    taps: tuple[int, ...]  # these layers' outputs side by side, or else the final states


class ReadStarts(NamedTuple):
    """The starts of some sequences, read with no gradient, from which a pass with one can go on."""

    states: list[Tensor]  # the final states of each
    cache: DynamicCache
    mask: Tensor  # (sequences, longest): false on the padding, which is on the left


class Actor:
    """The frozen language model. It reads histories for the network, and is both teacher and student in the loss."""

    def __init__(self, model: Any, ranks: Ranks, tokens_per_pass: int) -> None:
        self.model = model.eval().requires_grad_(False)
        self.ranks = ranks
        self.tokens_per_pass = tokens_per_pass
        self.config = model.config.get_text_config()
        self.decoder = model.get_decoder()
        lists = (module for module in self.decoder.modules() if isinstance(module, nn.ModuleList))
        self.layers: Any = next(found for found in lists if len(found) >= self.config.num_hidden_layers)
        self.table = model.get_input_embeddings()
        self.head = model.get_output_embeddings()
        self._check_plain_logits()
        self._is_plain = False  # whether it is placed on a CPU, and of a plain family
        self._is_large = False  # whether it is that, and large

    def _check_plain_logits(self) -> None:
        """The loss takes the logits to be the final states times the output layer's matrix, and nothing more."""
        changes = [name for name, plain in _PLAIN_LOGITS.items() if getattr(self.config, name, None) not in plain]
        if getattr(self.head, "bias", None) is not None:
            changes.append("a bias")
        if changes:
            raise UserError(f"model.path: this model's output layer has {changes[0]}, which Remory's loss lacks.")

    def place(self) -> None:
        """Move it to this rank's device, sharded. The embeddings and the output layer stay whole, for use outside."""
        if self.ranks.device.type == "cpu":
            self._suit_cpu()
        self.table.to(self.ranks.device)
        self.head.to(self.ranks.device)
        self.ranks.shard(self.decoder, self.layers, whole=[self.table.weight])
        self.decoder.to(self.ranks.device)

    def _suit_cpu(self) -> None:
        on_cpu.narrow(self.layers)
        on_cpu.release_holes()
        on_cpu.keep_freed_memory()
        speed_up_products()
        self._is_plain = self.config.model_type in _PLAIN_FAMILIES and speed_up(self.model) > 0
        if self._is_plain:
            self.model.set_attn_implementation(on_cpu.ATTENTION)
        self._is_large = self._is_plain and len(self.layers) * self.config.hidden_size >= _LARGE
        if self._is_large and not self.model.is_gradient_checkpointing:
            on_cpu.recompute_mlps(self.layers)

    @property
    def recomputes(self) -> bool:
        """Whether a backward pass computes some activations again, as the network's then should."""
        return self.model.is_gradient_checkpointing or self._is_large

    @torch.no_grad()
    def embedding_rms(self) -> float:
        """The root mean square of the token embeddings, which is the scale that slots are given."""
        chunks = torch.arange(len(self.table.weight), device=self.ranks.device).split(8192)
        squares = sum(float(self.table(ids).float().square().sum()) for ids in chunks)
        return (squares / self.table.weight.numel()) ** 0.5

    def embed(self, ids: np.ndarray, memory: Tensor | None = None) -> Tensor:
        """The embeddings of `ids`, with the whole memory in place of its one SLOT. With no memory, that closes up."""
        places = torch.tensor(ids, dtype=torch.long, device=self.table.weight.device)
        slots = 0 if memory is None else len(memory)
        places = places.repeat_interleave(torch.where(places == SLOT, slots, 1))
        return embed(self.model, places, [] if memory is None else [memory])

    def read(self, sequences: Sequence[Tensor], starts: Sequence[int], taps: tuple[int, ...] = ()) -> list[Tensor]:
        """Each sequence's features from its start on."""
        parts = [Part(row, start, len(sequences[row]), taps) for row, start in enumerate(starts)]
        return self.read_parts(sequences, parts)

    @torch.no_grad()
    def read_parts(self, sequences: Sequence[Tensor], parts: Sequence[Part]) -> list[Tensor]:
        """The features of each part, as (positions, taps x width). Long sequences are read in chunks, with a cache."""
        chunks = self._chunks(sequences)
        is_chunked = len(chunks) > 1
        cache = DynamicCache(config=self.config) if is_chunked else None
        taps = sorted({tap for part in parts for tap in part.taps})
        width = chunks[0].shape[2]
        found = [chunks[0].new_empty(part.stop - part.start, width * (len(part.taps) or 1)) for part in parts]
        offset = 0
        for chunk in chunks:
            keep = partial(_copy_overlaps, parts, found, offset)
            with self._tapping(taps, keep), self._sparing(parts, offset, chunk.shape[1]):
                final = self.decoder(inputs_embeds=chunk, past_key_values=cache, use_cache=is_chunked).last_hidden_state
            keep(None, final)
            offset += chunk.shape[1]
        return found

    def _sparing(self, parts: Sequence[Part], offset: int, length: int) -> AbstractContextManager[None]:
        """Spare the last layer the positions of a chunk that lie before every part that is read from it."""
        if not self._is_plain:
            return nullcontext()
        last = len(self.layers) - 1
        starts = [part.start - offset for part in parts if not part.taps or last in part.taps]
        return on_cpu.only_from(self.layers[last], max(min([*starts, length - 1]), 0))

    def _chunks(self, sequences: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The sequences, cut along their length into as many chunks on every rank.

        Padding is on the right, where no position sees it.
        """
        rows = pad_sequence(list(sequences), batch_first=True)
        longest = rows.shape[1]
        needed = math.ceil(len(rows) * longest / self.tokens_per_pass)
        count = self.ranks.most(min(needed, longest))
        if longest < count:
            rows = nn.functional.pad(rows, (0, 0, 0, count - longest))
        return rows.tensor_split(count, dim=1)

    @property
    def can_go_on(self) -> bool:
        """Whether `states` can go on from `begin`. transformers gives no cache to a layer that it checkpoints."""
        return self._is_plain and not self.model.is_gradient_checkpointing

    @torch.no_grad()
    def begin(self, sequences: Sequence[Tensor]) -> ReadStarts:
        """Read the starts of some sequences, and keep their keys and values."""
        rows = pad_sequence(list(sequences), batch_first=True, padding_side="left")
        real = [rows.new_ones(len(sequence), dtype=torch.bool) for sequence in sequences]
        mask = pad_sequence(real, batch_first=True, padding_side="left")
        cache = DynamicCache(config=self.config)
        final = self._with_cache(rows, mask, cache)
        return ReadStarts([states[is_real] for states, is_real in zip(final, mask, strict=True)], cache, mask)

    def _with_cache(self, rows: Tensor, mask: Tensor, cache: DynamicCache) -> Tensor:
        """The final states of `rows`. The mask covers what the cache holds, and then them."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -rows.shape[1] :]
        return self.decoder(
            inputs_embeds=rows, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        ).last_hidden_state

    def states(self, sequences: Sequence[Tensor], after: ReadStarts | None = None) -> Tensor:
        """The final states, padded on the right, with their gradient. `after` is used up."""
        rows = pad_sequence(list(sequences), batch_first=True)
        if after:
            mask = nn.functional.pad(after.mask, (0, rows.shape[1]), value=True)
            final = self._with_cache(rows, mask, after.cache)
        else:
            final = self._without_cache(rows)
        if self._is_large and final.requires_grad:
            on_cpu.release_holes()
        return final

    def _without_cache(self, rows: Tensor) -> Tensor:
        # transformers checkpoints only a layer that is training. Its parts keep dropout off.
        for layer in self.layers:
            layer.training = self.model.is_gradient_checkpointing
        try:
            return self.decoder(inputs_embeds=rows, use_cache=False).last_hidden_state
        finally:
            self.layers.eval()

    @contextmanager
    def _tapping(self, taps: Sequence[int], keep: Callable[[int, Tensor], None]) -> Iterator[None]:
        """Hand `keep` each of these layers' number and output, as a pass in the block reaches it.

        GLM's layers pass on several streams, so there we read what the next layer's attention makes of them. So we
        do for the layer -1, which stands for the embeddings.
        """

        def hook(tap: int, *arguments: Any) -> None:
            state = arguments[-1]  # a module's output, or before it has run, its inputs
            keep(tap, state[0] if isinstance(state, tuple) else state)

        with ExitStack() as hooks:
            for tap in taps:
                if getattr(self.config, "hc_mult", 1) == 1 and tap >= 0:
                    hooks.enter_context(self.layers[tap].register_forward_hook(partial(hook, tap)))
                else:
                    norm = self.layers[tap + 1].input_layernorm if tap + 1 < len(self.layers) else self.decoder.norm
                    hooks.enter_context(norm.register_forward_pre_hook(partial(hook, tap)))
            yield


def _copy_overlaps(parts: Sequence[Part], found: Sequence[Tensor], offset: int, tap: int | None, state: Tensor) -> None:
    """Copy a chunk's states at a tap, or its final ones, into the parts' features. It starts at position `offset`."""
    _, length, width = state.shape
    for part, features in zip(parts, found, strict=True):
        start = max(part.start, offset)
        stop = min(part.stop, offset + length)
        for wanted, columns in zip(part.taps or [None], features.split(width, dim=1), strict=True):
            if wanted == tap and start < stop:
                columns[start - part.start : stop - part.start] = state[part.row, start - offset : stop - offset]
