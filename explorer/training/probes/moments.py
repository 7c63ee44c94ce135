"""The curse of memory itself (Zucchet & Orvieto 2024, arXiv:2405.21064)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from explorer.training.probes.subject import Reading, Subject, leaf, mean_square


def measure(subject: Subject) -> Iterator[Reading]:
    """E|h|² for each layer, E[g²] for each tensor, and ‖∂h/∂θ‖²/size(θ) for each recurrent one.

    States are averaged over the second half of the steps, where they are nearest to stationary.
    For a diagonal recurrence the last quantity is a unit's E|∂h/∂λ|².
    """
    network, parameters = subject.network, leaf(subject.parameters)
    outputs, trace = subject.run(parameters, subject.inputs)
    (gradient,) = torch.autograd.grad(subject.loss(outputs), parameters)
    for name, layer in network.layers.items():
        if layer.state_size:
            moment = mean_square(_late(trace[f"{name}.state"]))
            yield Reading("state", moment * (2 if layer.complex_state else 1), name)
    for name, values in network.layout.unpack(gradient).items():
        yield Reading("gradient", mean_square(values), name)
        if network.layout.parameters[name].is_recurrent:
            yield Reading("state_sensitivity", _sensitivity(subject, name), name)


def _sensitivity(subject: Subject, name: str) -> Tensor:
    """For random signs v, E‖(∂h/∂θ)·v‖² = ‖∂h/∂θ‖²; exactly so if each θ moves its own unit."""
    layout, state = subject.network.layout, f"{name.rpartition('.')[0]}.state"
    direction = torch.zeros_like(subject.parameters)
    own = layout.unpack(direction)[name]
    own.copy_(subject.signs("sensitivity", own.shape[1:]))
    _, change = torch.func.jvp(
        lambda parameters: subject.run(parameters, subject.inputs)[1][state],
        (subject.parameters,),
        (direction,),
    )[:2]
    return mean_square(_late(change)) * change.shape[-1] / own[0].numel()


def _late(states: Tensor) -> Tensor:
    return states[:, states.shape[1] // 2 :]
