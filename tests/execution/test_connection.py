"""A Ray that Explorer starts is private and ends cleanly, whatever the process did before."""

import json
import signal
import tomllib
from pathlib import Path

import pytest

from tests.support.cluster import CAN_ISOLATE, Cluster
from tests.support.commands import finish, scratch_of, start, wait_for

# This prints, for each of two Rays in turn, where it listens and which clients it lets in.
TWO_RAYS = """
import json, os, subprocess, sys
import psutil, ray
from explorer.execution.ray_tune.connection import connected

JOIN = '''
import sys
from explorer import InputError
from explorer.execution.ray_tune.connection import connected
try:
    with connected(sys.argv[1]):
        print("joined")
except InputError as error:
    print("refused" if "needs a token" in str(error) else error)
'''

def join(**changes):
    command = sys.executable, "-c", JOIN, ray.get_runtime_context().gcs_address
    return subprocess.check_output(command, env=os.environ | changes, text=True).strip()

def listening():
    sockets = [socket for socket in psutil.net_connections() if socket.status == "LISTEN"]
    return sorted({socket.laddr.ip.removeprefix("::ffff:") for socket in sockets})

def use_own_ray():
    ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    assert ray.get(ray.remote(lambda: 1).remote()) == 1
    assert listening() != ["127.0.0.1"]
    ray.shutdown()

use_own_ray()
before, found = dict(os.environ), []
earlier_token = before["RAY_AUTH_TOKEN"]
for _ in range(2):
    with connected(None):
        assert ray.get(ray.remote(lambda: 1).remote()) == 1
        clients = {}, {"RAY_AUTH_MODE": "disabled"}, {"RAY_AUTH_TOKEN": earlier_token}
        found.append([listening(), *(join(**changes) for changes in clients)])
        earlier_token = os.environ["RAY_AUTH_TOKEN"]
    assert dict(os.environ) == before
use_own_ray()
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.skipif(not CAN_ISOLATE, reason="needs a network of its own, with a second address")
@pytest.mark.parametrize("users_mode", ["token", "disabled"])
def test_it_is_on_loopback_with_a_new_token_each_time_after_a_ray_of_the_users(users_mode):
    machine = Cluster()
    try:
        settings = {"RAY_AUTH_MODE": users_mode, "RAY_TMPDIR": str(machine.folder)}
        printed = machine.python(TWO_RAYS, **settings)
    finally:
        machine.close()
    expected = [["127.0.0.1"], "joined", "refused", "refused"]
    assert json.loads(printed.splitlines()[-1]) == [expected, expected]


@pytest.mark.slow
def test_sigterm_while_ray_starts_acts_as_ctrl_c_does(tmp_path):
    process = start(tmp_path, "sweep", "quickstart", "--device", "cpu")
    scratch = scratch_of(process)
    wait_for(lambda: list(scratch.glob("ray/session_*")))
    process.send_signal(signal.SIGTERM)
    result = finish(process)
    assert result.returncode == 130 and not scratch.exists()
    (said,) = result.stderr.splitlines()
    assert said.startswith("Interrupted")


def test_the_versions_that_a_sweep_accepts_are_those_that_are_declared():
    from explorer.execution.ray_tune.internals import SUPPORTED

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert f"ray[tune]{SUPPORTED}" in project["project"]["dependencies"]
