"""The CPU's kernels for the mixers, against the plain versions in float64."""

import pytest
import torch

from explorer.kernels import Kernels, spectral, stepwise
from explorer.kernels.stepwise import Activation, Projection
from tests.support import mixer_cases as cases
from tests.support.building import assert_near
from tests.support.kernel_cases import results

CPU = Kernels(torch.device("cpu"))


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_random_shapes_agree_with_the_reference(variant):
    for seed in range(12):
        cases.check_agreement(CPU, variant, seed, 40)
    cases.check_views(CPU, variant)


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_several_groups_of_sequences_and_chunks_of_steps(variant):
    for steps in (15, 16, 17, 32, 35):
        for batch, keep in ((32, steps), (19, 1), (35, 14)):
            cases.assert_agree(CPU, *cases.case(variant, 2, steps, batch, 5, 6, keep, seed=steps))


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_a_nan_stays_in_its_trial(variant):
    cases.check_isolation(CPU, variant)


@pytest.mark.parametrize("variant", ["min_gru", "rg_lru"])
def test_gates_too_wide_to_fuse(variant):
    cases.assert_agree(CPU, *cases.case(variant, 2, 5, 3, 100, 100, 4))


@pytest.mark.parametrize("variant", cases.EXTREME)
def test_extreme_gates(variant):
    cases.check_extremes(CPU, variant)


def compiled_only(monkeypatch, name, function):
    """Fail if the CPU's kernels hand over to the plain version, which would test nothing."""

    def run(kernels, *tensors):
        with monkeypatch.context() as patch:
            if kernels is CPU:
                patch.delattr(stepwise, name)
            return function(kernels, kernels.arrange(tensors[0]), *tensors[1:])

    return run


@pytest.mark.parametrize("seed", range(12))
def test_projections_of_all_steps_and_of_the_last_ones(seed, monkeypatch):
    torch.manual_seed(seed)
    steps, batch, depth, width, *keeps = torch.randint(1, 40, (6,)).tolist()
    keeps[seed % 2] *= seed % 3 > 0

    def project(kernels, inputs, first, bias, second):
        maps = Projection(first, bias, keeps[0]), Projection(second, None, keeps[1])
        return torch.cat([it.flatten(1) for it in kernels.project(inputs, *maps)], 1)

    shapes = (1 + seed % 2, steps, batch, depth), (2, width, depth), (2, width), (2, 3, depth)
    function = compiled_only(monkeypatch, "project", project)
    cases.assert_agree(CPU, function, [*map(torch.randn, shapes)], constant_inputs=seed % 4 == 3)


@pytest.mark.parametrize("kind", Activation)
def test_activations_and_gates(kind, monkeypatch):
    function = compiled_only(monkeypatch, "activate", lambda k, *given: k.activate(kind, *given))
    inputs = torch.linspace(-8, 8, 2 * 5 * 19 * 3).view(2, 5, 19, 3)
    cases.assert_agree(CPU, function, [inputs], tolerance=1e-6)
    cases.assert_agree(CPU, function, [inputs[:1], inputs.cos()])
    for value in (-1e30, -200.0, -30.0, 0.0, 30.0, 200.0, 1e30):
        extreme = [torch.full((1, 1, 2, 1), value)]
        fast, exact = (results(function, it, extreme) for it in (CPU, Kernels()))
        torch.testing.assert_close(fast, exact, rtol=1e-5, atol=1e-12)
    assert function(CPU, inputs * torch.nan).isnan().all()


@pytest.mark.parametrize("seed", range(9))
def test_s4d_as_a_convolution_equals_its_scan(seed):
    torch.manual_seed(seed)
    steps, batch, channels, modes = torch.randint(3, 40, (4,)).tolist()
    keep = (1, steps, steps // 2)[seed % 3]
    systems = 0.7 * torch.randn(2, channels, 4, modes).tanh()
    tensors = [torch.randn(1 + seed % 2, steps, batch, channels), systems, torch.randn(2, channels)]
    cases.assert_agree(CPU, lambda k, *given: k.state_space(*given, keep), tensors)
    cases.assert_agree(CPU, lambda k, *given: by_fft(k, *given, keep), tensors)


def by_fft(kernels, *operands):
    return (spectral if kernels is CPU else kernels).state_space(*operands)


def test_s4d_by_fft_keeps_its_digits_over_a_long_memory():
    torch.manual_seed(0)
    decay = torch.polar(1 - torch.logspace(-4, 0, 6), 3 * torch.rand(2, 3, 6))  # the last is zero
    systems = torch.stack([decay.real, decay.imag, *torch.randn(2, 2, 3, 6)], 2)
    tensors = [torch.randn(2, 1025, 2, 3), systems, torch.randn(2, 3)]
    cases.assert_agree(CPU, lambda k, *given: k.state_space(*given, 1025), tensors)


@pytest.mark.parametrize("seed", range(16))
def test_attention_over_several_blocks_of_queries_and_keys(seed):
    torch.manual_seed(seed)
    steps, window, keep = torch.randint(1, 150, (3,)).tolist()
    variant = "attend+rotary" + "+window" * (seed % 4 > 0)
    keep = min(keep, steps) if seed % 2 else steps
    cases.assert_agree(CPU, *cases.case(variant, 1, steps, 3, window, 4, keep, seed=seed))


def test_attention_with_scores_far_past_where_an_exponential_overflows():
    function, (key, value, query) = cases.case("attend", 1, 40, 2, 1, 4, 40)
    tensors = [(30 * key).round(), value, (30 * query).round()]
    fast, exact = (results(function, it, tensors) for it in (CPU, Kernels()))
    for found, expected in zip(fast, exact, strict=True):
        assert_near(found, expected, 1e-3)


@pytest.mark.parametrize("batch", [2, 3, 12, 16, 17, 48, 70, 130])
@pytest.mark.parametrize("of_gelu", [False, True])
def test_a_linear_map_packs_any_batch_into_panels(batch, of_gelu, monkeypatch):
    torch.manual_seed(batch)
    function = compiled_only(monkeypatch, "linear", lambda k, *given: k.linear(*given, of_gelu))
    shapes = (2, 1 + 200 // batch, batch, 19), (2, 33, 19), (2, 33)
    cases.assert_agree(CPU, function, [*map(torch.randn, shapes)])
