"""The default executor. Ray takes seconds to import, so every quick check comes before that."""

import sys
from collections.abc import Callable, Mapping

from explorer.errors import ExplorerError
from explorer.execution.executor import Dispatching
from explorer.execution.ray_tune.address import check_reachable, chosen_address
from explorer.execution.resources import Resources
from explorer.machine import local_gpus


class RayExecutor:
    """Uses the Ray that this process has joined, or else the given cluster, or else starts one."""

    def __init__(self, resources: Resources, address: str | None) -> None:
        self._resources, self._address = resources, chosen_address(address)

    def run(
        self, accept: Callable[[], None], work: Dispatching, files: Mapping[str, bytes]
    ) -> None:
        is_joined = getattr(sys.modules.get("ray"), "is_initialized", lambda: False)()
        starts_ray = self._address is None and not is_joined
        if starts_ray:
            if self._resources.device == "cuda":
                self._resources.choose_device(local_gpus())  # refuses if there is no GPU
            accept()
        elif not is_joined:
            check_reachable(self._address)
        try:
            import explorer.execution.ray_tune.internals  # noqa: F401 (checks Ray's version)
        except ImportError as error:
            raise ExplorerError(
                f"Ray cannot be used here: {error}. `explorer doctor` gives the fix. To train "
                "in this process without Ray, use --executor local."
            ) from None
        from explorer.execution.ray_tune.cluster import Cluster
        from explorer.execution.ray_tune.connection import connected

        with connected(self._address) as scratch:
            cluster = Cluster(self._resources, can_grow=not starts_ray)
            # These import torch, which a cluster's refusal should not wait for.
            from explorer.execution.ray_tune.pool import run_on_tune
            from explorer.execution.ray_tune.worker import Job

            if not starts_ray:
                accept()
            with work as dispatcher:
                job = Job(cluster.device, self._resources, files)
                run_on_tune(dispatcher, cluster, job, scratch)
