"""No trial that saw its answer counts, and no causal one is taken for such a trial."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import explorer
from explorer import InputError
from explorer.catalog import LAYER_KINDS
from explorer.custom.checks.preflight import preflight
from explorer.examples.my_mixer import ForgetGate
from explorer.training.causality import sees_ahead
from explorer.training.loop import train_and_return_pack
from tests.support import cells
from tests.support.building import space_of, train, trials_of
from tests.support.scripts import sweep, trials


class Coin:
    """Each target is the next of a row of independent symbols, so no causal model beats ln 4."""

    input_size = output_size = 4

    def __init__(self, memory):
        self.length = memory

    def sample(self, rng, count):
        row = rng.integers(0, 4, (count, self.length + 1))
        return row[:, :-1], row[:, 1:]


class Masked(nn.Module):
    def __init__(self, hidden, mask=-1e4):
        super().__init__()
        self.maps, self.mask = nn.Linear(hidden, 3 * hidden), mask
        self.place = nn.Parameter(torch.randn(64, hidden))

    def forward(self, x):
        q, k, v = self.maps(x + self.place[: x.shape[1]]).chunk(3, -1)
        is_later = torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(is_later, self.mask).softmax(-1) @ v


class Gated(nn.Linear):
    """It sees the next step, at one step in `every`, once training has opened a gate."""

    def __init__(self, hidden, every=1):
        super().__init__(hidden, hidden)
        self.every, self.opening = every, nn.Parameter(torch.zeros(()))

    def forward(self, x):
        is_open = (self.opening.abs() > 0.5) * (torch.arange(x.shape[1]) % self.every == 0)
        return super().forward(x + is_open[:, None] * x.roll(-1, 1)) + self.opening


class Whole(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.rnn = nn.GRU(input_size, output_size, batch_first=True, bidirectional=True)

    def forward(self, x):
        return sum(self.rnn(x)[0].chunk(2, -1))


class WhenLong(nn.Linear):
    def __init__(self, hidden):
        super().__init__(hidden, hidden)

    def forward(self, x):
        return super().forward(x if x.shape[1] <= 16 else x.roll(-1, 1))


class Spectral(nn.Module):
    """A causal filter by FFT, whose rounding errors reach every step, before a steep function."""

    def __init__(self, hidden, memory):
        super().__init__()
        self.taps, self.gain = nn.Parameter(torch.randn(memory, hidden)), nn.Linear(hidden, hidden)

    def forward(self, x):
        size = 2 * x.shape[1]
        spectrum = torch.fft.rfft(x, size, 1) * torch.fft.rfft(self.taps, size, 0)
        return self.gain(torch.fft.irfft(spectrum, size, 1)[:, : x.shape[1]]).sin()


class Stabilised(nn.Linear):
    """A running softmax, with a maximum over all steps that cancels."""

    def __init__(self, hidden):
        super().__init__(hidden, hidden)

    def forward(self, x):
        scores = 8 * super().forward(x).tanh()
        weights = (scores - scores.amax(1, keepdim=True)).exp()
        return (weights * x).cumsum(1) / weights.cumsum(1)


class AcrossTheBatch(nn.Linear):
    def __init__(self, input_size, output_size):
        super().__init__(input_size, output_size)

    def forward(self, x):
        return F.dropout(super().forward(x - x.mean(0)), 0.5, training=True)


class AtOneStep(nn.Linear):
    """It sees the next input at one step alone, and masks a class with a huge logit."""

    def __init__(self, input_size, output_size, step=0):
        super().__init__(input_size, output_size)
        self.step = step

    def forward(self, x):
        is_open = torch.arange(x.shape[1])[:, None] == self.step
        return super().forward(x + is_open * x.roll(-1, 1)) - 1e9 * (torch.arange(4) == 3)


class InSixteenBits(Stabilised):
    def forward(self, x):
        scores = nn.Linear.forward(self, x).tanh().bfloat16()
        weights = (scores - scores.amax(1, keepdim=True)).exp()
        return ((weights * x.bfloat16()).cumsum(1) / weights.cumsum(1)).float()


class Experts(nn.Linear):
    """Later inputs decide how many numbers the first expert's dropout draws."""

    def __init__(self, hidden):
        super().__init__(hidden, hidden)

    def forward(self, x):
        y, is_first = super().forward(x), x[..., 0] > x[..., 1]
        for chosen in (is_first, ~is_first):
            y[chosen] = F.dropout(y[chosen], 0.5, self.training)
        return y


COIN = {"task": Coin, "memory": 4, "optimizer": "adam"}


@pytest.mark.slow
def test_a_mask_that_opens_fails_its_trials_and_refinement_goes_on(tmp_path):
    architecture = {"mixer": Masked, "hidden": 16, "mask": [-1e4, -1e30]}
    space = COIN | {"architecture": architecture, "lr": [0.1, 0.3, 0.5, 1], "seeds": 3}
    space |= {"training": {"steps": 600, "batch_size": 16}, "refine": {"max_trials": 15}}
    result = sweep(tmp_path, **space)
    rows = trials(tmp_path)
    assert rows["loss"].min() > math.log(4) - 0.02
    assert set(rows.filter(status="failed")["architecture_mask"]) == {-1e4}
    assert all("Once trained, Masked looks into the future" in error for error in result.errors)
    assert rows.filter(architecture_mask=-1e4, role="refine").height
    failed = set(rows.filter(status="failed")["trial_id"])
    assert failed.isdisjoint(explorer.query(tmp_path, "SELECT trial_id FROM history")["trial_id"])


@pytest.mark.slow
@pytest.mark.parametrize("every", [1, 16])
def test_only_the_trials_whose_weights_leak_are_marked(every):
    space = COIN | {"memory": 32, "lr": [1e-4, 1e-3, 1], "training": {"steps": 200}}
    architecture = {"mixer": Gated, "every": every, "hidden": 8}
    assert train(**space, architecture=architecture).saw_ahead == [2]


@pytest.mark.slow
@pytest.mark.parametrize(("step", "eval_size"), [(0, 64), (15, 64), (41, 64), (78, 64), (41, 1)])
def test_a_leak_at_any_one_step_is_found(step, eval_size):
    space = {
        "task": {"name": Coin, "eval_size": eval_size},
        "memory": 80,
        "training": {"steps": 100, "batch_size": 16},
    }
    assert train(**space, architecture={"name": AtOneStep, "step": step}).saw_ahead == [0]


@pytest.mark.parametrize("mixer", [InSixteenBits, Experts, Spectral])
def test_rounding_and_dropout_are_no_reason_to_refuse_a_layer(mixer):
    space = space_of(**COIN | {"memory": 24}, architecture={"mixer": mixer})
    assert not [note for note in preflight(space.curves(), space.files) if "future" in note]


def test_a_layer_is_tried_at_every_memory(tmp_path):
    with pytest.raises(InputError, match="looks into the future"):
        sweep(tmp_path, **COIN | {"memory": [8, 32], "architecture": {"mixer": WhenLong}})


@pytest.mark.slow
def test_a_whole_model_may_look_ahead_only_where_that_tells_nothing(tmp_path):
    (tmp_path / "text.txt").write_text("to be or not to be, " * 500)
    tagging = type("Tagging", (Coin,), {"shows_answers": False})
    text = {"name": "text", "path": str(tmp_path / "text.txt")}
    for task, marked in ((Coin, [0]), (text, [0]), (tagging, []), ("copy", []), ("parity", [])):
        assert train(task=task, architecture=Whole, training={"steps": 3}).saw_ahead == marked


LAYERS = [
    *LAYER_KINDS,
    *(
        {"mixer": mixer}
        for mixer in (ForgetGate, cells.GatedDeltaNet, Spectral, Stabilised, InSixteenBits)
    ),
    {"mixer": Spectral, "layers": 4, "block_norm": "batch"},
    {"mixer": Masked, "mask": -1e30},
    {"cell": "explorer.examples.my_cell:MinimalGatedUnit"},
    "explorer.examples.my_model:GatedCell",
    AcrossTheBatch,
]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", LAYERS, ids=str)
def test_no_causal_model_raises_an_alarm_at_any_lr(architecture):
    lrs, training = [10.0**power for power in range(-3, 5)], {"steps": 32, "batch_size": 8}
    for optimizer in ("adam", "sgd"):
        changes = {"memory": 24, "lr": lrs, "optimizer": optimizer, "training": training}
        space = space_of(**COIN | changes, architecture=architecture)
        alone = [[trial] for trial in trials_of(space)]
        for group in alone if architecture is AcrossTheBatch else [trials_of(space)]:
            _, pack = train_and_return_pack(group, space.files, "cpu", "auto")
            assert not sees_ahead(pack, 10_000).any()
