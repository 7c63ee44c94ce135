"""`explorer sweep`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import explorer
from explorer.execution.executor import choose_executor
from explorer.execution.resources import Resources
from explorer.text.words import counted, duration

if TYPE_CHECKING:
    from explorer import DryRun, SweepResult

_SHOWN_ERRORS = 5


def sweep(
    space: Annotated[str, Argument(help="A YAML file, or the name of a bundled search space.")],
    store: Annotated[
        str | None,
        Option(help="Where trials are kept: a folder or a URI.", show_default="runs/NAME"),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change one value, as in training.steps=100."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count trials and packs, and estimate the time.")
    ] = False,
    executor: Annotated[
        str, Option(help="ray, or local to train in this process on one core or GPU.")
    ] = "ray",
    address: Annotated[
        str | None,
        Option(
            help="A running cluster: HOST:PORT or auto.", show_default="RAY_ADDRESS, else local"
        ),
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda, or auto for CUDA if there are GPUs.")] = "auto",
    workers: Annotated[
        int | None, Option(help="The most packs to train at once.", show_default="all that fit")
    ] = None,
    gpus_per_worker: Annotated[float, Option(help="The share of a GPU for each worker.")] = 1.0,
    pack_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="The time limit of one pack.", show_default="by its size"),
    ] = None,
    kernels: Annotated[str, Option(help="auto, or reference for plain torch loops.")] = "auto",
    report: Annotated[
        Path | None, Option(help="The report's file.", show_default="reports/NAME.html")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
) -> None:
    """Train the trials of a search space that the store lacks, and write its report."""
    if report and no_report:
        raise explorer.InputError("--report and --no-report contradict each other. Keep one.")
    options: dict[str, Any] = {
        "store": store,
        "overrides": overrides or (),
        "executor": executor.lower(),
        "device": device.lower(),
        "kernels": kernels.lower(),
        "workers": workers,
        "gpus_per_worker": gpus_per_worker,
    }
    if dry_run:
        choose_executor(
            options["executor"], Resources(pack_timeout=pack_timeout), address or "local"
        )
        _print_dry_run(explorer.dry_run(space, **options))
        return
    try:
        options |= {"address": address, "pack_timeout": pack_timeout}
        result = explorer.sweep(space, report=report or not no_report, **options)
    except KeyboardInterrupt:
        print(
            "Interrupted. Finished packs are in the store: run the same command to go on.",
            file=sys.stderr,
        )
        raise typer.Exit(130) from None
    _print_result(result)
    if result.errors:
        raise typer.Exit(1)


def _print_dry_run(plan: "DryRun") -> None:
    print(
        f"{plan.planned:,} trials: {plan.stored:,} already in {plan.store}, {plan.missing:,} to run"
    )
    if plan.unprobed:
        print(f"{plan.unprobed:,} of the stored trials lack a probe")
    if plan.refining:
        print(f"Refinement may add up to {plan.refining:,} more, which the estimate leaves out")
    if plan.packs:
        workers = counted(plan.workers, f"{plan.device} worker")
        print(f"{counted(plan.packs, 'pack')} on {workers} of this machine")
        print(
            f"About {duration(plan.seconds)} of training, less if trials diverge, "
            "and up to 30 seconds to start"
        )


def _print_result(result: "SweepResult") -> None:
    from explorer.cli.findings import print_findings
    from explorer.cli.output import printable

    if not result.ran:
        print(f"All {result.planned:,} trials are already in {result.store}.", file=sys.stderr)
    print_findings(result.sensitivity, result.scaling, result.against)
    print(f"Store:  {result.store}")
    if result.report:
        print(f"Report: {result.report}")
    for warning in result.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    for error, count in list(result.errors.items())[:_SHOWN_ERRORS]:
        print(f"{counted(count, 'trial')} failed: {error}", file=sys.stderr)
    if result.errors:
        print(
            "The `error` column of `trials` has every cause. The same command tries them again, "
            "unless they belong to a tuned setting that was given up.",
            file=sys.stderr,
        )
