"""The generated Triton loops against eager torch: interpreted, compiled, and on a GPU."""

import importlib.util
import os

import pytest

from tests.support import cell_cases, without_gpu

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("triton") is None and not os.environ.get("CI"),
    reason="needs triton",
)

# A cell, its inputs and its units, and the GPU.
COMPILED = [
    ("Gru", 2, 16, 75),
    ("PeepholeLstm", 8, 27, 75),
    ("MultiplicativeLstm", 8, 32, 89),
    ("Gru", 8, 64, 90),
    ("PeepholeLstm", 2, 64, 89),
    ("RandomCell", 3, 20, 90),
]


@pytest.fixture(scope="module")
def interpreter():
    with without_gpu.process(without_gpu.interpreting) as process:
        yield process


@pytest.fixture(scope="module")
def compiler():
    with without_gpu.process(without_gpu.compiling) as process:
        yield process


@pytest.fixture(
    params=[
        pytest.param("interpreted", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def run(request):
    return without_gpu.runner(request)


@pytest.mark.parametrize("seed", range(8))
def test_random_cells_equal_eager_torch(run, seed):
    run(cell_cases.check_random, seed)


@pytest.mark.parametrize("name", cell_cases.NAMED)
def test_every_function_and_unusual_cells_equal_eager_torch(run, name):
    run(cell_cases.check_named, name)


@pytest.mark.slow
@pytest.mark.parametrize("job", COMPILED, ids=str)
def test_loops_compile_and_fit_in_shared_memory(compiler, job):
    binaries = compiler.submit(without_gpu.compile_cell, *job).result()
    assert {binary.name for binary in binaries} == {"forward", "backward"}
    for binary in binaries:
        assert binary.shared <= without_gpu.SHARED_BYTES[job[-1]]
        assert not binary.instructions, "TF32 loses precision, and atomics lose repeatability"


@pytest.mark.slow
def test_a_t4_refuses_a_cell_that_it_cannot_hold(compiler):
    with pytest.raises(Exception, match="too wide"):
        compiler.submit(without_gpu.compile_cell, "PeepholeLstm", 2, 64, 75).result()
