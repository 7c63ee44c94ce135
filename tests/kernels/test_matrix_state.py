"""The matrix-state recurrence against worked values, the running parity and fla's naive code."""

import importlib.metadata
import runpy

import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid, normalize

from explorer.kernels import Kernels
from tests.support.building import assert_near
from tests.support.kernel_cases import TOLERANCE, results


@pytest.fixture(params=["reference", "auto"])
def kernels(request):
    return Kernels(torch.device("cpu"), request.param)


def steps_of(*values):
    """One sequence with one head."""
    return torch.tensor(values, dtype=torch.float32).view(1, len(values), 1, 1, -1)


@pytest.mark.parametrize("keep", [1, 3])
@pytest.mark.parametrize(
    ("decay", "write", "erase", "expected"),
    [
        (None, None, None, [1, 2.2, 4.4]),
        ((0.5, 0.9), None, None, [1, 1.7, 3.462]),
        (None, 0.5, 0.5, [0.5, 1.01, 1.747]),
        (0.5, 0.5, 0.5, [0.5, 0.805, 1.31675]),
        (None, 2, 2, [2, 2.96, 2.848]),
    ],
)
def test_three_steps_give_the_worked_values(kernels, decay, write, erase, expected, keep):
    query, key = steps_of((1, 0), (1, 0), (0.6, 0.8)), steps_of((1, 0), (0.6, 0.8), (1, 0))
    gates = [None if it is None else steps_of(it, it, it) for it in (decay, write, erase)]
    outputs = kernels.delta_rule(query[:, -keep:], key, steps_of(1, 2, 3), *gates)
    torch.testing.assert_close(outputs, steps_of(*expected[-keep:]))


def test_an_eigenvalue_of_minus_one_tracks_parity_exactly(kernels):
    bits = torch.randint(2, (2, 100, 3, 1, 1), generator=torch.Generator().manual_seed(0)).float()
    one = torch.ones_like(bits)
    outputs = kernels.delta_rule(one, one, one / 2, None, 2 * bits, 2 * bits)
    assert torch.equal(outputs, bits.cumsum(1) % 2)


def naive_recurrence(name):
    """Its file is run alone, because importing fla takes a GPU's libraries."""
    path = importlib.metadata.distribution("fla-core").locate_file(f"fla/ops/{name}/naive.py")
    return runpy.run_path(str(path))[f"naive_recurrent_{name}"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["gla", "gated_delta_rule", "kda"])
def test_outputs_and_gradients_match_fla(kernels, name, seed):
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    trials, steps, batch, heads, keys, values = map(int, rng.integers(1, [4, 50, 4, 4, 20, 20]))
    keep, naive = int(rng.integers(1, steps + 1)), naive_recurrence(name)

    def normal(size):
        return torch.randn(trials, steps, batch, heads, size, generator=generator)

    log_decay = logsigmoid(normal(1 if name == "gated_delta_rule" else keys) + 3)
    # A β above 1 gives a negative eigenvalue.
    beta = [] if name == "gla" else [2 * normal(1).sigmoid()]
    tensors = [normal(keys), normalize(normal(keys), dim=-1), normal(values), log_decay, *beta]

    def ours(kernels, q, k, v, log_decay, beta=None):
        return kernels.delta_rule(q[:, -keep:] * keys**-0.5, k, v, log_decay.exp(), beta, beta)

    def theirs(_, *tensors):
        q, k, v, g, *beta = (it.transpose(1, 2).flatten(0, 1) for it in tensors)
        if name == "gla":
            outputs, _ = naive(q, k, v, g)
        else:
            outputs, _ = naive(q, k, v, g=g if name == "kda" else g[..., 0], beta=beta[0][..., 0])
        return outputs.unflatten(0, (trials, batch)).transpose(1, 2)[:, -keep:]

    found, wanted = results(ours, kernels, tensors), results(theirs, None, tensors)
    for actual, expected in zip(found, wanted, strict=True):
        assert_near(actual, expected, TOLERANCE)
