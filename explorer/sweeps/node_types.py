"""The nodes that a cluster's autoscaler can launch, read from its configuration on the head."""

from collections.abc import Mapping
from typing import Any

import ray

Offer = Mapping[str, float]


def launchable_nodes() -> list[tuple[Offer, int]] | None:
    """Return each node type's resources and greatest count, or None if they are not known."""

    def read() -> Any:  # nested, so that it is sent whole and needs no Explorer there
        import os
        from pathlib import Path

        import yaml

        # KubeRay names the cluster in every pod, and describes it in a RayCluster resource.
        if name := os.environ.get("RAY_CLUSTER_NAME"):
            try:
                from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

                namespace = os.environ.get("RAY_CLUSTER_NAMESPACE") or Path(
                    "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
                ).read_text("utf-8")
                client = node_provider.KubernetesHttpApiClient(namespace.strip())
                described = client.get(f"rayclusters/{name}")
                if described["spec"].get("enableInTreeAutoscaling"):
                    return autoscaling_config._derive_autoscaling_config_from_ray_cr(described)
            except Exception:  # only a head with an autoscaler is allowed to read the resource
                pass
        # `ray up` leaves this file on a head that it started.
        file = Path("~/ray_bootstrap_config.yaml").expanduser()
        return yaml.safe_load(file.read_text("utf-8")) if file.exists() else None

    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(read)
    config: dict[str, Any] = ray.get(on_head.remote()) or {}
    types = config.get("available_node_types", {})
    if not types or not all(node.get("resources") for node in types.values()):
        return None  # the launcher does not always know what its machines have
    most, head = config.get("max_workers", 0), config["head_node_type"]
    counts = {name: node.get("max_workers", most) for name, node in types.items()} | {head: 1}
    return [(types[name]["resources"], count) for name, count in counts.items() if count]
