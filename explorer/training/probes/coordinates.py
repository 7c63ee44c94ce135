"""The coordinate check of muP (Yang et al. 2022, arXiv:2203.03466, appendix D.1)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from explorer.tasks.logits import Logits
from explorer.training.probes.interface import Measurement, ProbeInput


@torch.no_grad()
def measure(given: ProbeInput) -> Iterator[Measurement]:
    """The mean |x| of each block's output and each state after a few steps, and that of its change.

    Under muP neither grows with width. The change is the sharper test, since an activation that
    starts large can hide an update that is too large or too small.
    """
    assert given.stepped is not None
    before, after = (
        given.run(weights, given.inputs)[1] for weights in (given.parameters, given.stepped)
    )
    for name in (name for name in after if name.endswith(("/branch", "state"))):
        part = name.removesuffix("/branch")
        pairs = zip(_pieces(after[name]), _pieces(before[name]), strict=True)
        sizes = [torch.stack([_mean_size(new), _mean_size(new - old)]) for new, old in pairs]
        size, change = torch.stack(sizes).mean(0)
        yield Measurement("coordinates", size, part)
        yield Measurement("coordinates_change", change, part)


def _pieces(values: Tensor | Logits) -> Iterator[Tensor]:
    """Pieces of equal size. Logits are computed one step at a time."""
    if isinstance(values, Logits):
        yield from (values._replace(features=it).values() for it in values.features.split(1, 1))
    else:
        yield values


def _mean_size(values: Tensor) -> Tensor:
    return values.abs().flatten(1).mean(1)
