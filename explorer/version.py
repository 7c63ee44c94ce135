"""Explorer's version with a hash of its code, since two commits may share a version number."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.2.0"


@cache
def fingerprint() -> str:
    code = hashlib.sha256()
    for file in sorted(Path(__file__).parent.glob("**/*.py")):
        if not any(part.startswith(".") for part in file.parts[-2:]):  # an editor's backups
            code.update(file.read_text("utf-8").encode())
    return f"{__version__} (code {code.hexdigest()[:8]})"
