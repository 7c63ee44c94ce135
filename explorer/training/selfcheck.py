"""Checking a GPU's kernels and CUDA graph against the reference, before they train any trial."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from explorer.catalog import Training
from explorer.catalog.component import SettingError
from explorer.catalog.optimizers import Sgd
from explorer.catalog.task import GeneratedTask
from explorer.errors import NotPackable
from explorer.kernels import Kernels
from explorer.space import Curve, Trial
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack

# Far above float32's rounding over four steps, and far below any real mistake.
TOLERANCE = 1e-2
# A difference below this share of the whole gradient's norm is rounding.
_NEGLIGIBLE = 1e-5
# Past the 16 steps at which some kernels keep a state for the backward pass.
_MEMORY = 19
# Gains above 1 can make a model chaotic, and then even correct kernels disagree.
_GAINS = ("init_scale", "gamma_x", "gamma_h", "gamma_c")

_faults: dict[tuple[Curve, torch.device], str | None] = {}


def fault_in_fast_path(
    curve: Curve, files: Mapping[str, bytes], device: torch.device
) -> str | None:
    """Train a tiny pack of this task and architecture both ways. Return what went wrong, if any."""
    key = _tiny(curve), device
    if key not in _faults:
        _faults[key] = find_fault(key[0], files, device)
    return _faults[key]


def _tiny(curve: Curve) -> Curve:
    """Shorten a curve. The task is kept, because kernels are compiled for its shapes."""
    memory = curve.memory
    if memory is not None and memory > _MEMORY:
        with suppress(SettingError):
            curve.task.check_memory(_MEMORY)
            memory = _MEMORY
    task = curve.task.model_copy(update={"eval_size": 5})
    if isinstance(task, GeneratedTask):
        task = task.with_options({"test_factor": min(task.test_factor, 2)})
    tame = {name: 1.0 for name in _GAINS if name in curve.architecture.option_names()}
    rule = type(curve.optimizer) if curve.optimizer.is_batched else Sgd
    return Curve(
        task,
        memory,
        curve.architecture.model_copy(update=tame),
        rule(clip=1.0, noise=1e-4, weight_decay=0.01),
        Training(steps=4, batch_size=5),
    )


def find_fault(curve: Curve, files: Mapping[str, bytes], device: torch.device) -> str | None:
    def train(curve: Curve, seeds: tuple[int, ...], kernels: str, replayed: bool) -> list[Tensor]:
        """Return the losses, how far the weights moved, the held-out losses and the momenta."""
        trials = [Trial(curve, lr, seed) for lr, seed in zip((0.01, 0.003), seeds, strict=False)]
        pack = Pack(trials, files, Kernels(device, kernels), device)
        start = pack.learner.parameters.clone()
        step = ReplayedStep(pack.step) if replayed else pack.step
        figures = torch.stack([step(batch) for batch in pack.feed.block(0)])
        results = [figures[..., 0], pack.learner.parameters - start, pack.evaluate()[:, 0]]
        return results + _momenta(pack)

    # Adam would blow a rounding error in a tiny gradient up to a whole step, so kernels are
    # compared under SGD. The real optimizer is compared with and without the graph.
    plain = replace(curve, optimizer=Sgd(clip=1.0, momentum=0.9))
    has_graph = all(it.is_recordable for it in curve.components)
    # The trials of one seed share their inputs. A user's layer has its packs checked elsewhere.
    packs = [(0,)] if curve.architecture.needs_preflight else [(0, 0), (0, 1)]
    try:
        for seeds in packs:
            if differ(train(plain, seeds, "auto", False), train(plain, seeds, "reference", False)):
                return "its kernels disagree with the reference"
        if differ(train(curve, seeds, "auto", has_graph), train(curve, seeds, "auto", False)):
            return "its graph disagrees with the step that it recorded"
    except (torch.OutOfMemoryError, NotPackable):
        raise  # neither is a fault of the kernels
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _momenta(pack: Pack) -> list[Tensor]:
    """Each tensor's sum of gradients. Mamba's scan starts too small to show in the other figures.

    Each is followed by a floor, so that a gradient of mere rounding errors is no disagreement.
    """
    momenta = None if pack.network.holds_weights else pack.learner.optimizer.state.get("velocity")
    if momenta is None:
        return []
    floor = _NEGLIGIBLE / TOLERANCE * momenta.norm(dim=1, keepdim=True)
    return [torch.cat([it, floor], 1) for it in momenta.split(pack.network.layout.sizes, 1)]


def differ(actual: list[Tensor], expected: list[Tensor], tolerance: float = TOLERANCE) -> bool:
    """Compare by relative norm. A model may overflow from the start, and then both sides must."""
    pairs = (
        [it.detach().double().nan_to_num(0, 0, 0) for it in pair]
        for pair in zip(actual, expected, strict=True)
    )
    return any(bool((a - b).norm() > tolerance * b.norm()) for a, b in pairs)
