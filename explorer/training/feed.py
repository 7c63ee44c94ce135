"""A pack's data: made on the host once for each seed, and moved a block of steps at a time."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from explorer.optim import lr_factors
from explorer.space import Curve
from explorer.tasks import build_task
from explorer.tasks.streams import stream
from explorer.tasks.task import Examples, Task

# The data of this many steps are drawn together. Changing it would change every seed's data.
BLOCK = 16
# Evaluation keeps no activations, so a CPU takes this many batches at once. A GPU takes one, since
# the step's graph holds on to its own memory meanwhile.
EVAL_BATCHES = 4
CACHE_BYTES = 256 << 20

Batch = dict[str, Tensor]


class _Cache:
    """Recently generated data. The next pack usually differs only in its model or its lrs."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Tensor, ...]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        if key not in self._entries:
            self._entries[key] = make()
            self._bytes += sum(tensor.nbytes for tensor in self._entries[key])
        self._entries.move_to_end(key)
        entry = self._entries[key]
        while self._bytes > CACHE_BYTES:
            self._bytes -= sum(tensor.nbytes for tensor in self._entries.popitem(last=False)[1])
        return entry


_cache = _Cache()


class Feed:
    """Batches shaped (seed, time, batch, ...), for a curve whose options hold no `auto`."""

    def __init__(
        self, curve: Curve, seeds: Sequence[int], files: Mapping[str, bytes], device: torch.device
    ) -> None:
        self._build_task = partial(build_task, curve.task, curve.memory, files=files)
        self.tasks = {seed: self._build_task(seed) for seed in seeds}
        self._curve, self._device, self.steps = curve, device, curve.training.steps
        self._factors = torch.from_numpy(lr_factors(curve.training)).float()
        # How to draw a block of each random input other than the data, such as a dropout mask.
        self._extras: dict[str, Callable[[np.random.Generator], np.ndarray]] = {}

    def add_mask(self, name: str, size: int, rate: float) -> None:
        """Give each step dropout's factors, (seed, batch, size), under this name."""
        shape = BLOCK, self._curve.training.batch_size, size
        self._extras[name] = lambda rng: (
            (rng.random(shape, np.float32) >= rate) / np.float32(1 - rate)
        )

    def add_noise(self, size: int) -> None:
        """Give each step standard normal `noise`, (seed, size)."""
        self._extras["noise"] = lambda rng: rng.standard_normal((BLOCK, size), np.float32)

    def block(self, index: int) -> list[Batch]:
        """The batches of steps index·BLOCK + 1 onwards, with each step's number and lr factor."""
        factors = self._factors[index * BLOCK : (index + 1) * BLOCK]
        if not len(factors):
            return []
        columns = self._for_each_seed(index, partial(self._draw_block, index)) | {
            "lr_factor": self._moved(factors),
            "step": self._moved(torch.arange(1, len(factors) + 1).double() + index * BLOCK),
        }
        for name, draw in self._extras.items():
            drawn = [draw(stream(seed, name, index)) for seed in self.tasks]
            columns[name] = self._moved(torch.from_numpy(np.stack(drawn, 1)))
        steps = zip(*(column[: len(factors)] for column in columns.values()), strict=True)
        return [dict(zip(columns, values, strict=True)) for values in steps]

    def held_out(self) -> Iterator[Batch]:
        """Yield the held-out set in pieces that fit in memory."""
        count, task = self._curve.task.eval_size, next(iter(self.tasks.values()))
        size = held_out_at_once(task, self._curve.training.batch_size, self._device.type != "cpu")
        for start in range(0, count, size):
            yield {
                name: data[0, :, :, start : start + size] for name, data in self._held_out.items()
            }

    def sample(self, purpose: str, count: int) -> Batch:
        """Draw an extra batch of training data, without changing the batches of any step."""
        drawn = self._for_each_seed(
            (purpose, count),
            lambda seed: _time_major(
                self._build_task(seed).sample(stream(seed, purpose), count), 1
            ),
        )
        return {name: data[0] for name, data in drawn.items()}

    @cached_property
    def _held_out(self) -> Batch:
        count = self._curve.task.eval_size
        return self._for_each_seed(
            "held out", lambda seed: _time_major(self.tasks[seed].held_out(seed, count), 1)
        )

    def _draw_block(self, index: int, seed: int) -> tuple[Tensor, ...]:
        rng, size = stream(seed, "batches", index), self._curve.training.batch_size
        return _time_major(self.tasks[seed].sample_batches(rng, BLOCK, size), BLOCK)

    def _for_each_seed(self, part: Hashable, make: Callable[[int], tuple[Tensor, ...]]) -> Batch:
        key = self._curve.task, self._curve.memory, self._curve.training.batch_size, part
        drawn = [
            _cache.get((*key, seed), partial(make, seed)) if task.is_repeatable else make(seed)
            for seed, task in self.tasks.items()
        ]
        inputs, targets = (
            self._moved(torch.stack(column, 1) if len(column) > 1 else column[0][:, None])
            for column in zip(*drawn, strict=True)
        )
        return {"inputs": inputs, "targets": targets}

    def _moved(self, tensor: Tensor) -> Tensor:
        if self._device.type == "cuda":
            tensor = tensor.pin_memory()  # or the copy would wait for the steps in flight
        return tensor.to(self._device, non_blocking=True)


def held_out_at_once(task: Task, batch_size: int, is_gpu: bool) -> int:
    """How many sequences are evaluated together. Longer ones go fewer at a time."""
    count = batch_size * (1 if is_gpu else EVAL_BATCHES)
    return max(1, count * task.length // task.tested.length)


def _time_major(examples: Examples, steps: int) -> tuple[Tensor, ...]:
    """(steps·batch, time, ...) arrays as (steps, time, batch, ...) float32 or int64 tensors."""
    return tuple(
        torch.from_numpy(
            array.reshape(steps, -1, *array.shape[1:])
            .swapaxes(1, 2)
            .astype(np.float32 if array.dtype.kind == "f" else np.int64, order="C")
        )
        for array in examples
    )
