"""The size of the optimizer's next step, at the full lr and with no noise."""

import math
from collections.abc import Iterator
from typing import cast

import torch

from explorer.optim.adam import Adam
from explorer.optim.muon import Muon
from explorer.training.probes.subject import Reading, Stepper, Subject, leaf


def measure(subject: Subject) -> Iterator[Reading]:
    """‖ΔW‖/‖W‖ for each tensor, and deep relative trust: Π(1 + ‖ΔW‖/‖W‖) − 1 over the matrices.

    Both are from Bernstein et al. 2020 (arXiv:2002.03432). Adam's effective lr is the step that it
    would take on a gradient of ones, as a geometric mean over the tensor (Zucchet & Orvieto 2024).
    """
    optimizer, lr, step = cast(Stepper, subject.stepper)
    layout, parameters = subject.network.layout, leaf(subject.parameters)
    loss = subject.loss(subject.run(parameters, subject.inputs)[0])
    gradient, weights = torch.autograd.grad(loss, parameters)[0].to(lr), subject.parameters.to(lr)

    if isinstance(optimizer, Adam) and not isinstance(optimizer, Muon):
        spare = optimizer.select(torch.arange(len(lr), device=lr.device))
        response = spare.change(torch.ones_like(weights), weights, spare.rates(lr), step)
        for name, values in layout.unpack(response.abs().double()).items():
            yield Reading("effective_lr", values.log().flatten(1).mean(1).exp(), name)

    norm = gradient.double().norm(dim=1, keepdim=True)
    change = optimizer.update(gradient, norm, weights, lr, step)
    sizes = optimizer.norms(weights)
    relative = (optimizer.norms(change) / sizes).where(sizes > 0, math.nan)
    for name, values in zip(layout.shapes, relative.unbind(1), strict=True):
        yield Reading("relative_update", values, name)
    is_matrix = torch.tensor([len(shape) > 1 for shape in layout.shapes.values()], device=lr.device)
    yield Reading("trust", relative.where(is_matrix & (sizes > 0), 0.0).log1p().sum(1).expm1())
