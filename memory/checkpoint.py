"""A trained network on disk: memory.json and memory.safetensors, or its authors' release. It belongs to one actor."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import PositiveFloat, ValidationError

from memory import released
from memory.shape import Shape
from shared.errors import UserError, describe
from shared.formats import Format, unchanged
from shared.hub import HubFolder
from shared.policy.model import Model
from shared.trajectory.record import Frame, Record

if TYPE_CHECKING:
    from memory.network import Network

CONFIG = "memory.json"
WEIGHTS = "memory.safetensors"
CARD = Format([unchanged])  # version 2 added `frame` and `shape.incremental`
NETWORK = "network"  # the folder that holds them, inside a training checkpoint


class Identity(Record):
    """What tells one actor from another: a hash of its weights."""

    name: str  # for messages only: a model may be moved
    weights: str

    @classmethod
    def of(cls, model: Model) -> Self:
        """A hash of every tensor's first rows, at bf16's precision. Fine-tuning changes it; resharding does not."""
        import torch
        from safetensors import safe_open

        digests = []
        for file in model.folder.glob("*.safetensors"):
            with safe_open(file, "pt") as stored:
                for tensor in map(stored.get_slice, stored.keys()):
                    dimensions = len(tensor.get_shape())
                    if not dimensions:
                        continue
                    first_four = [slice(4)] * (dimensions - 1)  # along every dimension but the last
                    corner = tensor[*first_four, :]
                    rounded = corner.to(torch.bfloat16).float()
                    digests.append(hashlib.sha256(rounded.numpy().tobytes()).digest())
        if not digests:
            raise UserError(f"model.path: {model.folder} holds no safetensors weights.")
        name = model.describe() if model.on_hub else Path(model.describe()).name  # an export holds no path
        return cls(name=name, weights=hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16])


class Card(Record):
    """The contents of `memory.json`: a network's sizes, and the actor that it was trained for."""

    format_version: int = CARD.version
    actor: Identity
    shape: Shape
    output_scale: PositiveFloat
    # That of a released network, or of one trained from it. It then reads its histories as the release does.
    frame: Frame | None = None


class NetworkPath(HubFolder):
    """The settings that name a trained network, ours or a released one: a folder, or a name on the hub."""

    def fetched(self) -> Path:
        """Its folder, downloaded if need be."""
        return self.folder("*.json", WEIGHTS, released.WEIGHTS)

    def shape_at_hand(self) -> Shape | None:
        """Its sizes, unless it is yet to be trained or downloaded."""
        if file := self.file_at_hand(CONFIG):
            return card_in(file).shape
        file = self.file_at_hand(released.CONFIG)
        return released.release_in(file)[1] if file else None


def card_in(file: Path) -> Card:
    """The card in this file, whichever actor it is for."""
    try:
        return Card.model_validate(CARD.upgraded(json.loads(file.read_bytes()), file))
    except ValidationError as error:
        raise UserError(f"{file}: {describe(error)}") from error
    except (ValueError, AttributeError) as error:
        raise UserError(f"{file} cannot be read as a JSON object: {error}") from error


def read_card(folder: Path, model: Model) -> Card:
    """The card of the network in this folder. Raises a UserError unless it was trained for this model."""
    file = folder.expanduser() / CONFIG
    if _is_released(folder):
        return _released_card(file.parent, model)
    if not file.is_file():
        hint = f" Did you mean {folder / 'model'}?" if (file.parent / "model" / CONFIG).is_file() else ""
        raise UserError(f"There is no {file}, nor a released network's {released.CONFIG}.{hint}")
    card = card_in(file)
    actor = Identity.of(model)
    if actor.weights != card.actor.weights:
        raise UserError(
            f"The memory in {folder} was trained for {card.actor.name} (weights {card.actor.weights}), and model.path "
            f"is {actor.name} (weights {actor.weights}). Slots mean nothing to another model, even a fine-tuned copy."
        )
    return card


def _is_released(folder: Path) -> bool:
    folder = folder.expanduser()
    return not (folder / CONFIG).is_file() and (folder / released.CONFIG).is_file()


def _released_card(folder: Path, model: Model) -> Card:
    """The release only names its actor, so the card takes this model's hash for whatever is trained from it."""
    release, shape = released.release_in(folder / released.CONFIG)
    release.check_actor(model, folder)
    released.verify(folder)
    scale = released.output_scale(folder)
    return Card(actor=Identity.of(model), shape=shape, output_scale=scale, frame=release.frame(model))


def load_network(folder: Path, card: Card) -> "Network":
    """The network in this folder, whose card `read_card` gave."""
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from memory.network import Network

    with torch.device("meta"):
        network = Network(card.shape, card.output_scale)
    if _is_released(folder):
        file = folder.expanduser() / released.WEIGHTS
        network.load_state_dict(released.renamed(load_file(file), network.state_dict(), file), assign=True)
        return network
    try:
        network.load_state_dict(load_file(folder.expanduser() / WEIGHTS), assign=True)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(f"{folder / WEIGHTS} does not hold the network that {CONFIG} describes: {error}") from error
    return network
