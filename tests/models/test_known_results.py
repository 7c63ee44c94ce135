"""Published results come out, each beside its control.

Whether a run finds the solution depends on its seed, so each claim says for how many it holds. The
settings were chosen with the seeds 0 to 3, and the claims are tested on others.
"""

import pytest

from explorer.space import load_space
from tests.support.building import train

pytestmark = pytest.mark.slow


def accuracies(task, architecture, steps, batch_size):
    """The final held-out accuracy of five seeds, trained as one pack."""
    record = train(
        task=task,
        memory=16,
        architecture=architecture | {"hidden": 32, "layers": 1},
        optimizer="adamw",
        lr=[0.01],
        seeds=range(4, 9),
        training={"steps": steps, "batch_size": batch_size, "eval_every": steps},
    )
    return record.accuracy[steps]


def recall(task="associative_recall", **options):
    return accuracies(task, {"name": "gated_deltanet"} | options, steps=1000, batch_size=16)


def parity(**options):
    task = {"name": "parity", "test_factor": 4, "eval_size": 1024}
    return accuracies(task, {"name": "deltanet"} | options, steps=1500, batch_size=32)


def test_one_layer_of_gated_deltanet_recalls_with_most_seeds():
    assert (recall() > 0.95).mean() > 0.5


def test_it_does_not_recall_without_its_convolution():
    """No write sees a value beside its key (arXiv:2508.19029), so it guesses among four."""
    assert recall(convolution=0).max() < 0.5


def test_a_tiny_vocabulary_is_no_control():
    """With 3 pairs of 8 values, the erase term and the output gate together can stand in for the
    convolution. Some seeds find that: two of these five.
    """
    task = {"name": "associative_recall", "pairs": 3, "values": 8}
    assert (recall(task, convolution=0) > 0.95).any()


def test_the_recall_of_compare_is_a_control():
    """At the suite's size every seed guesses. Larger and trained longer, one reaches 63%."""
    field = load_space("field").declared
    task = next(task for task in field["task"] if "pairs" in task)
    model = field["architecture"][0] | {"name": "gated_deltanet", "convolution": 0}
    given = {key: field[key] for key in ("optimizer", "training")}
    record = train(task=task, memory=16, architecture=model, lr=[0.01], seeds=range(4, 9), **given)
    assert record.accuracy[600].max() < 0.5 and (record.final_loss > record.target).all()
    assert recall(task, convolution=0).max() < 0.95


def test_deltanet_with_negative_eigenvalues_can_keep_parity_at_four_times_the_length():
    """The result is that a solution exists, and not every seed finds it: these five reach from 0.53
    to 0.96. Reflections that depend on earlier bits, through the convolution, drift with length.
    """
    assert (parity(negative_eigenvalues=True) > 0.95).any()


def test_it_stays_near_chance_without_them():
    """Positive eigenvalues cannot give parity at every length (arXiv:2411.12537)."""
    assert parity().max() < 0.6
