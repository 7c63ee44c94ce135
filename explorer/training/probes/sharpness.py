"""The Hessian's top eigenvalue. Gradient descent on a quadratic is stable below lr = 2/that."""

import math
from collections.abc import Iterator

import torch

from explorer.training.probes.interface import Measurement, ProbeInput, leaf

ITERATIONS = 20


def measure(given: ProbeInput) -> Iterator[Measurement]:
    """Lanczos iteration on the training objective's exact Hessian-vector products.

    It approaches the highest eigenvalue from below. Power iteration would find the largest in
    size, which away from a minimum can be negative.
    """
    parameters = leaf(given.parameters)
    loss = given.loss(given.run(parameters, given.inputs)[0])
    (gradient,) = torch.autograd.grad(loss, parameters, create_graph=True)
    size = parameters.shape[1]
    vector, basis, products = given.signs("sharpness", (size,)) / size**0.5, [], []
    for _ in range(min(ITERATIONS, size)):
        (product,) = torch.autograd.grad(gradient, parameters, vector, retain_graph=True)
        basis.append(vector)
        products.append(product)
        known, vector = torch.stack(basis, 1), product
        for _ in range(2):  # the second pass removes what rounding left of the first
            vector = vector - ((known @ vector[..., None]) * known).sum(1)
        norm = vector.norm(dim=1, keepdim=True)
        # With nothing new left, the subspace found so far already holds the answer.
        vector = torch.where(norm > 1e-10 * product.norm(dim=1, keepdim=True), vector / norm, 0.0)
    projected = torch.stack(basis, 1) @ torch.stack(products, 2)
    finite = projected.isfinite().flatten(1).all(1)
    top = torch.linalg.eigvalsh(projected.where(finite[:, None, None], 0.0))[:, -1]
    yield Measurement("sharpness", top.where(finite, math.nan))
    yield Measurement("predicted_edge", (2 / top).where(finite & (top > 0), math.nan))
