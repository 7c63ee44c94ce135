"""`explorer doctor`."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from explorer.errors import ExplorerError
from explorer.text.words import counted

if TYPE_CHECKING:
    from explorer.doctor import Finding


def doctor(
    address: Annotated[
        str | None,
        Option(
            help="Check every node of a running cluster: HOST:PORT or auto.",
            show_default="RAY_ADDRESS, else this machine",
        ),
    ] = None,
) -> None:
    """Check that this machine, or every node of a cluster, can train, and say how to fix faults."""
    faults = 0
    for name, findings in _machines(address):
        print(name, flush=True)
        for finding in findings:
            _print(f"{'FAULT' if finding.fix else 'ok':6} {finding.subject}", finding.text)
            if finding.fix:
                faults += 1
                _print("", f"Fix: {finding.fix}")
        print()
    if faults:
        print(f"Found {counted(faults, 'fault')}.")
        raise typer.Exit(1)
    print("Found no fault.")


def _machines(address: str | None) -> "Iterable[tuple[str, Iterable[Finding]]]":
    from explorer.doctor import examine
    from explorer.execution.ray_tune.address import check_reachable, chosen_address

    if (address := chosen_address(address)) is None:
        return [("This machine", examine())]
    check_reachable(address)
    try:
        from explorer.execution.ray_tune.node_checks import examine_nodes
    except ImportError as error:
        raise ExplorerError(
            f"A cluster cannot be checked from here: {error}. "
            "`explorer doctor --address local` checks this machine, and gives the fix."
        ) from None
    return examine_nodes(address)


def _print(label: str, text: str) -> None:
    lines = textwrap.wrap(text, 76, break_long_words=False, break_on_hyphens=False)
    print(f"  {label:21} " + f"\n{'':24}".join(lines), flush=True)
