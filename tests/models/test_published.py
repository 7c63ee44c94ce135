"""What the memory scan needs: its authors' teacher and student, and speed at their size."""

import numpy as np
import pytest
from pytest import approx

from explorer.catalog.tasks import TeacherStudent
from explorer.tasks import build_task
from tests.support.building import network_of, train


@pytest.mark.parametrize(("modulus", "loss"), [(0.36, 0.71), (0.84, 9.1), (0.96, 41), (0.99, 119)])
def test_the_published_teacher_costs_a_silent_student_what_the_authors_one_does(modulus, loss):
    options = TeacherStudent(teacher="published", length=300, max_angle=3.14, normalize=False)
    for seed in 0, 1:
        response = build_task(options, 1 / (1 - modulus), seed, {}).response
        assert ((1 - np.arange(300) / 300) * response**2).sum() / 2 == approx(loss, rel=0.01)


def test_the_published_student_has_its_authors_variances():
    entry = {"name": "lru", "hidden": 64, "init": "published"}
    network, rows = network_of(entry, 1, 1, seeds=range(300))
    variances = {name[-1]: it.var().item() for name, it in network.layout.unpack(rows).items()}
    assert [variances[name] for name in "BCD"] == approx([1 / 64, 1, 1], rel=0.2)


@pytest.mark.parametrize("name", ["linear_rnn", "block_diagonal", "complex_diagonal", "lru"])
def test_training_by_the_impulse_response_equals_the_recurrence(name):
    setting = {
        "task": {"name": "teacher_student", "length": 21, "eval_size": 8},
        "architecture": {"name": name, "hidden": 12},
        "optimizer": "sgd",
        "lr": [1e-3, 1e-2],
        "training": {"steps": 8, "batch_size": 70},
    }
    fast, plain = train(**setting), train(kernels="reference", **setting)
    np.testing.assert_allclose(fast.train_loss, plain.train_loss, rtol=1e-4)
    np.testing.assert_allclose(fast.grad_norm, plain.grad_norm, rtol=1e-4)
