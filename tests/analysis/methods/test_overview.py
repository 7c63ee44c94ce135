"""Measures that compare across tasks."""

import numpy as np
import polars as pl

from explorer.analysis.curves.relative import relative_sensitivity


def test_relative_sensitivity_has_its_closed_form_and_the_same_bits_in_any_order_of_rows():
    losses = np.random.default_rng(0).random((50, 21))
    curves = np.arange(len(losses))
    points = pl.DataFrame(
        {"curve_id": curves.repeat(losses.shape[1]), "loss": losses.ravel(), "declared": True}
    )
    contests = pl.DataFrame({"curve_id": curves, "contest": 1})
    first, *others = (
        relative_sensitivity(points.sample(fraction=1, shuffle=True, seed=seed), contests).sort(
            "curve_id"
        )
        for seed in range(5)
    )
    poor = np.quantile(losses, 0.9, method="higher")
    expected = (np.minimum(losses, poor).mean(1) - losses.min(1)) / (poor - losses.min())
    np.testing.assert_allclose(first["relative_sensitivity"], expected)
    assert all(first.equals(it) for it in others)
