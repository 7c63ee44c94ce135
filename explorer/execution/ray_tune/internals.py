"""Every use of Ray's private API. Each function says why no public one serves.

To support a newer Ray, run the slow tests on it, and then raise the bound in `SUPPORTED` and in
pyproject.toml.
"""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from packaging.specifiers import SpecifierSet

# Ray 2.52 cannot be kept from handling SIGTERM as a crash, and older versions have no tokens.
SUPPORTED = ">=2.53,<2.62"
# The resource that only the head has.
HEAD = "node:__internal_head__"

if not SpecifierSet(SUPPORTED).contains(ray.__version__, prereleases=True):
    raise ImportError(f"Explorer needs ray{SUPPORTED}, and this is {ray.__version__}")

from ray._private import ray_constants, services, utils  # noqa: E402
from ray._private.authentication import authentication_token_setup  # noqa: E402
from ray._raylet import AuthenticationTokenLoader, Config, GcsClient  # type: ignore[attr-defined]  # noqa: E402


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

    Ray's C++ signal handler would print a stack and abort, and the variable that disables it is
    read only when Ray is imported. Its Python handler would exit while Ray is half started. The
    command line may hold a store's URI with credentials. No setting turns off the last two.
    """
    with (
        _replaced(ray_constants, RAY_DISABLE_FAILURE_SIGNAL_HANDLER=True),
        _replaced(
            utils, set_sigterm_handler=lambda _: None, get_entrypoint_name=lambda: "explorer"
        ),
    ):
        yield


@contextmanager
def isolated() -> Iterator[None]:
    """Make a new Ray listen on loopback alone, and demand a token that only this run knows.

    Ray's own processes obey the public variables. This one reads each of them only once, which may
    have been earlier. The token keeps the machine's other users out.
    """
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    try:
        with _replaced(ray_constants, ENABLE_RAY_CLUSTER=False), environment(settings):
            _reread_authentication()
            yield
    finally:
        _reread_authentication()


def _reread_authentication() -> None:
    """Make this process read RAY_AUTH_MODE and the token again."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def resolve_address(address: str) -> str:
    """Turn "auto" into HOST:PORT, or raise ConnectionError.

    `ray.init` would do so too, but it retries for minutes if the Ray that it finds has ended.
    """
    with environment({"RAY_ADDRESS": address}):  # the variable would override the argument
        return services.canonicalize_bootstrap_address(address) or address


def check_token(address: str) -> None:
    """Raise AuthenticationError at once. In older Rays, `ray.init` retries a wrong token."""
    _reread_authentication()
    # With no token at all, the client below would abort the process.
    authentication_token_setup.ensure_token_if_auth_enabled(create_token_if_missing=False)
    GcsClient(address=address).internal_kv_exists(b"explorer", None, timeout=5)


def autoscaler_config() -> dict[str, Any]:
    """Read the autoscaler's configuration on the head. It is empty if there is none to read.

    Ray has no public function that lists the node types which a cluster could launch.
    """

    def read() -> Any:  # nested, so that it is pickled by value and the head needs no Explorer
        import yaml

        # KubeRay names the cluster in every pod, and describes it in a RayCluster resource.
        if name := os.environ.get("RAY_CLUSTER_NAME"):
            try:
                from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

                namespace = os.environ.get("RAY_CLUSTER_NAMESPACE") or Path(
                    "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
                ).read_text("utf-8")
                client = node_provider.KubernetesHttpApiClient(namespace.strip(), "v1")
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
