"""A Ray cluster of real `ray start` nodes on this machine.

As root, each node has network, mount and host-name namespaces of its own, joined by a bridge with
no way out, and the workers cannot see the head's folder. Otherwise the nodes share loopback.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
from packaging.version import Version

from tests.support.commands import start, wait_for

CAN_ISOLATE = (
    bool(shutil.which("ip") and shutil.which("unshare"))
    and subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
)
# cluster.yaml is written for the Ray in constraints.txt. Older ones lack some of its keys.
READS_CLUSTER_YAML = Version(metadata.version("ray")) >= Version("2.61")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Node:
    def __init__(self, name, number):
        self.name, self.ray = name, None
        self.ip = f"10.77.0.{number}" if CAN_ISOLATE else f"127.0.0.{number + 1}"
        self.holder, self.enter = None, []
        if CAN_ISOLATE:
            hold = f"hostname {name}; ip link set lo up; echo ready; exec cat"
            self.holder = subprocess.Popen(
                ["unshare", "--net", "--mount", "--uts", "sh", "-ec", hold],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            assert self.holder.stdout.readline() == b"ready\n"
            self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount", "--uts"]

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def processes(self):
        if self.ray is None:
            return []
        with suppress(psutil.Error):
            top = psutil.Process(self.ray.pid)
            return [top, *top.children(recursive=True)]
        return []

    def kill(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        if self.ray:
            self.ray.wait()


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # short, for its sockets
        self.head = Node("head", 1)
        self.nodes = [self.head]
        self.address = f"{self.head.ip}:{free_port()}"
        self.environment = {
            "HOME": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "500",
        }
        # With this file, a head does not ask the cloud metadata addresses.
        self.launcher_config = self.folder / "ray_bootstrap_config.yaml"
        self.launcher_config.write_text("{}")
        if CAN_ISOLATE:
            self.head.shell(
                f"ip link add lan type bridge; ip address add {self.head.ip}/24 dev lan; "
                "ip link set lan up; ip route add default dev lan"
            )

    def start_head(self, cpus=1, *more, **environment):
        port = self.address.partition(":")[2]
        options = "--head", f"--port={port}", "--include-dashboard=false", f"--num-cpus={cpus}"
        self._start(self.head, [*options, *more, f"--temp-dir={self.folder}/ray"], environment)

    def connect(self, name):
        """Add a machine to the network, and start no Ray on it."""
        node = Node(name, len(self.nodes) + 1)
        self.nodes.append(node)
        if CAN_ISOLATE:
            self.head.shell(
                f"ip link add {name} type veth peer name wire netns {node.holder.pid}; "
                f"ip link set {name} master lan up"
            )
            node.shell(
                f"ip address add {node.ip}/24 dev wire; ip link set wire up; "
                "ip route add default dev wire"
            )
        return node

    def add(self, name, cpus, gpus, **environment):
        node = self.connect(name)
        if CAN_ISOLATE:
            node.shell(f"mount -t tmpfs none {self.folder}")
        options = [f"--address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        self._start(node, options, environment)
        return node

    def sweep(self, *arguments, **environment):
        return self.command("sweep", *arguments, "--no-report", **environment)

    def command(self, *arguments, **environment):
        """Start the command on the head."""
        enter = [*self.head.enter, f"--wd={self.folder}"] if CAN_ISOLATE else []
        environment = self.environment | {"RAY_ADDRESS": self.address} | environment
        return start(self.folder, *arguments, under=enter, **environment)

    def python(self, code, **environment):
        command = [*self.head.enter, sys.executable, "-c", code]
        environment = os.environ | self.environment | {"RAY_ADDRESS": self.address} | environment
        return subprocess.check_output(command, env=environment, text=True, timeout=120)

    def close(self):
        for node in self.nodes:
            node.kill()
            if node.holder:
                node.holder.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, node, options, environment):
        lowest = 20_000 + 1000 * len(self.nodes)
        options += [
            f"--node-ip-address={node.ip}",
            "--object-store-memory=100000000",
            f"--min-worker-port={lowest}",
            f"--max-worker-port={lowest + 999}",
        ]
        log = self.folder / f"{node.name}.log"
        with log.open("w") as output:
            node.ray = subprocess.Popen(
                [*node.enter, Path(sys.executable).with_name("ray"), "start", "--block", *options],
                env=os.environ | self.environment | {"PYTHONUNBUFFERED": "1"} | environment,
                stdout=output,
                stderr=output,
            )
        wait_for(lambda: "runtime started" in log.read_text() or node.ray.poll() is not None)
        assert node.ray.poll() is None, log.read_text()
