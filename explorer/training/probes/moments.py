"""The second moments that show the curse of memory (Zucchet & Orvieto 2024, arXiv:2405.21064)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from explorer.training.probes.interface import Measurement, ProbeInput, leaf, mean_square


def measure(given: ProbeInput) -> Iterator[Measurement]:
    """E|h|² for each layer, E[g²] for each tensor, and ‖∂h/∂θ‖²/size(θ) for each recurrent one.

    States are averaged over the second half of the steps, where they are nearest to stationary.
    For a diagonal recurrence the last quantity is a unit's E|∂h/∂λ|².
    """
    network, parameters = given.network, leaf(given.parameters)
    outputs, trace = given.run(parameters, given.inputs)
    (gradient,) = torch.autograd.grad(given.loss(outputs), parameters)
    for name, layer in network.layers.items():
        if layer.state_width:
            moment = mean_square(_late(trace[f"{name}.state"]))
            yield Measurement("state", moment * (2 if layer.complex_state else 1), name)
    for name, values in network.layout.unpack(gradient).items():
        yield Measurement("gradient", mean_square(values), name)
        if network.layout.parameters[name].is_recurrent:
            yield Measurement("state_sensitivity", _sensitivity(given, name), name)


def _sensitivity(given: ProbeInput, name: str) -> Tensor:
    """For random signs v, E‖(∂h/∂θ)·v‖² = ‖∂h/∂θ‖²; exactly so if each θ moves its own unit."""
    layout, state = given.network.layout, f"{name.partition('.')[0]}.state"
    direction = torch.zeros_like(given.parameters)
    own = layout.unpack(direction)[name]
    own.copy_(given.signs("sensitivity", own.shape[1:]))
    _, change = torch.func.jvp(
        lambda parameters: given.run(parameters, given.inputs)[1][state],
        (given.parameters,),
        (direction,),
    )[:2]
    return mean_square(_late(change)) * change.shape[-1] / own[0].numel()


def _late(states: Tensor) -> Tensor:
    return states[:, states.shape[1] // 2 :]
