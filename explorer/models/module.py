"""One trained trial as an ordinary torch.nn.Module."""

from dataclasses import replace
from typing import Protocol

from torch import Tensor, nn

from explorer.kernels import Kernels
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.parameters import Layout


class Stack(Protocol):
    """What `Trained` needs of a network."""

    layout: Layout

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor: ...


class Trained(nn.Module):
    """A stack of layers, with no dropout. A layer's weights are under its name.

    `own` are the layers that are modules already, and keep their weights.
    """

    def __init__(
        self,
        network: Stack,
        weights: Weights,
        call: Call,
        own: dict[str, nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self._network, self._call = network, replace(call, kernels=Kernels())
        for name, module in (own or {}).items():
            self.add_module(name, module)
        held = dict(self.named_parameters())
        for path, values in weights.items():
            if path in held:
                continue
            owner: nn.Module = self
            *parents, name = path.split(".")
            for parent in parents:
                if parent not in dict(owner.named_children()):
                    owner.add_module(parent, nn.Module())
                owner = owner.get_submodule(parent)
            is_trained = path in network.layout.parameters
            owner.register_parameter(name, nn.Parameter(values[0].clone(), is_trained))

    def forward(self, inputs: Tensor) -> Tensor:
        weights = {name: values[None] for name, values in self.named_parameters()}
        call = replace(self._call, keep=inputs.shape[1])
        return self._network(weights, inputs.transpose(0, 1)[None], call)[0].transpose(0, 1)
