"""`explorer sweep`."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import explorer
from explorer.cli import options as shared
from explorer.cli.space_flags import space_from_flags
from explorer.execution.executor import choose_executor
from explorer.execution.resources import Resources
from explorer.text.uris import without_credentials
from explorer.text.words import counted, duration, printable

if TYPE_CHECKING:
    from explorer import DryRun, SweepResult

_SHOWN_ERRORS = 5
_Axis = Annotated[
    list[str] | None,
    Option(help="One value, or several with commas.", rich_help_panel="In place of a file"),
]


def sweep(
    context: typer.Context,
    space: Annotated[
        str | None, Argument(help="A YAML file, or the name of a bundled search space.")
    ] = None,
    store: shared.Store = None,
    store_flag: shared.StoreFlag = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change one value, as in training.steps=100."),
    ] = None,
    dry_run: shared.DryRun = False,
    executor: shared.Executor = "ray",
    address: shared.Address = None,
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    gpus_per_worker: shared.GpusPerWorker = 1.0,
    cores_per_worker: Annotated[
        int, Option(help="The cores for each trial of your own `train` or `command`.")
    ] = 1,
    pack_timeout: shared.PackTimeout = None,
    kernels: Annotated[str, Option(help="auto, or reference for plain torch loops.")] = "auto",
    report: shared.Report = None,
    no_report: shared.NoReport = False,
    task: _Axis = None,
    architecture: _Axis = None,
    optimizer: _Axis = None,
    memory: _Axis = None,
    against: shared.Against = None,
) -> None:
    """Train the trials of a search space that the store lacks, and write its report.

    The store is runs/NAME unless you give one.
    """
    page = shared.report_choice(report, no_report)
    axes = {"task": task, "architecture": architecture, "optimizer": optimizer, "memory": memory}
    source, changes = space_from_flags(space, axes)
    options: dict[str, Any] = {
        "store": shared.store_to_write(store, store_flag),
        "overrides": [*changes, *[f"against={against}"] * bool(against), *(overrides or ())],
        "executor": executor.lower(),
        "device": device.lower(),
        "kernels": kernels.lower(),
        "workers": workers,
        "gpus_per_worker": gpus_per_worker,
        "cores_per_worker": cores_per_worker,
        "pack_timeout": pack_timeout,
    }
    if dry_run:
        choose_executor(options["executor"], Resources(), address or "local")
        plan = explorer.dry_run(source, **options)
        print_dry_run(plan, plan.store)
        return
    with interruptible():
        result = explorer.sweep(source, address=address, report=page, **options)
    _print_result(result, with_lrs=space is None)
    for cause, fixes in result.advice.items():
        command = f" To test that:\n  {_command(context, fixes)}" * bool(fixes)
        print(f"Advice: {printable(cause)}{command}", file=sys.stderr)
    print_errors(result.errors)


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(
            "Interrupted. Finished packs are in the store: run the same command to go on.",
            file=sys.stderr,
        )
        raise typer.Exit(130) from None


def _command(context: typer.Context, overrides: list[str]) -> str:
    """Return the command that is running, with more overrides."""
    given = context.params | {"overrides": [*(context.params["overrides"] or ()), *overrides]}
    words = ["explorer", "sweep"]
    for parameter in context.command.params:
        value = given[parameter.name or ""]
        flag = [name for name in parameter.opts[:1] if name.startswith("--")]
        if value not in (parameter.default, None):
            for item in value if isinstance(value, list | tuple) else [value]:
                words += flag if item is True else [*flag, str(item)]
    return shlex.join(without_credentials(word) if "://" in word else word for word in words)


def print_dry_run(plan: "DryRun", store: str) -> None:
    print(f"{plan.planned:,} trials: {plan.stored:,} already in {store}, {plan.missing:,} to run")
    if plan.unprobed:
        print(f"{plan.unprobed:,} of the stored trials lack a probe")
    if plan.refining:
        print(f"Refinement may add up to {plan.refining:,} more, which the estimate leaves out")
    if plan.seeding:
        print(f"More seeds may add up to {plan.seeding:,} trials, which the estimate leaves out")
    if plan.packs:
        workers = counted(plan.workers, f"{plan.device} worker")
        print(f"{counted(plan.packs, 'pack')} on {workers} of this machine")
        print(
            f"About {duration(plan.seconds)} of training, less if trials diverge, "
            "and up to 30 seconds to start"
        )


def _print_result(result: "SweepResult", with_lrs: bool) -> None:
    from explorer.cli.findings import MAX_ROWS, print_best_lrs, print_findings

    if not result.ran:
        print(f"All {result.planned:,} trials are already in {result.store}.", file=sys.stderr)
    if with_lrs or result.sensitivity[result.against].n_unique() == 1:  # there is no trend to show
        print_best_lrs(result.sensitivity, result.against)
    else:
        print_findings(result.sensitivity, result.scaling, result.against)
    for headline in result.headlines[:MAX_ROWS]:
        print(printable(headline))
    print(f"Store:  {result.store}")
    if result.report:
        print(f"Report: {result.report}")
    for warning in result.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def print_errors(errors: Mapping[str, int]) -> None:
    """Exit with status 1 if there are any."""
    for error, count in list(errors.items())[:_SHOWN_ERRORS]:
        print(f"{counted(count, 'trial')} failed: {error}", file=sys.stderr)
    if errors:
        print(
            "The `error` column of `trials` has every cause. The same command tries them again, "
            "unless they belong to a tuned setting that was given up.",
            file=sys.stderr,
        )
        raise typer.Exit(1)
