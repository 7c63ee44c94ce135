"""Running the checks of `explorer doctor` on every node of a cluster."""

import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from explorer.doctor.finding import Finding, describe
from explorer.execution.ray_tune.connection import KEEP_GPUS_VISIBLE, connected
from explorer.version import fingerprint

_SECONDS = 600
_SAME_VERSION = "Install the same Explorer on every node, in the environment that Ray runs in."


def examine_nodes(address: str) -> Iterator[tuple[str, list[Finding]]]:
    """Yield the name and the findings of each live node. All nodes are checked at once."""

    def visit(expected: str, gpus: float) -> Any:  # nested, so it is pickled by value
        from explorer.version import fingerprint

        if fingerprint() != expected:
            return fingerprint()  # plain text, which can be read whatever the two versions are
        from explorer.doctor import examine

        return list(examine(gpus))

    # The task reserves nothing, so that it need not wait for a sweep, yet it sees the node's GPUs.
    # Its process then ends, which frees them.
    runtime = {"env_vars": KEEP_GPUS_VISIBLE}
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0, runtime_env=runtime)(visit)
    with connected(address):
        visits = []
        for node in filter(lambda node: node["Alive"], ray.nodes()):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            answer = task.options(scheduling_strategy=there).remote(
                fingerprint(), node["Resources"].get("GPU", 0)
            )
            visits.append((f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})", answer))
        deadline = time.monotonic() + _SECONDS
        for name, answer in sorted(visits, key=lambda visit: visit[0]):
            yield name, _findings(answer, max(deadline - time.monotonic(), 1))


def _findings(answer: Any, seconds: float) -> list[Finding]:
    try:
        found = ray.get(answer, timeout=seconds)
    except ray.exceptions.RayTaskError as error:
        return [Finding("Explorer", f"It does not run. {describe(error.cause)}", _SAME_VERSION)]
    except ray.exceptions.RayError as error:
        text = f"The checks crashed or did not finish. {describe(error)}"
        return [Finding("Node", text, "Run `explorer doctor` on that node to see where they stop.")]
    if isinstance(found, str):
        text = f"The node has {found}, and the machine that runs this command has {fingerprint()}."
        return [Finding("Explorer", text, _SAME_VERSION)]
    return found
