"""A Ray of the sweep's own, which talks to nothing beyond this machine and leaves nothing."""

import os
import secrets
import site
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from explorer.sweeps.resources import local_cpus, local_gpus

_OBJECT_STORE_BYTES = 1 << 30  # it holds the user's data files and rows in flight


@contextmanager
def local_ray(scratch: Path) -> Iterator[None]:
    with ExitStack() as stack:
        # With clusters disabled, Ray listens on loopback alone. It reads the variable on import.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # A token for this run alone keeps other users of the machine out, and needs no file.
        stack.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(32)))
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(ray.shutdown)
        with patch.dict(os.environ, _environment(scratch)):
            ray.init(
                address="local",
                # Ray's own count knows a container's quota, but not this process's affinity.
                num_cpus=max(1, min(local_cpus(), int(get_num_cpus(True)))),
                num_gpus=local_gpus(),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level="ERROR",
                log_to_driver=False,
                _temp_dir=str(scratch),
            )
        yield


def _environment(scratch: Path) -> dict[str, str]:
    """The variables for Ray's own processes.

    A head asks the cloud metadata addresses where it runs, even with usage statistics off, unless
    its home holds a cluster's configuration. So it gets a home of its own, with an empty one.
    """
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "EXPLORER_REAL_HOME": os.path.expanduser("~"),  # noqa: PTH111 (there may be no home)
        "PYTHONUSERBASE": site.getuserbase(),
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
