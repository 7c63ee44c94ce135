"""The settings that cannot affect a trial's result.

These rules read a curve's options by their column names, so they apply alike to a search space and
to a store's rows. A rule belongs here only if it holds at every memory, lr and seed: to pool
different trials would be worse than to train one twice.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from explorer.catalog import CATALOG, Architecture
from explorer.catalog.optimizers import ROLE_LR_FACTORS
from explorer.catalog.task import PI
from explorer.catalog.values import AUTO, TUNED

Options = Mapping[str, Any]
# The `architecture_code_role` of a user's scripts, of whose options nothing is known.
FUNCTION, COMMAND = SCRIPTS = "train", "command"


def is_script(options: Options) -> bool:
    return options.get("architecture_code_role") in SCRIPTS


def with_defaults(names: Sequence[str], options: Options) -> dict[str, Any]:
    """Rows written before an option existed had the behaviour that is now its default.

    Here and below, `names` are those of the task, the architecture and the optimizer.
    """
    defaults = _defaults(*_built_in(names, options).items())
    if "optimizer_code" in options:
        defaults = defaults | {f"optimizer_{name}": 1.0 for name in ROLE_LR_FACTORS}
    if "architecture_code_role" in options and not is_script(options):
        defaults = defaults | _defaults(("architecture", Architecture))
    return defaults | dict(options)


def inert_options(names: Sequence[str], options: Options) -> set[str]:
    """The options that could take any other value, and leave this curve's losses as they are."""
    if is_script(options):
        return set()
    entries = _built_in(names, options)
    inert = {"training_log_every"}
    # A study that looks for the widest basin picks its winner by the target.
    if "basin_width" not in options.get("optimizer_tuning", ""):
        inert.add("task_target")
    # Evaluating calls a user's code, which may keep state or move the weights.
    if len(entries) == len(CATALOG):
        inert.add("training_eval_every")
    # The first step after the warm-up has the full lr under every schedule.
    if options["training_warmup"] >= options["training_steps"] - 1:
        inert.add("training_schedule")
    if "optimizer" in entries and options.get("optimizer_decay_lr") is False:
        inert.add("training_schedule")
    if options["training_schedule"] != "wsd" or "training_schedule" in inert:
        inert |= {"training_cooldown", "training_cooldown_shape"}
    is_stacked = "architecture" in entries or "architecture_code_role" in options
    if is_stacked and options["architecture_parametrization"] != "mup":
        inert.add("architecture_base_hidden")
    if options.get("optimizer_noise") == 0:
        inert.add("optimizer_noise_decay")
    if "optimizer" in entries:
        if options["optimizer_weight_decay"] == 0:
            inert.add("optimizer_decay_recurrent")
        if not getattr(entries.get("architecture"), "has_recurrence", True):
            inert |= {"optimizer_decay_recurrent", "optimizer_recurrent_lr_factor"}
    return {name for name in inert if options.get(name) != TUNED}


def effective_options(names: Sequence[str], options: Options) -> dict[str, Any]:
    """The options that can affect a result, each in a canonical form."""
    entries = _built_in(names, options)
    values = with_defaults(names, options)
    left_out = inert_options(names, values) | {f"{kind}_code" for kind in CATALOG}
    left_out |= {f"{kind}_{name}" for kind, entry in entries.items() for name in entry.cosmetic}
    # Replace each `auto` whose value is the same at every memory.
    if architecture := entries.get("architecture"):
        is_teacher = "task" in entries and names[0] == "teacher_student"
        automatic = {
            "architecture_recurrent_dropout": values["architecture_dropout"],
            "architecture_max_angle": values["task_max_angle"] if is_teacher else PI,
            "optimizer_decay_recurrent": architecture.decays_recurrent,
        }
        values |= {name: value for name, value in automatic.items() if values.get(name) == AUTO}
    # A warm-up of one step is at the full lr already.
    if values.get("training_schedule") == "constant" and values["training_warmup"] == 1:
        values["training_warmup"] = 0
    return {name: value for name, value in values.items() if name not in left_out}


def _built_in(names: Sequence[str], options: Options) -> dict[str, Any]:
    """The catalog's entry of each kind. A user's class has none, whatever it is called."""
    return {
        kind: CATALOG[kind][name]
        for kind, name in zip(CATALOG, (*names, "training"), strict=True)
        if f"{kind}_code" not in options and name in CATALOG[kind] and not is_script(options)
    }


@cache
def _defaults(*entries: tuple[str, Any]) -> dict[str, Any]:
    return {
        f"{kind}_{option}": field.default
        for kind, entry in entries
        for option, field in entry.model_fields.items()
        if option != "label" and not (field.is_required() or field.exclude)
    }
