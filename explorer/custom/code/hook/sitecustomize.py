"""Python runs this file when it starts inside a trial, and so records the files that it reads."""

import importlib.machinery
import importlib.util
import os
import sys
import types


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if "EXPLORER_READS" in os.environ:
        # This interpreter may have no Explorer, so the observer's folder stands as a package.
        package = sys.modules["explorer_reads"] = types.ModuleType("explorer_reads")
        package.__path__ = [os.path.dirname(here)]
        importlib.import_module("explorer_reads.recording").record_this_process()
    # The interpreter's own file of this name would otherwise be hidden.
    if (hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


_start()
