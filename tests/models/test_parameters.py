"""What a network says of each of its tensors."""

from dataclasses import replace

import pytest
import torch

from explorer.catalog import LAYER_KINDS
from explorer.catalog.optimizers import Sgd
from explorer.models.parameters import Layout, matrix
from tests.support.building import network_of


def described(architecture):
    return network_of(architecture, 3, 2)[0].layout.parameters


def test_an_lstms_roles():
    roles = {name: it.role for name, it in described({"name": "lstm", "layers": 2}).items()}
    assert roles == dict.fromkeys(roles, "vector") | {
        "layer1.weight_ih": "input",
        **dict.fromkeys(["layer1.weight_hh", "layer2.weight_ih", "layer2.weight_hh"], "hidden"),
        "readout.weight": "readout",
    }


@pytest.mark.parametrize("name", LAYER_KINDS)
def test_the_width_axes_are_those_that_grow(name):
    narrow, wide = (described({"name": name, "hidden": hidden}) for hidden in (2, 48))
    for key, it in narrow.items():
        grown = [axis for axis, size in enumerate(it.shape) if wide[key].shape[axis] > size]
        assert list(it.width_axes) == list(wide[key].width_axes) == grown, key
    assert {"input", "readout"} <= {it.role for it in narrow.values()}


def test_a_tensor_that_does_not_decay_is_spared():
    layout = Layout({"a": matrix(1, 1), "b": replace(matrix(1, 1), decays=False)})
    options, weights = Sgd(weight_decay=0.5, decay_recurrent=True), torch.ones(1, 2)
    optimizer = options.implementation()([options], weights, layout)
    change = optimizer.update(0 * weights, None, weights, torch.ones(1, 1), torch.tensor(1.0))
    assert change.tolist() == [[0.5, 0]]
