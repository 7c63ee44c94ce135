"""Python runs this file when it starts inside a trial, and so records the files that it reads."""

import importlib.machinery
import importlib.util
import os
import sys


def _run(spec: importlib.machinery.ModuleSpec) -> object:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)  # type: ignore[union-attr]
    return module


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    # This interpreter may have no Explorer, so the observer is loaded by its path.
    reads = os.path.join(os.path.dirname(here), "reads.py")
    spec = importlib.util.spec_from_file_location("explorer_reads", reads)
    if spec and "EXPLORER_READS" in os.environ:
        _run(spec).record_this_process()  # type: ignore[attr-defined]
    # The interpreter's own file of this name would otherwise be hidden.
    if hidden := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        _run(hidden)


_start()
