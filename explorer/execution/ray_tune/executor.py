"""The default executor. Ray takes seconds to import, so every quick check comes before that."""

import importlib
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from explorer.errors import ExplorerError
from explorer.execution.ray_tune.address import check_reachable, chosen_address
from explorer.execution.resources import Resources, local_gpus

if TYPE_CHECKING:
    from explorer.execution.dispatch import Dispatcher


class RayExecutor(ExitStack):
    """Uses the Ray that this process has joined, or else the given cluster, or else starts one."""

    def __init__(self, resources: Resources, address: str | None) -> None:
        super().__init__()
        self._resources, self._address = resources, chosen_address(address)
        self._is_joined = getattr(sys.modules.get("ray"), "is_initialized", lambda: False)()
        self._starts_ray = self._address is None and not self._is_joined

    def check(self) -> bool:
        if self._starts_ray and self._resources.device == "cuda":
            self._resources.choose_device(local_gpus())
        if self._address not in (None, "auto") and not self._is_joined:
            check_reachable(str(self._address))
        return self._starts_ray

    def __enter__(self) -> Self:
        try:
            importlib.import_module("explorer.execution.ray_tune.internals")
        except ImportError as error:
            raise ExplorerError(
                f"Ray cannot be used here: {error}. `explorer doctor` gives the fix. To train "
                "in this process without Ray, use --executor local."
            ) from None
        from explorer.execution.ray_tune.cluster import Cluster
        from explorer.execution.ray_tune.connection import connected

        with ExitStack() as stack:
            self._scratch = stack.enter_context(connected(self._address))
            self._cluster = Cluster(self._resources, can_grow=not self._starts_ray)
            self.push(stack.pop_all())
        return self

    def run(self, dispatcher: "Dispatcher", files: Mapping[str, bytes]) -> None:
        from explorer.execution.ray_tune.pool import run_on_tune
        from explorer.execution.ray_tune.worker import Job

        job = Job(self._cluster.device, self._resources, files)
        run_on_tune(dispatcher, self._cluster, job, self._scratch)
