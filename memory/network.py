"""The memory network: from blocks of an actor's features, and a summary's, to slots in the actor's input space."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from memory.layers import Layer, Norm, Padded, linear
from memory.shape import Shape

_DEPTHS = 8  # deeper nodes share the last embedding


class Block(NamedTuple):
    """The rows that the network compresses into one set of slots."""

    features: Tensor  # (up to shape.block rows, taps x width)
    depth: int
    owner: int  # which history it belongs to


def pad(sequences: Sequence[Tensor]) -> Padded:
    rows = pad_sequence(list(sequences), batch_first=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=rows.device)
    is_real = torch.arange(rows.shape[1], device=rows.device) < lengths[:, None]
    return Padded(rows, is_real)


class Network(nn.Module):
    """The memory network. Each block's slots start as one learned query, and gather its rows layer by layer."""

    def __init__(self, shape: Shape, output_scale: float) -> None:
        super().__init__()
        self.shape = shape
        self.output_scale = output_scale
        self.gradient_checkpointing = False
        # It is the first parameter, so that Muon takes it for a table.
        self.depths = None if shape.incremental else nn.Parameter(torch.zeros(_DEPTHS, shape.width))
        self.query = nn.Parameter(0.02 * torch.randn(shape.width))
        self.project = linear(len(shape.taps) * shape.width, shape.width)
        self.source_norm = Norm(shape.width)
        self.layers = nn.ModuleList(Layer(shape, last=i == shape.layers - 1) for i in range(shape.layers))
        self.norm = Norm(shape.width)

    def forward(self, blocks: Sequence[Block], summaries: Sequence[Tensor] = ()) -> Tensor:
        """The slots, as (blocks, slots, width). `summaries` has the actor's final states for each history, if any."""
        device = self.query.device
        source = pad([block.features for block in blocks])
        summary = pad(summaries) if summaries else None
        depths = torch.tensor([min(block.depth, _DEPTHS - 1) for block in blocks], device=device)
        owners = torch.tensor([block.owner for block in blocks], device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=source.rows.dtype == torch.bfloat16):
            rows = self.source_norm(self.project(source.rows))
            queries = self.query.expand(len(blocks), -1)
            if self.depths is not None:
                queries = queries + self.depths[depths]
            h = queries[:, None].expand(-1, self.shape.slots, -1)
            for layer in self.layers:
                if self.gradient_checkpointing:
                    h = checkpoint(layer, h, rows, source.mask, summary, owners, use_reentrant=False)
                else:
                    h = layer(h, rows, source.mask, summary, owners)
            return (self.norm(h) * self.output_scale).to(source.rows.dtype)
