"""Machines unlike a developer's: an old driver, a few allotted cores, and nowhere to write."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import explorer
from explorer.execution.resources import Resources
from explorer.kernels import caches
from explorer.machine import local_cpus, local_gpus
from tests.support.cluster import CAN_ISOLATE
from tests.support.commands import finish, python, start

TINY = {
    "task": {"name": "teacher_student", "length": 4},
    "memory": 2,
    "lr": [0.01],
    "architecture": {"name": "min_gru", "hidden": 4},
    "optimizer": "sgd",
    "seeds": 1,
    "training": {"steps": 2},
}
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)"


@pytest.fixture
def gpu(monkeypatch):
    """Torch's answers on a machine with one T4, which works until a test changes them."""
    answers = {
        "device_count": 1,
        "init": None,
        "get_arch_list": ["sm_75", "sm_90", "sm_120", "compute_120"],
        "get_device_capability": (7, 5),
        "get_device_name": "Tesla",
    }

    def answer(name):
        if isinstance(answers[name], Exception):
            raise answers[name]
        return answers[name]

    for name in answers:
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: answer(name))
    return answers


def test_a_sound_gpu_is_used(gpu, caplog):
    assert Resources().choose_device(local_gpus()) == "cuda" and not caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"init": RuntimeError(f"{TOO_OLD}. Please update your GPU driver.")}, TOO_OLD),
        ({"get_device_capability": (7, 0)}, "capability 7.0, and this torch needs 7.5"),
    ],
    ids=["old driver", "old GPU"],
)
def test_a_gpu_that_torch_counts_and_cannot_use_gives_way_to_the_cpu(gpu, caplog, change, cause):
    gpu |= change
    assert Resources("cpu").choose_device(local_gpus()) == "cpu" and not caplog.text
    assert Resources("auto").choose_device(local_gpus()) == "cpu"
    assert cause in caplog.text and "Install" in caplog.text
    with pytest.raises(explorer.InputError, match="--device cpu") as refusal:
        Resources("cuda").choose_device(local_gpus())
    assert cause in str(refusal.value)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or local_cpus() < 2, reason="needs cores to narrow")
def test_the_local_ray_takes_only_the_cores_that_it_is_allowed(tmp_path):
    program = """
import os, ray
from explorer.execution.ray_tune.connection import connected

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with connected(None):
    print(ray.nodes()[0]["Resources"]["CPU"])
"""
    assert python(tmp_path, program).split() == ["1.0"]


@pytest.fixture
def read_only(tmp_path):
    """A wrapper, and variables, under which neither Explorer's folder nor the home takes a file."""
    if not CAN_ISOLATE:
        pytest.skip("needs a mount namespace")
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    home.mkdir(), temporary.mkdir()
    folders = home, Path(explorer.__file__).parents[1]
    lock = "".join(f"mount --bind -o ro '{folder}' '{folder}'; " for folder in folders)
    unset = "unset NUMBA_CACHE_DIR XDG_CACHE_HOME TRITON_CACHE_DIR TRITON_HOME; "
    under = "unshare", "--mount", "sh", "-ec", f'{lock}{unset}exec "$@"', "sh"
    return under, {"HOME": str(home), "TMPDIR": str(temporary)}


@pytest.mark.slow
def test_a_read_only_install_with_no_home_sweeps_on_the_compiled_kernels(tmp_path, read_only):
    under, environment = read_only
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    command = "sweep", "tiny.yaml", "--device=cpu", "--no-report"
    result = finish(start(tmp_path, *command, under=under, **environment))
    assert result.returncode == 0, result.stderr
    rows = explorer.query(tmp_path / "runs/tiny", "SELECT status, kernels FROM trials").rows()
    assert rows == [("completed", "cpu")]
    assert list(tmp_path.glob(f"tmp/explorer-kernels-{os.getuid()}/numba/*/*.nbc"))


@pytest.mark.slow
def test_triton_can_cache_with_no_writable_home(tmp_path, read_only):
    pytest.importorskip("triton")
    under, environment = read_only
    program = """
import explorer.kernels.cuda
from triton.runtime.cache import get_cache_manager

print(get_cache_manager("00").put("text", "file"))
"""
    command = *under, sys.executable, "-c", program
    written = subprocess.check_output(command, env=os.environ | environment, text=True)
    assert Path(written.strip()).is_relative_to(tmp_path / "tmp")


@pytest.mark.parametrize("planted", [None, "open to all", "link"])
def test_the_spare_cache_is_one_that_no_other_user_can_fill(tmp_path, monkeypatch, planted):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    usual = tmp_path / f"explorer-kernels-{os.getuid()}"
    if planted == "link":
        usual.symlink_to(tmp_path)
    elif planted:
        usual.mkdir()
        usual.chmod(0o777)
    folder = caches.spare_folder.__wrapped__()
    assert (folder == usual) == (planted is None)
    assert folder.lstat().st_mode & 0o777 == 0o700
