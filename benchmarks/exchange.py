"""Importing a million rows and 10,000 folders, and the report of a million trials in a browser.

python -m benchmarks.exchange
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.large_store import timed, write_store
from explorer.store import Store, stamped
from explorer.store.parquet import as_parquet, new_file_name
from tests.support.browser import chromium, opened

ROWS, LOGGED_STEPS = 1_000_000, range(0, 301, 10)
FLAGS = "--lr=lr", "--loss=loss", "--seed=seed", "--by=method", "--memory=width"


def importing(folder: Path) -> None:
    row = pl.int_range(ROWS)
    runs = pl.select(
        lr=10 ** (row % 20 / 4 - 5),
        seed=row // 20 % 5,
        width=2 ** (row // 100 % 10),
        method=pl.format("method {}", row // 1000),
        loss=np.random.default_rng(0).random(ROWS),
    )
    for form in ("csv", "ndjson", "parquet"):
        getattr(runs, f"write_{form}")(folder / f"runs.{form}")
        print(
            f"import, {form}: {timed(folder, 'import', f'runs.{form}', f'--store={form}', *FLAGS)}"
        )


def importing_folders(folder: Path) -> None:
    """Lightning's logs of 200 rows, of which one is cut short."""
    log = "".join(f"{row // 20},{row * 50},2.{row:06},3.{row:06}\n" for row in range(200))
    for index in range(10_000):
        (run := folder / f"logs/version_{index}").mkdir(parents=True)
        settings = {"lr": 10 ** (index % 20 / 4 - 5), "seed": index // 20 % 5, "width": 8}
        settings |= {"method": index // 100} | {f"option_{it}": it for it in range(20)}
        (run / "hparams.yaml").write_text("".join(f"{k}: {it}\n" for k, it in settings.items()))
        (run / "metrics.csv").write_text(
            "epoch,step,train_loss,loss\n" + log[: None if index else -3]
        )
    print(f"import, folders: {timed(folder, 'import', 'logs', '--store=store', *FLAGS)}")


def reporting(folder: Path) -> None:
    write_store(folder, ROWS)
    store, rng = Store(folder / "store"), np.random.default_rng(0)
    steps = pl.DataFrame({"step": LOGGED_STEPS})
    for trials in store.trials().select("trial_id", "written_at").collect().iter_slices(500):
        rows = trials.join(steps, how="cross")
        rows = rows.with_columns(train_loss=rng.lognormal(0, 0.2, rows.height).astype("float32"))
        rows = stamped({"history": rows})["history"].with_columns(rows["written_at"])
        store.folder.write("history", new_file_name(), as_parquet(rows))
    page = folder / "page.html"
    cost = timed(folder, "report", "store", f"-o{page}")
    print(f"report: {cost}; the page is {page.stat().st_size / 1e6:.1f} MB")
    with chromium() as browser:
        started = time.perf_counter()
        with opened(browser, page) as visit:
            first = visit.page.evaluate("performance.getEntriesByName('chart')[0].startTime") / 1e3
            last = time.perf_counter() - started
            print(f"page: first chart after {first:.1f} s, all after {last:.1f} s")
            print(visit.page.inner_text(".cautions").splitlines()[-1], visit.complaints)


if __name__ == "__main__":
    for part in importing, importing_folders, reporting:
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
