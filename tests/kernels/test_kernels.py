"""The compiled CPU kernels against the reference, and the reference against closed forms."""

import pytest
import torch

from explorer.kernels import Kernels, cpu, reference
from explorer.kernels.reference import Cell
from tests.support import kernel_cases


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kernel", kernel_cases.KERNELS)
def test_outputs_and_gradients_match_the_reference(kernel, seed):
    kernel_cases.check_agreement(cpu, kernel, seed, largest=70)


@pytest.mark.parametrize("kernel", kernel_cases.KERNELS)
def test_a_nan_stays_in_its_own_trial(kernel):
    kernel_cases.check_isolation(cpu, kernel)


@pytest.mark.parametrize("kernel", ["tanh", "gru", "lstm"])
def test_saturated_gates(kernel):
    kernel_cases.check_saturation(cpu, kernel)


def test_tanh_is_accurate_from_tiny_to_infinite():
    sizes = torch.logspace(-30, 30, 6001).tolist()
    values = torch.tensor([0.0, torch.inf, -torch.inf, *sizes, *(-size for size in sizes)])
    one, zero = torch.ones(1, 1, 1), torch.zeros(1, 1)
    states = cpu.dense(Cell.TANH, values.view(1, 1, -1, 1)[:, :, 3:], one, 0 * one, zero, zero, 1)
    torch.testing.assert_close(
        states.flatten().double(), values[3:].double().tanh(), rtol=4e-7, atol=0
    )
    biased = cpu.dense(
        Cell.TANH,
        one[None],
        0 * one.expand(3, 1, 1),
        0 * one.expand(3, 1, 1),
        values[:3, None],
        zero.expand(3, 1),
        1,
    )
    assert biased.flatten().tolist() == [0, 1, -1]


def test_the_diagonal_reference_is_a_complex_power_series():
    decay, driving, reading = 0.9 * torch.exp(torch.tensor(0.3j)), 1 - 2j, 0.5 + 0.25j
    impulse = torch.eye(1, 20).view(1, 20, 1, 1)
    outputs = reference.diagonal(
        impulse,
        torch.view_as_real(decay)[None],
        torch.tensor([[[driving.real], [driving.imag]]]),
        torch.tensor([[[reading.real, -reading.imag]]]),
        20,
    )
    torch.testing.assert_close(
        outputs.flatten(), (reading * decay ** torch.arange(20) * driving).real
    )


def test_the_scan_reference_is_a_geometric_series():
    states = reference.scan(torch.full((1, 10, 1), 0.5), torch.ones(1, 10, 1))
    torch.testing.assert_close(states.flatten(), 2 - 0.5 ** torch.arange(10.0))


@pytest.mark.parametrize("shape", [(2, 5, 3, 1), (1, 5, 3, 4), (2, 1, 1, 4)])
def test_a_scan_broadcasts_its_decay(shape):
    generator = torch.Generator().manual_seed(0)
    decay, drive = (torch.rand(size, generator=generator) for size in (shape, (2, 5, 3, 4)))
    expected = reference.scan(decay.expand_as(drive), drive)
    torch.testing.assert_close(Kernels(drive.device).scan(decay, drive), expected)
