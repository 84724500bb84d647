"""The checkpoints that Remory's authors released: config.json, manifest.json and model.safetensors.

Qwen's are the paper's network, in either layout. GLM's is a smaller encoder, which `Shape.incremental` describes. Only
the names of the tensors differ from ours, but for DFlash-2's convolutions, where one tensor holds both sides.
"""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from memory.shape import Shape
from shared.errors import UserError, describe, some_of
from shared.policy.model import Model
from shared.run.lineage import Lineage
from shared.trajectory.record import Frame

if TYPE_CHECKING:
    from torch import Tensor

CONFIG = "config.json"
MANIFEST = "manifest.json"
WEIGHTS = "model.safetensors"
SCALE = "output_embedding_rms"  # the one tensor that is no parameter
_GLM = "remory_glm53_local_evaluation_v1"
_DFLASH2 = "DFlash2SummaryResidualCompressor"
# From our names to theirs. Every pattern is applied, in this order.
_RENAMED = {
    r"^project\.": "fc.",
    r"^source_norm\.": "hidden_norm.",
    r"^query$": "mask_embedding",
    r"^depths$": "depth_embedding.weight",
    r"\.summary\.norm\.": ".summary.query_norm.",
    r"^layers\.(\d+)\.summary\.(attention\.)?": r"summary_attention.\1.",
    r"\.attention\.": ".self_attn.",
    r"\.(q|k|v|o|gate|up|down)\.weight$": r".\1_proj.weight",
    r"\.around_attention\.norm\.": ".input_layernorm.",
    r"\.around_mlp\.norm\.": ".post_attention_layernorm.",
    r"\.around_(\w+)\.convs\.\d\.base$": r".\1_conv.base_kernel",
    r"\.around_(\w+)\.convs\.\d\.dynamic\.": r".\1_conv.kernel_projection.",
}
_Parsed = TypeVar("_Parsed", bound=BaseModel)


class _Convolutions(BaseModel):
    block_size: Literal[8]
    conv_group_size: Literal[16]
    conv_kernel_size: Literal[2]


class _Compressor(BaseModel):
    architecture: str = ""
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt
    target_layer_ids: tuple[NonNegativeInt, ...] = Field(min_length=1)
    compression_ratio: PositiveInt | None = None
    local_window: PositiveInt
    max_depth: Literal[8] = 8
    dflash2: _Convolutions | None = None


class _Residual(BaseModel):
    block_tokens: PositiveInt
    compression_ratio: PositiveInt
    memory_budget: PositiveInt


class _Contract(BaseModel):
    student_summary_before_ids: list[NonNegativeInt]
    student_summary_after_ids: list[NonNegativeInt]
    student_memory_before_ids: list[NonNegativeInt]
    student_memory_after_ids: list[NonNegativeInt]


class _Manifest(BaseModel):
    config_sha256: str
    safetensors_sha256: str


class Release(BaseModel):
    """What is read of a released config.json. Its other keys tell how the network was trained."""

    compressor: _Compressor
    residual: _Residual
    summary_contract: _Contract
    target_model: str = Field(min_length=1)
    target_revision: str | None = None

    @model_validator(mode="after")
    def _is_what_we_compute(self) -> Self:
        compressor, residual = self.compressor, self.residual
        ratio = residual.compression_ratio
        if residual.block_tokens % ratio or compressor.compression_ratio not in (None, ratio):
            raise ValueError("there must be one `compression_ratio`, which divides `block_tokens`")
        if compressor.local_window < 2 * residual.block_tokens:
            raise ValueError("`local_window` must be twice `block_tokens` or more, since a slot sees its whole block")
        if compressor.architecture == _DFLASH2 and not compressor.dflash2:
            raise ValueError(f"a {_DFLASH2} needs the section `dflash2`")
        return self

    @property
    def sizes(self) -> dict[str, Any]:
        """The fields of its `Shape`."""
        compressor, residual = self.compressor, self.residual
        return {
            "layout": "dflash2" if compressor.architecture == _DFLASH2 else "dflash",
            "layers": compressor.num_hidden_layers,
            "block": residual.block_tokens,
            "slots": residual.block_tokens // residual.compression_ratio,
            "budget": residual.memory_budget,
            "taps": compressor.target_layer_ids,
            "width": compressor.hidden_size,
            "mlp": compressor.intermediate_size,
            "heads": compressor.num_attention_heads,
            "kv_heads": compressor.num_key_value_heads,
            "head_dim": compressor.head_dim,
        }

    def check_actor(self, model: Model, folder: Path) -> None:
        """Refuse a model that cannot be its actor. With no hash of the weights, some doubt is left to a warning."""
        trained_for = f"The memory in {folder} was trained for {self.target_model}"
        if difference := self._difference(model):
            raise UserError(
                f"{trained_for}, and model.path is {model.describe()}, {difference}. Slots mean nothing to another "
                "model, even a fine-tuned copy."
            )
        warn = logging.getLogger(__name__).warning
        if model.on_hub and self.target_revision not in (None, model.revision):
            warn(f"{trained_for} at another commit. model.revision={self.target_revision} takes that one.")
        elif Path(self.target_model).name.lower() not in model.describe().lower():
            warn(f"{trained_for}. Its release has no hash by which to tell whether {model.describe()} is a copy.")

    def _difference(self, model: Model) -> str:
        """How the model is known to differ from its actor, if it is. An export may name that by a path."""
        if model.on_hub and not f"/{self.target_model}".lower().endswith(f"/{model.path}".lower()):
            return "another repository"
        if rounds := Lineage.of(model).rounds:
            return f"which `{rounds[-1].stage}` has trained"
        actor = model.architecture.get_text_config()
        if actor.hidden_size != self.compressor.hidden_size:
            return f"whose width is {actor.hidden_size} and not {self.compressor.hidden_size}"
        if actor.num_hidden_layers <= max(self.compressor.target_layer_ids):
            return f"which has no layer {max(self.compressor.target_layer_ids)}"
        tokenizer = model.renderer.tokenizer
        for name, ids in self.summary_contract:
            is_known = all(token < len(tokenizer) for token in ids)
            if not is_known or tokenizer.encode(_text(ids, model), add_special_tokens=False) != ids:
                return f"whose tokenizer does not write {name}"
        return ""

    def frame(self, model: Model) -> Frame:
        """Its frame, as the text that its actor's tokenizer turns into the very ids."""
        contract = self.summary_contract
        return Frame(
            before_summary=_text(contract.student_summary_before_ids, model),
            after_summary=_text(contract.student_summary_after_ids, model),
            before_memory=_text(contract.student_memory_before_ids, model),
            after_memory=_text(contract.student_memory_after_ids, model),
        )


class _GlmRelease(Release):
    """GLM's config, which leaves the blocks and the budget to its authors' code."""

    residual: _Residual = _Residual(block_tokens=1024, compression_ratio=16, memory_budget=4096)
    summary_contract: _Contract = Field(alias="token_contract")
    feature_view: Literal["decoder_block_attn_hc_collapsed_input"] = "decoder_block_attn_hc_collapsed_input"

    @property
    def sizes(self) -> dict[str, Any]:
        """It names the layers whose input is read, and we name those whose output is."""
        return super().sizes | {"incremental": True, "taps": [tap - 1 for tap in self.compressor.target_layer_ids]}


def _text(ids: list[int], model: Model) -> str:
    return str(model.renderer.tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def release_in(file: Path) -> tuple[Release, Shape]:
    """The release that this config.json describes, and its network's sizes."""
    config = _json_in(file)
    release = _parsed(_GlmRelease if config.get("schema") == _GLM else Release, config, file)
    return release, _parsed(Shape, release.sizes, file)


def verify(folder: Path) -> None:
    """Raise a UserError unless the config and the weights have the manifest's checksums."""
    manifest = _parsed(_Manifest, _json_in(folder / MANIFEST), folder / MANIFEST)
    config = json.dumps(_json_in(folder / CONFIG), sort_keys=True, separators=(",", ":"))
    try:
        with (folder / WEIGHTS).open("rb") as stored:
            weights = hashlib.file_digest(stored, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"{folder / WEIGHTS} cannot be read: {error}") from error
    checksums = {
        CONFIG: (hashlib.sha256(config.encode()).hexdigest(), manifest.config_sha256),
        WEIGHTS: (weights, manifest.safetensors_sha256),
    }
    for name, (found, stated) in checksums.items():
        if found != stated:
            raise UserError(
                f"{folder / name} has the checksum {found}, and {MANIFEST} says {stated}. It is damaged, changed or "
                "from another revision. Download it again."
            )


def _json_in(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{file} cannot be read as a JSON object: {error}") from error


def _parsed(kind: type[_Parsed], fields: Mapping[str, Any], file: Path) -> _Parsed:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"{file} cannot be read as a released network's: {describe(error)}") from error


def output_scale(folder: Path) -> float:
    """The scale of its slots."""
    from safetensors import safe_open

    with safe_open(folder / WEIGHTS, "pt") as stored:
        scale = stored.get_tensor(SCALE) if SCALE in set(stored.keys()) else None
    if scale is None or scale.numel() != 1 or not scale.item() > 0:
        raise UserError(f"{folder / WEIGHTS} lacks {SCALE}, a single number above 0.")
    return float(scale.item())


def renamed(theirs: Mapping[str, "Tensor"], ours: Mapping[str, "Tensor"], file: Path) -> dict[str, "Tensor"]:
    """Their tensors in fp32, with the names and shapes that `ours` have. Each must have its place, and fill it."""
    places = {name: (their_name, shape) for name, their_name, shape in _places(ours)}
    shapes = dict(places.values())
    problems = [f"it lacks {name}" for name in shapes if name not in theirs]
    problems += [f"{name} has no place" for name in theirs if name not in shapes and name != SCALE]
    for name, tensor in theirs.items():
        if tuple(tensor.shape) != shapes.get(name, tensor.shape):
            problems.append(f"{name} has the shape {tuple(tensor.shape)} and not {shapes[name]}")
    if problems:
        raise UserError(f"{file} does not hold the network that {CONFIG} describes: {some_of(problems)}.")
    found = {}
    for name, (their_name, _) in places.items():
        tensor = theirs[their_name]
        if side := re.search(r"\.convs\.(\d)\.", name):
            tensor = tensor.chunk(2)[int(side[1])].clone()  # safetensors saves no two views of one tensor
        found[name] = tensor.reshape(ours[name].shape).float()
    return found


def _places(ours: Mapping[str, "Tensor"]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each of our tensors' names, with the name and the shape of theirs that holds it."""
    for name, tensor in ours.items():
        their_name, shape = name, tuple(tensor.shape)
        for pattern, replacement in _RENAMED.items():
            their_name = re.sub(pattern, replacement, their_name)
        if name == "query":
            shape = 1, 1, *shape
        elif name.endswith(".base"):  # (side, tap, width)
            shape = 2, shape[0], shape[1] * shape[2]
        elif name.endswith(".dynamic.weight"):  # one side's rows, and then the other's
            shape = 2 * shape[0], shape[1]
        yield name, their_name, shape
