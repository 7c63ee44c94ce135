"""How many workers a cluster has room for: now, and once its autoscaler has added nodes."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
import yaml

from explorer.errors import InputError
from explorer.sweeps.resources import Resources

Offer = Mapping[str, float]

# Where an autoscaler's limits are not known, so many workers are asked for beyond twice the room.
_SPARE_WORKERS = 8
_log = logging.getLogger("explorer")


class Cluster:
    """Settles the device, and refuses a request that no node, present or possible, can meet."""

    def __init__(self, resources: Resources, can_grow: bool) -> None:
        self._resources = resources
        # The nodes that can still come, by type and count; None if anything might.
        self._launchable = _launchable_nodes() if can_grow else []
        if self._launchable is None and resources.device == "auto" and not self._live_slots("cpu"):
            _wait_for_first_node()
        offers = [*_live_offers(), *(offer for offer, _ in self._launchable or ())]
        has_cards = any(resources.slots("cuda", offer) for offer in offers)
        self.device = "cuda" if resources.device == "cuda" else resources.choose_device(has_cards)
        needs = "a CPU core" + " and a GPU" * (self.device == "cuda")
        if self._launchable is not None and not self.room()[0]:
            raise InputError(
                f"A worker needs {needs}, and this cluster has no such node and can launch none. "
                "Add a node type that has them, or choose another --device."
            )
        if not self._live_slots(self.device):
            _say_waiting(needs)

    def room(self) -> tuple[int, int]:
        """Return how many workers to cut packs for, and how many to ask Ray for."""
        live, limit = self._live_slots(self.device), self._resources.workers
        if self._launchable is None:
            planned, asked = max(live, 1), limit or 2 * live + _SPARE_WORKERS
        else:
            slots = (self._resources.slots(self.device, o) * n for o, n in self._launchable)
            planned = asked = max(live, sum(slots))
        return min(planned, limit or planned), min(asked, limit or asked)

    def _live_slots(self, device: str) -> int:
        return sum(self._resources.slots(device, offer) for offer in _live_offers())


def _live_offers() -> list[Offer]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _say_waiting(needs: str) -> None:
    _log.warning(
        f"No node has {needs} for a worker yet, so the sweep waits for one. An autoscaler takes "
        "a few minutes; without one, add a node with `ray start`, or press Ctrl-C."
    )


def _wait_for_first_node() -> None:
    """Whether the cluster has GPUs shows only once it has a node that can train."""
    _say_waiting("a CPU core")
    request = ray.util.placement_group([{"CPU": 1}])
    try:
        ray.get(request.ready())
    finally:
        ray.util.remove_placement_group(request)


def _launchable_nodes() -> list[tuple[Offer, int]] | None:
    """Read the node types from the file that Ray's launcher leaves on a head that it started."""

    def read() -> str | None:  # nested, so that it is sent whole and needs no Explorer there
        file = Path("~/ray_bootstrap_config.yaml").expanduser()
        return file.read_text("utf-8") if file.exists() else None

    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(read)
    config: dict[str, Any] = yaml.safe_load(ray.get(on_head.remote()) or "{}")
    types = config.get("available_node_types", {})
    if not types or not all(node.get("resources") for node in types.values()):
        return None  # the launcher does not always know what its machines have
    most = config.get("max_workers", 0)
    return [
        (
            node["resources"],
            1 if name == config["head_node_type"] else node.get("max_workers", most),
        )
        for name, node in types.items()
    ]
