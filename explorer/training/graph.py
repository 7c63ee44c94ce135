"""A training step replayed as a CUDA graph: one launch in place of a hundred small ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from explorer.errors import DeviceLost
from explorer.training.device import first_line, is_out_of_memory
from explorer.training.feed import Batch

Step = Callable[[Batch], Tensor]


class ReplayedStep:
    """Runs `step` once as it is, then records it, and from then on replays the recording.

    A recording holds the addresses of the pack's tensors, so dropping trials needs a new one.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._inputs: Batch = {}
        self._replay: Callable[[], Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        if not self._inputs:
            self._inputs = {name: values.clone() for name, values in batch.items()}
            return warm_up(lambda: self._step(self._inputs))
        for name, values in batch.items():
            self._inputs[name].copy_(values)
        if self._replay is None:
            try:
                self._replay = capture(lambda: self._step(self._inputs))
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                # Torch's stream, allocator and generator are left as if they were still recording.
                raise DeviceLost(f"its graph was not recorded: {first_line(error)}") from error
        return self._replay().clone()


def warm_up(work: Callable[[], Tensor]) -> Tensor:
    """Run once on a side stream, because compiling and setting up libraries cannot be recorded."""
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        result = work()
    torch.cuda.synchronize()
    return result


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record the work without doing it. Each replay overwrites the same result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
