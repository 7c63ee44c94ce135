"""Muon (Jordan et al. 2024), with the scaling of Liu et al. 2025."""

import torch
from torch import Tensor

from explorer.models.parameters import Parameter
from explorer.optim.adam import AdamW

# The authors chose these for speed: singular values end near 1, not at it.
_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5


class Muon(AdamW):
    """A matrix steps along its Nesterov momentum, with the singular values pushed towards 1.

    The step is scaled by 0.2·√max(rows, columns) to match Adam's size, or else by
    √max(1, rows/columns). Vectors, and matrices of one row or column, take AdamW's step.
    """

    buffers = (*AdamW.buffers, "velocity")

    def change(self, gradient: Tensor, parameters: Tensor, lr: Tensor, step: Tensor) -> Tensor:
        direction = super().change(gradient, parameters, torch.ones_like(lr), step)
        momentum, matched = self.setting("momentum"), self.setting("match_adam")[..., None]
        ahead = gradient.lerp(self.state["velocity"].lerp_(gradient, 1 - momentum), momentum)
        matrices = self.layout.unpack(ahead)
        for name, target in self.layout.unpack(direction).items():
            if _is_orthogonalized(described := self.layout.parameters[name]):
                rows, columns = described.base_shape or described.shape
                sizes = 0.2 * max(rows, columns) ** 0.5, max(1, rows / columns) ** 0.5
                scale = matched * sizes[0] + (1 - matched) * sizes[1]
                target.copy_(orthogonalized(matrices[name]) * scale)
        return direction.mul_(lr)

    def width_factor(self, parameter: Parameter) -> float:
        """A step's spectral norm must follow √(fan-out/fan-in) (Yang et al. 2023, 2310.17813)."""
        if not _is_orthogonalized(parameter):
            return super().width_factor(parameter)
        fan_out, fan_in = parameter.growth
        return float((fan_out / fan_in) ** 0.5)

    def decay_factor(self, parameter: Parameter) -> float:
        """A hidden matrix shrinks at 1/m of the base's rate (arXiv:2512.05620)."""
        is_slowed = _is_orthogonalized(parameter) and parameter.role == "hidden"
        return super().decay_factor(parameter) / (parameter.growth[1] if is_slowed else 1)

    def effective_lr(self, lr: Tensor, step: Tensor) -> None:
        return None


def _is_orthogonalized(parameter: Parameter) -> bool:
    """Under muP, a tensor is treated at every width as it is at the base."""
    return len(parameter.shape) == 2 and min(parameter.base_shape or parameter.shape) > 1


def orthogonalized(matrices: Tensor) -> Tensor:
    """Newton–Schulz steps X ← aX + (bA + cA²)X with A = XXᵀ, on (trial, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    a, b, c = _QUINTIC
    values = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = values @ values.mT
        values = torch.baddbmm(
            values, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), values, beta=a
        )
    return values
