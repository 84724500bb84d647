"""The sizes of a memory network."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from shared.errors import UserError, describe
from shared.settings import Settings

CONV_CHANNELS = 16  # in DFlash-2, this many channels share a dynamic weight


class Sizes(Settings):
    """The sizes of a memory network as the user gives them. Those left out come from the actor."""

    layout: Literal["dflash", "dflash2"] = "dflash"  # or dflash2, which adds convolutions over the slots
    layers: int = Field(5, ge=2)  # the last attends to slots alone
    block: PositiveInt = 1024  # source rows
    slots: PositiveInt = 64  # for each block
    budget: PositiveInt = 4096  # slots for a whole history
    taps: PositiveInt | tuple[NonNegativeInt, ...] = 5  # how many of the actor's layers are read, or which
    mlp: PositiveInt | None = None  # these four are the actor's by default
    heads: PositiveInt | None = None
    kv_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None

    @model_validator(mode="after")
    def _merges_shrink(self) -> Self:
        if self.block % self.slots or self.block == self.slots or self.budget < self.slots:
            raise ValueError("`block` must be twice `slots` or a higher multiple, and `budget` at least `slots`")
        return self

    def for_actor(self, config: Any) -> "Shape":
        """The whole shape, for an actor with this config of transformers'."""
        return self.for_decoder(config.get_text_config())

    def for_decoder(self, actor: Any) -> "Shape":
        """The whole shape, for an actor's text decoder. `actor` is a config of transformers', or `Dimensions`."""
        width = actor.hidden_size
        heads = actor.num_attention_heads
        depth = actor.num_hidden_layers
        taps = default_taps(self.taps, depth) if isinstance(self.taps, int) else tuple(sorted(set(self.taps)))
        if not taps or taps[-1] >= depth:
            raise UserError(f"network.taps: choose among the actor's layers, 0 to {depth - 1}.")
        from_actor = {
            "mlp": getattr(actor, "intermediate_size", None) or 4 * width,
            "heads": heads,
            "kv_heads": self.heads or getattr(actor, "num_key_value_heads", None) or heads,
            "head_dim": getattr(actor, "head_dim", None) or width // heads,
        }
        given = self.model_dump(include=set(Sizes.model_fields), exclude_none=True)
        fields = from_actor | given | {"taps": taps, "width": width}
        try:
            return Shape(**fields)
        except ValidationError as error:
            raise UserError(f"In network: {describe(error)}") from error


class Shape(Sizes):
    """The sizes of a memory network, with nothing left out."""

    width: PositiveInt
    taps: tuple[Annotated[int, Field(ge=-1)], ...]  # -1 is the input of the first layer
    mlp: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    head_dim: PositiveInt
    # As GLM's released encoder: it has no summary attention and no depth embeddings, so old slots stay as they are and
    # only new turns are encoded.
    incremental: bool = False

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.heads % self.kv_heads or self.head_dim % 2:
            raise ValueError("`heads` must be a multiple of `kv_heads`, and `head_dim` even")
        if self.layout == "dflash2" and self.width % CONV_CHANNELS:
            raise ValueError(f"dflash2 needs an actor whose width is a multiple of {CONV_CHANNELS}")
        return self

    @property
    def parameters(self) -> int:
        """The number of parameters in the network's matrices."""
        attention = 2 * self.width * self.head_dim * (self.heads + self.kv_heads)
        convolutions = 4 * 2 * self.width**2 // CONV_CHANNELS if self.layout == "dflash2" else 0
        layers = self.layers * (attention + convolutions + 3 * self.width * self.mlp)
        summaries = 0 if self.incremental else (self.layers - 1) * attention  # in every layer but the last
        return len(self.taps) * self.width**2 + layers + summaries


def default_taps(count: int, layers: int) -> tuple[int, ...]:
    """So many of an actor's layers, spaced evenly from the second to the third from last.

    An actor too shallow for that is tapped from end to end.

    >>> default_taps(5, 64), default_taps(5, 3)
    ((1, 16, 31, 46, 61), (0, 1, 2))
    """
    is_deep_enough = layers - 3 >= count
    first = 1 if is_deep_enough else 0
    last = layers - 3 if is_deep_enough else layers - 1
    gaps = max(count - 1, 1)
    taps = {round(first + place * (last - first) / gaps) for place in range(count)}
    return tuple(sorted(taps))
