"""Running Ray Tune as a pool of workers, with as many as the dispatcher has packs for."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from explorer.errors import ExplorerError
from explorer.execution.dispatch import Dispatcher
from explorer.execution.ray_tune.cluster import Cluster
from explorer.execution.ray_tune.internals import environment
from explorer.execution.ray_tune.worker import Job, Report, Worker
from explorer.planning.planner import Capacity
from explorer.store.rows import Rows
from explorer.training.cost import CPU_PACK_BYTES
from explorer.version import fingerprint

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
# All idle workers together ask the driver for a pack about this many times a second.
_POLLS_PER_SECOND = 40
_DELIVERY_SECONDS = 120


def run_on_tune(
    dispatcher: Dispatcher, cluster: Cluster, job: Job, scratch: Path, worker: type = Worker
) -> None:
    """Run all the dispatcher's packs on the Ray that this process is connected to."""
    gpus = job.resources.gpus_per_worker if job.device == "cuda" else 0
    needs = {"cpu": job.resources.cores_per_worker, "gpu": gpus}
    pool = _Pool(dispatcher, cluster)
    with quiet_tune():
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(worker, job=job), needs),
            tune_config=tune.TuneConfig(
                search_alg=_WorkerSearcher(pool),
                num_samples=-1,
                reuse_actors=False,  # a worker may end because its process cannot use its GPU
            ),
            run_config=tune.RunConfig(
                storage_path=str(scratch / "tune"),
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
    """Pickles as empty. Tune pickles its configuration to restore runs, which sweeps never do."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Pool(_Unsaved, tune.Callback):
    """Passes the workers' results to the dispatcher, and the dispatcher's packs to the workers."""

    def __init__(self, dispatcher: Dispatcher, cluster: Cluster) -> None:
        self.dispatcher, self._cluster = dispatcher, cluster
        self.error: Exception | None = None
        # Each running or pending worker's actor, by Tune's trial id. It is None until it reports.
        self.workers: dict[str, Any] = {}
        # Why the driver itself killed a worker.
        self._killed: dict[str, str] = {}
        self._capacity = Capacity(1, cluster.device, CPU_PACK_BYTES, cluster.resources.kernels)
        self._counted_at = self._wanted = 0.0

    def wants_worker(self) -> bool:
        """Workers that no node has room for stay pending, which is what an autoscaler sees."""
        if time.monotonic() - self._counted_at > 1 or not self.workers:
            planned, asked = self._cluster.room()
            self._capacity = replace(self._capacity, workers=planned)
            self._wanted = self.dispatcher.demand(self._capacity, asked)
            self._counted_at = time.monotonic()
        return len(self.workers) < self._wanted

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        with self._keeping_errors():
            if "refusal" in result:
                raise ExplorerError(result["refusal"])
            report: Report = result.pop("report")
            name = trial.trial_id
            actor = self.workers[name] = report.actor or self.workers[name]
            if report.fault is not None:
                self.dispatcher.fail_path(name, report.fault)
            self._capacity = replace(
                self._capacity, device=report.device, pack_bytes=report.pack_bytes
            )
            rows: list[Rows] = []
            notes: set[str] = set()
            if report.has_rows:
                try:
                    rows, notes = ray.get(actor.deliver.remote(), timeout=_DELIVERY_SECONDS)
                except ray.exceptions.RayError as error:
                    # Its next step fails, and the pack is then retried.
                    self._killed[name] = f"Its worker delivered no rows: {error}"
                    ray.kill(actor)
                    return
            self.dispatcher.receive(name, rows, notes)
            if not result["done"] and name not in self._killed:
                pack = self.dispatcher.assign(name, self._capacity)
                pause = len(self.workers) / _POLLS_PER_SECOND
                # Calls to an actor run in order, so this arrives before Tune's next step.
                path, allowed = self.dispatcher.path_of(name), self.dispatcher.allowance_of(name)
                actor.assign.remote(pack, path, allowed, pause)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.workers.pop(trial.trial_id, None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.workers.pop(trial.trial_id, None)
        cause = self._killed.pop(trial.trial_id, None) or _cause_of(trial)
        with self._keeping_errors():
            self.dispatcher.lose(trial.trial_id, cause)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        with self._keeping_errors():
            for name, cause in self.dispatcher.overdue().items():
                if name not in self._killed:
                    self._killed[name] = cause
                    ray.kill(self.workers[name])
            if not all(self.workers.values()):
                self._cluster.explain_wait()

    def close(self) -> None:
        for actor in filter(None, self.workers.values()):
            ray.kill(actor)

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = error
            raise


def _cause_of(trial: Any) -> str:
    """Read a worker's error. `trial.get_error` would look for a copy that does not exist yet."""
    if not trial.error_file:
        return "Its worker stopped, and Ray gave no cause."
    return Path(trial.error_file).read_text("utf-8", "replace")


class _WorkerSearcher(_Unsaved, Searcher):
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
        return {"explorer": fingerprint()}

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
        with environment(_TUNE_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logger.setLevel(level)
