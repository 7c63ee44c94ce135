"""The effective depth of a residual stack, after Philipp et al. The estimator is our own."""

import math
from collections.abc import Iterator

import torch

from explorer.training.probes.interface import Measurement, ProbeInput, mean_square

# An order matters if it holds this share of the summed norms.
THRESHOLD = 0.01


def measure(given: ProbeInput) -> Iterator[Measurement]:
    """Split the loss's gradient at the stack's input by how many branches each path crosses.

    Going back through x + f(x), the part of order m becomes g_m + (∂f/∂x)ᵀ·g_{m−1}, which is exact.
    """
    residual = [block for block in given.network.blocks if block.residual]
    if not residual:
        yield Measurement("effective_depth", torch.full_like(given.parameters[:, 0], math.nan))
        return
    outputs, trace = given.run_from_leaves()
    # A sum passes its gradient on unchanged, so the last branch's is the whole stack's.
    top = trace[f"{residual[-1].name}/branch"]
    orders = list(torch.autograd.grad(given.loss(outputs), top, retain_graph=True))
    for block in reversed(residual):
        branch, entering = trace[f"{block.name}/branch"], trace[f"{block.name}/input"]
        crossed = [torch.autograd.grad(branch, entering, g, retain_graph=True)[0] for g in orders]
        orders = [orders[0], *map(torch.add, orders[1:], crossed), crossed[-1]]
    norms = torch.stack([mean_square(part).sqrt() for part in orders], 1)
    shares = norms / norms.sum(1, keepdim=True)
    for order, share in enumerate(shares.unbind(1)):
        yield Measurement("order_share", share, None, order)
    highest = ((shares >= THRESHOLD) * torch.arange(len(orders)).to(shares)).amax(1)
    yield Measurement("effective_depth", highest.where(shares.isfinite().all(1), math.nan))
