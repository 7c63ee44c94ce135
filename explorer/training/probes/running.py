"""Running a probe over a pack, a few trials at a time."""

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import Probe
from explorer.training.cost import floats_at_ends, free_bytes
from explorer.training.pack import Pack
from explorer.training.probes.interface import Measurement, NextStep, ProbeInput

SEQUENCES = 32
# Probes run the reference in float64, some with second derivatives, which takes much more memory.
_BYTES_PER_ACTIVATION, _LEAST_BYTES_PER_ACTIVATION = 200, 24
_SLICE_BYTES = 300 << 20


def run_probe(pack: Pack, probe: type[Probe], steps_taken: int) -> list[Measurement]:
    """Return readings whose values are arrays, with an entry for each trial now in the pack."""
    rows, copies = torch.arange(len(pack), device=pack.seed_of.device), np.arange(len(pack))
    if not steps_taken and not probe.sees_optimizer:
        rows, copies = pack.one_of_each_seed()
    length = pack.task.length
    footprint = pack.network.footprint(length)
    activations = footprint.activations + footprint.recomputed
    each = SEQUENCES * length * activations + pack.network.layout.size * probe.weight_copies
    each += int(floats_at_ends(pack.task, pack.network, SEQUENCES) / 3)
    needed = _LEAST_BYTES_PER_ACTIVATION * each
    if needed > free_bytes(rows.device.type):
        raise MemoryError(f"one trial needs over {needed / 1e9:,.0f} GB. Lower memory or hidden")
    slices = rows.split(max(1, _SLICE_BYTES // (_BYTES_PER_ACTIVATION * each)))
    measure = probe().implementation()
    stepped = pack.after_steps(probe.trial_steps) if probe.trial_steps else None
    # cuDNN's recurrent layers have no gradient in evaluation mode, and no second one in any.
    with torch.backends.cudnn.flags(enabled=False):
        inputs = (_probe_input(pack, part, steps_taken, stepped) for part in slices)
        readings = [list(measure(given)) for given in inputs]
    return [
        parts[0]._replace(values=torch.cat([part.values for part in parts]).cpu().numpy()[copies])
        for parts in zip(*readings, strict=True)
    ]


def _probe_input(pack: Pack, rows: Tensor, steps_taken: int, stepped: Tensor | None) -> ProbeInput:
    seed_of = pack.seed_of[rows]
    inputs, targets = pack.examples(pack.feed.sample("probe", SEQUENCES), seed_of)
    seeds = list(pack.feed.tasks)
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    pack.network.check_probes(inputs)
    step = torch.tensor(steps_taken + 1.0, dtype=torch.float64, device=rows.device)
    return ProbeInput(
        network=pack.network,
        parameters=pack.learner.parameters[rows].double(),
        frozen=pack.network.frozen.unpack(pack.learner.frozen[rows].double()),
        inputs=inputs.expand(len(rows), *inputs.shape[1:]),
        targets=targets,
        objective=pack.task.objective,
        seeds=[seeds[place] for place in seed_of.tolist()],
        stepped=None if stepped is None else stepped[rows].double(),
        next_step=NextStep(
            lambda gradient: pack.learner.next_update(rows, gradient, step),
            lambda: pack.learner.effective_lr(rows, step),
        ),
    )
