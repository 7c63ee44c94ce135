"""Whole sweeps, on the local executor and on a Ray that the command starts and stops itself."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import yaml

import explorer
from explorer.execution.ray_tune.scratch import scratch_folder
from explorer.machine import local_cpus
from tests.support.building import train
from tests.support.commands import (
    append_to_package,
    descendants,
    finish,
    forbidding,
    is_running,
    python,
    run,
    scratch_of,
    start,
    training_among,
    wait_for,
)

SPACE = {
    "name": "small",
    "task": "teacher_student",
    "memory": [2, 8],
    "lr": [1e-4, 1e-2, 1e-1, 1e6],
    "architecture": [{"name": "complex_diagonal", "hidden": 8}, {"name": "gru", "hidden": 8}],
    "optimizer": "sgd",
    "seeds": 2,
    "training": {"steps": 105},
}
# Every Python process of the sweep notes, and refuses, any use of an address beyond loopback.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", os.uname().nodename):
        with open(os.environ["REQUESTS_FILE"], "a") as log:
            print(host, file=log)
        raise OSError("refused by the test")

sys.addaudithook(watch)
"""


def write_space(folder, **changes):
    (folder / "space.yaml").write_text(yaml.safe_dump(SPACE | changes))


def trials(folder):
    return explorer.query(folder / "runs/small", "SELECT * FROM trials ORDER BY trial_id")


def workers_of(process):
    return training_among(descendants(process))


@pytest.fixture(scope="module")
def swept_locally(tmp_path_factory):
    write_space(folder := tmp_path_factory.mktemp("sweep"))
    result = run(folder, "sweep", "space.yaml", "--device", "cpu", "--executor", "local")
    return SimpleNamespace(result=result, folder=folder)


@pytest.fixture(scope="module")
def swept_on_ray(tmp_path_factory):
    folder, home, spy = (tmp_path_factory.mktemp(name) for name in ("sweep", "home", "spy"))
    write_space(folder)
    (spy / "sitecustomize.py").write_text(WATCHER)
    environment = {"PYTHONPATH": str(spy), "REQUESTS_FILE": str(spy / "log"), "HOME": str(home)}
    process = start(folder, "sweep", "space.yaml", "--device", "cpu", **environment)
    children, listening, scratch = set(), set(), scratch_of(process)
    while process.poll() is None:
        with suppress(psutil.Error):
            for child in [psutil.Process(process.pid), *descendants(process)]:
                children.add(child)
                listening |= {c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"}
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    return SimpleNamespace(
        result=finish(process),
        folder=folder,
        children=children,
        listening=listening,
        requests=spy / "log",
        litter=[*home.iterdir(), *[scratch] * scratch.exists()],
    )


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.slow)])
def swept(request):
    return request.getfixturevalue("swept_on_ray" if request.param == "ray" else "swept_locally")


def test_the_user_sees_progress_findings_and_the_reports_path(swept):
    assert swept.result.returncode == 0, swept.result.stderr
    said = swept.result.stderr.splitlines()
    expected = "Warning: On ", "Warning: The architectures differ in size", "Advice: ", "  explorer"
    assert all("/32 trials" in line or line.startswith(expected) for line in said), said
    assert "32/32 trials" in swept.result.stderr
    lines = swept.result.stdout.splitlines()
    assert lines[0].startswith("Tuned loss") and lines[6].startswith("Basin width")
    for table in (lines[3:5], lines[9:11]):
        assert [line.split()[0] for line in table] == ["complex_diagonal", "gru"]
    assert [line.split()[0] for line in lines[-2:]] == ["Store:", "Report:"]
    assert "vegaEmbed" in (swept.folder / lines[-1].split()[1]).read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_local_ray_stays_on_this_machine_and_leaves_nothing(swept_on_ray):
    swept = swept_on_ray
    addresses = [ip_address(address.removeprefix("::ffff:")) for address in swept.listening]
    assert addresses and all(address.is_loopback for address in addresses)
    assert not swept.requests.exists()
    assert not swept.litter
    assert sorted(path.name for path in swept.folder.iterdir()) == ["reports", "runs", "space.yaml"]
    wait_for(lambda: not any(map(is_running, swept.children)), 10)


def test_the_store_holds_what_a_direct_call_gives(swept):
    setting = SPACE | {"memory": 8, "architecture": SPACE["architecture"][0]}
    record = train(**setting)
    where = "architecture = 'complex_diagonal' AND memory = 8"
    store = swept.folder / "runs/small"
    rows = explorer.query(store, f"SELECT * FROM trials WHERE {where} ORDER BY seed, lr")
    assert rows["status"].to_list() == [
        "diverged" if s else "completed" for s in record.diverged_step
    ]
    assert set(rows["status"]) == {"completed", "diverged"}
    np.testing.assert_allclose(rows["loss"], record.final_loss, rtol=1e-4)
    np.testing.assert_allclose(rows["initial_loss"], record.loss[0], rtol=1e-4)

    first = rows["trial_id"][0]
    history = explorer.query(store, f"SELECT * FROM history WHERE trial_id = '{first}'")
    assert history["step"].to_list() == [*range(0, 101, 10), 105]
    assert history.drop_nulls("loss")["step"].to_list() == [0, 50, 100, 105]
    np.testing.assert_allclose(
        history["train_loss"][-1], record.train_loss[100:, 0].mean(), rtol=1e-4
    )
    reached = explorer.query(store, "SELECT * FROM trials", target=1e9)["steps_to_target"]
    assert set(reached) == {0}


@pytest.mark.slow
def test_running_again_starts_no_ray_and_takes_up_new_labels(swept_locally, tmp_path):
    swept = swept_locally
    before = trials(swept.folder)
    environment = forbidding(tmp_path, "ray", "torch")
    result = run(
        swept.folder, "sweep", "space.yaml", "--set", "optimizer.label=plain", **environment
    )
    assert result.returncode == 0
    assert result.stderr.startswith("All 32 trials are already in runs/small.\n")
    assert set(trials(swept.folder)["optimizer_label"]) == {"plain"}
    assert trials(swept.folder)["written_at"].equals(before["written_at"])


def test_an_extended_search_space_runs_only_what_is_new(swept_locally, tmp_path):
    store = tmp_path / "store"
    subprocess.run(["cp", "-r", swept_locally.folder / "runs/small", store], check=True)
    wider = SPACE | {
        "lr": [1e-3, 1e-2],
        "seeds": 3,
        "architecture": [SPACE["architecture"][1], "rnn"],
    }
    plan = explorer.dry_run(wider, store=store, device="cpu")
    assert (plan.planned, plan.stored, plan.missing) == (24, 4, 20)
    assert plan.packs >= 4 and plan.seconds > 0
    result = explorer.sweep(wider, executor="local", store=store, report=False, progress=False)
    assert (result.planned, result.ran, result.errors) == (24, 20, {})
    assert result.sensitivity["completed"].sum() == 24
    assert explorer.query(store, "SELECT count(*) FROM trials").item() == 52


@pytest.mark.slow
def test_ctrl_c_and_kill_leave_nothing_and_a_hung_pack_is_retried(tmp_path):
    write_space(tmp_path, memory=list(range(2, 7)), training={"steps": 600})
    command = "sweep", "space.yaml", "--device", "cpu", "--no-report"

    def parts():
        return len(list(tmp_path.glob("runs/small/trials/*.parquet")))

    process = start(tmp_path, *command, "--workers", 2)
    wait_for(lambda: parts() and len(workers_of(process)) == min(2, local_cpus()))
    children = descendants(process)
    os.killpg(process.pid, signal.SIGINT)
    result = finish(process)
    assert result.returncode == 130
    [said] = [line for line in result.stderr.splitlines() if "/80 trials" not in line]
    assert said.startswith("Interrupted") and "same command" in said
    wait_for(lambda: not any(map(is_running, children)), 10)
    kept = trials(tmp_path)

    for ending, status in ((signal.SIGTERM, 130), (signal.SIGKILL, -9)):
        # This sweep is far too long to end before the signal, and leaves the other's trials to do.
        process = start(tmp_path, *command, "--store", "long", "--set", "training.steps=100000")
        wait_for(lambda p=process: any("ray::" in child.name() for child in descendants(p)))
        time.sleep(2)
        children, scratch = descendants(process), scratch_of(process)
        process.send_signal(ending)
        assert finish(process).returncode == status
        wait_for(lambda c=children: not any(map(is_running, c)), 10)
        assert not scratch.exists()

    before = parts()
    # A new worker's first pack loads the kernels, which takes over 8 s on a slow, busy machine.
    process = start(tmp_path, *command, "--pack-timeout", 25)
    hung = wait_for(lambda: parts() > before and workers_of(process))[0]
    hung.suspend()
    result = finish(process)
    assert result.returncode == 0, result.stderr
    assert not is_running(hung)
    final = trials(tmp_path)
    assert 0 < kept.height < final.height == 80
    assert "failed" not in final["status"]
    assert kept.join(final, on=["trial_id", "written_at"]).height == kept.height


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["local", "ray"])
def test_failed_trials_are_reported_with_exit_status_1(tmp_path, executor):
    write_space(
        tmp_path,
        memory=[2, 1e6],
        lr=0.1,
        seeds=1,
        architecture={"name": "gru", "hidden": 1024},
        training={"steps": 1},
    )
    result = run(tmp_path, "sweep", "space.yaml", "--device", "cpu", "--executor", executor)
    assert result.returncode == 1
    assert "1 trial failed: MemoryError" in result.stderr
    assert sorted(trials(tmp_path)["status"]) == ["completed", "failed"]


@pytest.mark.slow
def test_a_notebooks_class_trains_on_a_ray_that_is_already_running(tmp_path):
    program = """
import ray, torch, explorer
from explorer.execution.ray_tune.connection import connected

class Net(torch.nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)

space = dict(task="adding", memory=4, lr=[0.01, 0.1], architecture=Net, optimizer=torch.optim.Adam)
with connected(None):
    result = explorer.sweep(space | {"training": {"steps": 5}}, store="store", report=False)
    print(result.sensitivity["completed"].item(), ray.is_initialized())
"""
    assert python(tmp_path, program).split() == ["6", "True"]


@pytest.mark.slow
def test_the_installed_wheel_sweeps_on_ray_and_writes_its_report(tmp_path, request):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=request.config.rootpath, check=True, capture_output=True)
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    # A worker that imported the checkout would have another version, which is an error.
    append_to_package(site, '__version__ = "0.0.1"')

    smaller = [f"--set={change}" for change in ("memory=2", "lr=0.1", "training.steps=2")]
    command = [site / "bin/explorer", "sweep", "quickstart", *smaller, "--kernels", "reference"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    assert "explorer 0.0.1" in (tmp_path / "reports/quickstart.html").read_text("utf-8")
    assert list(site.glob("explorer/field/small/trials/*.parquet"))


def test_the_scratch_cleaner_ends_a_ray_process_that_has_lost_its_parent_and_its_arguments():
    with scratch_folder() as scratch:
        (scratch / "ray/session_1").mkdir(parents=True)
        with (scratch / "ray/session_1/agent.log").open("w") as log:
            ours = subprocess.Popen(["ray::Agent", "60"], executable="sleep", stdout=log)
        another = subprocess.Popen(["ray::Agent", "60"], executable="sleep")
    try:
        assert (ours.wait(5), another.poll()) == (-signal.SIGKILL, None)
    finally:
        another.kill()
