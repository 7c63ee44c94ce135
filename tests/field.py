"""Bring the stores that ship for `explorer compare` up to date.

.ci/offline python -m tests.field [small] [optimizers]
"""

import sys

import explorer
from explorer.api.comparing import first_stage
from explorer.api.suites import SHIPPED
from explorer.space import load_space

SPACES = {"small": "field", "optimizers": "optimizers"}

if __name__ == "__main__":
    for folder in sys.argv[1:] or SPACES:
        space = load_space(SPACES[folder]).declared
        for stage in first_stage(space), space:
            explorer.sweep(stage, store=SHIPPED / folder, report=False)
        explorer.compact(SHIPPED / folder)
