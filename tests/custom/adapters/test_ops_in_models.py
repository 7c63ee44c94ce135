"""`explorer.ops` in a whole model: on the kernels where they apply, with plain torch's losses."""

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from explorer import ops
from explorer.kernels import reference
from tests.support import own_code
from tests.support.building import train
from tests.support.layers import SPACE, OnOps, plain_loss, records


class Counting(OnOps):
    calls = 0

    def mix(self, layer, x):
        self.calls += self.training
        return layer(x)


class InPlace(Counting):
    def mix(self, layer, x):
        x = super().mix(layer, x)
        x += ops.scan(0.5, x)
        return ops.short_convolution(x, layer.key_taps).relu_()


class InFloat64(OnOps):
    def mix(self, layer, x):
        return ops.scan(0.5, layer(x).double()).float()


class Checkpointed(OnOps):
    def mix(self, layer, x):
        return checkpoint(layer, x, use_reentrant=False)


class Descending(OnOps):
    """It differentiates inside `forward`, so its training needs a second derivative."""

    @torch.enable_grad()
    def mix(self, layer, x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        energy = ops.scan(x.sigmoid(), x + layer(x)).sum()
        return 0.1 * torch.autograd.grad(energy, x, create_graph=True)[0]


class Transformed(Counting):
    def mix(self, layer, x):
        return torch.func.vmap(lambda one: super(Transformed, self).mix(layer, one[None])[0])(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "packs", "cause"),
    [
        (OnOps, 1, None),
        (Counting, 2, None),
        (InPlace, 2, None),
        (InFloat64, 1, "only float32"),
        (Checkpointed, 2, "under checkpoint"),
        (Transformed, 2, "torch.func"),
        (Descending, 2, "second derivative"),
    ],
)
def test_a_whole_model_reaches_the_loss_of_plain_torch(model, packs, cause):
    expected = [plain_loss({"name": model}, lr, decay=0) for lr in SPACE["lr"]]
    found = records({"name": model}, optimizer="adam")
    np.testing.assert_allclose(np.hstack([each.final_loss for each in found]), expected, rtol=2e-4)
    assert [record.kernels for record in found] == ["reference" if cause else "cpu"] * packs
    assert not cause or any(cause in note for note in found[0].notes)


def test_a_model_that_says_cpu_never_ran_the_reference(monkeypatch):
    setting = SPACE | {"architecture": {"name": Counting}, "lr": 0.01}
    assert train(kernels="reference", **setting).kernels == "reference"
    train(**setting)  # its checks run the reference, once in a process
    monkeypatch.setattr(reference, "delta_rule", None)
    assert train(**setting).kernels == "cpu"


def test_a_model_with_no_ops_is_plain_torch():
    record = train(**SPACE | {"architecture": {"name": own_code.PlainGru, "hidden": 4}})
    assert (record.kernels, record.notes) == ("reference", [])
