"""Every use of Ray's private API. Each is here because no public setting does the same.

To support another version of Ray, run the slow tests on it, and then add it to `TESTED` and to
pyproject.toml.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

TESTED = ("2.61",)
# The resource that only the head has.
HEAD = "node:__internal_head__"

if ray.__version__.rpartition(".")[0] not in TESTED:
    raise ImportError(f"Explorer needs Ray {' or '.join(TESTED)}, and this is {ray.__version__}")

from ray._private import ray_constants, services, utils  # noqa: E402
from ray._private.authentication import authentication_token_setup  # noqa: E402
from ray._raylet import AuthenticationTokenLoader, GcsClient  # type: ignore[attr-defined]  # noqa: E402


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and afterwards undo all changes to them, Ray's own included."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _replaced(module: Any, **values: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        yield


@contextmanager
def unobtrusive_start() -> Iterator[None]:
    """Keep a starting Ray from taking over signals, and from logging the command line.

    Ray's signal handlers would print a C++ stack and abort, and the variable that disables them is
    read only when Ray is imported. The command line may hold a store's URI with credentials.
    """
    with (
        _replaced(ray_constants, RAY_DISABLE_FAILURE_SIGNAL_HANDLER=True),
        _replaced(
            utils, set_sigterm_handler=lambda _: None, get_entrypoint_name=lambda: "explorer"
        ),
    ):
        yield


@contextmanager
def loopback_only(token: str) -> Iterator[None]:
    """Make a new Ray listen on loopback alone and demand this token.

    Both have public variables, but Ray reads each once in a process, which may have been earlier.
    """
    settings = {"RAY_AUTH_TOKEN": token}
    with _replaced(ray_constants, ENABLE_RAY_CLUSTER=False), environment(settings):
        (tokens := AuthenticationTokenLoader.instance()).reset_cache()
        try:
            yield
        finally:
            tokens.reset_cache()


def cpu_quota() -> int:
    """Ray's own count of this machine's CPUs, which respects a container's quota."""
    return int(utils.get_num_cpus(True))


def resolve_address(address: str) -> str:
    """Turn "auto" into HOST:PORT, or raise ConnectionError."""
    with environment({"RAY_ADDRESS": address}):  # the variable would override the argument
        return services.canonicalize_bootstrap_address(address) or address


def check_token(address: str) -> None:
    """Raise AuthenticationError where `ray.init` would abort the process or retry for minutes."""
    authentication_token_setup.ensure_token_if_auth_enabled(create_token_if_missing=False)
    GcsClient(address=address).internal_kv_exists(b"explorer", None, timeout=5)


def autoscaler_config() -> dict[str, Any]:
    """Read the autoscaler's configuration on the head. It is empty if there is none to read."""

    def read() -> Any:  # nested, so that it is pickled by value and the head needs no Explorer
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

    return ray.get(on_head(read)) or {}


def on_head(function: Callable[..., Any], *arguments: Any) -> Any:
    """Start a task on the head, which takes none of its cores."""
    return ray.remote(num_cpus=0, resources={HEAD: 0.001})(function).remote(*arguments)
