"""An entry of a search space that names a user's own class."""

import reprlib
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from explorer.catalog.values import fold
from explorer.custom.code.loading import locate
from explorer.custom.code.options import Code, Custom, is_plain
from explorer.errors import InputError
from explorer.space.axes import entries
from explorer.space.document import Document, Place
from explorer.space.trial import digest

Axes = dict[str, list[tuple[Place, Any]]]


def located(document: Document, given: Any, place: Place) -> tuple[Code, bytes]:
    try:
        code, parcel = locate(given, document.folder)
    except InputError as error:
        raise document.error(place, str(error)) from error.__cause__
    # Two copies of one file, in two folders, may each read the files beside them.
    if document.roots.setdefault(code.hash, code.root) != code.root and code.file:
        code = code._replace(hash=digest([code.hash, code.source])[: len(code.hash)])
    return code, parcel


def read_own(
    document: Document, entry: type[Custom], given: Any, options: Mapping[Any, Any], place: Place
) -> tuple[Code, bytes, Axes]:
    """Load the class, and check the options against its constructor."""
    code, parcel = located(document, given, place)
    if len(code.parameters) < entry.leading and not any(
        parameter.is_variadic for parameter in code.parameters
    ):
        hint = " A function that does a whole training goes under `train`." * (code.name.islower())
        raise document.error(place, f"{code.name} must take {entry.signature}.{hint}")
    settable = entry.settable(code)
    spelled = {fold(name): name for name in (*entry.option_names(), *settable)}
    if code.takes_any:
        # **kwargs would swallow a misspelling.
        others = {fold(str(key)): str(key) for key in options if key not in entry.supplied}
        near = {key for key in others if get_close_matches(key, spelled, cutoff=0.9)}
        spelled = {key: name for key, name in others.items() if key not in near} | spelled
    axes = {
        spelled[key]: entries(document, value, (*place, key))
        for key, value in document.mapping(options, place, spelled, code.name).items()
    }
    for name, parameter in settable.items():
        if parameter.is_required and name not in axes:
            example = f'{{{entry.key}: "{code.source}", {name}: ...}}'
            built = f" A {entry.key} is built as Class{entry.signature}." * (entry.key != "name")
            raise document.error(place, f"{code.name} needs {name!r}. Write {example}.{built}")
    for name, values in axes.items():
        default = settable[name].default if name in settable else None
        for at, value in values:
            if not is_plain(value):
                raise document.error(
                    at,
                    f"{reprlib.repr(value)} cannot be stored. An option is a number, text, a flag "
                    "or a list of those: fix anything else in a subclass.",
                )
            if isinstance(default, tuple) and not isinstance(value, list | tuple | None):
                example = f"{name}: [{list(default)}]"
                raise document.error(
                    at, f"A list is an axis, so write each value inside one, as in {example}."
                )
    return code, parcel, axes
