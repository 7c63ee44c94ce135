"""The CPU's kernels for the mixers, against the plain versions in float64."""

import pytest
import torch

from explorer.kernels import Kernels, stepwise
from tests.support import mixer_cases as cases

CPU = Kernels(torch.device("cpu"))


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_random_shapes_agree_with_the_reference(variant):
    for seed in range(12):
        cases.check_agreement(CPU, variant, seed, 40)
    cases.check_views(CPU, variant)


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_several_groups_of_sequences_and_chunks_of_steps(variant):
    for steps in cases.LENGTHS:
        for batch, keep in ((32, steps), (19, 1), (35, 14)):
            cases.assert_agree(CPU, *cases.case(variant, 2, steps, batch, 5, 6, keep, seed=steps))


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_a_nan_stays_in_its_trial(variant):
    cases.check_isolation(CPU, variant)


@pytest.mark.parametrize("variant", cases.EXTREME)
def test_extreme_gates(variant):
    cases.check_extremes(CPU, variant)


@pytest.mark.parametrize("seed", range(12))
def test_a_linear_map_of_sequences_in_lanes(seed, monkeypatch):
    torch.manual_seed(seed)
    steps, batch, depth, width = torch.randint(1, 40, (4,)).tolist()
    shapes = (1 + seed % 2, steps, batch, depth), (2, width, depth), (2, width)
    plain = stepwise.linear

    def linear(kernels, inputs, *weights):
        # A call to the plain version from the compiled one would compare it with itself.
        monkeypatch.setattr(stepwise, "linear", None if kernels is CPU else plain)
        return (kernels.linear if kernels is CPU else plain)(kernels.arrange(inputs), *weights)

    tensors = [torch.randn(shape) for shape in shapes[: 2 + seed % 3 % 2]]
    cases.assert_agree(CPU, linear, tensors, constant_inputs=seed % 4 == 3)
