"""The executor that trains in this process, for tests, debuggers and machines with no Ray."""

import signal
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from explorer.custom.code.tracebacks import user_line
from explorer.errors import DeviceLost, ExplorerError, InputError, PathFailed
from explorer.execution.executor import Dispatching, handling
from explorer.execution.resources import Resources
from explorer.machine import local_gpus
from explorer.space import Trial

if TYPE_CHECKING:
    from explorer.execution.dispatch import Dispatcher


class LocalExecutor:
    """Trains one pack at a time, on one core or one GPU, exactly as a Ray worker would."""

    # Set by the command line, whose process has no other use and so may be changed for good.
    owns_process = False

    def __init__(self, resources: Resources, address: str | None) -> None:
        needs_ray = {
            "--address": address not in (None, "local"),
            "--workers": (resources.workers or 1) > 1,
            # A script runs in a process of its own, which can be ended.
            "--pack-timeout": resources.pack_timeout is not None and not resources.for_scripts,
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
        from explorer.execution.scripts.worker import end_scripts
        from explorer.planning.planner import Capacity
        from explorer.training.cost import pack_budget
        from explorer.training.process import dedicate_process, one_thread

        if self.owns_process:
            dedicate_process()
        budget = pack_budget(device, min(resources.gpus_per_worker, 1))
        capacity = Capacity(1, device, budget, resources.kernels)
        try:
            with (
                handling(signal.default_int_handler, signal.SIGTERM),
                work as dispatcher,
                one_thread(),
                _Trainer(files, device) as trainer,
            ):
                while pack := dispatcher.assign("local", capacity):
                    trainer.train(pack, dispatcher)
        except SystemExit as error:
            raise ExplorerError(f"A trial called sys.exit{user_line(error)}. Remove it.") from None
        finally:
            end_scripts()


class _Trainer(ExitStack):
    """Trains in this process until that can no longer use its GPU, and from then on in a child."""

    def __init__(self, files: Mapping[str, bytes], device: str) -> None:
        super().__init__()
        self._files, self._device = files, device
        self._child: Any = None

    def train(self, pack: Sequence[Trial], dispatcher: "Dispatcher") -> None:
        from explorer.execution.rows import train_to_rows

        path, allowed = dispatcher.path_of("local"), dispatcher.allowance_of("local")
        job = pack, self._files, self._device, path, allowed
        try:
            if self._child:
                rows, notes = self._child.submit(train_to_rows, *job).result()
            else:
                rows, notes = train_to_rows(*job)
        except PathFailed as fault:
            dispatcher.fail_path("local", fault)
            if isinstance(fault, DeviceLost):
                self._replace_child()
        except BrokenExecutor:
            dispatcher.lose("local", "Its process died.")
            self._replace_child()
        else:
            dispatcher.receive("local", rows, notes)

    def _replace_child(self) -> None:
        # Unlike the standard library's pool, loky's does not run the user's script again.
        from loky import ProcessPoolExecutor

        from explorer.training.process import dedicate_process

        self.close()
        # With a timeout, the child ends even if this process is killed.
        self._child = ProcessPoolExecutor(1, timeout=60, initializer=dedicate_process)
        self.callback(self._child.shutdown, kill_workers=True)
