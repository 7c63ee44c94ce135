"""The coordinate check of muP (Yang et al. 2022, arXiv:2203.03466, appendix D.1)."""

from collections.abc import Iterator

import torch
from torch import Tensor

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
        yield Measurement("coordinates", _mean_size(after[name]), part)
        yield Measurement("coordinates_change", _mean_size(after[name] - before[name]), part)


def _mean_size(values: Tensor) -> Tensor:
    return values.abs().flatten(1).mean(1)
