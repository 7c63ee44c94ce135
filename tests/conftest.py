import gc
import os

import pytest
import torch

from explorer.training.process import dedicate_process

# Each process takes a whole file at a time. The longest files go first, so that no process is
# left with one of them when the others have finished.
LONGEST = [
    "test_mup",
    "test_cell_compiler",
    "test_sweep",
    "test_cuda_cells",
    "test_cluster",
    "test_calibration",
    "test_docs",
    "test_functions",
    "test_cuda_kernels",
    "test_compare",
    "test_layers",
    "test_architectures",
    "test_sequential",
    "test_doctor",
]


@pytest.fixture(autouse=True, scope="session")
def as_a_worker():
    """Threads would only wait for each other, and freed memory would be faulted in again."""
    dedicate_process()


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="I/N runs every Nth test, with no xdist")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.option.shard.split("/"))
    items[:] = items[index::count]
    order = {name: index for index, name in enumerate(LONGEST)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))


def pytest_collection_finish():
    # Ray's workers would otherwise give way to the other test process, and finish last.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
    gc.freeze()  # the libraries' objects need not be scanned at every collection


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` must work on a bare machine, so it imports no file that would need Ray or polars."""
    if config.option.markexpr != "gpu":
        return None
    # A folder is left out whole, since its conftest.py would be imported too.
    files = collection_path.rglob("test_*.py") if collection_path.is_dir() else [collection_path]
    return not any(
        file.match("test_*.py") and "mark.gpu" in file.read_text(encoding="utf-8") for file in files
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
