"""verl's FSDP2 engines for the policy and the critic, with what we change on every device.

Where verl has no hook, one of its functions is replaced for the length of a call.
"""

import logging
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from tensordict import TensorDict
from transformers import AutoModelForTokenClassification
from verl.utils import fsdp_utils
from verl.utils import model as verl_model
from verl.utils.device import get_device_id, get_torch_device
from verl.utils.tensordict_utils import assign_non_tensor, get_non_tensor_data
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import transformer_impl
from verl.workers.engine.fsdp.utils import unfuse_moe_params

from shared.cluster.threads import share_cores
from shared.training.jagged import rows_at
from shared.training.passes import Pass, padded_lengths, padded_passes, split_into
from shared.training.tree import Tree, rows_of
from shared.training.tree_attention import attending_in_trees, check_attention, tree_attention, use_attention
from shared.training.tree_passes import SortedRows, row_work

_verls_units = fsdp_utils._select_fsdp2_wrap_targets


def _units_but_the_head(model: Any, layer_classes: list[str]) -> list[Any]:
    head = model.get_output_embeddings()
    return [unit for unit in _verls_units(model, layer_classes) if unit is not head]


def _most(value: float, dp_group: Any) -> float:
    """Of any rank."""
    most = torch.tensor(float(value), device=get_device_id())
    torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX, dp_group)
    return most.item()


def _batches(passes: list[Pass], data: TensorDict, dp_group: Any, **unused: Any) -> tuple[list[TensorDict], list[Pass]]:
    """verl's `prepare_micro_batches`, for passes that we have chosen. Every rank gets as many."""
    passes = split_into(passes, int(_most(len(passes), dp_group)))
    return [rows_at(data, rows) for rows in passes], passes


def _in_passes(passes: list[Pass]) -> Any:
    return patch.object(transformer_impl, "prepare_micro_batches", partial(_batches, passes))


def _as_packed_rows(tree: Tree, rows: TensorDict) -> TensorDict:
    """The tree's branches, which verl takes for rows to be packed."""
    branches, device = rows.copy(), rows["input_ids"].device
    offsets = torch.from_numpy(tree.branches).to(device)
    for name, values in ("input_ids", tree.ids), ("position_ids", tree.depths):
        branches[name] = torch.nested.nested_tensor_from_jagged(torch.from_numpy(values).to(device), offsets)
    assign_non_tensor(branches, use_remove_padding=True)
    return branches


def _repeating(schedule: Callable[[int], float], steps: int) -> Callable[[int], float]:
    """The schedule, begun again each time that it ends. verl's cosine would climb back as slowly as it fell."""
    return lambda done: schedule((done - 1) % steps + 1 if done > steps > 0 else done)


def _load_critic(local_path: str, torch_dtype: torch.dtype, model_config: Any, trust_remote_code: bool) -> Any:
    options = {"config": model_config, "dtype": torch_dtype, "trust_remote_code": trust_remote_code}
    return AutoModelForTokenClassification.from_pretrained(local_path, **options)


class Engine(transformer_impl.FSDPEngineWithLMHead):
    """verl's FSDP2 engine, with the changes that the policy and the critic share."""

    _largest_pass = 0  # tokens, padding included
    _positions_saved = 0
    _trees_work: bool | None = None  # on these devices. It is checked before the first tree

    def initialize(self) -> None:
        if self.engine_config.offload_policy:  # the host makes the update
            share_cores(int(os.environ["RAY_LOCAL_WORLD_SIZE"]))
        torch.manual_seed(self.engine_config.seed)  # for an adapter, or the critic's head
        super().initialize()
        if self.lr_scheduler:
            steps = self.optimizer_config.total_training_steps
            self.lr_scheduler.lr_lambdas = [_repeating(each, steps) for each in self.lr_scheduler.lr_lambdas]

    def forward_backward_batch(self, data: TensorDict, loss_function: Any, forward_only: bool = False) -> Any:
        """In trees where they pay. Otherwise verl would budget a pass's real tokens, and then pad its rows."""
        run = partial(super().forward_backward_batch, data, loss_function, forward_only)
        passes = self._tree_passes(data)
        assign_non_tensor(data, in_trees=bool(passes))
        if passes:
            with attending_in_trees(self.module.config), _in_passes(passes):
                return run()
        if self.use_remove_padding or not data["use_dynamic_bsz"]:
            return run()
        lengths = data["input_ids"].offsets().diff().tolist()
        with _in_passes(padded_passes(lengths, data["max_token_len_per_gpu"])):
            return run()

    def _tree_passes(self, data: TensorDict) -> list[Pass]:
        """There are none, unless they would let the slowest rank finish soon enough. So all ranks decide alike."""
        threshold = get_non_tensor_data(data, "tree_threshold", 0)
        if not threshold or not data["use_dynamic_bsz"]:
            return []
        rows, budget = SortedRows.of(rows_of(data["input_ids"])), data["max_token_len_per_gpu"]
        group = self.get_data_parallel_group()
        in_rows = rows.lengths if self.use_remove_padding else padded_lengths(rows.lengths.tolist(), budget)
        if _most(rows.work(budget), group) > threshold * _most(row_work(in_rows), group):
            return []
        if self._trees_work is None:
            failed = self._attention_fails(budget, is_forced=math.isinf(threshold))
            self._trees_work = not _most(failed, group)
        return rows.passes(budget) if self._trees_work else []

    def _attention_fails(self, budget: int, is_forced: bool) -> bool:
        """Flex attention is compiled for the GPU and the model at hand, and not every pair of them can have it."""
        precision = (self.engine_config.mixed_precision or {}).get("param_dtype", "bf16")
        try:
            check_attention(
                self.module.config, budget, PrecisionType.to_dtype(precision), torch.device(get_device_id())
            )
        except Exception:
            if is_forced:
                raise
            logging.getLogger(__name__).exception("Prefix trees do not work here, so each row is computed whole.")
            return True
        return False

    def prepare_model_inputs(self, micro_batch: TensorDict) -> tuple[dict[str, Any], dict[str, Any]]:
        inputs, later = self._tree_inputs(micro_batch) if micro_batch["in_trees"] else self._row_inputs(micro_batch)
        self._largest_pass = max(self._largest_pass, inputs["input_ids"].numel())
        return inputs, later

    def _row_inputs(self, rows: TensorDict) -> tuple[dict[str, Any], dict[str, Any]]:
        """Padding follows its row, so no real token sees it. A mask would cost SDPA its fastest kernel, and memory."""
        inputs, later = super().prepare_model_inputs(rows)
        if not self.use_remove_padding:
            padded = inputs["position_ids"]  # its zeros would be read as the starts of packed rows
            inputs["position_ids"] = torch.arange(padded.shape[-1], device=padded.device).expand_as(padded)
            inputs["attention_mask"] = None
        return inputs, later

    def _tree_inputs(self, rows: TensorDict) -> tuple[dict[str, Any], dict[str, Any]]:
        tree, device = Tree.of(rows_of(rows["input_ids"])), rows["input_ids"].device
        use_attention(tree_attention(tree, rows["max_token_len_per_gpu"], device))
        self._positions_saved += len(tree.paths) - len(tree.ids)
        branches = _as_packed_rows(tree, rows)
        inputs, later = super().prepare_model_inputs(branches)
        return inputs, later | {"branches": branches, "paths": torch.from_numpy(tree.paths).to(device)}

    def prepare_model_outputs(self, output: Any, output_args: Any, micro_batch: Any, **rest: Any) -> dict[str, Any]:
        """A tree's are handed out to its rows, so a loss never knows of it."""
        if not micro_batch["in_trees"]:
            return dict(super().prepare_model_outputs(output, output_args, micro_batch, **rest))
        of_tree = super().prepare_model_outputs(output, output_args, output_args["branches"], **rest)
        paths, offsets = output_args["paths"], micro_batch["input_ids"].offsets()
        return {
            name: torch.nested.nested_tensor_from_jagged(column.values().index_select(0, paths), offsets)
            for name, column in of_tree.items()
        }

    def train_batch(self, data: TensorDict, loss_function: Any) -> Any:
        """More metrics, which verl gathers from every device. Its own figure for memory is the first one's."""
        self._largest_pass = self._positions_saved = 0
        output = super().train_batch(data, loss_function)
        output["metrics"]["max_memory_gb"] = [get_torch_device().max_memory_allocated() / 1e9]
        output["metrics"]["max_pass_tokens"] = [self._largest_pass]
        output["metrics"]["positions"] = [len(data["input_ids"].values())]
        output["metrics"]["positions_saved"] = [self._positions_saved]
        return output


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cuda", vendor="nvidia")
class PolicyEngine(Engine):
    """The engine that trains the policy."""

    def _build_fsdp_module(self, module: Any) -> Any:
        """A unit is gathered when it is called, and the fused kernel only reads the head. So that stays in the root."""
        if not self.model_config.use_fused_kernels:
            return super()._build_fsdp_module(module)
        with patch.object(fsdp_utils, "_select_fsdp2_wrap_targets", _units_but_the_head):
            return super()._build_fsdp_module(module)

    def _merged_lora_per_tensor_param(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Each expert by itself, as without LoRA. vLLM would silently skip a layer's packed experts."""
        merged = super()._merged_lora_per_tensor_param()
        yield from unfuse_moe_params(merged, self.model_config.hf_config.model_type)


@EngineRegistry.register(model_type="value_model", backend="fsdp2", device="cuda", vendor="nvidia")
class ValueEngine(Engine, transformer_impl.FSDPEngineWithValueHead):
    """The engine that trains the critic."""

    def _build_module(self) -> Any:
        """verl's loader insists on flash-attn. Ours takes the attention that the config names."""
        with patch.object(verl_model, "load_valuehead_model", _load_critic):
            return super()._build_module()
