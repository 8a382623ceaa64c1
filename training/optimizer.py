"""Muon, which suits a short run. PyTorch's own is newer than our oldest PyTorch, and takes no convolutions."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05  # Keeps the activations small enough for fp16 and int8.
NARROWEST = 16


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values evened out, scaled to the size of an Adam step."""

    def __init__(self, weights: list[torch.nn.Parameter]) -> None:
        super().__init__(weights, {"lr": 0.0})

    @staticmethod
    def suits(weight: Tensor) -> bool:
        """Linear layers and dense convolutions, except the narrow ones at a network's ends."""
        return weight.ndim in (2, 4) and min(weight.flatten(1).shape) >= NARROWEST

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            direction = _orthogonalized(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
            weight.sub_(direction.view_as(weight), alpha=group["lr"] * 0.2 * max(direction.shape) ** 0.5)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """By Newton-Schulz iteration, with Muon's published coefficients."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T.contiguous()
    x = (matrix / (matrix.norm() + 1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
