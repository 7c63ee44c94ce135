"""Which Explorer this is. Installs from two commits may share a version, so the code counts too."""

import hashlib
from functools import cache
from pathlib import Path

from explorer import __version__


@cache
def fingerprint() -> str:
    code = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].glob("**/*.py")):
        if not any(part.startswith(".") for part in file.parts[-2:]):  # editors' copies
            code.update(file.read_text("utf-8").encode())
    return f"{__version__} (code {code.hexdigest()[:8]})"
