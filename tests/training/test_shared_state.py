"""State on a class or in a module gives the losses of the same state on the instance."""

import pytest
from pytest import approx

from tests.support.scripts import sweep, trials, write

CELL = """
import dataclasses, itertools, random, torch
from torch import nn
import other

calls, table, ticks, rng = 0, {"calls": [0]}, itertools.count(1), random.Random(0)

class Base(nn.Module):
    calls = 0
    def __init__(self, input_size, hidden):
        super().__init__()
        self.w, self.n = nn.Linear(input_size + hidden, hidden), hidden
    def forward(self, x, h):
        h = x.new_zeros(len(x), self.n) if h is None else h
        return (self.w(torch.cat([x, h], 1)) * 2 ** (self.count(self.training) // 40)).tanh()

class Instance(Base):
    def count(self, add):
        self.calls += add
        return self.calls

class Class(Base):
    @classmethod
    def count(cls, add):
        Base.calls += add
        return Base.calls

class Global(Base):
    def count(self, add):
        global calls
        calls += add
        return calls

class Container(Base):
    def count(self, add):
        table["calls"][0] += add
        return table["calls"][0]

class Module(Base):
    def count(self, add):
        other.calls += add
        return other.calls

@dataclasses.dataclass(slots=True)
class Counter:
    calls: int = 0
counter = Counter()

class Slots(Base):
    def count(self, add):
        counter.calls += add
        return counter.calls

class Late(Base):
    def count(self, add):
        import late
        late.calls += add
        return late.calls

class Iterator(Base):
    def count(self, add):
        self.calls = next(ticks) if add else self.calls
        return self.calls
"""
SPACE = {
    "task": {"name": "teacher_student", "length": 8},
    "memory": 4,
    "lr": [0.01, 0.03],
    "seeds": 2,
    "optimizer": "adam",
    "training": {"steps": 20, "batch_size": 8, "eval_every": 5},
}


def losses(store, **changes):
    assert not sweep(store, **SPACE | changes).errors
    return list(trials(store).sort("seed", "lr")["loss"])


@pytest.fixture(autouse=True)
def in_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["Class", "Global", "Container", "Module", "Slots", "Late", "Iterator"]
)
def test_a_cell_that_counts_its_steps(tmp_path, name):
    write(tmp_path, {"c.py": CELL, "other.py": "calls = 0", "late.py": "calls = 0"})
    ours, plain = (
        losses(store, architecture={"cell": f"c.py:{cell}", "hidden": 8})
        for store, cell in (("a", name), ("b", "Instance"))
    )
    assert ours == approx(plain, rel=1e-5)


@pytest.mark.slow
def test_an_optimizer_that_anneals_a_compiled_cell(tmp_path):
    annealing = """
class Read(Base):
    def count(self, add):
        return Base.calls

class Annealing(torch.optim.Adam):
    def step(self):
        super().step()
        self.taken = getattr(self, "taken", 0) + 1
        Base.calls += 40 * (self.taken == 17)
"""
    write(tmp_path, {"c.py": CELL + annealing, "other.py": ""})
    space = {"architecture": {"cell": "c.py:Read", "hidden": 8}, "optimizer": "c.py:Annealing"}
    alone = [
        losses(f"a{lr}", **space, lr=lr, seeds=1, options={"kernels": "reference"})
        for lr in SPACE["lr"]
    ]
    assert losses("b", **space, seeds=1) == approx([*alone[0], *alone[1]], rel=1e-4)
    assert losses("c", **space | {"optimizer": "adam"}, seeds=1)[0] != approx(alone[0][0], rel=0.01)


@pytest.mark.slow
def test_a_class_that_numbers_its_layers_starts_from_zero_in_every_trial(tmp_path):
    mixer = """
        import torch
        class Numbered(torch.nn.Linear):
            built = 0
            def __init__(self, hidden):
                super().__init__(hidden, hidden)
                self.index, Numbered.built = Numbered.built, Numbered.built + 1
            def forward(self, x):
                assert self.index < 2 or len(x) != 8, self.index
                return super().forward(x)
    """
    write(tmp_path, {"m.py": mixer})
    architecture = {
        "mixer": "m.py:Numbered",
        "layers": 2,
        "parameters": 900,
        "parametrization": "mup",
    }
    assert len(losses("a", architecture=architecture)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["m.py:sparing", "o.py:sparing"])
def test_a_model_and_an_optimizer_share_their_modules(tmp_path, optimizer):
    model = """
        import torch
        class Frozen(torch.nn.Parameter):
            pass
        class Model(torch.nn.Module):
            def __init__(self, input_size, output_size):
                super().__init__()
                self.weight = Frozen(torch.zeros(input_size, output_size))
            def forward(self, x):
                return x @ self.weight
        def sparing(params, lr):
            groups = [{"params": [p], "lr": lr * (not isinstance(p, Frozen))} for p in params]
            return torch.optim.SGD(groups, lr=lr)
    """
    write(tmp_path, {"m.py": model, "o.py": "from m import sparing"})
    assert losses("a", architecture="m.py:Model", optimizer=optimizer) == approx(
        list(trials("a").sort("seed", "lr")["initial_loss"])
    )


@pytest.mark.slow
def test_a_cached_draw_is_each_trials_own(tmp_path):
    mixer = """
        import functools, torch
        def draw(hidden):
            return torch.randn(hidden)
        cached = functools.cache(draw)
        class Projected(torch.nn.Linear):
            def __init__(self, hidden, caches):
                super().__init__(hidden, hidden)
                self.gain = (cached if caches else draw)(hidden)
            def forward(self, x):
                return self.gain * super().forward(x)
    """
    write(tmp_path, {"m.py": mixer})
    ours, plain = (
        losses(f"{flag}", architecture={"mixer": "m.py:Projected", "caches": flag})
        for flag in (True, False)
    )
    assert ours == approx(plain, rel=1e-5)
