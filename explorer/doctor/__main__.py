"""`python -m explorer.doctor` checks training alone, on a machine that lacks the other packages."""

import sys

from explorer.doctor import examine_training

has_fault = False
for finding in examine_training():
    print(f"{finding.subject}: {finding.text}" + (f" FAULT. {finding.fix}" if finding.fix else ""))
    has_fault |= finding.fix is not None
sys.exit(has_fault)
