"""The Makefile, and cluster.yaml's set-up commands, run as they are on a user's machine."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
LAUNCHER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
# What runs during the set-up: the installer, and hatchling with its dependencies.
TOOLS = {"uv", "hatchling", "packaging", "pathspec", "pluggy", "tomlkit", "trove-classifiers"}

NOT_ON_A_BARE_MACHINE = (
    *("ray", "polars", "pyarrow", "altair", "optuna", "playwright", "clevercsv", "pylatexenc"),
    *("yaml", "psutil", "cloudpickle", "loky", "rich", "typer", "sklearn", "scipy"),
)


def script(file, text):
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)


def make(folder, *arguments):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    command = "make", f"VENV={folder}/venv", *arguments
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("answer", "named"), [("echo 3.1", "is 3.1."), (None, "not installed")])
def test_an_unsupported_python_is_refused_before_anything_is_installed(tmp_path, answer, named):
    if answer:
        script(tmp_path / "python", answer)
    result = make(tmp_path, "demo", f"PYTHON={tmp_path}/python")
    assert result.returncode and not (tmp_path / "venv").exists()
    assert named in result.stderr and "make demo PYTHON=python3.1" in result.stderr


def test_the_demo_installs_no_test_tools(tmp_path):
    demo, test = (make(tmp_path, "--dry-run", goal).stdout for goal in ("demo", "test"))
    assert "--editable .\n" in demo and "[test" not in demo and "[test" in test


def write_wheel(folder, name, version):
    """Repack a tool from this environment. Any other package is an empty one of that name."""
    stem = f"{name.replace('-', '_')}-{version}"
    files = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n", "RECORD": ""}
    files["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        if name in TOOLS:
            files["METADATA"] = metadata.distribution(name).read_text("METADATA")
            for file in metadata.files(name):
                if file.parts[0] == "..":
                    wheel.write(file.locate(), f"{stem}.data/scripts/{file.name}")
                elif file.suffix != ".pyc" and not file.parts[0].endswith(".dist-info"):
                    wheel.write(file.locate(), str(file))
        for file, text in files.items():
            wheel.writestr(f"{stem}.dist-info/{file}", text)


@pytest.fixture
def node(tmp_path):
    """A home with the project in it, a folder of wheels as its only index, and a harmless sudo."""
    home, wheels, programs = tmp_path / "home", tmp_path / "wheels", tmp_path / "bin"
    for folder in home / "explorer", home / ".config/uv", wheels, programs:
        folder.mkdir(parents=True)
    for name in "explorer", "search_spaces":
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, home / "explorer" / name, ignore=ignored)
    for name in "pyproject.toml", "constraints.txt", "README.md":
        shutil.copy(ROOT / name, home / "explorer")
    for pin in (ROOT / "constraints.txt").read_text().splitlines():
        if not pin.startswith("#"):
            write_wheel(wheels, *pin.split("=="))
    # As on a machine that has just booted, apt is busy at first.
    script(programs / "sudo", 'test -e ~/sudo.log; busy=$?; echo "$@" >> ~/sudo.log; exit $busy')
    script(programs / "python3", f'exec {Path(sys.executable).resolve()} "$@"')
    (home / ".profile").write_text(f"PATH={programs}:/usr/bin:/bin\n")
    (home / ".bashrc").touch()
    (home / ".config/uv/uv.toml").write_text(f"no-index = true\nfind-links = ['{wheels}']\n")
    environment = {
        "HOME": str(home),
        "PATH": "/usr/bin:/bin",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "UV_OFFLINE": "1",
    }

    def run(command):
        from ray.autoscaler._private.command_runner import _with_interactive

        result = subprocess.run(
            " ".join(_with_interactive(command)),  # the line that Ray sends over SSH
            shell=True,
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        assert result.returncode == 0, f"{command}\n{result.stderr}"
        return result.stdout

    return home, run


@pytest.mark.slow
def test_the_set_up_commands_can_be_run_again_and_install_the_new_code(node):
    home, run = node
    for edition in "first", "second":
        (home / "explorer/explorer/edition.py").write_text(f"print('{edition}')")
        for command in LAUNCHER["setup_commands"]:
            run(command)
        assert run("cd / && python3 -m explorer.edition").split()[-1] == edition
    assert run("command -v explorer").split()[-1] == str(home / "venv/bin/explorer")
    assert (home / ".bashrc").read_text().count("venv/bin") == 1
    assert {"gcc", "python3-dev"} <= set((home / "sudo.log").read_text().split())


@pytest.mark.slow
def test_the_gpu_tests_are_found_on_a_machine_without_ray_or_the_reading_side():
    def collected(marks, absent=()):
        program = (
            f"import sys, pytest; sys.modules.update(dict.fromkeys({absent!r}));"
            f"sys.exit(pytest.main(['-m', {marks!r}, '--collect-only', '-q']))"
        )
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        result = subprocess.run(
            [sys.executable, "-c", program],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout
        return {line for line in result.stdout.splitlines() if "::" in line}

    # With brackets the same marks are chosen, but every file is read.
    assert collected("gpu", NOT_ON_A_BARE_MACHINE) == collected("(gpu)")


@pytest.mark.slow
def test_the_gpu_command_needs_only_the_training_side(tmp_path):
    hide = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_MACHINE!r}))"
    (tmp_path / "sitecustomize.py").write_text(hide)
    command = "-m", "benchmarks.gpu", "machine", "full", "--device=cpu", f"--file={tmp_path}/out"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    status = subprocess.call([sys.executable, *command], cwd=ROOT, env=environment)
    written = (tmp_path / "out").read_text("utf-8")
    assert status == 0 and written.count("×") == 2 and "matches the reference" in written, written


def test_a_part_of_the_gpu_command_that_overruns_keeps_its_lines(tmp_path):
    from benchmarks.gpu import run_part

    endless = "timeit", "--setup", "print('so far'); import time; time.sleep(99)"
    with (tmp_path / "out").open("w") as output:
        assert "stopped" in run_part([endless], output, 3)
        assert "status 2" in run_part([["timeit", "--nonsense"]], output, 99)
    assert (tmp_path / "out").read_text().startswith("so far")


def test_no_node_falls_back_on_rays_default_image():
    from ray.autoscaler._private.aws.config import DEFAULT_AMI, _check_ami

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    _check_ami(config)
    (image,) = {node["node_config"]["ImageId"] for node in config["available_node_types"].values()}
    assert image not in DEFAULT_AMI.values()
