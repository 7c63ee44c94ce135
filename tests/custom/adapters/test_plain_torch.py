"""Users' modules and optimizers must reach the loss that an ordinary torch loop reaches."""

import pkgutil
from functools import partial

import numpy as np
import pytest
import torch

from explorer.space import ProbeRequest, Trial
from explorer.training.feed import Feed
from explorer.training.loop import train_and_return_pack
from explorer.training.recovery import train_with_recovery
from tests.support import habits, own_code
from tests.support.building import space_of, trials_of

STEPS, LRS = 20, [0.01, 0.05]
SPACE = {
    "task": {"name": own_code.Fixed, "eval_size": 8},
    "memory": 6,
    "lr": LRS,
    "training": {"steps": STEPS, "batch_size": 8, "schedule": "constant", "eval_every": 7},
}
PROBES = ["moments", "gsc", "sharpness", "updates"]
BUILT_IN = {
    "adamw": ({"name": "adamw", "weight_decay": 0.5}, partial(torch.optim.AdamW, weight_decay=0.5)),
    "sgd": ({"name": "sgd", "momentum": 0.5}, partial(torch.optim.SGD, momentum=0.5)),
}
PACKED = [habits.Pure, habits.Configured, habits.Functional, habits.ComplexGain]
ALONE = [
    *(habits.CountsInAClosure, habits.Unitary, habits.FrozenNormInAnAdapter),
    *(habits.OldWeightNorm, habits.MergesForEvaluation, habits.FrozenNorm, habits.Marked),
    *(habits.CountsEveryCall, habits.StartsFromItsFirstBatch, habits.CarriesItsState),
    *(habits.CountsInABuffer, habits.SkipsOnItsOwnSchedule, habits.Unused),
    *(habits.ClampsItsWeights, habits.ClampsWithoutGrad, habits.ClipsAGradient),
    *(habits.HooksAWeight, habits.KeepsAList, habits.KeepsAClosure, habits.SharesStorage),
    *(habits.Checkpointed, habits.Spiking, habits.Double, habits.OwnGenerator),
    *(habits.Renormed, habits.FusedLstm, habits.SpectralNorm),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*is deprecated")


def plain_loss(model, optimizer, lr, scheduler=None, clip=None):
    inputs, targets = map(torch.from_numpy, own_code.Fixed(6).sample(None, 8))
    model = model(2, 1)
    optimizer = optimizer([it for it in model.parameters() if it.requires_grad], lr=lr)
    scheduler = scheduler and scheduler(optimizer)
    getattr(optimizer, "train", lambda: None)()

    def backward():
        optimizer.zero_grad()
        (loss := (model(inputs) - targets).square().mean()).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        return loss

    for _ in range(STEPS):
        if isinstance(optimizer, torch.optim.LBFGS):
            optimizer.step(backward)
        else:
            backward()
            optimizer.step()
        if scheduler:
            scheduler.step()
    getattr(optimizer, "eval", lambda: None)()
    return (model.eval()(inputs) - targets).square().mean().item()


def records(device="cpu", **changes):
    space = space_of(**SPACE | changes)
    trials = [
        Trial(it.curve, it.lr, it.seed, ProbeRequest(space.probes)) for it in trials_of(space)
    ]
    found = [record for _, record in train_with_recovery(trials, space.files, device, "auto")]
    assert [it for it in found if isinstance(it, str)] == []
    return found


def losses(found):
    return np.concatenate([record.final_loss for record in found]).tolist()


def assert_as_plain(found, *arguments, **options):
    expected = [plain_loss(*arguments, lr, **options) for lr in LRS]
    assert losses(found) == pytest.approx(expected, rel=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", torch.optim.Adamax])
@pytest.mark.parametrize("model", [*PACKED, *ALONE])
def test_a_module_trains_as_in_plain_torch(model, optimizer):
    ours, theirs = BUILT_IN.get(optimizer, (optimizer, optimizer))
    found = records(architecture=model, optimizer=ours)
    assert_as_plain(found, model, theirs)
    assert len(found) == (1 if model in PACKED else len(LRS))
    assert ["cannot be packed" in note for note in found[0].notes] == [True] * (model in ALONE)


@pytest.mark.parametrize("model", [habits.Sparse, habits.SkipsOnItsOwnSchedule])
def test_momentum_meets_sparse_and_missing_gradients(model):
    ours, theirs = BUILT_IN["sgd"]
    assert_as_plain(records(architecture=model, optimizer=ours), model, theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        (habits.Marked, habits.by_marks),
        (habits.ComplexGain, habits.by_shape),
        (habits.Configured, habits.by_shape),
        *((habits.Pure, it) for it in (habits.Anneals, habits.Accumulates, habits.RebindsData)),
        (habits.Pure, habits.lbfgs),
    ],
)
def test_an_optimizer_steps_as_in_plain_torch(model, optimizer):
    assert_as_plain(records(architecture=model, optimizer=optimizer), model, optimizer)


def test_the_schedule_and_clipping_act_as_torchs_do():
    found = records(
        architecture=habits.Unused,
        optimizer={"name": habits.Anneals, "clip": 0.05},
        training=SPACE["training"] | {"schedule": "cosine"},
    )
    cosine = partial(torch.optim.lr_scheduler.CosineAnnealingLR, T_max=STEPS)
    assert_as_plain(found, habits.Unused, habits.Anneals, scheduler=cosine, clip=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        ("tests.support.published:lora", "torch.optim:AdamW"),
        ("tests.support.published:maximal_update", "mup:MuAdam"),
        ("tests.support.published:maximal_update", "mup:MuSGD"),
        ("tests.support.published:lora", "schedulefree:AdamWScheduleFree"),
        ("tests.support.habits:Pure", "schedulefree:SGDScheduleFree"),
        ("tests.support.habits:Pure", "schedulefree:RAdamScheduleFree"),
        *(
            ("tests.support.habits:Pure", f"pytorch_optimizer:{name}")
            for name in (
                "Prodigy",
                "SOAP",
                "AdaFactor",
                "Ranger",
                "SPlus",
                "ScheduleFreeAdamW",
                "Shampoo",
            )
        ),
    ],
)
def test_published_code_trains_as_in_plain_torch(model, optimizer):
    found = records(architecture=model, optimizer=optimizer)
    assert_as_plain(found, *map(pkgutil.resolve_name, (model, optimizer)))


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["lion", "muon", "fromage", "rmsprop"])
@pytest.mark.parametrize("model", [own_code.PlainGru, habits.ComplexGain])
def test_a_trial_alone_equals_the_same_trial_in_a_pack(model, optimizer):
    setting = {"architecture": model, "optimizer": {"name": optimizer, "clip": 1, "noise": 1e-3}}
    alone = [records(**setting, lr=[lr])[0] for lr in LRS]
    assert losses(records(**setting)) == pytest.approx(losses(alone), rel=1e-3)


def test_a_habit_that_shows_only_during_training_unpacks_the_trials():
    setting = {"architecture": habits.RarelySkips, "optimizer": "adam"}
    found = records(**setting)
    assert "leaves a parameter unused" in found[0].notes[0]
    assert losses(found) == losses([records(**setting, lr=[lr])[0] for lr in LRS])


def test_a_parameter_that_the_optimizer_never_got_is_named():
    assert "did not train first.weight" in records(architecture=habits.UnfreezesLater)[0].notes[0]


def test_a_built_in_model_keeps_its_constraint_under_a_torch_optimizer():
    ours, theirs = (
        losses(records(architecture="normalized_lstm", optimizer=name, seeds=2))
        for name in ("adam", "torch.optim:Adam")
    )
    assert theirs == pytest.approx(ours, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "schedulefree:AdamWScheduleFree"])
@pytest.mark.parametrize(
    "model", [habits.CountsEveryCall, habits.MergesForEvaluation, habits.Marked, habits.Configured]
)
def test_probes_change_no_trial(model, optimizer):
    setting = {"architecture": model, "optimizer": optimizer}
    probed = records(**setting, probes=PROBES)
    assert losses(probed) == losses(records(**setting))
    assert not [note for note in probed[0].notes if "probe" in note]
    assert len(probed[0].readings) == 2 * len(PROBES)


def test_probes_agree_between_a_pack_and_a_trial_alone():
    setting = {"architecture": habits.Configured, "optimizer": "adam", "probes": PROBES}
    setting["training"] = {"steps": 3}
    (packed,), (alone,) = records(**setting), records(**setting, lr=LRS[:1])
    for key, readings in packed.readings.items():
        for a, b in zip(readings, alone.readings[key], strict=True):
            if a.part != "first.bias":
                assert a.values[0] == pytest.approx(b.values[0], rel=1e-2, nan_ok=True), a


def test_a_probe_that_would_miss_a_weight_says_so():
    notes = records(architecture=habits.KeepsAClosure, probes="moments")[0].notes
    assert "The probe moments failed" in notes[0]


def test_replay_returns_the_weights_that_were_evaluated():
    space = space_of(**SPACE, architecture="gru", optimizer="schedulefree:AdamWScheduleFree")
    record, pack = train_and_return_pack(trials_of(space)[1:], space.files, "cpu", "auto")
    inputs, targets = map(torch.from_numpy, own_code.Fixed(6).sample(None, 8))
    loss = (pack.as_module()(inputs) - targets).square().mean().item()
    assert loss == pytest.approx(record.final_loss[0], rel=1e-5)


def test_a_decomposition_that_fails_on_trained_weights_is_a_divergence():
    found = records(architecture=habits.Factorises, optimizer="adam", lr=[1e-3, 100])
    assert [record.diverged_step[0] for record in found] == [0, 2]


def test_a_task_is_asked_for_one_batch_at_a_time():
    class Halves:
        output_size = 2

        def sample(self, rng, count):
            return np.zeros((count, 1, 1)), np.arange(count) * 2 // count

    space = space_of(task=Halves, training={"batch_size": 4})
    feed = Feed(next(space.curves()).resolved(), [0], space.files, torch.device("cpu"))
    assert {tuple(it["targets"].flatten().tolist()) for it in feed.block(0)} == {(0, 0, 1, 1)}


class SeededLoss(own_code.Fixed):
    baseline = 1.0

    def __init__(self, memory, seed):
        super().__init__(memory)
        self.weight = 1 + seed

    def loss(self, outputs, targets):
        return self.weight * (outputs - targets).square()


class AnnealedLoss(SeededLoss):
    def loss(self, outputs, targets):
        self.weight *= 0.99
        return super().loss(outputs, targets)


class Curriculum(own_code.Fixed):
    calls = 0

    def sample(self, rng, count):
        self.calls += 1
        inputs, targets = super().sample(rng, count)
        return inputs, targets * self.calls


@pytest.mark.slow
@pytest.mark.parametrize("task", [SeededLoss, AnnealedLoss, Curriculum])
def test_a_task_with_state_gives_each_trial_what_it_would_get_alone(task):
    setting = {"task": {"name": task, "eval_size": 8}, "architecture": "gru"}
    records(**setting, seeds=2, training=SPACE["training"] | {"steps": 1})  # could fill a cache
    packed = losses(records(**setting, seeds=2))
    alone = [records(**setting, seeds=[seed], lr=[lr])[0] for seed in (0, 1) for lr in LRS]
    assert packed == pytest.approx(losses(alone), rel=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["adamw", torch.optim.Adamax])
@pytest.mark.parametrize(
    "model", [habits.Pure, habits.ComplexGain, habits.FusedLstm, habits.MergesForEvaluation]
)
def test_a_module_trains_and_is_probed_on_a_gpu(model, optimizer):
    pytest.importorskip("cloudpickle")
    ours, theirs = BUILT_IN.get(optimizer, (optimizer, optimizer))
    found = records("cuda", architecture=model, optimizer=ours, probes=PROBES)
    assert_as_plain(found, model, theirs)
    assert not [note for note in found[0].notes if "probe" in note]
