"""`explorer doctor`, on this machine and on a cluster, with faults planted in each."""

import re
import shutil
import sysconfig
from pathlib import Path

import pytest
import torch

from explorer.doctor import gpu, kernels, packages
from explorer.kernels import cpu
from tests.execution.test_machine import TOO_OLD
from tests.execution.test_machine import gpu as torch_answers  # noqa: F401
from tests.support.cluster import Cluster
from tests.support.commands import append_to_package, finish, run
from tests.test_install import script

ROOT = Path(__file__).parents[2]


def faults(output):
    return re.findall(r"^  FAULT +(.+?)  ", output, re.MULTILINE)


@pytest.mark.slow
def test_a_sound_machine_has_no_fault_and_no_ray_is_started(tmp_path):
    result = run(tmp_path, "doctor", RAY_ADDRESS="", RAY_TMPDIR=str(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"ok +CPU kernels .* matches the reference", result.stdout)) == 5
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_missing_packages_are_named_and_the_kernels_are_still_checked(tmp_path):
    missing = ["altair", "optuna", "polars", "pyarrow", "ray"]
    for name in missing:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module {name}')")
    result = run(tmp_path, "doctor", PYTHONPATH=str(tmp_path))
    assert (result.returncode, faults(result.stdout)) == (1, missing), result.stderr
    assert "pip install 'ray[tune]" in result.stdout and "matches the reference" in result.stdout
    result = run(tmp_path, "doctor", "--address=auto", PYTHONPATH=str(tmp_path))
    assert result.returncode == 1 and "cannot be checked from here" in result.stderr


def test_a_version_out_of_range_is_a_fault(monkeypatch):
    declared = ["numpy<1", "psutil>=1", "absent; extra == 'test'"]
    monkeypatch.setattr(packages, "_declared", lambda: declared)
    assert [(it.subject, it.fix) for it in packages.check() if it.fix] == [
        ("numpy", "pip install 'numpy<1'")
    ]


@pytest.mark.parametrize(
    ("cuda", "change", "promised", "said", "is_fault"),
    [
        ("13.0", {}, 1, "1 usable", False),
        ("13.0", {}, 2, "Ray offers 2 here", True),
        ("13.0", {"init": RuntimeError(TOO_OLD)}, 0, "driver on your system is too old", True),
        ("13.0", {"device_count": 0}, 0, "torch finds none", True),
        (None, {"device_count": 0}, 0, "built without CUDA", True),
    ],
)
def test_the_gpu_and_its_driver(
    request, tmp_path, monkeypatch, cuda, change, promised, said, is_fault
):
    request.getfixturevalue("torch_answers").update(change)
    script(tmp_path / "nvidia-smi", "echo 'Tesla T4, 535.54.03'")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert gpu.listed_gpus() == ["Tesla T4 with driver 535.54.03"]
    finding = gpu.check_gpu(gpu.listed_gpus(), promised)
    assert said in f"{finding.text} {finding.fix}" and bool(finding.fix) == is_fault


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(
    "said",
    ["builds a module", "neither is here", "does not run", "cannot build", "Python.h, which"],
)
def test_the_compiler_and_headers_that_triton_needs(tmp_path, monkeypatch, said):
    monkeypatch.delenv("CC", raising=False)
    if said == "neither is here":
        monkeypatch.setenv("PATH", str(tmp_path))
    elif said == "does not run":
        monkeypatch.setenv("CC", str(tmp_path / "absent"))
    elif said != "builds a module":
        monkeypatch.setattr(sysconfig, "get_paths", lambda _: {"include": str(tmp_path)})
        if said == "cannot build":
            (tmp_path / "Python.h").write_text("#include <absent.h>")
    finding = gpu.check_compiler()
    assert said in finding.text and bool(finding.fix) == (said != "builds a module")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["output", "gradient", "nan", "error"])
@pytest.mark.parametrize(
    ("kernel", "architecture"),
    [
        ("dense", "lstm"),
        ("diagonal", "lru"),
        ("min_gru", "min_gru"),
        ("selective_scan", "mamba"),
        ("delta_rule", "gated_deltanet"),
    ],
)
def test_a_fault_in_any_kernel_is_found(monkeypatch, kernel, architecture, fault):
    right = getattr(cpu, kernel)

    def wrong(*arguments, **options):
        result = right(*arguments, **options)
        if fault == "error":
            raise RuntimeError("planted")
        if fault == "gradient":
            return 0.5 * result + 0.5 * result.detach()
        return result * (1.1 if fault == "output" else torch.nan)

    monkeypatch.setattr(cpu, kernel, wrong)
    (found,) = [finding for finding in kernels.check("cpu") if finding.fix]
    assert architecture in found.text and "--kernels reference" in found.fix


@pytest.mark.slow
def test_every_node_of_a_cluster_is_checked(tmp_path):
    cluster = Cluster()
    try:
        cluster.start_head(cpus=0)
        cluster.add("bare", cpus=1, gpus=1, CC="absent", CUDA_VISIBLE_DEVICES="99")
        for name, text in ("old", "__version__ = '0.0.1'"), ("empty", "raise ImportError('gone')"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / "explorer", tmp_path / name / "explorer", ignore=ignored)
            append_to_package(tmp_path / name, text)
            cluster.add(name, cpus=1, gpus=0, PYTHONPATH=str(tmp_path / name))
        result = finish(cluster.command("doctor", "--address", cluster.address))
    finally:
        cluster.close()
    assert result.returncode == 1, result.stderr
    head, bare, old, empty = (
        next(part for part in result.stdout.split("\n\n") if f"({node.ip})" in part)
        for node in cluster.nodes
    )
    assert faults(head) == [] and "matches the reference" in head, head
    assert faults(bare) == ["GPU", "C compiler"]
    assert faults(old) == faults(empty) == ["Explorer"] and "0.0.1" in old and "gone" in empty
    assert result.stdout.count("Fix:") == 4 and result.stdout.endswith("Found 4 faults.\n")
