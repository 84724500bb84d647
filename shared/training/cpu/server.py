"""The CPU's stand-in for verl's vLLM server: ids in, ids and log-probabilities out. It does not import verl."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from shared.cluster.threads import share_cores
from shared.policy.base import Sampling
from shared.policy.decoding import DecodingJob
from shared.policy.generator import Generator, is_large
from shared.training.loading import trainers_class


def pack_experts(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The weights with each layer's experts in two tensors, as transformers keeps them. verl sends each by itself."""
    packed = dict(weights)
    of_first_expert = ".0.down_proj.weight"
    layers = [name.removesuffix(of_first_expert) for name in weights if name.endswith(f".mlp.experts{of_first_expert}")]
    for layer in layers:
        count = sum(name.startswith(f"{layer}.") for name in weights) // 3
        stacked = {}
        for part in ("gate", "up", "down"):
            experts = [packed.pop(f"{layer}.{expert}.{part}_proj.weight") for expert in range(count)]
            stacked[part] = torch.stack(experts)
        packed[f"{layer}.gate_up_proj"] = torch.cat([stacked["gate"], stacked["up"]], dim=1)
        packed[f"{layer}.down_proj"] = stacked["down"]
    return packed


class CpuServer:
    """A Ray actor that samples with transformers, from the weights that the trainer last sent."""

    def __init__(self, model_folder: str, trust_remote_code: bool, replicas: int) -> None:
        from transformers import AutoConfig

        options = {"trust_remote_code": trust_remote_code}
        config = AutoConfig.from_pretrained(model_folder, **options)
        # Random weights until the trainer sends its own, so that a broken sync cannot go unseen.
        model = trainers_class(config).from_config(config, dtype=torch.float32, **options)
        self._generator = Generator(model, gather_seconds=0.01)  # rollouts that run commands ask one by one
        if is_large(model):
            share_cores(replicas)

    async def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        await self._generator.load_weights(pack_experts(tensors))

    async def generate(self, requests: Sequence[tuple[list[int], dict[str, Any]]]) -> AsyncIterator[list[Any]]:
        """Continue these prompts. Whenever some are done, yields the place, ids and log-probabilities of each."""
        places = {}
        for place, (prompt, params) in enumerate(requests):
            sampling = Sampling(**{name: params[name] for name in Sampling.model_fields})
            job = DecodingJob(prompt, sampling, params["stop_token_ids"], params["seed"])
            places[asyncio.create_task(self._generator.generate(job))] = place
        waiting = set(places)
        try:
            while waiting:
                done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                yield [(places[task], *task.result()) for task in done]
        finally:
            for task in waiting:
                task.cancel()

    async def sleep(self, **unused: Any) -> None:
        """There is no device memory to give back. New weights are loaded between tokens, so no request is aborted."""

    wake_up = clear_kv_cache = release_kv_cache = resume_kv_cache = abort_all_requests = resume_generation = sleep
