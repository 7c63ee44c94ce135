"""The base class of catalog entries: a name, a revision, typed options and where its code lives."""

import pkgutil
import typing
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from explorer.catalog.values import AUTO


class SettingError(Exception):
    """Options that are each valid cannot go together. The parser adds the file and the place."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


class Component(BaseModel):
    """One setting of a task, an architecture, an optimizer or the training loop.

    Trial ids omit options that have their default, so a default must never change. A change to a
    component's numerical results must raise its `revision`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: ClassVar[str]
    name: ClassVar[str]
    code: ClassVar[str]
    revision: ClassVar[int] = 1
    # Options that change no result, and so stay out of trial ids.
    cosmetic: ClassVar[frozenset[str]] = frozenset({"label"})
    # Whether its code is known never to wait for the GPU, so that a CUDA graph can record it.
    is_recordable: ClassVar[bool] = True
    # Whether it must be tried on a tiny batch before a sweep starts.
    needs_preflight: ClassVar[bool] = False
    # Fields that the parser fills in, and users may not.
    derived: ClassVar[frozenset[str]] = frozenset()

    label: str | None = Field(None, max_length=200, description="The name shown in reports.")

    @classmethod
    def option_names(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in cls.derived]

    @classmethod
    def value_type(cls, option: str) -> type:
        """Return bool, int, float, str or tuple: what the option holds when it is set."""
        annotation: Any = cls.model_fields[option].annotation
        while (origin := typing.get_origin(annotation)) not in (None, tuple):
            first = typing.get_args(annotation)[0]
            annotation = type(first) if origin is typing.Literal else first
        return typing.cast(type, origin or annotation)

    def implementation(self) -> Any:
        """Import the code that does the work. This is the first moment that torch is needed."""
        return pkgutil.resolve_name(self.code)

    @property
    def parts(self) -> Sequence["Component"]:
        """The components that it is made of. Only a hybrid has others than itself."""
        return [self]

    def option(self, name: str) -> Any:
        return getattr(self, name)

    def is_set(self, name: str) -> bool:
        return name in self.model_fields_set

    def with_options(self, options: dict[str, Any]) -> Self:
        return self.model_copy(update=options)

    def column_name(self, option: str) -> str:
        return f"{self.kind}_{option}"

    def columns(self) -> dict[str, Any]:
        """Return every option and the revision under its column's name."""
        values = (*self, ("revision", self.revision))
        return {self.column_name(name): value for name, value in values if name != "label"}

    def identity(self) -> dict[str, Any]:
        """Return what a trial id hashes. Defaults stay out, so a new option changes no id."""
        options = {
            name: value
            for name, value in self
            if name not in self.cosmetic and value != type(self).model_fields[name].default
        }
        return {"name": self.name, "revision": self.revision, "options": options}

    def check(self) -> None:
        """Raise `SettingError` if the options contradict each other."""

    def _require(self, option: str, other: str, *values: Any) -> None:
        """Refuse an option that does nothing here: it would train one setting under two ids."""
        is_set = getattr(self, option) != type(self).model_fields[option].default
        if is_set and getattr(self, other) not in values:
            choices = " or ".join(str(value).lower() for value in values)
            raise SettingError(
                option, f"It has no effect unless {other} is {choices}. Set that, or remove it."
            )

    def _filled(self, **values: Any) -> Self:
        """Return a copy in which each of these options, if it is `auto`, has the given value."""
        automatic = {name: value for name, value in values.items() if getattr(self, name) == AUTO}
        return self.model_copy(update=automatic) if automatic else self
