"""Ray Tune, told to keep as many workers alive as the dispatcher can feed, and to keep quiet."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.search import Searcher

from explorer.sweeps.dispatch import Dispatcher
from explorer.sweeps.planner import Capacity
from explorer.sweeps.resources import Resources
from explorer.sweeps.worker import Job, Report, Worker
from explorer.training.cost import CPU_PACK_BYTES

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune's own handler would turn Ctrl-C into a normal return.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # With a custom searcher the default is 1, and workers would start one after another.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    # The store is the only state, so Tune's own is not worth saving.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
}


def run_on_tune(dispatcher: Dispatcher, resources: Resources, files: Mapping[str, bytes]) -> None:
    """Run all the dispatcher's packs on the Ray that this process is connected to."""
    device = resources.choose_device(ray.cluster_resources().get("GPU", 0))
    job = Job(device, resources.kernels, resources.gpus_per_worker, files)
    needs = {"cpu": 1, "gpu": resources.gpus_per_worker if device == "cuda" else 0}
    pool = _Pool(dispatcher, resources, device)
    with quiet_tune(), tempfile.TemporaryDirectory(prefix="explorer-tune-") as scratch:
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(Worker, job=job), needs),
            tune_config=tune.TuneConfig(search_alg=_Recruiter(pool), num_samples=-1),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[pool],
                stop=_WhenFinished(dispatcher),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            # Tune keeps only the text of an error that a callback raised.
            raise pool.error or error from None
        finally:
            pool.close()


class _Unsaved:
    """Tune pickles its configuration so that a run can be restored. Ours never is."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Pool(_Unsaved, tune.Callback):
    """Passes the workers' news to the dispatcher, and its packs to the workers."""

    def __init__(self, dispatcher: Dispatcher, resources: Resources, device: str) -> None:
        self.dispatcher, self._resources = dispatcher, resources
        self.error: Exception | None = None
        # Started or waiting for resources, by Tune's trial id; with its actor once it has reported.
        self.workers: dict[str, Any] = {}
        self._capacity = Capacity(1, device, CPU_PACK_BYTES)
        self._counted_at = self._wanted = 0.0

    def wants_worker(self) -> bool:
        if time.monotonic() - self._counted_at > 1 or not self.workers:
            offers = (node["Resources"] for node in ray.nodes() if node["Alive"])
            device = self._capacity.device
            slots = sum(
                self._resources.slots(device, o.get("CPU", 0), o.get("GPU", 0)) for o in offers
            )
            self._capacity = replace(self._capacity, workers=self._resources.limited(slots))
            self._wanted, self._counted_at = (
                self.dispatcher.demand(self._capacity),
                time.monotonic(),
            )
        return len(self.workers) < self._wanted

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        report: Report = result.pop("report")  # or Tune would keep the rows in its own state
        self.workers[trial.trial_id] = report.actor
        self._capacity = replace(self._capacity, pack_bytes=report.pack_bytes)
        with self._keeping_errors():
            self.dispatcher.receive(trial.trial_id, report.rows, report.notes)
            if not result["done"] and (
                pack := self.dispatcher.assign(trial.trial_id, self._capacity)
            ):
                # Calls to an actor run in order, so this arrives before Tune's next step.
                report.actor.assign.remote(pack)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.workers.pop(trial.trial_id, None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.workers.pop(trial.trial_id, None)
        with self._keeping_errors():
            self.dispatcher.lose(trial.trial_id, str(trial.get_error() or "no cause is known"))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        with self._keeping_errors():
            self.dispatcher.save()

    def close(self) -> None:
        """However the sweep ended, stop its workers and keep what they had delivered."""
        for actor in filter(None, self.workers.values()):
            ray.kill(actor)
        if self.error is None:
            self.dispatcher.save()

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = error
            raise


class _Recruiter(_Unsaved, Searcher):
    """Suggests a new worker whenever the pool is short of one."""

    def __init__(self, pool: _Pool) -> None:
        super().__init__()
        self._pool = pool

    def suggest(self, trial_id: str) -> Any:
        if self._pool.dispatcher.finished:
            return Searcher.FINISHED
        if not self._pool.wants_worker():
            return None
        self._pool.workers[trial_id] = None
        return {}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _WhenFinished(_Unsaved, tune.Stopper):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._dispatcher.finished


@contextmanager
def quiet_tune() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with patch.dict(os.environ, _TUNE_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logger.setLevel(level)
