"""`--device auto` on a head like KubeRay's, with its workers scaled to zero."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.execution.test_machine import TINY
from tests.support.cluster import CAN_ISOLATE, Cluster, free_port
from tests.support.commands import finish

pytestmark = pytest.mark.slow
RESOURCE = "apis/ray.io/v1/namespaces/lab/rayclusters/sweeps"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
PENDING = """
import ray, time
ray.init(logging_level="ERROR", log_to_driver=False)
def pending():
    groups = ray.util.placement_group_table().values()
    return [group["bundles"][0] for group in groups if group["state"] == "PENDING"]
while not pending():
    time.sleep(0.2)
time.sleep(2)
print(sorted(pending(), key=len))
"""


def pending(cluster):
    return yaml.safe_load(cluster.python(PENDING).splitlines()[-1])


def group(name, most, **limits):
    container = {"resources": {"limits": {"cpu": "4", "memory": "8Gi"} | limits}}
    counts = {"groupName": name, "minReplicas": 0, "maxReplicas": most}
    return counts | {"template": {"spec": {"containers": [container]}}}


def describe(cluster, gpu_nodes):
    workers = [group("cpu", 4), group("gpu", gpu_nodes, **{"nvidia.com/gpu": "1"})]
    head = group("head", 0) | {"rayStartParams": {"num-cpus": "0"}}
    spec = {"enableInTreeAutoscaling": True, "headGroupSpec": head, "workerGroupSpecs": workers}
    resource = {"metadata": {"name": "sweeps", "namespace": "lab"}, "spec": spec}
    (cluster.folder / RESOURCE).write_text(json.dumps(resource))


@pytest.fixture(scope="module")
def cluster():
    cluster, port = Cluster(), str(free_port())
    pem = str(cluster.folder / "tls.pem")
    (cluster.folder / RESOURCE).parent.mkdir(parents=True)
    (cluster.folder / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api"
    certify += f" -addext subjectAltName=IP:127.0.0.1 -keyout {pem} -out {pem}"
    subprocess.run(certify.split(), check=True, capture_output=True)
    if CAN_ISOLATE:  # Older Rays ignore the variables below, and read only a pod's own files.
        cluster.head.shell(
            f"mount -t tmpfs none /var/run; mkdir -p {ACCOUNT}; cp {pem} {ACCOUNT}/ca.crt; "
            f"printf unused > {ACCOUNT}/token"
        )
    serve = (
        sys.executable,
        "-P",
        Path(__file__).parents[1] / "support/api_server.py",
        cluster.folder,
        port,
    )
    with subprocess.Popen([*cluster.head.enter, *serve], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            cluster.start_head(
                cpus=0,
                RAY_CLUSTER_NAME="sweeps",
                RAY_CLUSTER_NAMESPACE="lab",
                KUBERNETES_SERVICE_HOST="127.0.0.1",
                KUBERNETES_SERVICE_PORT_HTTPS=port,
                **{
                    f"RAY_KUBERAY_{kind}_PATH": pem
                    for kind in ("CA_CERT", "CLIENT_CERT", "CLIENT_KEY")
                },
            )
            yield cluster
        finally:
            server.kill()
            cluster.close()


@pytest.mark.parametrize(
    ("gpu_nodes", "asked"), [(2, {"CPU": 1, "GPU": 1}), (0, {"CPU": 1})], ids=["GPUs", "none"]
)
def test_gpus_are_asked_for_if_a_worker_group_can_have_them(cluster, gpu_nodes, asked):
    describe(cluster, gpu_nodes)
    process = cluster.sweep("tiny.yaml")
    try:
        assert "waits for one" in process.stderr.readline()
        assert pending(cluster) == [asked]
    finally:
        process.terminate()
        finish(process)


def test_both_kinds_are_asked_for_if_the_groups_cannot_be_read(cluster):
    (cluster.folder / RESOURCE).unlink(missing_ok=True)
    process = cluster.sweep("tiny.yaml")
    try:
        assert "waits for one" in process.stderr.readline()
        assert pending(cluster) == [{"CPU": 1}, {"CPU": 1, "GPU": 1}]
        cluster.add("plain", cpus=1, gpus=0)
        result = finish(process)
    finally:
        process.kill()
    assert result.returncode == 0 and "again with --device cuda" in result.stderr
