"""Each architecture's state against its closed form, and any two matched in size."""

import pytest
import torch

import explorer
from explorer.catalog import LAYER_KINDS
from tests.support.building import SPACE, network_of
from tests.support.sweeps import sweep_locally

H, LENGTH = 12, 10
# For one layer of width H: its options, its state, and the channels that its convolution filters.
STATES = {
    **dict.fromkeys(
        ("rnn", "gru", "linear_rnn", "block_diagonal", "min_gru", "rg_lru"), ({}, H, H)
    ),
    # h and c, or the real and imaginary parts.
    **dict.fromkeys(("lstm", "normalized_lstm", "complex_diagonal", "lru"), ({}, 2 * H, H)),
    "slstm": ({"heads": 3}, 4 * H, H),  # h, c, n and the stabiliser
    "s4d": ({"states": 6}, 6 * H, H),
    "mamba": ({"states": 5, "expand": 3}, 3 * H * 5, 3 * H),
    # heads·K·V, and filters on q, k and v.
    "linear_attention": ({"heads": 3}, 3 * 4 * 4, 3 * H),
    "gla": ({"heads": 3}, 3 * 2 * 4, 6 + 6 + H),
    "mamba2": ({"heads": 3, "states": 5}, 3 * 5 * 8, 5 + 5 + 2 * H),
    "deltanet": ({"heads": 3}, 3 * 4 * 4, 3 * H),
    "gated_deltanet": ({"heads": 3}, 3 * 4 * 8, H + H + 2 * H),
    "kda": ({"heads": 3}, 3 * 4 * 4, 3 * H),
    "delta_product": ({"heads": 3}, 3 * 4 * 8, H + 2 * H + 4 * H),
    # With two angles for each head, and the last key and value. Its filter comes before it.
    "mamba3": ({"heads": 3, "states": 8}, 3 * (8 * 8 + 2 + 8 + 8), H),
    "mlstm": ({"heads": 3}, 3 * (4 * 4 + 4 + 1), 3 * H),  # C, n and m
    "attention": ({"heads": 3}, 2 * H * LENGTH, 3 * H),
    "mlp": ({}, 0, H),
}


@pytest.mark.parametrize("name", LAYER_KINDS)
@pytest.mark.parametrize(("layers", "convolution"), [(1, 0), (2, 1), (3, 4)])
def test_state_size_has_its_closed_form(name, layers, convolution):
    own, state, filtered = STATES[name]
    options = {"name": name, "hidden": H, "layers": layers, "convolution": convolution} | own
    expected = layers * (state + max(convolution - 1, 0) * filtered)
    for blocks in {}, {"feed_forward": 2, "glu": True, "block_norm": "layer"}:
        assert network_of(options | blocks, 3, 2)[0].state_size(LENGTH) == expected


@pytest.mark.parametrize("norm", ["weight", "layer", "batch"])
def test_a_normalised_lstm_carries_h_and_c(norm):
    assert network_of({"name": "lstm", "hidden": H, "norm": norm}, 3, 2)[0].state_size(5) == 2 * H


@pytest.mark.parametrize(("layers", "convolution", "feed_forward"), [(1, 0, 0), (2, 4, 2)])
def test_every_architecture_can_be_matched(layers, convolution, feed_forward):
    shared = {"layers": layers, "convolution": convolution, "feed_forward": feed_forward}
    for name in LAYER_KINDS:
        network, _ = network_of({"name": name, "parameters": 20_000} | shared, 3, 2)
        assert network.layout.size == pytest.approx(20_000, rel=0.1), name
        names = network.layout.parameters
        for index in range(1, layers + 2):
            own = [it for it in names if it.startswith(f"layer{index}.")]
            assert bool(own) == (index <= layers), name
            widths = {names[it].shape[-1] for it in own if it.endswith("taps")}
            assert widths == ({convolution} if own and convolution else set()), name
            assert any(".mlp." in it for it in own) == bool(own and feed_forward), name


@pytest.mark.slow
def test_a_matched_sweep_of_every_architecture_trains_and_brings_no_caution(tmp_path):
    shared = {"parameters": 20_000, "layers": 2, "convolution": 3, "feed_forward": 2}
    space = SPACE | {
        "task": {"name": "adding", "eval_size": 4},
        "architecture": [{"name": name} | shared for name in LAYER_KINDS],
        "training": {"steps": 1, "batch_size": 2},
    }
    result = explorer.sweep(
        space, store=tmp_path, executor="local", kernels="reference", report=False, progress=False
    )
    assert set(result.sensitivity["completed"]) == {1} and "differ" not in str(result.warnings)
    notes = explorer.query(tmp_path, "SELECT unmatched FROM comparison")["unmatched"]
    assert notes.null_count() == len(notes) == len(STATES) * (len(STATES) - 1) // 2


def test_attentions_stored_cache_grows_with_the_sequence(tmp_path):
    space = {
        "task": {"name": "copy", "items": 2, "eval_size": 4},
        "memory": [3, 6],
        "architecture": {"name": "attention", "hidden": 4},
        "training": {"steps": 1, "batch_size": 2},
    }
    sweep_locally(SPACE | space, tmp_path)
    caches = [2 * 2 * 4 * (memory + 2 * 2) for memory in (3, 6)]
    for table, expected in {"trials": caches, "sensitivity": caches, "ranking": caches[1:]}.items():
        found = explorer.query(tmp_path, f"SELECT state_size FROM {table} ORDER BY state_size")
        assert found["state_size"].to_list() == expected


class OwnBlocks(torch.nn.Module):
    def __init__(self, input_size, output_size, convolution=1, feed_forward=1):
        super().__init__()
        self.filter = torch.nn.Conv1d(input_size, feed_forward, convolution, bias=False)
        self.readout = torch.nn.Linear(feed_forward, output_size, bias=False)

    def forward(self, inputs):
        padded = torch.nn.functional.pad(inputs.mT, (self.filter.kernel_size[0] - 1, 0))
        return self.readout(self.filter(padded).mT)


@pytest.mark.slow
def test_a_users_class_receives_arguments_named_as_the_blocks_are(tmp_path):
    """Both values are beyond what the built-in options allow."""
    own = {"name": OwnBlocks, "convolution": 65, "feed_forward": 70}
    sweep_locally(SPACE | {"architecture": own, "training": {"steps": 1}}, tmp_path)
    sql = "SELECT parameters, state_size, architecture_convolution FROM trials"
    assert explorer.query(tmp_path, sql).rows() == [(65 * 70 + 70, None, 65)]
