"""Muon for the matrices inside the layers, and Adam for the rest. A tiny model learns to copy far sooner with it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix with each singular value near 1, by five Newton-Schulz steps with Keller Jordan's coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):  # X = aX + (bG + cGG)X, for G = XX'. addmm(A, B, C) is beta A + alpha BC
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class Muon(torch.optim.Optimizer):
    """The Muon optimizer, for one process, since it needs each matrix whole.

    verl passes no names, so the first parameter is taken for the embedding table, and anything of its shape for the
    output layer. Those, and whatever is not a matrix, are updated as by Adam.
    """

    def __init__(self, params: Iterable[torch.Tensor], lr: float, weight_decay: float, momentum: float = 0.95) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        table = group["params"][0].shape
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            weight = _local(parameter)
            gradient = _local(parameter.grad)
            state = self.state[parameter]
            if not state:
                state.update(steps=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
            state["steps"] += 1
            if weight.ndim == 2 and weight.shape != table:
                update = _muon_update(gradient, state, group["momentum"])
            else:
                update = _adam_update(gradient, state)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update, alpha=group["lr"])


def _muon_update(gradient: torch.Tensor, state: dict[str, Any], momentum: float) -> torch.Tensor:
    """Nesterov's momentum, orthogonalised, and scaled to be as large as Adam's update."""
    state["mean"].lerp_(gradient, 1 - momentum)
    lookahead = gradient.lerp(state["mean"], momentum)
    return orthogonalise(lookahead) * 0.2 * max(gradient.shape) ** 0.5


def _adam_update(gradient: torch.Tensor, state: dict[str, Any]) -> torch.Tensor:
    """Adam's update, with the betas 0.9 and 0.95."""
    state["mean"].lerp_(gradient, 0.1)
    state["square"].lerp_(gradient.square(), 0.05)
    mean = state["mean"] / (1 - 0.9 ** state["steps"])
    square = state["square"] / (1 - 0.95 ** state["steps"])
    return mean / (square.sqrt() + 1e-8)
