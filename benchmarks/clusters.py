"""The recipes of docs/clusters.md, run for real on two nodes in network namespaces of their own.

.ci/offline python -m benchmarks.clusters slurm   # needs Debian's slurmctld, slurmd, slurm-client
.ci/offline python -m benchmarks.clusters job     # needs ray[default]

Both need root. Each checks that no trial was lost or doubled, and exits with 1 otherwise.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import polars as pl
import psutil
import yaml

import explorer
from explorer.store import Store
from tests.support.cluster import Cluster, Node
from tests.support.commands import wait_for

MANUAL = (Path(__file__).parents[1] / "docs/clusters.md").read_text("utf-8")
# Each trial sleeps, so that the sweep outlasts Slurm's shortest time limit on any processor.
TRAIN = """
import time

def train(config):
    time.sleep(config["seconds"])
    return config["lr"] + config["seed"]
"""
SLURM = """
ClusterName=test
SlurmctldHost=head({head})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
NodeName=first NodeAddr={first} CPUs=1 RealMemory=4000
NodeName=second NodeAddr={second} CPUs=1 RealMemory=4000
PartitionName=all Nodes=ALL Default=YES
"""


def recipe(containing: str) -> str:
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    return next(block for block in blocks if containing in block)


def write_space(folder: Path, seeds: int, seconds: float) -> None:
    (folder / "train.py").write_text(TRAIN)
    space = {"train": "train.py:train", "lr": [0.125, 0.25], "seeds": seeds}
    (folder / "my.yaml").write_text(yaml.safe_dump(space | {"config": {"seconds": seconds}}))


def check_whole(store: Path, trials: int) -> pl.DataFrame:
    rows = pl.read_parquet(store / "trials")
    print(f"{rows.height} rows for {rows['trial_id'].n_unique()} of {trials} trials, by node:")
    print(dict(rows["node"].value_counts().rows()))
    is_right = rows["loss"].eq_missing(rows["lr"] + rows["seed"]).all()
    if not (is_right and rows.height == rows["trial_id"].n_unique() == trials):
        sys.exit("A trial was lost, doubled or wrong.")
    return rows


@contextmanager
def daemon(node: Node, environment: dict[str, str], *command: str) -> Iterator[None]:
    log = Path(environment["HOME"], f"{command[0]}-{node.name}.log")
    with log.open("w") as output:
        process = subprocess.Popen([*node.enter, *command], env=environment, stderr=output)
    try:
        yield
    finally:
        kill([*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)])
        process.wait()


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def on_slurm(cluster: Cluster, stack: ExitStack) -> None:
    folder, head, nodes = cluster.folder, cluster.head, map(cluster.connect, ("first", "second"))
    first, second = nodes
    addresses = {node.name: node.ip for node in (head, first, second)}
    (folder / "slurm.conf").write_text(SLURM.format(folder=folder, **addresses))
    (folder / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in addresses.items())
    )
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "ray").mkdir()
    for node in head, first, second:  # the home is shared, and Ray's temporary folder is not
        node.shell(f"mount --bind {folder}/hosts /etc/hosts; mount -t tmpfs none {folder}/ray")
        node.shell("mount --bind /dev/null /etc/resolv.conf")  # no name server is within reach
    stack.callback(lambda: kill(left_running(folder)))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": path, "RAY_TMPDIR": f"{folder}/ray"}
    environment = os.environ | cluster.environment | settings

    def ask(*command: str) -> str:
        entering = [*head.enter, f"--wd={folder}"]
        return subprocess.check_output([*entering, *command], env=environment, text=True).strip()

    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    munged = "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files
    stack.enter_context(daemon(head, environment, *munged))
    wait_for((folder / "munge.socket").exists)
    stack.enter_context(daemon(head, environment, "slurmctld", "-D"))
    for node in first, second:
        stack.enter_context(daemon(node, environment, "slurmd", "-D"))
    wait_for(lambda: ask("sinfo", "--noheader", "--format=%D %T") == "2 idle", 30)

    write_space(folder, seeds=30, seconds=3)
    (folder / "sweep.sbatch").write_text(recipe("#SBATCH"))
    for minutes, expected in (1, "TIMEOUT"), (10, "COMPLETED"):
        size = "--nodes=2", "--cpus-per-task=1", f"--time={minutes}"
        job = ask("sbatch", "--parsable", *size, "sweep.sbatch")
        wait_for(lambda: not ask("squeue", "--noheader"), 400)
        state = re.findall(r"JobState=(\w+)", ask("scontrol", "show", "job", job))[0]
        if state != expected or not Store(folder / "runs/my").manifests:
            sys.exit(f"The job ended as {state}:\n{(folder / f'slurm-{job}.out').read_text()}")
        (status,) = explorer.status(folder / "runs/my").rows(named=True)
        print(f"Job {job}: {state}, with {status['completed']} of {status['planned']} trials done.")
        if not status["completed"] or (status["missing"] > 0) != (state == "TIMEOUT"):
            sys.exit((folder / f"slurm-{job}.out").read_text())
        with suppress(AssertionError):
            wait_for(lambda: not left_running(folder), 30)
        if left := left_running(folder):
            sys.exit(f"The job left these running: {left}")
    if set(check_whole(folder / "runs/my", 60)["node"]) != {"first", "second"}:
        sys.exit("A node trained nothing.")


def left_running(folder: Path) -> list[psutil.Process]:
    """The processes that a job of this cluster has started."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("SLURM_SUBMIT_DIR") == str(folder):
                found.append(process)
    return found


def as_job(cluster: Cluster, _: ExitStack) -> None:
    (project := cluster.folder / "project").mkdir()
    write_space(project, seeds=4, seconds=0)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    cluster.start_head(0, "--include-dashboard=true", **path)
    cluster.add("first", cpus=1, gpus=0)

    def submit(store: str) -> subprocess.CompletedProcess[str]:
        line = recipe("ray job submit").replace("s3://MY-BUCKET/my", store)
        return subprocess.run(
            [*cluster.head.enter, f"--wd={project}", "sh", "-ec", line],
            env=os.environ | cluster.environment | path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )

    if "which Ray deletes" not in (refused := submit("runs/my")).stdout:
        sys.exit(f"A store in the job's temporary folder was not refused:\n{refused.stdout}")
    for _ in range(2):  # the second job must find nothing to train
        if (result := submit(f"{cluster.folder}/store")).returncode:
            sys.exit(result.stdout)
    check_whole(cluster.folder / "store", 8)


def main() -> None:
    runs = {"slurm": on_slurm, "job": as_job}
    if len(sys.argv) != 2 or sys.argv[1] not in runs:
        sys.exit(__doc__)
    with ExitStack() as stack:
        stack.callback((cluster := Cluster()).close)
        runs[sys.argv[1]](cluster, stack)


if __name__ == "__main__":
    main()
