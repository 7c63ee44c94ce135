"""Mistakes in a user's mixer or cell are found before any trial runs."""

import pytest
import torch
from torch import nn

import explorer
from explorer import InputError, ops
from explorer.api.suites import entered
from explorer.custom.checks.preflight import preflight
from explorer.space import load_space
from explorer.store import Manifest, Store
from tests.support import cells, commands
from tests.support.building import space_of
from tests.support.layers import SPACE, Fused, Marked, Scanning, cell, mixer
from tests.support.scripts import sweep, trials, write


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


def test_float64_runs_or_is_named_with_the_users_line():
    class Wide(nn.Linear):
        def __init__(self, hidden, converts=True):
            super().__init__(hidden, hidden, dtype=torch.float64)
            self.converts = converts

        def forward(self, x):
            return super().forward(x.double() if self.converts else x)

    (note,) = notes_of({"mixer": Wide})
    assert "cannot be packed" in note
    with pytest.raises(InputError, match=r"(?s)test_preflight.py.*in forward.*is float64"):
        notes_of({"mixer": Wide, "converts": False})


@pytest.mark.slow
def test_a_triton_layer_is_told_that_it_needs_a_path_for_the_cpu(tmp_path):
    pytest.importorskip("triton")
    layer = """
        import torch, triton, triton.language as tl

        @triton.jit
        def double(x):
            tl.store(x, 2 * tl.load(x))

        class Layer(torch.nn.Identity):
            def forward(self, x):
                double[(1,)](x)
                return x
    """
    write(tmp_path, {"m.py": layer})
    result = commands.run(tmp_path, "compare", "--mixer", "m.py:Layer", TRITON_INTERPRET="0")
    assert result.returncode == 2
    assert 'm.py", line 9' in result.stderr and "Triton kernel, which needs a GPU" in result.stderr


@pytest.mark.slow
def test_a_layers_own_error_is_not_blamed_on_vmap(tmp_path, caplog):
    class Fussy(Scanning):
        def forward(self, x):
            if len(x) == 8 and self.training:
                raise ValueError("no batch of 8")
            return super().forward(x)

    result = sweep(tmp_path, **SPACE | {"architecture": {"mixer": Fussy}})
    (error,) = result.errors
    assert error.startswith("ValueError: no batch of 8 (test_preflight.py:")
    assert "vmap" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("width", "unmatched"), [(1, "convolution 0 vs 4"), (4, None)])
def test_only_a_filter_over_time_counts_as_a_convolution(tmp_path, width, unmatched):
    class Filtered(nn.Conv1d):
        def __init__(self, hidden):
            super().__init__(hidden, hidden, width, padding=width - 1)

        def forward(self, x):
            return super().forward(x.mT).mT[:, : x.shape[1]]

    entry = entered(Filtered, None, None, None, {}, "small").space["architecture"][0]
    assert entry["convolution"] == (4 if width == 1 else 0)
    rival = {"name": "min_gru", "convolution": 4, "parameters": 4000}
    sweep(tmp_path, **SPACE | {"architecture": [{"mixer": Filtered, "parameters": 4000}, rival]})
    assert explorer.query(tmp_path, "SELECT unmatched FROM comparison").item() == unmatched


def test_two_layers_of_one_name_have_a_report_each(tmp_path, monkeypatch):
    def manifest_only(space, store, **_):
        Store(store).write_manifest(Manifest.of(load_space(space)))
        if space["refine"]:
            raise LookupError(space["name"])

    def name_of(file):
        with pytest.raises(LookupError) as named:
            explorer.compare(mixer=f"{file}:Layer")
        return str(named.value)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("explorer.api.comparing.sweep", manifest_only)
    layer = "import torch\nclass Layer(torch.nn.Identity): pass"
    write(tmp_path, {"a.py": layer, "b.py": layer + " # another"})
    names = [name_of(file) for file in ("a.py", "b.py", "a.py", "b.py")]
    assert names[0] == "compare-Layer" != names[1] and names[:2] == names[2:]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.py"])
def test_a_truncated_cell_cache_is_rebuilt(tmp_path, pattern):
    cell = "{cell: 'torch.nn:RNNCell', hidden: 3}"
    space = f"task: adding\nmemory: 4\nlr: 0.1\nseeds: 1\noptimizer: sgd\narchitecture: {cell}"
    write(tmp_path, {"s.yaml": space + "\ntraining: {steps: 2}"})
    for store in ("runs/a", "runs/b"):
        flags = "--executor", "local", "--no-report"
        commands.run(tmp_path, "sweep", "s.yaml", store, *flags, XDG_CACHE_HOME=f"{tmp_path}/cache")
        assert trials(tmp_path / store)["kernels"].item() == "cpu"
        files = list((tmp_path / "cache").rglob(pattern))
        assert files
        for file in files:
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
