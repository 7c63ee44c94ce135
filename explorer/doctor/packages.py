"""Whether every package that Explorer requires can be imported, in a version that it supports."""

import importlib
import platform
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from explorer.doctor.finding import Finding, describe
from explorer.version import fingerprint

REINSTALL = "install Explorer again in a new virtual environment, with its constraints.txt."
_MODULES = {
    "pyyaml": "yaml",
    "ray": "ray.tune",
    "scikit-learn": "sklearn",
    "vl-convert-python": "vl_convert",
}


def check() -> Iterator[Finding]:
    system = f"{platform.system()} {platform.machine()}"
    yield Finding("Explorer", f"{fingerprint()}, on Python {platform.python_version()}, {system}")
    from packaging.requirements import Requirement

    working = []
    for required in map(Requirement, _declared()):
        if required.marker and not required.marker.evaluate({"extra": ""}):
            continue
        name = required.name
        try:
            importlib.import_module(_MODULES.get(name, name.replace("-", "_")))
            version = metadata.version(name)
        except Exception as error:
            # Pip would leave a package that is installed but broken as it is.
            force = "" if isinstance(error, ModuleNotFoundError) else "--force-reinstall "
            fix = f"pip install {force}'{required}'"
            yield Finding(name, f"It cannot be imported. {describe(error)}", fix)
            continue
        if required.specifier.contains(version, prereleases=True):
            working.append(f"{name} {version}")
        else:
            text = f"Version {version} is installed, and Explorer needs {required.specifier}."
            yield Finding(name, text, f"pip install '{required}'")
    yield Finding("Packages", ", ".join(working))


def _declared() -> list[str]:
    """Return the requirements: from pyproject.toml in a clone, or from a wheel's metadata."""
    file = Path(__file__).parents[2] / "pyproject.toml"
    project = tomllib.loads(file.read_text("utf-8")).get("project", {}) if file.exists() else {}
    if project.get("name") == "explorer":
        return project["dependencies"]
    return metadata.requires("explorer") or []
