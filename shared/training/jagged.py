"""Picking rows out of a batch. verl's way takes each jagged column apart, row by row, for every pass."""

from collections.abc import Sequence

import torch
from tensordict import TensorDict
from verl.utils.tensordict_utils import index_select_tensor_dict


def rows_at(batch: TensorDict, rows: Sequence[int]) -> TensorDict:
    """The same as `index_select_tensor_dict`, which still does the columns that have other than one value a token."""
    places = torch.tensor(rows)
    jagged = {name: column for name, column in batch.items() if getattr(column, "is_nested", False)}
    flat = {name: column for name, column in jagged.items() if column.dim() == 2}
    chosen = index_select_tensor_dict(batch.exclude(*flat), places)
    for name, column in flat.items():
        starts, lengths = column.offsets()[places], column.offsets().diff()[places]
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        values = column.values()[torch.arange(len(shifts), device=shifts.device) + shifts]
        chosen[name] = torch.nested.nested_tensor_from_jagged(
            values, offsets, min_seqlen=int(lengths.min()), max_seqlen=int(lengths.max())
        )
    return chosen
