"""Muon (Jordan et al. 2024) for convolutions; PyTorch's takes matrices only, in bfloat16."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9


def _orthogonalise(update: Tensor) -> Tensor:
    """Equalise the singular values of the flattened `update`, and scale it to unit RMS."""
    matrix = update.flatten(1)
    if is_tall := len(matrix) > matrix.shape[1]:
        matrix = matrix.T
    eigenvalues, eigenvectors = torch.linalg.eigh(matrix @ matrix.T)
    inverse_singular_values = (eigenvalues.clamp(min=0) + 1e-4 * eigenvalues[-1] + 1e-30).rsqrt()
    orthogonal = (eigenvectors * inverse_singular_values) @ eigenvectors.T @ matrix
    orthogonal = orthogonal.T if is_tall else orthogonal
    return (orthogonal / orthogonal.square().mean().sqrt().clamp(min=1e-12)).reshape(update.shape)


class Muon(torch.optim.Optimizer):
    """SGD with orthogonalised Nesterov momentum. Each parameter group must set `lr`."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonalise(weight.grad.lerp(momentum, MOMENTUM)), alpha=group["lr"])
