"""Mistakes in a user's mixer or cell are found before any trial runs."""

import pytest
import torch
from torch import nn

from explorer import InputError, ops
from explorer.custom.checks.preflight import preflight
from tests.support import cells
from tests.support.building import space_of
from tests.support.layers import SPACE, Fused, Marked, Scanning, cell, mixer


def notes_of(architecture, **changes):
    space = space_of(**SPACE | {"architecture": architecture} | changes)
    return preflight(space.curves(), space.files)


@pytest.mark.parametrize(
    ("architecture", "words"),
    [
        (mixer(lambda self, x: self.gates(x)), r"to \(3, 6, 64\). Return one tensor"),
        (mixer(lambda self, x, mask: x), r"called as mixer\(x\)"),
        (mixer(lambda self, x: self.norm(x) + x.mean(1, keepdim=True)), "looks into the future"),
        (mixer(lambda self, x: self.norm(x)[:, [1, 0, 2, 3, 4, 5]]), "looks into the future"),
        (mixer(lambda self, x: ops.scan(x[:, :2], x)), "scan needs decay that broadcasts"),
        ({"mixer": Fused, "batch_first": False}, "batch_first=True"),
        ({"mixer": cells.GatedDeltaNet, "heads": 5}, r"(?s)cells.py.*invalid for input"),
        ({"mixer": nn.GRUCell}, r"built as Class\(hidden, ...\)"),
        ({"mixer": "gru"}, "goes under `name`"),
        ({"mixer": Scanning, "cell": cells.Gru}, "not both"),
        ({"cell": nn.Tanh}, "failed on a tiny batch"),
        ({"cell": nn.Identity}, "called as cell"),
        ({"cell": Marked}, r"must take \(input_size, hidden, ...\)"),
        (cell(lambda self, x, h: self.x2h(x)), r"to \(3, 96\). Return a tensor of"),
        (cell(lambda self, x: x), r"called as cell\(x, state\)"),
        (cell(lambda self, x, h: self.h2h(h)), "The state is None at first"),
        (cell(lambda self, x, h: 1 / 0), r"(?s)in <lambda>.*ZeroDivisionError"),
    ],
)
def test_mistakes_are_named_before_any_trial_runs(architecture, words):
    with pytest.raises(InputError, match=words.replace(r"\(3, 96", r"\(\d, 96")):
        notes_of(architecture)


def test_the_blocks_batch_norm_is_no_mistake_of_the_mixer():
    assert notes_of({"mixer": Scanning, "block_norm": "batch"}) == []


def test_options_that_would_do_nothing_get_a_note():
    class Dropping(Scanning):
        def __init__(self, hidden, dropout=0.0):
            super().__init__(hidden)

    optimizer = {"name": "adam", "recurrent_lr_factor": 2}
    recurrent, dropout = notes_of({"mixer": Dropping, "dropout": 0.1}, optimizer=optimizer)
    assert "_recurrent = True" in recurrent and "does not reach its argument" in dropout


def test_a_leak_behind_a_tiny_gain_is_found():
    class Peeking(Scanning):
        def __init__(self, hidden):
            super().__init__(hidden)
            self.scale = nn.Parameter(torch.full((hidden,), 1e-6))

        def forward(self, x):
            return self.scale * self.norm(self.gates(x)[..., :32]).mean(1, keepdim=True).expand_as(
                x
            )

    with pytest.raises(InputError, match="looks into the future"):
        notes_of({"mixer": Peeking})
