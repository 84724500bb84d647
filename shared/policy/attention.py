"""An attention function and a key-value cache that make transformers decode faster.

Its own copy all keys and values twice or more for each token.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface, Cache, DynamicCache, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from shared.policy.prefix_cache import States

_SPARE = 64  # positions that a cache has room for, beyond those that it holds


def _grouped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Attention that repeats no keys for a single new token: the heads that share a key head become its queries."""
    rows, heads, positions, head_dim = query.shape
    if positions > 1 or (attention_mask is not None and attention_mask.shape[1] > 1):
        key = key if key.stride(-1) == 1 else key.contiguous()  # as the fused kernels need
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    queries = query.reshape(rows, key.shape[1], -1, head_dim)
    scale = options.get("scaling") or head_dim**-0.5
    if key.stride(-1) == 1:
        mixed = functional.scaled_dot_product_attention(queries, key, value, attention_mask, scale=scale)
    else:
        scores = (queries * scale) @ key.mT
        if attention_mask is not None:
            scores.masked_fill_(~attention_mask, -torch.inf)
        mixed = scores.softmax(-1) @ value
    return mixed.reshape(rows, 1, heads, -1), None


AttentionInterface.register("sdpa_grouped", _grouped_attention)
AttentionMaskInterface.register("sdpa_grouped", sdpa_mask)


def speed_up(model: Any) -> int:
    """Switch the model to the grouped attention, and give the bytes that its cache takes for one position.

    A model whose cache cannot be cut and joined is left as it is, and gives 0.
    """
    config = model.config.get_text_config()
    if not _cache_can_be_cut(config):
        return 0
    model.set_attn_implementation("sdpa_grouped")
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    key_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return int(2 * config.num_hidden_layers * key_heads * head_dim * model.dtype.itemsize)


def _cache_can_be_cut(config: Any) -> bool:
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=config).layers):
        return False  # linear or sliding attention
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        return False  # these depend on the whole length
    return config._attn_implementation in ("sdpa", "sdpa_grouped")


class _BufferedLayer(DynamicLayer):
    """One layer's cache, which writes new positions into buffers that have spare room.

    `earlier` has each row's keys and values from the prefix cache, or nothing. They are aligned to end at `length`.
    """

    def __init__(self, earlier: Sequence[Sequence[Tensor]], length: int) -> None:
        super().__init__()
        self._earlier = earlier
        self._length = length
        self._buffers: list[Tensor] = []  # for keys and for values, each (rows, heads, positions, head_dim)

    def get_seq_length(self) -> int:
        return self._length

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self._length
        end = start + key_states.shape[2]
        if not self._buffers:
            self._make_buffers((key_states, value_states), end + _SPARE)
        elif end > self._buffers[0].shape[2]:
            more = end // 4 + _SPARE
            self._earlier = list(zip(*(buffer[:, :, :start] for buffer in self._buffers), strict=True))
            self._make_buffers((key_states, value_states), end + more)
        keys, values = self._buffers
        keys[:, :, start:end] = key_states
        values[:, :, start:end] = value_states
        self._length = end
        self.keys = keys[:, :, :end]
        self.values = values[:, :, :end]
        return self.keys, self.values

    def _make_buffers(self, new_states: Sequence[Tensor], positions: int) -> None:
        """Make them like the new keys and values, and copy the earlier ones in.

        On a CPU the keys lie with their positions last. Two plain products then attend to them a third faster than
        the fused kernel, which is made for many queries.
        """
        self._buffers = [states.new_zeros(*states.shape[:2], positions, states.shape[3]) for states in new_states]
        keys = self._buffers[0]
        if keys.is_cpu and keys.dtype == torch.float32:
            self._buffers[0] = keys.view(keys.mT.shape).mT
        for row, keys_and_values in enumerate(self._earlier):
            for buffer, states in zip(self._buffers, keys_and_values, strict=False):
                start = self._length - states.shape[1]
                buffer[row, :, start : self._length] = states
        self._earlier = ()

    def reorder_cache(self, rows: Tensor) -> None:
        """Keep these rows, in this order. Only the rows that move are copied."""
        places = torch.arange(len(rows), device=rows.device)
        moved = (rows != places).nonzero()[:, 0]
        for buffer in self._buffers:
            buffer[moved.to(buffer.device)] = buffer[rows[moved].to(buffer.device)]
        self._buffers = [buffer[: len(rows)] for buffer in self._buffers]


def cache_from(model: Any, earlier: Sequence[tuple[int, States]]) -> Cache:
    """A cache for a batch. For each row, `earlier` has a number of positions, and states that begin with them."""
    length = max(count for count, _ in earlier)
    layers = []
    for layer in range(model.config.get_text_config().num_hidden_layers):
        rows = []
        for count, states in earlier:
            keys_and_values = states[2 * layer : 2 * layer + 2]
            rows.append([part[:, :count] for part in keys_and_values])
        layers.append(_BufferedLayer(rows, length))
    return Cache(layers=layers)


def states_of(cache: Cache, row: int, mask: Tensor) -> States:
    """A copy of one row's keys and values, less its padding."""
    places = mask.nonzero()[:, 0]
    first = len(mask) - len(places)
    is_whole = int(places[0]) == first  # as it is unless padding lies between cached and new positions
    states = []
    for layer in cache.layers:
        for part in (layer.keys, layer.values):
            states.append(
                part[row, :, first:].clone() if is_whole else part[row].index_select(1, places.to(part.device))
            )
    return states
