"""Projects of a user's, written to a folder and swept."""

import os
import sys
from pathlib import Path
from textwrap import dedent

import explorer


def enter(folder, monkeypatch):
    """Work in this folder, as a user would with the tests' own environment activated."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text).lstrip("\n"), "utf-8")


def edit(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


def sweep(store="store", options=(), **space):
    """A local sweep from the current folder."""
    options = {"executor": "local", "progress": False, "report": False} | dict(options)
    return explorer.sweep({"lr": [0.1], "seeds": 1} | space, store=store, **options)


def trials(store="store"):
    return explorer.query(store, "SELECT * FROM trials ORDER BY written_at, lr")
