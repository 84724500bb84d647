"""Faster float32 matrix products on AMD's processors.

torch's go to MKL, which uses AVX-512 on Intel's alone. oneDNN, which torch also holds, uses it on both, and is twice
as fast there. The results differ only by the order of their sums.
"""

import os
import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

_WORTH_A_KERNEL = 1 << 23  # multiplications. oneDNN writes a kernel for each new shape, in about a millisecond
_KERNELS_KEPT = "16"  # each takes a megabyte, and it would keep 1,024


def product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.mm` on a CPU, with no gradient."""
    is_float32 = left.dtype == right.dtype == torch.float32
    if is_float32 and left.dim() == right.dim() == 2 and len(left) * right.numel() >= _WORTH_A_KERNEL:
        return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
    return torch.mm(left, right, out=left.new_empty(0))


@cache
def speed_up_products() -> torch.library.Library | None:
    """Where that is faster, make `product` this process's `torch.mm`: in layers, their gradients and optimizers."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or "AuthenticAMD" not in Path("/proc/cpuinfo").read_text():
        return None
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, _KERNELS_KEPT)
    library = torch.library.Library("aten", "IMPL")  # the change lasts as long as this does
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        library.impl("mm", product, "CPU")
    return library
