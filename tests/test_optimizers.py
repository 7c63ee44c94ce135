"""Each optimizer against torch.optim, with different settings side by side in one pack."""

import numpy as np
import pytest
import torch

from explorer.optim import lr_factors
from tests.building import curve_of, space_of

CASES = [
    (torch.optim.SGD, {"name": "sgd", "momentum": [0, 0.9]}),
    (torch.optim.Adam, {"name": "adam", "betas": [[0.9, 0.999], [0.5, 0.9]], "eps": [1e-8, 1e-2]}),
    (torch.optim.AdamW, {"name": "adamw", "betas": [[0.9, 0.999], [0, 0.9]]}),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-4)])
@pytest.mark.parametrize(
    ("theirs", "options"), CASES, ids=lambda case: getattr(case, "__name__", "")
)
def test_matches_torch_optim_over_many_steps(theirs, options, dtype, tolerance):
    settings = space_of(
        optimizer=options | {"clip": [None, 0.7], "weight_decay": [0, 0.1]}
    ).optimizers
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(len(settings), 12, generator=generator, dtype=dtype)
    lrs = torch.logspace(-3, -2, len(settings), dtype=dtype)[:, None]
    optimizer = settings[0].implementation()(settings, ours)
    peers = []
    for row, setting, lr in zip(ours, settings, lrs, strict=True):
        weights = row.clone()
        arguments = setting.model_dump(exclude={"label", "clip"})
        peers.append((weights, theirs([weights], lr.item(), **arguments), setting.clip))

    for step in range(1, 301):
        centre = torch.randn(12, generator=generator, dtype=dtype)
        gradient = ours - centre
        norm = gradient.norm(dim=1, keepdim=True)
        ours -= optimizer.update(gradient, norm, ours, lrs, torch.tensor(float(step)).double())
        for weights, peer, clip in peers:
            weights.grad = weights - centre
            if clip:
                torch.nn.utils.clip_grad_norm_(weights, clip)
            peer.step()
    expected = torch.stack([weights for weights, _, _ in peers])
    torch.testing.assert_close(ours, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("schedule", ["cosine", "linear", "constant"])
def test_schedules_match_torchs(schedule):
    schedulers = torch.optim.lr_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    after = {
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, 40),
        "linear": lambda: schedulers.LinearLR(optimizer, 1, 0, 40),
        "constant": lambda: schedulers.ConstantLR(optimizer, 1),
    }[schedule]
    scheduler = schedulers.SequentialLR(
        optimizer, [schedulers.LinearLR(optimizer, 0.1, 1, 9), after()], [10]
    )
    expected = []
    for _ in range(50):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    training = curve_of(training={"steps": 50, "warmup": 10, "schedule": schedule}).training
    np.testing.assert_allclose(lr_factors(training), expected, atol=1e-12)
