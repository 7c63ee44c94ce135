"""What a refactoring or a release must leave as it is: loss curves, ids and the public interface.

`python -m tests.pinning` adds what is new to tests/pinned.json, and changes no entry that is there.
"""

import inspect
import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import typer

import explorer
from explorer.catalog import CATALOG, LAYER_KINDS
from explorer.cli import app
from explorer.space import Trial, load_space
from explorer.training import train_pack
from tests.api_reference import exported

FILE = Path(__file__).with_name("pinned.json")
BASE = {
    "task": {"name": "copy", "items": 2, "symbols": 3, "eval_size": 8},
    "memory": 3,
    "lr": [0.03],
    "architecture": {"name": "gru", "hidden": 6},
    "optimizer": {"name": "sgd", "momentum": 0.5},
    "training": {"steps": 6, "batch_size": 4},
}
# Every option that reads a parameter's description is set.
STACK = {"layers": 2, "residual": True, "glu": True, "block_norm": "layer", "dropout": 0.1}
MUON = {"name": "muon", "weight_decay": 2, "decay_recurrent": False, "recurrent_lr_factor": 0.3}
VARIANTS = [
    *({"name": "lstm", "norm": norm, "init": "chrono"} for norm in ("weight", "layer")),
    {"name": "lstm", "norm": "batch"},
    *({"name": name, "init": "chrono"} for name in ("gru", "min_gru")),
    {"name": "rg_lru", "heads": 2, "init": "chrono"},
    {"name": "complex_diagonal", "normalize": True},
    {"name": "attention", "convolution": 2},
    {"name": "attention", "qk_norm": True, "window": 2},
    {"name": "hybrid", "pattern": ["kda", "attention"]},
]


@cache
def _data_folder():
    folder = tempfile.TemporaryDirectory()
    rng = np.random.default_rng(0)
    Path(folder.name, "text").write_text("".join(rng.choice(list("abc é"), 2000)), "utf-8")
    np.savez(Path(folder.name, "arrays"), inputs=rng.random((80, 4, 2)), labels=np.arange(80) % 3)
    np.save(Path(folder.name, "ids"), rng.zipf(1.5, 2000) % 300)
    return folder


def cases():
    """By name, how each pinned training differs from `BASE`."""
    found = {}
    for options in (*({"name": name} for name in LAYER_KINDS), *VARIANTS):
        name, options = "-".join(map(str, options.values())), options | {"hidden": 8}
        found[name] = {"architecture": options}
        found[f"{name}, scaled"] = {"architecture": options | {"init_scale": 0.7}}
        found[f"{name}, under Muon"] = {"architecture": options, "optimizer": MUON, "lr": [0.01]}
        found[f"{name}, stacked"] = {"architecture": options | STACK}
    # At the common lr these are chaotic: a change in the last place moves them past the tolerance.
    found["normalized_lstm, stacked"]["lr"] = found["lstm-batch, stacked"]["lr"] = [0.001]
    for name in CATALOG["optimizer"]:
        found[name] = {"optimizer": {"name": name, "clip": 0.3, "noise": 1e-3, "weight_decay": 0.1}}
    # SOAP's first bases are unique only if no matrix's sides differ by more than one. Otherwise
    # the processor's rounding chooses them.
    found["soap"]["architecture"] = {"name": "rnn", "hidden": 4}
    found["soap"]["optimizer"]["frequency"] = 2
    for name in CATALOG["task"]:
        path = {"text": {"path": "text"}, "arrays": {"path": "arrays.npz"}}.get(name, {})
        path |= {"path": "ids.npy", "vocabulary": 300} if name == "tokens" else {}
        found[name] = {"task": {"name": name, "eval_size": 8, **path}, "memory": 16}
    found["text, by default"] = {"task": {"name": "text", "eval_size": 8}, "memory": 16}
    recall = {"name": "associative_recall", "values": 5000, "eval_size": 8}
    tied = {"name": "attention", "hidden": 8, "tie_embeddings": True}
    found["wide recall, tied"] = {"task": recall, "memory": 16, "architecture": tied}
    return found


def space_of(changes):
    return load_space(BASE | changes, folder=Path(_data_folder().name))


def trained(changes, device="cpu"):
    space = space_of(changes)
    trial = Trial(next(space.curves()), space.lrs[0], 1)
    record = train_pack([trial], space.files, device)
    losses = [*record.train_loss[:, 0], record.final_loss[0], record.baseline[0], record.target[0]]
    return {"trial_id": trial.id, "losses": [float(f"{loss:.7g}") for loss in losses]}


def defaults():
    return {
        f"{name}.{option}": list(field.default)
        if isinstance(field.default, tuple)
        else field.default
        for entries in CATALOG.values()
        for name, entry in entries.items()
        for option, field in entry.model_fields.items()
        if option not in entry.cosmetic | entry.derived and not field.is_required()
    }


def interface():
    """The arguments of each exported name, the flags of each command and each table's columns."""
    found = {}
    for name, value in exported():
        has_arguments = callable(value) and not name.endswith("Error")
        found[f"explorer.{name}"] = [*inspect.signature(value).parameters] if has_arguments else []
    for name, command in typer.main.get_command(app).commands.items():
        found[f"explorer {name}"] = [
            flag for parameter in command.params for flag in parameter.opts
        ]
    store = Path(__file__).parent / "stores/format_1"
    for table in explorer.query(store, "SHOW TABLES")["name"]:
        found[table] = explorer.query(store, f"SELECT * FROM {table} LIMIT 1").columns
    return found


def keeps(names, earlier):
    return [name for name in names if name in earlier] == earlier


def pinned():
    return json.loads(FILE.read_text("utf-8"))


if __name__ == "__main__":
    old = pinned() if FILE.exists() else {"curves": {}, "defaults": {}, "interface": {}}
    curves = {name: {"space": changes} | trained(changes) for name, changes in cases().items()}
    # New names take their places among the old. A list that lost or moved one stays, and fails.
    names = {
        name: values
        for name, values in interface().items()
        if keeps(values, old["interface"].get(name, []))
    }
    new = {
        "curves": curves | old["curves"],
        "defaults": defaults() | old["defaults"],
        "interface": old["interface"] | names,
    }
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(
            f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()
        )
        + "\n}"
        for part, entries in new.items()
    )
    FILE.write_text("{\n" + ",\n".join(parts) + "\n}\n", "utf-8")
