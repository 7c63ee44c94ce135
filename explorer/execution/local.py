"""The executor that trains in this process, for tests, debuggers and machines with no Ray."""

import signal
from collections.abc import Callable, Mapping

from explorer.custom.tracebacks import user_line
from explorer.errors import DeviceLost, ExplorerError, InputError
from explorer.execution.executor import Dispatching, handling
from explorer.execution.resources import Resources, local_gpus


class LocalExecutor:
    """Trains one pack at a time, on one core or one GPU, exactly as a Ray worker would."""

    # Set by the command line, whose process has no other use and so may be changed for good.
    owns_process = False

    def __init__(self, resources: Resources, address: str | None) -> None:
        needs_ray = {
            "--address": address not in (None, "local"),
            "--workers": (resources.workers or 1) > 1,
            "--pack-timeout": resources.pack_timeout is not None,
        }
        if flags := [flag for flag, is_given in needs_ray.items() if is_given]:
            raise InputError(f"{flags[0]} needs Ray. Remove it, or remove --executor local.")
        self._resources = resources

    def run(
        self, accept: Callable[[], None], work: Dispatching, files: Mapping[str, bytes]
    ) -> None:
        resources = self._resources
        device = resources.choose_device(local_gpus())
        accept()
        from explorer.execution.function_process import end_function_process
        from explorer.execution.rows import train_to_rows
        from explorer.planning.planner import Capacity
        from explorer.training.cost import pack_budget
        from explorer.training.process import dedicate_process, one_thread

        if self.owns_process:
            dedicate_process()
        budget = pack_budget(device, resources.gpus_per_worker)
        capacity = Capacity(1, device, budget, resources.kernels)
        try:
            with (
                handling(signal.default_int_handler, signal.SIGTERM),
                work as dispatcher,
                one_thread(),
            ):
                while pack := dispatcher.assign("local", capacity):
                    rows, notes = train_to_rows(pack, files, device, resources.kernels)
                    dispatcher.receive("local", rows, notes)
        except SystemExit as error:
            raise ExplorerError(f"A trial called sys.exit{user_line(error)}. Remove it.") from None
        except DeviceLost as error:
            raise ExplorerError(
                f"This process can no longer use the GPU: {error}\nFinished packs are in the "
                "store. Without --executor local, a new worker would take over."
            ) from None
        finally:
            end_function_process()
