"""The mixers' Triton kernels against the reference: interpreted, compiled, and on a GPU."""

import importlib.util
import os
from unittest.mock import patch

import pytest
import torch

from explorer.kernels import Kernels
from explorer.training.graph import ReplayedStep
from explorer.training.pack import Pack
from tests.support import mixer_cases, without_gpu
from tests.support.allocations import Allocations
from tests.support.building import assert_near, space_of, trials_of
from tests.support.kernel_cases import TOLERANCE, results
from tests.support.mixer_cases import case

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("triton") is None and not os.environ.get("CI"),
    reason="needs triton",
)

ARCHITECTURES = [
    *("rnn", "gru", "lstm", "normalized_lstm", "linear_rnn", "block_diagonal"),
    *("gla", "mamba2", "gated_deltanet", "mlstm", "mamba", "min_gru", "rg_lru"),
]
# On a GPU, attention, convolutions and norms are torch's own.
IN_TORCH = "attend", "convolve", "normalize"
VARIANTS = [name for name in mixer_cases.VARIANTS if not name.startswith(IN_TORCH)]
CHECKPOINTED = ["delta_rule+channels+write+erase", "selective_scan+signed"]
# Variant, depth, hidden: the sizes in each architecture at its defaults, with hidden 32 and 64.
DEFAULTS = [
    job
    for size in (32, 64)
    for job in [
        ("delta_rule", size, size),
        ("delta_rule+channels", size // 2, size),
        ("delta_rule+decay+write+grouped", 16, 2 * size),
        ("delta_rule+decay+write+grouped", size, size + 1),
        ("delta_rule+write+erase", size, size),
        ("delta_rule+decay+write+erase", size, 2 * size),
        ("selective_scan", 16, 2 * size),
        ("selective_scan+signed", 16, 2 * size),
        *((name, 4, size) for name in VARIANTS if not name.startswith(("delta", "selective"))),
    ]
]
LARGEST = [
    ("delta_rule+channels+write+erase", 256, 33),
    ("selective_scan+signed", 128, 33),
]
TOO_LARGE = [
    ("delta_rule+write+erase", 257, 2),
    ("selective_scan+signed", 129, 2),
]
# To save time, only hidden 64 is compiled here, and the kinds of GPU take turns.
COMPILED = [(*job, (75, 89, 90)[i % 3]) for i, job in enumerate(DEFAULTS[len(DEFAULTS) // 2 :])]
COMPILED += [(*job, 75) for job in LARGEST]


def on_cuda(check, *arguments):
    check(Kernels(torch.device("cuda")), *arguments)


def check_sizes(kernels, variant, sizes, heads, device="cpu"):
    mixer_cases.assert_agree(kernels, *case(variant, *sizes, shared=True, heads=heads), device)


def check_several_launches(kernels, variant, device="cpu"):
    """The scratch holds two of the three programs, whose tiles are 4 by 4."""
    with patch("explorer.kernels.cuda.checkpoints.SCRATCH_FLOATS", 2 * 16 * 4 * 4):
        check_sizes(kernels, variant, (3, 3, 1, 4, 4, 2), 1, device)


@pytest.fixture(scope="module")
def binaries():
    with without_gpu.process(without_gpu.compiling) as compiler:
        yield {job: compiler.submit(without_gpu.compile_launches, *job) for job in COMPILED}
        compiler.shutdown(cancel_futures=True)


@pytest.fixture(scope="module")
def interpreter(binaries):
    """It asks for the binaries so that they compile while it works."""
    with without_gpu.process(without_gpu.interpreting) as process:
        yield process


@pytest.fixture(
    params=[
        pytest.param("interpreted", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def run(request):
    return without_gpu.runner(request, on_cuda)


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_and_gradients_match_the_reference(run, variant, seed):
    run(mixer_cases.check_agreement, variant, seed, 6)


@pytest.mark.parametrize(("steps", "keep"), [(15, 1), (16, 16), (17, 2), (33, 3)])
@pytest.mark.parametrize("variant", CHECKPOINTED)
def test_lengths_around_the_checkpoints(run, variant, steps, keep):
    run(mixer_cases.check_length, variant, steps, keep)


# Trials, steps, batch, depth, hidden, keep: a trial takes several programs, and the last is ragged.
@pytest.mark.parametrize(
    ("variant", "sizes"),
    [
        ("delta_rule+decay+write+erase", (1, 3, 1, 64, 65, 2)),
        ("delta_rule+channels+write+erase", (2, 2, 1, 130, 17, 2)),
        ("selective_scan", (2, 2, 2, 17, 130, 1)),
        ("min_gru", (2, 4, 9, 3, 41, 2)),
        ("rg_lru", (2, 4, 9, 3, 41, 2)),
    ],
    ids=str,
)
def test_shapes_at_the_edges_of_tiles(run, variant, sizes):
    run(check_sizes, variant, sizes, 2)


@pytest.mark.parametrize("variant", CHECKPOINTED)
def test_a_backward_pass_may_take_several_launches(run, variant):
    run(check_several_launches, variant)


ONE_OF_EACH = [*CHECKPOINTED, "min_gru", "rg_lru"]


@pytest.mark.parametrize("variant", ONE_OF_EACH)
def test_operands_may_be_views(run, variant):
    run(mixer_cases.check_views, variant)


@pytest.mark.parametrize("variant", ONE_OF_EACH)
def test_a_nan_stays_in_its_own_trial(run, variant):
    run(mixer_cases.check_isolation, variant)


@pytest.mark.parametrize("variant", [name for name in mixer_cases.EXTREME if name in VARIANTS])
def test_saturated_gates_and_tiny_rates(run, variant):
    run(mixer_cases.check_extremes, variant)


@pytest.mark.slow
@pytest.mark.parametrize("job", COMPILED, ids=str)
def test_kernels_compile_and_fit_in_shared_memory(binaries, job):
    compiled = binaries[job].result()
    assert {binary.name for binary in compiled} == {"_forward", "_backward"}
    for binary in compiled:
        assert binary.shared <= without_gpu.SHARED_BYTES[75]
        assert binary.spilled <= 64
        assert not binary.instructions, "TF32 loses precision, and atomics lose repeatability"
    # The interpreter runs a program as one thread, so it cannot miss a barrier.
    if job[0].startswith(("delta_rule", "selective_scan")):
        assert [binary.barriers for binary in compiled if binary.name == "_backward"] == [2]


@pytest.mark.parametrize(("variant", "depth", "hidden"), TOO_LARGE)
def test_what_does_not_fit_runs_on_the_reference_and_says_so(variant, depth, hidden):
    kernels = Kernels(torch.device("cuda"))
    function, tensors = case(variant, 2, 3, 2, depth, hidden, 2)
    assert torch.equal(function(kernels, *tensors), function(Kernels(), *tensors))
    (note,) = kernels.fallbacks
    assert kernels.ran == "reference" and f"up to {max(depth, hidden) - 1} " in note


@pytest.mark.parametrize("variant", CHECKPOINTED)
def test_training_keeps_one_state_in_16_and_evaluation_none(variant):
    kernels, every_state = Kernels(torch.device("cuda")), 4 * 1024 * 128 * 256
    function, tensors = case(variant, 1, 1024, 1, 128, 256, 1, heads=1)
    tensors = [tensor.to("meta").requires_grad_() for tensor in tensors]
    with patch("triton.JITFunction.run", lambda *_, **__: None), Allocations() as allocations:
        for tensor in tensors:
            tensor.detach()  # so that it is counted from here on
        evaluating = allocations.added_by(torch.no_grad()(lambda: function(kernels, *tensors)))
        training = allocations.added_by(lambda: function(kernels, *tensors))
    assert evaluating < every_state / 32
    assert training - evaluating == pytest.approx(every_state / 16, rel=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [1, 2, 5])
@pytest.mark.parametrize("variant", VARIANTS)
def test_larger_shapes_on_a_gpu(variant, seed):
    on_cuda(mixer_cases.check_agreement, variant, seed, 70, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(("variant", "depth", "hidden"), [*DEFAULTS, *LARGEST])
def test_a_busy_gpu_repeats_itself_and_matches_the_reference(variant, depth, hidden):
    """A race between threads shows only when many programs compete."""
    function, tensors = case(variant, 8, 50, 32, depth, hidden, 40)
    kernels = Kernels(torch.device("cuda"))
    first, second = (results(function, kernels, tensors, "cuda") for _ in range(2))
    exact = results(function, Kernels(), tensors, "cuda", torch.float64)
    for actual, again, expected in zip(first, second, exact, strict=True):
        assert torch.equal(actual, again)
        assert_near(actual, expected, TOLERANCE)


@pytest.mark.gpu
@pytest.mark.parametrize("variant", CHECKPOINTED)
def test_the_checkpoints_may_pass_two_billion_elements(variant):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of free memory on the GPU")
    function, tensors = case(variant, 1, 33, 2, 128, 256, 2, heads=1)

    def last_of_many(kernels, *tensors):
        return function(kernels, *(tensor.expand(11_000, *tensor.shape[1:]) for tensor in tensors))[
            -1:
        ]

    fast = results(last_of_many, Kernels(torch.device("cuda")), tensors, "cuda")
    exact = results(function, Kernels(), tensors, dtype=torch.float64)
    for actual, expected in zip(fast, exact, strict=True):
        assert_near(actual, expected, TOLERANCE)


def check_pack(kernels, architecture, device="cpu"):
    """Some steps of a real pack, replayed from a graph on a GPU, against the reference's."""
    is_real = device == "cuda"
    space = space_of(
        architecture={"name": architecture, "hidden": 32 if is_real else 4},
        task={"name": "teacher_student", "length": 35 if is_real else 3, "eval_size": 1},
        optimizer={"name": "sgd", "clip": 1},
        lr=[0.01, 0.03],
        training={"steps": 4 if is_real else 1, "batch_size": 5 if is_real else 1},
    )

    def train(kernels, replayed):
        pack = Pack(trials_of(space), {}, kernels, torch.device(device))
        start = pack.learner.parameters.clone()
        step = ReplayedStep(pack.step) if replayed else pack.step
        losses = torch.stack([step(batch)[:, 0].clone() for batch in pack.feed.block(0)])
        return losses, pack.learner.parameters - start, pack.evaluate()[:, 0]

    for actual, expected in zip(train(kernels, is_real), train(Kernels(), False), strict=True):
        assert_near(actual.detach(), expected.detach(), 1e-3)
    assert kernels.ran == "cuda"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_pack_trains_as_on_the_reference(run, architecture):
    run(check_pack, architecture)
