"""A linear map with one weight matrix for each trial."""

import torch
from torch import Tensor


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return y = W x + b for x (trial or 1, ..., in), W (trial, out, in) and b (trial, out)."""
    trials, width, depth = weight.shape
    rows = inputs.reshape(len(inputs), -1, depth).expand(trials, -1, -1)
    if depth == 1:  # an outer product, at which bmm is slow
        outputs = rows * weight.mT
        outputs = outputs if bias is None else outputs + bias[:, None]
    elif bias is None:
        outputs = torch.bmm(rows, weight.mT)
    else:
        outputs = torch.baddbmm(bias[:, None], rows, weight.mT)
    return outputs.reshape(trials, *inputs.shape[1:-1], width)
