"""The memory that a pack would allocate on a GPU, counted on the meta device, which holds none."""

import weakref
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from explorer.kernels import Kernels
from explorer.kernels.compiler.cell import TracedCell
from explorer.training.pack import Pack


class Allocations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes, self.peak = {}, 0

    @property
    def held(self):
        return sum(self.sizes.values())

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **kwargs or {})
        for tensor in tree_leaves(results):
            if isinstance(tensor, torch.Tensor) and tensor.is_meta:
                storage = tensor.untyped_storage()
                if id(storage) not in self.sizes:
                    self.sizes[id(storage)] = storage.nbytes()
                    weakref.finalize(storage, self.sizes.pop, id(storage))
        self.peak = max(self.peak, self.held)
        return results

    def added_by(self, work):
        before = self.peak = self.held
        work()
        return self.peak - before


@contextmanager
def no_launches():
    """Triton launches nothing, so generated loops go without their check of its results."""
    with patch("triton.JITFunction.run", lambda *_, **__: None), patch.object(TracedCell, "_check"):
        yield


def gpu_bytes(trials, files=None):
    """What a pack holds throughout, and what a step and an evaluation each add at their peak."""
    kernels = Kernels(torch.device("cuda"))
    with no_launches(), Allocations() as allocations:
        pack = Pack(trials, files or {}, kernels, torch.device("meta"))
        blocks = pack.feed.block(0), pack.feed.block(1)
        list(pack.feed.held_out())
        step = allocations.added_by(lambda: pack.step(blocks[0][0]))
        return allocations.held, step, allocations.added_by(pack.evaluate)
