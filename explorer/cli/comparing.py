"""`explorer compare`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import explorer
from explorer.cli import options as shared
from explorer.cli.sweeps import interruptible, print_dry_run, print_errors
from explorer.text.words import printable

if TYPE_CHECKING:
    import polars as pl


def compare(
    store: shared.Store = None,
    mixer: Annotated[str | None, Option(metavar="FILE:CLASS", help="Your own mixer.")] = None,
    cell: Annotated[str | None, Option(metavar="FILE:CLASS", help="Your own cell.")] = None,
    architecture: Annotated[
        str | None, Option(metavar="NAME", help="A built-in architecture, or your whole model.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=VALUE", help="An option of the newcomer, as in heads=2."),
    ] = None,
    suite: Annotated[str, Option(help="small for a laptop, or full for a cluster.")] = "small",
    store_flag: shared.StoreFlag = None,
    dry_run: shared.DryRun = False,
    executor: shared.Executor = "ray",
    address: shared.Address = None,
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    gpus_per_worker: shared.GpusPerWorker = 1.0,
    pack_timeout: shared.PackTimeout = None,
    report: shared.Report = None,
    no_report: shared.NoReport = False,
) -> None:
    """Find out whether a layer is better than today's mixers once tuned, or easier to tune.

    The store is runs/compare unless you give one.
    """
    page = shared.report_choice(report, no_report)
    if (store := shared.store_to_write(store, store_flag)) is None:
        store = "runs/compare"
    options = dict(map(_assignment, settings or ()))
    running: dict[str, Any] = {
        "executor": executor.lower(),
        "device": device.lower(),
        "workers": workers,
        "gpus_per_worker": gpus_per_worker,
    }
    if dry_run:
        from explorer.api.comparing import SHIPPED, comparison_space
        from explorer.store import Store

        space = comparison_space(mixer, cell, architecture, options, suite)
        is_new = not Store(store).manifests and (SHIPPED / suite.lower()).is_dir()
        plan = explorer.dry_run(
            space, store=SHIPPED / suite.lower() if is_new else store, **running
        )
        print_dry_run(plan, "the field's store" if is_new else plan.store)
        return
    with interruptible():
        result = explorer.compare(
            mixer=mixer,
            cell=cell,
            architecture=architecture,
            options=options,
            suite=suite,
            store=store,
            address=address,
            pack_timeout=pack_timeout,
            report=page,
            **running,
        )
    for task in result.unmeasured:
        print(f"On {printable(task)}, every trial of the newcomer diverged or failed: no verdict.")
    if (judged := result.verdicts.filter(~result.verdicts["task"].is_in(result.unmeasured))).height:
        _print_verdicts(judged)
    print(f"Store:  {result.store}")
    if result.report:
        print(f"Report: {result.report}")
    print_errors(result.errors)
    if not judged.height:
        raise Exit(1)


def _assignment(text: str) -> tuple[str, Any]:
    from explorer.space.yaml_text import parse_yaml

    key, equals, value = text.partition("=")
    if not equals or "." in key:
        raise explorer.InputError(
            f"--set {text}: Write OPTION=VALUE for the newcomer, as in --set heads=2. The suite "
            "itself is fixed: to change it, sweep the search space at the end of a report."
        )
    return key.strip(), parse_yaml(value, f"--set {text}")[1]


def _print_verdicts(verdicts: "pl.DataFrame") -> None:
    import polars as pl

    from explorer.cli.output import as_table

    task = pl.col("task")
    if verdicts["memory"].n_unique() > 1:
        task = pl.format("{} at {}", task, pl.col("memory").cast(pl.Int64))
    is_void = (pl.col("width") == 0) & (pl.col("rival_width") == 0)
    marks = pl.when(is_void).then(pl.lit("*")).otherwise(pl.lit(""))
    rows = verdicts.with_columns(task=task, entry=pl.col("verdict") + marks)
    method = printable(rows["method"][0])
    for title, column in ("The tuned loss", "loss_verdict"), ("The basin", "entry"):
        print(f"{title} of {method}, against each rival's")
        print(as_table(rows.pivot("rival", index="task", values=column), "–"))
    print("* Neither learned.\n\n" * bool(rows.filter(is_void).height), end="")
    own = rows.unique("task", maintain_order=True).select(
        *("task", "loss", pl.col("accuracy").round(2), pl.col("width").round(2)),
        *(pl.col("lr").round_sig_figs(2), "parameters", "state_size"),
    )
    print(as_table(own, "–"))
    unmatched = rows.drop_nulls("unmatched").unique("rival", maintain_order=True)
    for row in unmatched.iter_rows(named=True):
        print(f"Not matched with {row['rival']} on {row['task']}: {row['unmatched']}.")
