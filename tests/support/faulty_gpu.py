"""The CPU standing in for a GPU that breaks as CUDA does: for the rest of the process's life."""

import torch

from explorer.kernels import cpu
from explorer.training import device, graph, loop, selfcheck

ILLEGAL = "CUDA error: an illegal memory access was encountered\nMore advice."
# Where it breaks, and the kernels that the sweep's trials must end up with.
FAULTS = {
    "kernel in the check": "reference",
    "kernel in training": "reference",
    "wrong numbers": "reference",
    "capture": "cpu",
    "replay": "cpu",
}


def install(fault, patch=setattr):
    """With pytest's `monkeypatch.setattr` as `patch`, it is undone after the test."""
    state, dense, step = {"calls": 0, "is_dead": False}, cpu.dense, loop.Pack.step

    def require_alive(*_):
        if state["is_dead"]:
            raise RuntimeError(ILLEGAL)

    def die():
        state["is_dead"] = True
        require_alive()

    def faulty_dense(*operands):
        state["calls"] += 1
        # The check takes fewer calls than this.
        if fault.startswith("kernel") and state["calls"] > 16 * fault.endswith("training"):
            die()
        return dense(*operands) * (1.01 if fault == "wrong numbers" else 1)

    def capture(work):
        if fault == "capture":  # the device still answers, but torch is left recording
            state["is_recording"] = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        return die if fault == "replay" else work

    def checked_step(pack, batch):
        require_alive()
        assert "is_recording" not in state, "the process went on after a broken capture"
        return step(pack, batch)

    patch(selfcheck, "_checked", {})
    patch(cpu, "dense", faulty_dense)
    patch(loop.Pack, "step", checked_step)
    patch(loop, "REPLAYING_DEVICE", "cpu")
    patch(device, "_wait_for", require_alive)
    patch(graph, "capture", capture)
    patch(graph, "warm_up", lambda work: work())
    torch.set_num_threads(1)
