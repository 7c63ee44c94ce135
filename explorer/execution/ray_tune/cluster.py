"""How many workers a cluster has room for: now, and once its autoscaler has added nodes."""

import logging
from collections.abc import Callable, Mapping

import ray

from explorer.errors import InputError
from explorer.execution.ray_tune.autoscaler import LaunchWatch
from explorer.execution.ray_tune.internals import autoscaler_config
from explorer.execution.resources import Resources

# One node's resources, such as {"CPU": 8, "GPU": 1}.
Offer = Mapping[str, float]

# If the autoscaler's limits are unknown, ask for twice the workers that fit now, plus this many.
_SPARE_WORKERS = 8
_log = logging.getLogger("explorer")


class Cluster:
    """Chooses the device, and refuses a sweep that no running or launchable node could train."""

    def __init__(self, resources: Resources, can_grow: bool) -> None:
        self.resources, self._launches = resources, LaunchWatch() if can_grow else None
        # The node types that can be launched, with their counts, or None if they are unknown.
        self._launchable = launchable_nodes() if can_grow else []
        if resources.device != "auto":
            self.device = resources.device
        elif can_grow:
            self.device = self._best_device()
        else:
            self.device = resources.choose_device(
                sum(offer.get("GPU", 0) for offer in _live_offers())
            )
        needs = resources.needs(self.device)
        if self._launchable is not None and not self.room()[0]:
            raise InputError(
                f"A worker needs {needs}, and this cluster has no such node and can launch none. "
                "Add a node type that has them, or ask for less, or choose another --device."
            )
        if not self._live_slots(self.device):
            _say_waiting(needs)

    def room(self) -> tuple[int, int]:
        """Return how many workers to size packs for, and how many to ask Ray for."""
        live, limit = self._live_slots(self.device), self.resources.workers
        if self._launchable is None:
            planned, asked = max(live, 1), limit or 2 * live + _SPARE_WORKERS
        else:
            slots = (
                self.resources.slots(self.device, offer) * count
                for offer, count in self._launchable
            )
            planned = asked = max(live, sum(slots))
        return min(planned, limit or planned), min(asked, limit or asked)

    def explain_wait(self) -> None:
        """Call this often while a worker has no node, to log why the autoscaler adds none."""
        if self._launches:
            self._launches.look()

    def _best_device(self) -> str:
        """Return "cuda" if the cluster has GPUs or can launch them."""
        if self._launchable is None and not self._live_slots("cpu"):
            _wait_for_first_node(self.resources.gpus_per_worker, self.explain_wait)
            if not self._live_slots("cuda"):
                _log.warning(
                    "The first node that came has no GPU, so the sweep trains on CPUs. If this "
                    "cluster can launch GPUs, press Ctrl-C and run it again with --device cuda."
                )
        offers = [*_live_offers(), *(offer for offer, _ in self._launchable or ())]
        return "cuda" if any(offer.get("GPU") and offer.get("CPU") for offer in offers) else "cpu"

    def _live_slots(self, device: str) -> int:
        return sum(self.resources.slots(device, offer) for offer in _live_offers())


def launchable_nodes() -> list[tuple[Offer, int]] | None:
    """Return each node type's resources and greatest count, or None if they are not known."""
    config = autoscaler_config()
    types = config.get("available_node_types", {})
    if not types or not all(node.get("resources") for node in types.values()):
        return None  # the launcher does not always know what its machines have
    most, head = config.get("max_workers", 0), config["head_node_type"]
    counts = {name: node.get("max_workers", most) for name, node in types.items()} | {head: 1}
    return [(types[name]["resources"], count) for name, count in counts.items() if count]


def _live_offers() -> list[Offer]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _say_waiting(needs: str) -> None:
    _log.warning(
        f"No node has {needs} for a worker yet, so the sweep waits for one. An autoscaler takes "
        "a few minutes; without one, add a node with `ray start`, or press Ctrl-C."
    )


def _wait_for_first_node(gpu_share: float, meanwhile: Callable[[], None]) -> None:
    """Request one worker with a GPU and one without, and wait until either is granted.

    An autoscaler launches only what is asked for, and which of the two it can meet is not known.
    """
    _say_waiting("a CPU core")
    needs: list[dict[str, float]] = [{"CPU": 1, "GPU": gpu_share}, {"CPU": 1}]
    requests = [ray.util.placement_group([need]) for need in needs]
    try:
        granted = [request.ready() for request in requests]
        while not ray.wait(granted, timeout=1)[0]:
            meanwhile()
    finally:
        for request in requests:
            ray.util.remove_placement_group(request)
