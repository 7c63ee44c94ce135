"""The executor that trains in this process, for tests, debuggers and machines with no Ray."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from explorer.errors import DeviceLost, ExplorerError, InputError
from explorer.execution.resources import Resources, local_gpus

if TYPE_CHECKING:
    from explorer.execution.dispatch import Dispatcher


class LocalExecutor:
    """One pack at a time, on one core or one GPU, exactly as a Ray worker would train it."""

    def __init__(self, resources: Resources, address: str | None) -> None:
        needs_ray = {
            "--address": address not in (None, "local"),
            "--workers": (resources.workers or 1) > 1,
            "--pack-timeout": resources.pack_timeout is not None,
        }
        for flag in filter(needs_ray.get, needs_ray):
            raise InputError(f"{flag} needs Ray. Remove it, or remove --executor local.")
        self._resources = resources

    def check(self) -> bool:
        self._device = self._resources.choose_device(local_gpus())
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def run(self, dispatcher: "Dispatcher", files: Mapping[str, bytes]) -> None:
        from explorer.execution.rows import train_to_rows
        from explorer.planning.planner import Capacity
        from explorer.training.cost import pack_budget
        from explorer.training.process import one_thread

        device, resources = self._device, self._resources
        capacity = Capacity(1, device, pack_budget(device, resources.gpus_per_worker))
        try:
            with one_thread():
                while pack := dispatcher.assign("local", capacity):
                    dispatcher.receive(
                        "local", *train_to_rows(pack, files, device, resources.kernels)
                    )
        except DeviceLost as error:
            raise ExplorerError(
                f"This process can no longer use the GPU: {error}\nFinished packs are in the "
                "store. Without --executor local, a new worker would take over."
            ) from None
