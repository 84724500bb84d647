"""The CPU as one of verl's platforms. verl imports this module as it loads, in every process."""

import contextlib
import os
from typing import Any

import torch
from verl.plugin.platform import PlatformBase, PlatformRegistry
from verl.workers.rollout.base import _ROLLOUT_REGISTRY
from verl.workers.rollout.replica import RolloutReplicaRegistry

from shared.cluster.threads import share_cores
from shared.products import speed_up_products

ROLLOUT = "transformers"
_IN_TRAINING_WORKER = os.environ.get("WG_BACKEND") == "ray"


def _returns(value: Any) -> Any:
    return lambda *args, **kwargs: value


class _Device:
    """torch.cpu, and the calls of torch.cuda that verl makes on any device."""

    empty_cache = _returns(None)
    get_device_name = _returns("CPU")
    mem_get_info = _returns((0, 0))
    memory_allocated = memory_reserved = max_memory_allocated = max_memory_reserved = _returns(0)
    get_rng_state = staticmethod(torch.get_rng_state)
    set_rng_state = staticmethod(torch.set_rng_state)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.cpu, name)


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    """What verl asks of a device, answered for a CPU."""

    device_name = "cpu"
    vendor_name = "generic"
    device_module = _Device()

    is_available = _returns(True)
    is_platform_available = _returns(False)  # chosen by name only: a broken GPU node must not fall back to it
    is_ipc_supported = _returns(False)
    current_device = _returns("cpu")  # passed to Tensor.to, where 0 would mean a GPU
    device_count = _returns(1)
    get_device_capability = _returns((None, None))
    communication_backend_name = _returns("gloo")
    visible_devices_envvar = _returns("CUDA_VISIBLE_DEVICES")
    ray_resource_name = _returns("GPU")  # the only kind that verl places workers by
    ray_noset_envvars = _returns([])
    nvtx_range = _returns(contextlib.nullcontext())
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    set_device = synchronize = empty_cache = set_allocator_settings = _returns(None)
    profiler_start = profiler_stop = cudart = _returns(None)

    def __init__(self) -> None:
        if _IN_TRAINING_WORKER and not torch.distributed.is_initialized():
            _join_process_group()


def _join_process_group() -> None:
    """verl would ask for the backend "cpu:gloo,cpu:gloo", which torch refuses, but leaves an existing group alone."""
    rank = int(os.environ["RANK"])
    size = int(os.environ["WORLD_SIZE"])
    share_cores(size)
    method = os.environ.get("DIST_INIT_METHOD", "env://")
    torch.distributed.init_process_group("gloo", init_method=method, rank=rank, world_size=size)


def _replica() -> type:
    from shared.training.cpu.rollout import CpuReplica

    return CpuReplica


RolloutReplicaRegistry.register(ROLLOUT, _replica)
_ROLLOUT_REGISTRY[ROLLOUT, "async"] = "shared.training.cpu.rollout.CpuWeightSender"

if _IN_TRAINING_WORKER:
    import shared.training.cpu.engines  # noqa: F401

    speed_up_products()
