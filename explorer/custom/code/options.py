"""A user's own class as a component. Its options are its constructor's arguments."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, Self

from explorer.catalog.architecture import Architecture, BlockNorm, Residual
from explorer.catalog.component import Component
from explorer.catalog.hybrid import Hybrid
from explorer.catalog.optimizers import ROLE_LR_FACTORS, Optimizer
from explorer.catalog.task import Task
from explorer.catalog.values import rounded

# Columns of these names mean something else, so an argument `size` gets the column `size_`.
_TAKEN = {"path", "size", "content", "revision", "tuning", "tuning_rounds", "code", "code_hash"}
_WORDS = {"true": True, "false": False, "none": None}


class Parameter(NamedTuple):
    name: str
    is_required: bool
    has_plain_default: bool
    default: Any
    is_text: bool
    is_tuple: bool
    is_variadic: bool


class Code(NamedTuple):
    # As it was written, such as `model.py:Cell`.
    source: str
    name: str
    # Of its file, and of the user's modules that ran when that was imported.
    hash: str
    # The project's folder. The store names the files that trials read by their paths from here.
    root: str
    file: str | None = None
    is_installed: bool = False
    parameters: tuple[Parameter, ...] = ()
    # Whether it has **kwargs, and the names that its bases take, where they are known.
    takes_any: bool = False
    passed_on: tuple[str, ...] | None = None
    # It rises when any other file that its trials read has changed: see `planning.editions`.
    edition: int = 1
    # It rises when this process loads the code again, and so keeps caches from an earlier copy.
    loading: int = 0

    @property
    def version(self) -> str:
        return self.hash if self.edition == 1 else f"{self.hash}-{self.edition}"

    def has(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.parameters)


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return type(value) in (type(None), bool, int, str) or (
        isinstance(value, float) and math.isfinite(value)
    )


class Custom(Component):
    # Trials of revision 1 may differ from plain torch, and those of 2 recorded no reads or leaks.
    revision = 3
    is_recordable, needs_preflight = False, True
    # Explorer's options that apply to it, and how many leading arguments Explorer supplies.
    shared: ClassVar[tuple[str, ...]]
    leading: ClassVar[int]
    # Arguments that Explorer supplies by name, to a class that has them.
    supplied: ClassVar[tuple[str, ...]]
    # The key of a search space's entry that names it, and the arguments that it must take.
    key: ClassVar[str] = "name"
    signature: ClassVar[str] = "(...)"

    user_code: Code
    arguments: tuple[tuple[str, Any], ...] = ()

    def __eq__(self, other: Any) -> bool:
        """Python calls 1, 1.0 and True equal, but they are different settings of a user's code."""
        return super().__eq__(other) and repr(self.arguments) == repr(other.arguments)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.user_code.name

    @classmethod
    def option_names(cls) -> list[str]:
        return ["label", *cls.shared]

    @classmethod
    def settable(cls, code: Code) -> dict[str, Parameter]:
        """The constructor's arguments that a search space may give."""
        return {
            parameter.name: parameter
            for parameter in code.parameters[cls.leading :]
            if not parameter.is_variadic
            and parameter.name not in (*cls.supplied, *cls.option_names())
        }

    @classmethod
    def of(cls, code: Code, options: dict[str, Any]) -> Self:
        ours = {name: value for name, value in options.items() if name in cls.option_names()}
        return cls(user_code=code, **ours).with_options(
            {name: value for name, value in options.items() if name not in ours}
        )

    def with_options(self, options: dict[str, Any]) -> Self:
        ours = {name: value for name, value in options.items() if name in self.option_names()}
        theirs = {name: self.argument(name, options[name]) for name in options.keys() - ours.keys()}
        arguments = tuple(sorted((dict(self.arguments) | theirs).items()))
        return self.model_copy(update=ours | {"arguments": arguments})

    def argument(self, name: str, value: Any) -> Any:
        known = self.settable(self.user_code).get(name)
        return _typed(value, known.default if known else None, bool(known and known.is_text))

    def option(self, name: str) -> Any:
        return getattr(self, name) if name in self.option_names() else dict(self.arguments)[name]

    def is_set(self, name: str) -> bool:
        if name in self.option_names():
            return name in self.model_fields_set
        return name in dict(self.arguments)

    def column_name(self, option: str) -> str:
        return f"{self.kind}_{option}{'_' * (option in _TAKEN)}"

    def columns(self) -> dict[str, Any]:
        ours = {name: getattr(self, name) for name in self.shared}
        options = self._defaults() | dict(self.arguments) | ours
        code = {"code": self.user_code.source, "code_hash": self.user_code.version}
        return {self.column_name(name): value for name, value in options.items()} | {
            f"{self.kind}_{name}": value
            for name, value in (*code.items(), ("revision", self.revision))
        }

    def identity(self) -> dict[str, Any]:
        fields, defaults = type(self).model_fields, self._defaults()
        ours = {n: getattr(self, n) for n in self.shared if getattr(self, n) != fields[n].default}
        theirs = {
            name: value
            for name, value in self.arguments
            if name not in defaults or repr(value) != repr(defaults[name])  # as True == 1
        }
        return {"code": self.user_code.version, "revision": self.revision, "options": ours | theirs}

    def keywords(self, **supplied: Any) -> dict[str, Any]:
        """What to call the constructor with, besides its leading arguments."""
        wanted = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in supplied.items()
            if self.user_code.has(name) and value is not None
        }
        # Options are kept as tuples, but were written as lists.
        pairs = {parameter.name for parameter in self.user_code.parameters if parameter.is_tuple}
        given = {n: value if n in pairs else listed(value) for n, value in self.arguments}
        return given | wanted

    def _defaults(self) -> dict[str, Any]:
        known = self.settable(self.user_code).values()
        return {
            parameter.name: self.argument(parameter.name, parameter.default)
            for parameter in known
            if parameter.has_plain_default
        }


class CustomArchitecture(Custom, Architecture):
    """A whole model."""

    network = "explorer.custom.checks.packing:checked_network"
    code = "explorer.custom.adapters.module:ModuleLayer"
    # It gets the kernels only if this function finds that it has a use for them.
    wants_kernels: ClassVar[str] = "explorer.custom.checks.packing:calls_ops"
    shared: ClassVar[tuple[str, ...]] = ()
    leading = 2
    supplied: ClassVar[tuple[str, ...]] = ("memory",)
    signature, uses_kernels, has_roles = "(input_size, output_size, ...)", False, False


class CustomLayer(CustomArchitecture):
    """A layer in Explorer's blocks, with every option that all architectures take."""

    shared = tuple(name for name in Architecture.option_names() if name != "label")
    uses_kernels = has_roles = True
    supplied = "memory", "layer_idx"

    def columns(self) -> dict[str, Any]:
        return super().columns() | {"architecture_code_role": self.key}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"role": self.key}


class CustomMixer(CustomLayer):
    key, signature, leading = "mixer", "(hidden, ...)", 1
    code = "explorer.custom.adapters.mixer:MixerLayer"

    residual: Residual = True
    block_norm: BlockNorm = "rms"


class CustomCell(CustomLayer):
    key, signature, decays_recurrent = "cell", "(input_size, hidden, ...)", True
    code = "explorer.custom.adapters.cell:CellLayer"


class CustomHybrid(Hybrid):
    """A hybrid with a user's mixer or cell among its items."""

    network = CustomArchitecture.network
    is_recordable, needs_preflight = False, True
    key: ClassVar[str] = CustomMixer.key

    def columns(self) -> dict[str, Any]:
        codes = list(
            dict.fromkeys(item.user_code for item in self.items if isinstance(item, Custom))
        )
        # A version for each of the user's items, or two classes of one name could swap unseen.
        versions = [item.user_code.version for item in self.items if isinstance(item, Custom)]
        return super().columns() | {
            "architecture_code": ", ".join(code.source for code in codes),
            "architecture_code_hash": versions if codes[1:] else versions[0],
            "architecture_code_role": self.key,
            "architecture_revision": Custom.revision,
        }


class CustomOptimizer(Custom, Optimizer):
    code, is_batched = "explorer.custom.adapters.optimizer:build_optimizer", False
    has_mup_rule = False
    shared = (
        *("clip", "noise", "noise_decay", "recurrent_lr_factor", "decay_recurrent"),
        *ROLE_LR_FACTORS,
    )
    leading, supplied, signature = 1, ("lr",), "(params, lr, ...)"

    @property
    def rule(self) -> str:
        return self.user_code.hash

    def takes(self, option: str) -> bool:
        code = self.user_code
        if option in self.shared or option in self.settable(code):
            return True
        return code.takes_any and (code.passed_on is None or option in code.passed_on)

    def checked(self, option: str, value: Any) -> Any:
        if option in self.shared:
            return super().checked(option, value)
        return self.argument(option, value)


class CustomTask(Custom, Task):
    code = "explorer.custom.adapters.task:CustomTask"
    shared, leading, supplied = ("target", "eval_size"), 0, ("memory", "seed")
    whole_memory, shortest_memory = False, 0

    @property
    def uses_memory(self) -> bool:  # type: ignore[override]
        return self.user_code.has("memory")

    def data(self, files: Mapping[str, bytes]) -> tuple[Any, ...]:
        return (files,)


CUSTOM: dict[str, type[Custom]] = {
    kind.kind: kind for kind in (CustomTask, CustomArchitecture, CustomOptimizer)
}
# The architectures that an entry names by a key other than `name`.
LAYERS: dict[str, type[Custom]] = {kind.key: kind for kind in (CustomMixer, CustomCell)}


def listed(value: Any) -> Any:
    return [listed(item) for item in value] if isinstance(value, tuple) else value


def typed(value: Any, is_text: bool) -> Any:
    """A value that has no default to take its type from. If `is_text`, text stays as it is."""
    if isinstance(value, list | tuple):
        return tuple(typed(item, is_text) for item in value)
    return _typed(value, None, is_text)


def _typed(value: Any, default: Any, is_text: bool) -> Any:
    """Convert YAML's text to a value, so that every spelling of a number gives one trial id."""
    if isinstance(value, list | tuple):
        inner = default[0] if isinstance(default, tuple) and default else None
        return tuple(_typed(item, inner, isinstance(inner, str)) for item in value)
    if isinstance(value, str) and not is_text:
        if value.lower() in _WORDS:
            return _WORDS[value.lower()]
        for number in (int, float):
            with suppress(ValueError):
                if math.isfinite(parsed := number(value)):
                    return _typed(parsed, default, False)
    if type(value) is int and isinstance(default, float):
        return float(value)
    if isinstance(value, float):
        return int(value) if type(default) is int and value.is_integer() else rounded(value)
    return value


def own_parts(*components: Component) -> list[Custom]:
    """The user's own among these components, and among the items of a hybrid."""
    return [part for each in components for part in each.parts if isinstance(part, Custom)]
