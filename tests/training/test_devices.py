"""The CUDA path: what can be shown of it on a CPU, and, marked `gpu`, the rest."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import full_suite
from explorer.catalog import CATALOG, LAYER_KINDS
from explorer.kernels import Kernels, attention, cpu, reference
from explorer.models import Call
from explorer.space import Trial, load_space
from explorer.training import graph, loop, selfcheck
from explorer.training.cost import estimate_cost
from explorer.training.device import full_precision
from explorer.training.pack import Pack
from tests.support.allocations import gpu_bytes, no_launches
from tests.support.building import (
    assert_near,
    network_of,
    outputs_of,
    space_of,
    train,
    trials_of,
    weights_of,
)

SMALL = {"lr": [1e-3, 3e-3], "seeds": 2, "training": {"steps": 20, "batch_size": 5}}
EVERY_COMPONENT = [
    *({"architecture": {"name": name, "layers": 2, "hidden": 20}} for name in LAYER_KINDS),
    *(
        {"optimizer": {"name": name, "clip": [None, 1], "weight_decay": 0.1}}
        for name in CATALOG["optimizer"]
    ),
    {"architecture": {"name": "lstm", "norm": "batch", "dropout": 0.1}, "memory": 2},
    {"architecture": {"name": "normalized_lstm", "dropout": 0.1}, "task": "copy"},
    {"architecture": {"name": "lru", "dropout": 0.1, "residual": True, "block_norm": "batch"}},
    {"optimizer": {"name": "fromage", "bound": 1, "noise": 0.1, "recurrent_lr_factor": 0.5}},
    {"task": "associative_recall", "memory": 16},
    {"task": "adding"},
]
every_component = pytest.mark.parametrize("setting", EVERY_COMPONENT, ids=str)


@pytest.mark.slow
@every_component
def test_a_step_stays_on_its_device_and_never_reads_a_value(setting):
    """The meta device holds no data, so a stray CPU tensor or a wait for a result is an error."""
    brief = {"task": {"name": "teacher_student", "length": 4}}
    trials = trials_of(space_of(**SMALL | brief | setting))
    pack = Pack(trials, {}, Kernels(), torch.device("meta"))
    for figures in (pack.step(pack.feed.block(0)[0]), pack.evaluate()):
        assert (figures.device.type, figures.shape) == ("meta", (len(trials), 2))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["teacher_student", {"name": "associative_recall", "values": 256}])
@pytest.mark.parametrize(
    "architecture",
    [
        *LAYER_KINDS,
        *({"name": name, "layers": 3} for name in ("rnn", "lstm", "linear_rnn", "gated_deltanet")),
        {"name": "lstm", "norm": "layer"},
        {"name": "lstm", "recurrent_dropout": 0.1},
        {"name": "lstm", "recurrent_dropout": 0.1, "layers": 2},
        {"name": "mlp", "layers": 3, "convolution": 4, "block_norm": "layer"},
    ],
    ids=str,
)
def test_a_gpu_pack_allocates_no_more_than_its_estimate(architecture, task):
    """The step's peak stays reserved for its graph, so an evaluation's peak comes on top."""
    pytest.importorskip("triton")
    task = {"eval_size": 64} | ({"name": task} if isinstance(task, str) else task)
    lrs = [1e-5 * (index + 1) for index in range(32)]
    space = space_of(architecture=architecture, task=task, memory=16, optimizer="adam", lr=lrs)
    trials = trials_of(space)
    estimate = estimate_cost(trials[0].curve, {}).on("cuda").bytes(len(trials), 1)
    assert estimate / 10 < sum(gpu_bytes(trials)) <= estimate


@pytest.fixture
def traced(monkeypatch):
    """Stands in for a CUDA graph: torch's operations are recorded once and rerun with no Python."""
    packs, build = [], Pack.__init__

    def noting(pack, *arguments):
        build(pack, *arguments)
        packs.append(pack)

    def capture(work):
        learner = packs[-1].learner
        state = [learner.parameters, learner.alive, *learner.optimizer.state.values()]
        before = [tensor.clone() for tensor in state]
        recording = make_fx(work)()
        for tensor, value in zip(state, before, strict=True):
            tensor.copy_(value)  # a real capture does none of the work
        return torch.no_grad()(recording)

    monkeypatch.setattr(Pack, "__init__", noting)
    monkeypatch.setattr(graph, "capture", capture)
    monkeypatch.setattr(graph, "warm_up", lambda work: work())


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer", [name for name, rule in CATALOG["optimizer"].items() if rule.is_recordable]
)
def test_a_replayed_step_trains_as_the_plain_one_does(traced, monkeypatch, optimizer):
    setting = {
        "task": {"name": "teacher_student", "length": 4},
        "architecture": {"name": "linear_rnn", "hidden": 3, "dropout": 0.1},
        "optimizer": {"name": optimizer, "noise": [0.01, 1e80]},
        "lr": [1e-3, 1e20],  # one of the two large values breaks any optimizer
        "training": {"steps": 40, "warmup": 5},
    }
    plain, run_steps = train(kernels="reference", **setting), loop._run_steps
    monkeypatch.setattr(loop, "_run_steps", lambda *given, replayed: run_steps(*given, True))
    replayed = train(kernels="reference", **setting)
    assert not plain.diverged_step[0] and np.isnan(replayed.train_loss[20:, 3]).all()
    np.testing.assert_array_equal(replayed.train_loss, plain.train_loss)
    np.testing.assert_array_equal(replayed.final_loss, plain.final_loss)


def checked(device="cpu", **setting):
    selfcheck._checked.clear()
    trials = trials_of(space_of(**{"lr": [0.1, 0.2, 0.3]} | setting))
    return selfcheck.checked_path(trials, {}, torch.device(device), "auto")


KERNELS_DIFFER = "reference", "its kernels disagree with the reference"


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        (None, ("auto", None)),
        ("outputs", KERNELS_DIFFER),
        ("gradients", KERNELS_DIFFER),
        ("shared inputs", KERNELS_DIFFER),
        ("last step only", KERNELS_DIFFER),
        ("long sequences", KERNELS_DIFFER),
        ("large batches", KERNELS_DIFFER),
        ("last trial", KERNELS_DIFFER),
        ("graph", ("eager", "its graph disagrees with the step that it recorded")),
        ("compiler", ("reference", "RuntimeError: no compiler")),
    ],
)
def test_the_workers_check_catches_each_kind_of_fault(monkeypatch, broken, expected):
    right = cpu.dense

    def dense(cell, inputs, driving, recurrent, *rest):
        if broken == "compiler":
            raise RuntimeError("no compiler")
        if broken == "gradients":
            recurrent = 0.997 * recurrent + 0.003 * recurrent.detach()
        outputs = right(cell, inputs, driving, recurrent, *rest)
        cases = {"outputs": 1, "shared inputs": len(inputs) == 1, "last step only": rest[2] == 1}
        cases |= {"long sequences": inputs.shape[1] > 128, "large batches": inputs.shape[2] > 16}
        if broken == "last trial" and len(outputs) > 2:
            return torch.cat([outputs[:-1], 1.003 * outputs[-1:]])
        return outputs * (1.003 if cases.get(broken) else 1)

    def capture(work):
        result = work() if broken == "graph" else None
        return work if result is None else lambda: result

    monkeypatch.setattr(cpu, "dense", dense)
    monkeypatch.setattr(graph, "capture", capture)
    monkeypatch.setattr(graph, "warm_up", lambda work: work())
    setting = {"task": "adding", "memory": 130, "training": {"batch_size": 17}}
    assert checked(architecture="gru", optimizer="adam", **setting) == expected


@pytest.mark.parametrize("error", [0, 0.01])
def test_a_chaotic_model_is_checked_on_shorter_sequences(monkeypatch, error):
    """At this length, the reference disagrees with itself when its weights move by a last digit."""
    right = cpu.dense
    monkeypatch.setattr(cpu, "dense", lambda *operands: right(*operands) * (1 + error))
    monkeypatch.setattr(selfcheck, "_checked", {})
    trials = trials_of(space_of(architecture="normalized_lstm", task="adding", memory=100, seeds=2))
    found = selfcheck.checked_path(trials, {}, torch.device("cpu"), "eager")
    assert found == (KERNELS_DIFFER if error else ("eager", None))


@pytest.mark.slow
@pytest.mark.parametrize(("lr", "error"), [([0.1], 0), ([0.1, 0.2, 0.3], 0), ([0.1], 0.01)])
def test_a_users_layer_is_checked_too(monkeypatch, lr, error):
    """A faulty kernel already stops it from being packed, so that fault is met alone."""
    right = cpu.delta_rule
    monkeypatch.setattr(cpu, "delta_rule", lambda *operands: right(*operands) + error)
    monkeypatch.setattr(selfcheck, "_checked", {})
    space = space_of(architecture={"mixer": "tests.support.cells:GatedDeltaNet"}, lr=lr)
    found = selfcheck.checked_path(trials_of(space), space.files, torch.device("cpu"), "eager")
    assert found == (KERNELS_DIFFER if error else ("eager", None))


def test_a_larger_pack_is_checked_again_and_a_smaller_one_is_not(monkeypatch):
    sizes = []
    monkeypatch.setattr(selfcheck, "_checked", {})
    monkeypatch.setattr(selfcheck, "_check", lambda _, seeds, *rest: sizes.append(len(seeds)))
    for count in 3, 2, 3, 5:
        selfcheck.checked_path(trials_of(space_of(seeds=count)), {}, torch.device("cpu"), "auto")
    assert sizes == [3, 5]


def test_a_reference_that_does_not_fit_is_checked_on_a_smaller_batch(monkeypatch):
    batches, right = [], reference.dense

    def dense(cell, inputs, *rest):
        if inputs.shape[2] > 4 and torch.is_grad_enabled():
            raise torch.OutOfMemoryError("CUDA out of memory")
        batches.append(inputs.shape[2])
        return right(cell, inputs, *rest)

    monkeypatch.setattr(reference, "dense", dense)
    trials = trials_of(space_of(architecture="gru"))
    assert selfcheck.checked_path(trials, {}, torch.device("cpu"), "eager") == ("eager", None)
    assert batches[0] == 4


def test_the_workers_check_sees_a_fault_in_mambas_small_scan(monkeypatch):
    right = cpu.selective_scan

    def wrong(signal, selected, *rest):
        """The states' share of the output is off, and the skip's far larger share is right."""
        return right(signal, 1.05 * selected, *rest)

    monkeypatch.setattr(cpu, "selective_scan", wrong)
    assert checked(architecture="mamba") == KERNELS_DIFFER


@pytest.mark.parametrize(
    "architecture",
    [
        *LAYER_KINDS,
        {"name": "lru", "block_norm": "batch", "layers": 2},
        {"name": "rnn", "init_scale": 8, "hidden": 64},
        {"name": "normalized_lstm", "gamma_h": 8},
    ],
    ids=str,
)
def test_the_workers_check_passes_right_kernels_even_in_a_chaotic_model(monkeypatch, architecture):
    monkeypatch.setattr(graph, "capture", lambda work: work)
    monkeypatch.setattr(graph, "warm_up", lambda work: work())
    assert checked(architecture=architecture) == ("auto", None)


@pytest.mark.gpu
@every_component
def test_a_card_gives_the_cpus_losses(setting):
    on_card, on_cpu = train("cuda", **SMALL | setting), train("cpu", "reference", **SMALL | setting)
    assert (on_card.kernels, on_card.notes) == ("cuda", [])
    np.testing.assert_allclose(on_card.train_loss, on_cpu.train_loss, rtol=1e-3)
    np.testing.assert_allclose(on_card.final_loss, on_cpu.final_loss, rtol=1e-3)


@pytest.mark.gpu
def test_a_card_trims_diverged_trials_and_leaves_the_rest_alone():
    setting = {"architecture": "linear_rnn", "training": {"steps": 50}}
    packed, alone = train("cuda", lr=[1e-3, 1e10, 1e20], **setting), train("cuda", **setting)
    assert packed.diverged_step.tolist() == [0, 2, 2]
    np.testing.assert_allclose(packed.train_loss[:, :1], alone.train_loss, rtol=1e-4)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu), "cpu"])
def test_a_failed_check_is_reported_and_the_reference_runs(monkeypatch, device):
    monkeypatch.setattr(loop, "checked_path", lambda *_: ("reference", "planted"))
    monkeypatch.setattr(loop, "REPLAYING_DEVICE", device)
    record = train(device, training={"steps": 3})
    assert record.kernels == "reference" and "planted" in record.notes[0]
    assert np.isfinite(record.final_loss).all()


@pytest.mark.parametrize(("hidden", "ran"), [(64, "cuda"), (65, "reference"), (129, "reference")])
def test_the_cuda_kernels_say_what_fits(monkeypatch, hidden, ran):
    pytest.importorskip("triton")
    monkeypatch.setattr("explorer.kernels.cuda.cell_loops.shared_bytes", lambda device: 96 * 1024)
    kernels = Kernels(torch.device("cuda"))
    space = space_of(architecture={"name": "lstm", "hidden": hidden})
    pack = Pack(trials_of(space), {}, kernels, torch.device("meta"))
    with no_launches():
        pack.step(pack.feed.block(0)[0])
    assert (kernels.ran, len(kernels.fallbacks)) == (ran, ran == "reference")


@pytest.mark.gpu
@pytest.mark.parametrize("lr", [0.003, [0.003, 0.01]], ids=["alone", "packed"])
@pytest.mark.parametrize(
    "layer",
    [{"cell": "torch.nn:LSTMCell"}, {"mixer": "tests.support.cells:GatedDeltaNet"}],
    ids=str,
)
def test_a_gpu_gives_the_cpus_losses(layer, lr):
    setting = {"optimizer": "adamw", "training": {"steps": 12}} | {
        "architecture": layer,
        "lr": lr,
        "task": "adding",
        "memory": 20,
    }
    on_card, on_cpu = train("cuda", **setting), train("cpu", "reference", **setting)
    assert (on_card.kernels, on_card.notes) == ("cuda", [])
    np.testing.assert_allclose(on_card.train_loss, on_cpu.train_loss, rtol=2e-3)


def test_a_fault_of_the_graph_alone_keeps_the_kernels(monkeypatch):
    monkeypatch.setattr(loop, "checked_path", lambda *_: ("eager", "planted"))
    monkeypatch.setattr(loop, "REPLAYING_DEVICE", "cpu")
    record = train(training={"steps": 3})
    assert record.kernels == "cpu" and "without a CUDA graph" in record.notes[0]


def precisions():
    backends = torch.backends
    settings = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul
    legacy = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    return *legacy, *(setting.fp32_precision for setting in settings)


@pytest.mark.parametrize("level", ["highest", "high", "medium"])
def test_a_pack_trains_in_float32_and_leaves_torchs_settings_as_they_were(monkeypatch, level):
    seen, step = set(), Pack.step
    monkeypatch.setattr(Pack, "step", lambda *given: seen.add(precisions()) or step(*given))
    with full_precision():  # only to undo the next two lines
        torch.set_float32_matmul_precision(level)
        torch.backends.cudnn.allow_tf32 = True
        before = precisions()
        train(training={"steps": 1})
        assert precisions() == before
    assert seen == {(False, "highest", "ieee", "ieee", "ieee", "ieee")}


@pytest.mark.gpu
def test_cudnn_convolves_and_recurs_in_float32():
    inputs = torch.randn(64, 256, 256, device="cuda")
    for layer in torch.nn.Conv1d(256, 256, 4), torch.nn.GRU(256, 256):
        with full_precision():
            found, exact = (layer.to(given)(given)[0] for given in (inputs, inputs.double()))
        assert_near(found, exact, 2e-5)  # TF32 is off by about 3e-4


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu), "cpu"])
@pytest.mark.parametrize("hidden", [6, 8, 66])
def test_attention_of_any_head_size_suits_the_gpus_fused_kernel(monkeypatch, device, hidden):
    pytest.importorskip("triton")
    attend = attention.scaled_dot_product_attention

    def fused_only(*operands, **options):
        assert not any(operand.shape[-1] % 4 for operand in operands)
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]):
            return attend(*operands, **options)

    entry = {"name": "attention", "hidden": hidden, "block_norm": "none"}
    network, rows = network_of(entry, 3, 2, seeds=(0, 1))
    inputs = torch.randn(1, 9, 5, 3, generator=torch.Generator().manual_seed(0))
    expected = outputs_of(network, rows, inputs.double())
    monkeypatch.setattr(attention, "scaled_dot_product_attention", fused_only)
    weights = weights_of(network, rows.float().to(device))
    found = network(weights, inputs.to(device), Call(Kernels(torch.device("cuda")), 9))
    assert_near(found, expected, 1e-5)


@pytest.mark.slow
def test_the_suite_full_fits_the_gpus_kernels_and_its_benchmark():
    pytest.importorskip("triton")
    space = load_space("field_full")
    for curve in space.curves():
        if curve.memory == 1024:
            assert estimate_cost(curve, space.files).on("cuda").bytes(1, 1) < 8 << 30
        elif curve.memory == 64:
            kernels = Kernels(torch.device("cuda"))
            pack = Pack([Trial(curve, 0.1, 0)], space.files, kernels, torch.device("meta"))
            assert all(
                getattr(layer, "key_size", 0) <= 64 for layer in pack.network.layers.values()
            )
            if curve.task.name == full_suite.TASK["name"] and not curve.architecture.label:
                with no_launches():
                    pack.step(pack.feed.block(0)[0])
                assert kernels.ran == "cuda"
                timed = full_suite.curve_of(curve.architecture.name, 64)
                assert (timed.architecture, timed.optimizer) == (
                    curve.architecture,
                    curve.optimizer,
                )
                assert timed.task == curve.task.with_options({"eval_size": full_suite.BATCH})
    grid = curve.training.steps, curve.training.batch_size, len(space.lrs), len(space.seeds)
    assert grid == (full_suite.STEPS, full_suite.BATCH, full_suite.LRS, full_suite.SEEDS)
