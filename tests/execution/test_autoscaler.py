"""cluster.yaml under Ray's real autoscaler, in a cloud that launches nothing."""

import signal
import threading
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import READS_CLUSTER_YAML, Cluster
from tests.support.commands import finish

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_a_sweep_says_why_neither_spot_nor_other_gpus_come():
    from ray.autoscaler._private.util import prepare_config

    cluster, config = Cluster(), yaml.safe_load((ROOT / "cluster.yaml").read_text())
    if not READS_CLUSTER_YAML:
        del config["auth_mode"], config["available_node_types"]["gpu"]["priority"]
    config = prepare_config(config) | {"file_mounts": {}}
    config["provider"] = {
        "type": "external",
        "module": "tests.support.refusing_cloud.RefusingCloud",
        "head_ip": cluster.head.ip,
    }
    cluster.launcher_config.write_text(yaml.safe_dump(config))
    # `ray up` starts a head with these.
    launched = {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": "head"}
    launched |= {"RAY_NODE_TYPE_NAME": "head", "PYTHONPATH": str(ROOT)}
    try:
        cluster.start_head(0, f"--autoscaling-config={cluster.launcher_config}", **launched)
        process = cluster.sweep("quickstart")
        said, stop = "", threading.Timer(180, process.kill)
        stop.start()
        for line in process.stderr:
            said += line
            if "spot instance count exceeded" in said and "vCPU limit of 0" in said:
                process.send_signal(signal.SIGINT)
                break
        stop.cancel()
        assert finish(process).returncode == 130, said
        print(said)
        assert said.count("autoscaler says") == 2 and "2 nodes of type gpu" in said
    finally:
        cluster.close()
