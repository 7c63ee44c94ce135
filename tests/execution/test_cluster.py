"""Sweeps on a head and worker nodes that share no files. The tests run in order, on one cluster."""

import copy
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

import explorer
from tests.support.cluster import CAN_ISOLATE, READS_CLUSTER_YAML, Cluster, free_port
from tests.support.commands import (
    append_to_package,
    finish,
    forbidding,
    run,
    training_among,
    wait_for,
)
from tests.support.sweeps import sweep_locally

ROOT = Path(__file__).parents[2]
LAUNCHER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
SPACE = {
    "name": "spread",
    "task": {"name": "text", "path": "private.txt", "eval_size": 16},
    "memory": list(range(4, 20)),
    "lr": [1e-3, 1e-2, 1e-1],
    "architecture": {"name": "gru", "hidden": 8},
    "optimizer": "sgd",
    "seeds": 2,
    "training": {"steps": 200, "batch_size": 4},
}
PENDING = """
import ray, time
ray.init(logging_level="ERROR", log_to_driver=False)
def pending():
    groups = ray.util.placement_group_table().values()
    return [group["bundles"][0] for group in groups if group["state"] == "PENDING"]
deadline = time.monotonic() + 60
while len(pending()) < 16 and time.monotonic() < deadline:
    time.sleep(0.2)
print(pending())
"""


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    try:
        cluster.start_head()
        (cluster.folder / "private.txt").write_text("the head alone has this file. " * 200)
        (cluster.folder / "space.yaml").write_text(yaml.safe_dump(SPACE))
        yield cluster
    finally:
        cluster.close()


def trials(store):
    return explorer.query(store, "SELECT * FROM trials ORDER BY trial_id")


@pytest.mark.skipif(not READS_CLUSTER_YAML, reason="cluster.yaml needs the launcher of Ray 2.61")
def test_cluster_yaml_passes_rays_schema_and_opens_nothing():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(copy.deepcopy(LAUNCHER))
    validate_config(config)
    head, *gpus = config["available_node_types"].values()
    assert (head["resources"], [gpu["min_workers"] for gpu in gpus]) == ({"CPU": 0}, [0, 0])
    assert config["auth_mode"] == "token" and "security_group" not in config["provider"]
    commands = str([value for key, value in config.items() if key.endswith("commands")])
    assert "0.0.0.0" not in commands and "ray-wheels" not in commands


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "advice"),
    [
        (f"127.0.0.1:{free_port()}", "No Ray cluster answers"),
        ("ray://head:10001", "Ray Client"),
        ("head", "is not HOST:PORT"),
    ],
    ids=["closed", "client", "no port"],
)
def test_a_bad_address_is_refused_before_ray_is_imported(tmp_path, address, advice):
    environment = forbidding(tmp_path, "ray", "torch")
    result = run(tmp_path, "sweep", "quickstart", RAY_ADDRESS=address, **environment)
    assert result.returncode == 2 and advice in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "environment",
    [{"RAY_AUTH_TOKEN": ""}, {"RAY_AUTH_TOKEN": "0" * 64}, {"RAY_AUTH_MODE": "disabled"}],
    ids=["none", "another", "turned off"],
)
def test_a_missing_token_is_explained(cluster, environment):
    started = time.monotonic()
    result = finish(cluster.sweep("space.yaml", **environment))
    assert time.monotonic() - started < 60  # Ray itself may retry for minutes
    assert result.returncode == 2, result.stderr
    assert "needs a token" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_request_that_no_node_type_meets_is_refused(cluster):
    config = copy.deepcopy(LAUNCHER)
    for node in config["available_node_types"].values():
        node["resources"].pop("GPU", None)
    cluster.launcher_config.write_text(yaml.safe_dump(config))
    result = finish(cluster.sweep("space.yaml", "--device", "cuda"))
    assert result.returncode == 2 and "can launch none" in result.stderr
    assert not (cluster.folder / "runs").exists()


@pytest.mark.slow
def test_gpu_workers_are_asked_for_awaited_and_placed_by_their_share(cluster):
    cluster.launcher_config.write_text(yaml.safe_dump(LAUNCHER))
    longer = "--set", "training.steps=600", "--set", "seeds=1"
    process = cluster.sweep("space.yaml", "--gpus-per-worker", 0.5, "--store", "shares", *longer)
    assert "waits for one" in process.stderr.readline()
    assert yaml.safe_load(cluster.python(PENDING)) == [{"CPU": 1.0, "GPU": 0.5}] * 16

    first, second = cluster.add("first", cpus=3, gpus=1), cluster.add("second", cpus=1, gpus=1)
    seen = {node: set() for node in (cluster.head, first, second)}
    while process.poll() is None:
        for node, workers in seen.items():
            workers.update(training_among(node.processes()))
        time.sleep(0.2)
    result = finish(process)
    assert result.returncode == 0, result.stderr
    # Half a GPU each: the first node's third core stays free, and so does the head's.
    assert [len(workers) for workers in seen.values()] == [0, 2, 1]
    rows = trials(cluster.folder / "shares")
    assert rows.height == 48
    if CAN_ISOLATE:
        assert "first" in rows["node"] and "head" not in rows["node"]


@pytest.mark.slow
def test_killing_a_worker_the_driver_and_a_node_loses_nothing(cluster, tmp_path):
    moments, store = random.Random(5), cluster.folder / "runs/spread"
    head, first, second = cluster.nodes

    def after_more_packs():
        wanted = len(list(store.glob("trials/*.parquet"))) + moments.randint(1, 2)
        wait_for(lambda: len(list(store.glob("trials/*.parquet"))) >= wanted)
        time.sleep(moments.uniform(0, 0.2))

    process = cluster.sweep("space.yaml", "--address", cluster.address, RAY_ADDRESS="local")
    after_more_packs()
    wait_for(lambda: training_among(first.processes()))[0].kill()
    after_more_packs()
    process.kill()
    finish(process)
    assert 0 < explorer.status(store)["missing"].item() < 96

    process = cluster.sweep("space.yaml")
    wait_for(lambda: not training_among(second.processes()))
    wait_for(lambda: training_among(second.processes()))
    time.sleep(moments.uniform(0.1, 0.3))
    second.kill()
    result = finish(process)
    assert result.returncode == 0, result.stderr

    assert pl.read_parquet(store / "trials").height == 96  # so none was trained twice
    sweep_locally(cluster.folder / "space.yaml", tmp_path)
    disturbed, calm = trials(store), trials(tmp_path)
    assert disturbed["trial_id", "status"].equals(calm["trial_id", "status"])
    np.testing.assert_allclose(disturbed["loss"], calm["loss"], rtol=1e-5)
    assert not training_among(head.processes())


@pytest.mark.slow
def test_a_users_module_reaches_a_worker_that_cannot_see_it(cluster):
    shutil.copy(ROOT / "tests/support/own_code.py", cluster.folder / "cells.py")
    (cluster.folder / "model.py").write_text("from cells import PlainGru as Cell")
    changes = "architecture=model.py:Cell", "memory=4", "training.steps=20"
    result = finish(
        cluster.sweep("space.yaml", "--store=own", *(f"--set={change}" for change in changes))
    )
    assert result.returncode == 0, result.stderr
    rows = trials(cluster.folder / "own")
    assert rows.select("architecture", "status").rows() == [("Cell", "completed")] * 6
    assert not CAN_ISOLATE or set(rows["node"]) == {"first"}


@pytest.mark.slow
def test_a_worker_with_another_version_is_an_error(cluster, tmp_path):
    for node in cluster.nodes[1:]:
        node.kill()
    shutil.copytree(ROOT / "explorer", tmp_path / "explorer")
    append_to_package(tmp_path, '__version__ = "0.0.1"')
    cluster.add("old", cpus=1, gpus=1, PYTHONPATH=os.fspath(tmp_path))
    result = finish(cluster.sweep("space.yaml", "--store", "mixed"))
    assert result.returncode == 1
    assert "has Explorer 0.0.1" in result.stderr and "same version" in result.stderr
