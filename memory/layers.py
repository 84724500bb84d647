"""A layer of the memory network. Slots are (blocks, slots, width), and source rows (blocks, rows, width)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from memory.shape import CONV_CHANNELS, Shape

_ROPE_BASE = 1e7
_CONV_RUN = 8  # slots


@dataclass(frozen=True)
class Padded:
    """Sequences of several lengths in one tensor, padded on the right."""

    rows: Tensor  # (batch, longest, width)
    mask: Tensor  # (batch, longest): true where a row is real


class Norm(nn.RMSNorm):
    """RMSNorm, computed in the precision of its own weight."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype))


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=0.02)
    return layer


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """RoPE on (batch, heads, positions, head_dim), pairing each half's channels."""
    half = x.shape[-1] // 2
    angles = positions[:, None] * _ROPE_BASE ** (-torch.arange(half, device=x.device) / half)
    cos = angles.cos()
    sin = angles.sin()
    first = x[..., :half]
    second = x[..., half:]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Attention(nn.Module):
    """Grouped-query attention from the slots to the rows that they see. It is not causal."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.q = linear(shape.width, shape.heads * shape.head_dim)
        self.o = linear(shape.heads * shape.head_dim, shape.width)
        self.k = linear(shape.width, shape.kv_heads * shape.head_dim)
        self.v = linear(shape.width, shape.kv_heads * shape.head_dim)
        self.q_norm = Norm(shape.head_dim)
        self.k_norm = Norm(shape.head_dim)
        self._head_dim = shape.head_dim

    def forward(
        self, slots: Tensor, seen: Padded, positions: Tensor | None = None, owners: Tensor | slice = slice(None)
    ) -> Tensor:
        """`positions` are those of the seen rows, which end with the slots. `owners` picks each block's seen rows."""
        q = self._in_heads(self.q(slots))
        k = self._in_heads(self.k(seen.rows))
        v = self._in_heads(self.v(seen.rows))
        q = self.q_norm(q)
        k = self.k_norm(k)
        if positions is not None:
            q = rotate(q, positions[-slots.shape[1] :])
            k = rotate(k, positions)
        mask = seen.mask[owners][:, None, None]
        mixed = functional.scaled_dot_product_attention(q, k[owners], v[owners], mask, enable_gqa=True)
        return self.o(mixed.transpose(1, 2).flatten(2))

    def _in_heads(self, x: Tensor) -> Tensor:
        """From (batch, positions, heads x head_dim) to (batch, heads, positions, head_dim)."""
        return x.unflatten(-1, (-1, self._head_dim)).transpose(1, 2)


class Mlp(nn.Module):
    """A SwiGLU feed-forward layer."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate = linear(shape.width, shape.mlp)
        self.up = linear(shape.width, shape.mlp)
        self.down = linear(shape.mlp, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Conv(nn.Module):
    """DFlash-2's dynamic convolution, which mixes each slot with the one before it, within runs of 8 slots.

    conv(x)[t, c] = sum over k in (0, 1) of (B[k, c] + D(u_t)[k, c // 16]) x[t - k, c]
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        identity = torch.tensor([1.0, 0.0])  # all of this slot, and nothing of the one before
        self.base = nn.Parameter(identity[:, None, None].repeat(1, width // CONV_CHANNELS, CONV_CHANNELS))
        self.dynamic = linear(width, 2 * width // CONV_CHANNELS)
        nn.init.zeros_(self.dynamic.weight)

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        dynamic = self.dynamic(u).unflatten(-1, (2, -1, 1))  # (blocks, slots, 2, width / 16, 1)
        kernel = (self.base + dynamic).flatten(-2)  # (blocks, slots, 2, width)
        starts_run = torch.arange(x.shape[1], device=x.device) % _CONV_RUN == 0
        from_this = kernel[:, :, 0] * x
        from_before = kernel[:, :, 1] * x.roll(1, dims=1)
        return from_this + from_before.masked_fill(starts_run[:, None], 0)


class Residual(nn.Module):
    """A residual connection, h + f(norm(h)). DFlash-2 puts a convolution on each side of f."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = Norm(shape.width)
        self.convs = nn.ModuleList()
        if shape.layout == "dflash2":
            self.convs.extend([Conv(shape.width), Conv(shape.width)])

    def forward(self, h: Tensor, f: Callable[[Tensor], Tensor]) -> Tensor:
        u = self.norm(h)
        if not self.convs:
            return h + f(u)
        before, after = self.convs
        return h + after(f(before(u, u)), u)


class SummaryAttention(nn.Module):
    """Attention from the slots to their history's summary, through a gate that starts nearly closed."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = Norm(shape.width)
        self.summary_norm = Norm(shape.width)
        self.attention = Attention(shape)
        self.gate = nn.Parameter(torch.full((1,), 0.001))  # FSDP2 cannot shard a tensor with no dimensions

    def forward(self, h: Tensor, summaries: Padded, owners: Tensor) -> Tensor:
        seen = Padded(self.summary_norm(summaries.rows), summaries.mask)
        return h + self.gate.tanh() * self.attention(self.norm(h), seen, owners=owners)


class Layer(nn.Module):
    """One layer: the slots attend to their block's rows and each other, then to the summary, and pass through an MLP.

    In the last layer they attend to each other alone.
    """

    def __init__(self, shape: Shape, last: bool) -> None:
        super().__init__()
        self.around_attention = Residual(shape)
        self.attention = Attention(shape)
        self.summary = None if last or shape.incremental else SummaryAttention(shape)
        self.around_mlp = Residual(shape)
        self.mlp = Mlp(shape)
        self._last = last
        self._stride = shape.block // shape.slots

    def forward(self, h: Tensor, rows: Tensor, mask: Tensor, summaries: Padded | None, owners: Tensor) -> Tensor:
        """The next state of the slots `h`. `rows` is a bare tensor since FSDP2 must see each input with a gradient."""
        if self._last:
            rows = rows[:, :0]
            mask = mask[:, :0]
        slots = h.shape[1]
        row_positions = torch.arange(rows.shape[1], device=h.device)
        slot_positions = torch.arange(slots, device=h.device) * self._stride + self._stride // 2  # amid their rows
        positions = torch.cat([row_positions, slot_positions])
        mask = functional.pad(mask, (0, slots), value=True)

        def attend(normed: Tensor) -> Tensor:
            seen = Padded(torch.cat([rows, normed], dim=1), mask)
            return self.attention(normed, seen, positions)

        h = self.around_attention(h, attend)
        if self.summary and summaries:
            h = self.summary(h, summaries, owners)
        return self.around_mlp(h, self.mlp)
