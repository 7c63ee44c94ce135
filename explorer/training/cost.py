"""Estimating a pack's time and memory without training it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from explorer.catalog import PROBES
from explorer.catalog.architecture import MOST_ONE_HOT
from explorer.errors import InputError
from explorer.models import PackInfo, build_network
from explorer.models.network import Network
from explorer.space import Curve, ProbeRequest
from explorer.tasks import Task, build_task
from explorer.tasks.logits import rows_at_once
from explorer.tasks.objectives import CrossEntropy
from explorer.training.feed import BLOCK, held_out_at_once

# Fitted to the compiled kernels on one CPU core. Only their ratios affect pack sizes, and
# `--dry-run` scales the total by timing this machine.
_SECONDS_PER_MULTIPLICATION = 0.04e-9
_SECONDS_PER_ACTIVATION = 0.6e-9
_SECONDS_PER_OUTPUT = 4e-9
_SECONDS_PER_CHUNKED_OUTPUT = 1.5e-9
# An update's time shows only where most weights are a large vocabulary's, and seldom multiplied.
_SECONDS_PER_UPDATED_WEIGHT = 30e-9
# A step's fixed cost is torch's overhead, which follows the number of weight tensors.
_SECONDS_PER_STEP_AND_TENSOR = 0.1e-3
# Probes and a user's code run in plain torch.
_SECONDS_PER_REFERENCE_STEP = 4e-6
_SECONDS_PER_PLAIN_OPERATION = 12e-6
_SECONDS_PER_TORCH_UPDATE = 0.3e-3
_SECONDS_PER_PLAIN_LOOP = 150e-6
# Guesses for a modest GPU, from its memory's bandwidth and latency. A sweep corrects them by the
# times of its finished packs.
_CORES_IN_A_GPU = 30
_SECONDS_PER_GPU_LOOP = 3e-6
# An allocator holds about this many times the memory that is in use, on a CPU and on a GPU.
_WASTE = 1.25, 1.35
# With the interpreter, torch and cached data, this keeps a CPU worker under 1.5 GB.
CPU_PACK_BYTES = 256 << 20


@dataclass(frozen=True)
class Cost:
    """A pack of n trials takes `pack_seconds + n·trial_seconds`, and likewise for bytes."""

    pack_seconds: float
    trial_seconds: float
    seed_bytes: int
    trial_bytes: int
    # A GPU's kernels keep more buffers, and evaluation cannot reuse the memory of the step's graph.
    gpu_extra_bytes: int = 0
    # The reference keeps every state that the compiled kernels compute again.
    reference_extra_bytes: int = 0
    # The part of `trial_seconds` that is arithmetic, which is all that a GPU shortens.
    arithmetic_seconds: float = 0.0
    # How many steps of a recurrence the pack takes, each of which waits for the one before.
    serial_steps: int = 0

    def on(self, device: str, path: str = "auto") -> "Cost":
        """The cost on this device, and on this one of `device.PATHS`."""
        is_gpu, is_reference = device != "cpu", path == "reference"
        serial = _SECONDS_PER_PLAIN_LOOP if is_reference else is_gpu * _SECONDS_PER_GPU_LOOP
        return Cost(
            self.pack_seconds + self.serial_steps * serial,
            self.trial_seconds - is_gpu * self.arithmetic_seconds * (1 - 1 / _CORES_IN_A_GPU),
            self.seed_bytes,
            self.trial_bytes
            + is_gpu * self.gpu_extra_bytes
            + is_reference * self.reference_extra_bytes,
        )

    def seconds(self, trials: int) -> float:
        return self.pack_seconds + trials * self.trial_seconds

    def bytes(self, trials: int, seeds: int) -> int:
        return seeds * self.seed_bytes + trials * self.trial_bytes

    def trials_within(self, budget: int, trials_per_seed: int) -> int:
        """The most trials that fit in `budget` bytes, but at least one."""
        each = self.trial_bytes + self.seed_bytes / trials_per_seed
        return max(1, int((budget - self.seed_bytes) / each))


def estimate_cost(
    curve: Curve,
    files: Mapping[str, bytes],
    request: ProbeRequest | None = None,
    trials_per_seed: int = 1,
) -> Cost:
    if curve.script:  # all that can be guessed is that a longer memory takes longer
        return Cost(1.0, 1.0 + (curve.memory or 0), 0, 1)
    curve = curve.resolved()
    training, layers = curve.training, curve.architecture.layers
    task = build_task(curve.task, curve.memory, 0, files)
    network = build_network(task, PackInfo(curve, files))
    size = network.layout.size
    footprint = network.footprint(task.length)
    activations, frozen, plain_operations, runs_alone, *_ = footprint
    pack_step = _SECONDS_PER_STEP_AND_TENSOR * max(len(network.layout.parameters), 6)
    pack_step += plain_operations * _SECONDS_PER_PLAIN_OPERATION
    trial_step = 0 if curve.optimizer.is_batched else _SECONDS_PER_TORCH_UPDATE
    shapes = [
        parameter.shape for parameter in network.layout.parameters.values() if parameter.is_matrix
    ]
    sides = [
        (side, math.prod(shape))
        for shape in shapes
        for side in shape
        if curve.optimizer.is_preconditioned
    ]
    if sides and task.symbolic and task.input_size > MOST_ONE_HOT:
        raise InputError(
            f"{curve.optimizer.name} keeps a square matrix for each side of a weight, and a "
            f"vocabulary of {task.input_size:,} is too large for that. Use another optimizer, such "
            f"as muon, or at most {MOST_ONE_HOT:,} symbols."
        )
    # Three products with each basis at every step, and now and then a decomposition.
    trial_step += _SECONDS_PER_MULTIPLICATION * sum(side * (3 * n + side**2) for side, n in sides)
    pack_step += 6 * _SECONDS_PER_PLAIN_OPERATION * len(sides)
    if runs_alone:
        pack_step, trial_step = 3 * _SECONDS_PER_STEP_AND_TENSOR, trial_step + pack_step
    tested = task.tested
    tested_activations = network.footprint(tested.length).activations
    step_seconds = training.batch_size * _sequence_seconds(task, network, activations)
    step_seconds += (
        _SECONDS_PER_UPDATED_WEIGHT * size * (network.first.takes_ids or network.has_logits)
    )
    # An evaluation runs forward only, which is a third of the work.
    evaluations = math.ceil(training.steps / training.eval_every) + 1 / trials_per_seed
    evaluated = evaluations * curve.task.eval_size
    seconds = training.steps * step_seconds
    seconds += evaluated * _sequence_seconds(tested, network, tested_activations) / 3
    probing = 0.0
    if request is not None:
        # At the start, the trials of a seed share one measurement.
        shares = {"start": 1 / trials_per_seed, "end": 1}
        probing = sum(PROBES[name].cost_in_steps * shares[stage] for name, stage in request.probes)
        seconds = seconds * request.needs_training + (probing + 1) * step_seconds
    probe_loops = probing * task.length * layers * _SECONDS_PER_REFERENCE_STEP
    data_bytes = 3 * BLOCK * training.batch_size * task.sequence_bytes
    data_bytes += 2 * curve.task.eval_size * tested.sequence_bytes
    # A seed's first weights are drawn in float64, and its noise a block of steps at a time.
    data_bytes += 16 * size + 3 * BLOCK * 4 * size * bool(curve.optimizer.noise)
    # The weights, their gradient, the optimizer's state and the temporary copies of an update.
    floats = 8 * size + 2 * frozen + 4 * training.steps + 6 * sum(side**2 for side, _ in sides)
    on_cpu, on_gpu = (_sequence_floats(curve, task, network, is_gpu) for is_gpu in (False, True))
    # The reference keeps more, with as many gradients, and a long held-out sequence may need most.
    on_reference = max(
        2 * training.batch_size * task.length * (footprint.recomputed + activations),
        tested.length * network.footprint(tested.length).recomputed,
    )
    return Cost(
        pack_seconds=training.steps * pack_step,
        trial_seconds=seconds + training.steps * trial_step + probe_loops,
        seed_bytes=data_bytes,
        trial_bytes=int(4 * (floats + on_cpu)),
        gpu_extra_bytes=int(4 * (on_gpu - on_cpu)),
        reference_extra_bytes=4 * on_reference,
        arithmetic_seconds=seconds,
        serial_steps=training.steps * task.length * layers,
    )


def _sequence_floats(curve: Curve, task: Task, network: Network, is_gpu: bool) -> float:
    """The most floats that a trial's sequences take at once."""
    batch, tested = curve.training.batch_size, task.tested
    evaluated = min(held_out_at_once(task, batch, is_gpu), curve.task.eval_size)

    def floats(posed: Task, count: int, is_training: bool) -> float:
        # A CPU's kernels pad a batch to whole vectors, of up to 16 lanes.
        count += -count % 16 * (curve.architecture.uses_kernels and not is_gpu)
        peaks = network.peaks(posed.length, posed.scored, is_gpu)
        inside = peaks.training if is_training else peaks.evaluation
        ends = floats_at_ends(posed, network, count, is_training)
        return _WASTE[is_gpu] * (count * posed.length * inside + ends)

    both = floats(task, batch, True), floats(tested, evaluated, False)
    return sum(both) if is_gpu else max(both)


def floats_at_ends(task: Task, network: Network, count: int, is_training: bool = True) -> float:
    """The floats that a trial's inputs and outputs take, for this many sequences."""
    # Inputs are copied for each trial, and the loss makes a few copies of the outputs.
    width = 3 * (network.first.lookup_width + 1) if network.first.takes_ids else task.input_size
    inputs = 1.5 * count * task.length * width
    if (answers := _chunked_answers(task, network)) is None:
        copies = 3 + is_training + network.has_logits
        return inputs + copies * count * task.scored * task.output_size
    # A last, shorter chunk is made while the one before is held. The gradient is summed beside it.
    rows = min(count * answers, 2 * rows_at_once(task.output_size))
    return inputs + (rows + 2 * is_training * network.options.hidden) * task.output_size


def _chunked_answers(task: Task, network: Network) -> int | None:
    """For how many steps of a sequence the loss computes `Logits`, or None if it takes none."""
    if isinstance(task.objective, CrossEntropy) and network.has_logits:
        return task.objective.answers or task.scored
    return None


def _sequence_seconds(task: Task, network: Network, activations: int) -> float:
    """The time of one sequence's forward and backward pass."""
    multiplications = network.multiplications(task.length, task.scored)
    outputs = _SECONDS_PER_OUTPUT * task.output_size * task.scored
    if (answers := _chunked_answers(task, network)) is not None:
        multiplications -= (task.scored - answers) * task.output_size * network.options.hidden
        outputs = _SECONDS_PER_CHUNKED_OUTPUT * task.output_size * answers
    inside = _SECONDS_PER_ACTIVATION * activations * task.length
    return _SECONDS_PER_MULTIPLICATION * multiplications + inside + outputs


def free_bytes(device: str) -> int:
    """The memory that a pack could use now, counting what torch holds for reuse."""
    if torch.device(device).type != "cuda":
        import psutil  # a machine that only trains on its GPU need not have it

        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()


def pack_budget(device: str, gpu_share: float) -> int:
    """The memory to plan a pack for. Half a GPU leaves room for the allocator's waste."""
    if device != "cuda":
        return CPU_PACK_BYTES
    return int(min(torch.cuda.mem_get_info()[1] * gpu_share, free_bytes(device)) / 2)
