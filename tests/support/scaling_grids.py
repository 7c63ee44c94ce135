"""Grids of language-model runs with planted laws, as a table to import."""

import itertools

import numpy as np
import polars as pl

import explorer

# Each axis's values, and the exponents of the best lr and the best batch in it.
AXES = {
    "N": ([1e8, 2e8, 4e8, 1e9], -0.7, 0.0),
    "D": ([4e9, 1e10, 3e10, 1e11], 0.3, 0.55),
    "context": ([512, 2048, 8192], -0.2, -0.1),
}
LRS, BATCHES = 2 ** np.arange(-13, -4.9, 0.5), 2 ** np.arange(4, 13)


def optimum(place):
    """log10 of the best lr and of the best batch."""
    found = np.log10([2e-3, 256])
    for axis, value in place.items():
        values, *exponents = AXES[axis]
        found += np.array(exponents) * np.log10(value / values[1])
    return found


def grid(axes, rng, noise=0.003, strays=0.0, batches=BATCHES, lrs=LRS, places=None, moved=None):
    """One seed. Three times the best lr costs 0.02, and a third of it 0.008; twelve times blows up.

    `strays` is how far each cell's own optimum lies from the law, and `moved(place)` adds to that.
    """
    places = places or itertools.product(*(AXES[axis][0] for axis in axes))
    lr, batch = (values.ravel() for values in np.meshgrid(lrs, batches))
    cells = []
    for place in (dict(zip(axes, values, strict=True)) for values in places):
        best_lr, best_batch = optimum(place) + rng.normal(0, strays, 2)
        away = np.log10(lr) - best_lr - (moved(place) if moved else 0)
        too_large = (np.log10(batch) - best_batch) * (len(batches) > 1)
        bowl = (
            0.035 * (away - 0.3 * too_large) ** 2 * np.where(away > 0, 2.5, 1) + 0.04 * too_large**2
        )
        floor = 1.7 + 20 * place["N"] ** -0.2 + 30 * place.get("D", 1e10) ** -0.2
        loss = np.where(away > 1.08, 6.6, floor + bowl + rng.normal(0, noise, len(lr)))
        cells.append(pl.DataFrame(place | {"lr": lr, "bs": batch, "loss": loss}))
    return pl.concat(cells, how="vertical_relaxed")


def imported(folder, runs, by, **flags):
    runs.write_parquet(folder / "grid.parquet")
    if runs["bs"].n_unique() > 1:
        flags["best_over"] = ["bs"]
    store = folder / "store"
    explorer.import_results(
        folder / "grid.parquet", store=store, lr="lr", loss="loss", by=by, **flags
    )
    return store
