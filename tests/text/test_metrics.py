"""Lines as training scripts print them."""

import json
import math
import random

import pytest

from explorer.text.metrics import metrics_in


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss 1.5", {"loss": 1.5}),
        ("step=3 loss=1e-3 lr=3E-4", {"step": 3, "loss": 1e-3, "lr": 3e-4}),
        (
            "step 250: train loss 1.96, val loss 2.07",
            {"step": 250, "train_loss": 1.96, "val_loss": 2.07},
        ),
        (
            "iter 10: loss 3.1, time 12.5ms, mfu 50.00%",
            {"iter": 10, "loss": 3.1, "time": 12.5, "mfu": 0.5},
        ),
        ("[2027-01-02 06:12:13,123][__main__][INFO] - step 1 loss .5", {"step": 1, "loss": 0.5}),
        ("INFO:root:Val/Loss: -0.25", {"val_loss": -0.25}),
        ("2027-01-02 06:12:13 INFO step 7 | loss 2.", {"step": 7, "loss": 2}),
        ("Epoch [3/10] Step 1,200/5,000 loss:0.4", {"epoch": 3, "step": 1200, "loss": 0.4}),
        (
            "{'loss': 0.5, 'grad_norm': '1.2', 'epoch': 1.0}",
            {"loss": 0.5, "grad_norm": 1.2, "epoch": 1},
        ),
        ('{"step": 2, "val": {"loss": 0.3}, "ok": true, "x": null}', {"step": 2, "val_loss": 0.3}),
        ("loss tensor(0.25, grad_fn=<MeanBackward0>)", {"loss": 0.25}),
        ("\x1b[32mloss\x1b[0m = \x1b[1m0.75\x1b[0m", {"loss": 0.75}),
        ("50/50 - 1s - loss: 0.5 - val_loss: 0.6", {"loss": 0.5, "val_loss": 0.6}),
        ("acc@1 76.1  top5: 93", {"acc_1": 76.1, "top5": 93}),
        ("best val loss 1.2", {"best_val_loss": 1.2}),
        (
            "[val] step 2k loss 0.7, accuracy: 90 %",
            {"step": 2000, "val_loss": 0.7, "val_accuracy": 0.9},
        ),
        ("Train: loss 12,345.678 | Test: loss 1_000", {"train_loss": 12345.678, "test_loss": 1000}),
        ("│ val_loss │ 1.25 │", {"val_loss": 1.25}),
        ('{"train_loss": 2, "val_loss": null}', {"train_loss": 2}),
        ("loss inf", {"loss": math.inf}),
        ("torch 2.14.1 saved to out/loss_3.pt at 06:12; no info on loss", {}),
        ("loss 0,53", {}),
    ],
)
def test_a_line_gives_each_number_under_its_whole_name(line, expected):
    assert metrics_in(line) == expected


def test_nan_is_read_in_every_form():
    for line in (
        "loss nan",
        "loss=NaN,",
        '{"loss": null}',
        '{"loss": NaN}',
        "loss: tensor(nan)",
        "{'loss': nan}",
    ):
        assert math.isnan(metrics_in(line)["loss"])


def test_whatever_is_printed_is_read_back():
    rng = random.Random(0)
    for _ in range(500):
        names = rng.sample(["loss", "val_loss", "step", "top1", "grad_norm"], 3)
        values = {name: rng.choice([-1, 1]) * 10 ** rng.uniform(-30, 30) for name in names}
        sign, gap = rng.choice([" ", "=", ": ", " = "]), rng.choice([" ", ", ", " | ", "\t", "; "])
        assert (
            metrics_in(gap.join(f"{name}{sign}{value}" for name, value in values.items())) == values
        )
        assert metrics_in(json.dumps(values)) == values
