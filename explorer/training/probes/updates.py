"""The size of the optimizer's next step, at the full lr and with no noise."""

import math
from collections.abc import Iterator
from typing import cast

import torch

from explorer.training.probes.interface import Measurement, NextStep, ProbeInput, leaf


def measure(given: ProbeInput) -> Iterator[Measurement]:
    """‖ΔW‖/‖W‖ for each tensor, and deep relative trust: Π(1 + ‖ΔW‖/‖W‖) − 1 over the matrices.

    Both are from Bernstein et al. 2020 (arXiv:2002.03432). Adam's effective lr is the step that it
    would take on a gradient of ones, as a geometric mean over the tensor (Zucchet & Orvieto 2024).
    """
    next_step = cast(NextStep, given.next_step)
    layout, parameters = given.network.layout, leaf(given.parameters)
    loss = given.loss(given.run(parameters, given.inputs)[0])
    gradient = torch.autograd.grad(loss, parameters)[0].float()

    if (response := next_step.effective_lr()) is not None:
        for name, values in layout.unpack(response.abs().double()).items():
            yield Measurement("effective_lr", values.log().flatten(1).mean(1).exp(), name)

    sizes = layout.norms(given.parameters)
    relative = (layout.norms(next_step.update(gradient)) / sizes).where(sizes > 0, math.nan)
    for name, values in zip(layout.parameters, relative.unbind(1), strict=True):
        yield Measurement("relative_update", values, name)
    is_matrix = sizes.new_tensor(
        [parameter.is_matrix for parameter in layout.parameters.values()]
    ).bool()
    yield Measurement("trust", relative.where(is_matrix & (sizes > 0), 0.0).log1p().sum(1).expm1())
