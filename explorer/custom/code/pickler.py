"""Sending a class that has no file to workers. Cloudpickle does it, with a few gaps filled here."""

import importlib
import io
import marshal
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from explorer.custom.code.pickling import rebuilt_wrapper, used_globals


def pickled(target: Any, version_of: Callable[[type], str]) -> bytes:
    """Loading the result gives copies of the classes in it, even in this process.

    Trying out a copy cannot change the user's class, and so cannot change its hash. Two payloads
    share their copy of a class if `version_of` gave the same text for it.
    """
    buffer = io.BytesIO()
    _Pickler(buffer, version_of).dump(target)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, version_of: Callable[[type], str]) -> None:
        super().__init__(file)
        self._version_of = version_of

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which errors show
            return marshal.loads, (marshal.dumps(value),)
        if recipe := rebuilt_wrapper(value):
            return recipe
        # Cloudpickle takes a function that names `torch` and `ops` to need the module `torch.ops`.
        is_special = isinstance(value, ModuleType) and type(value) is not ModuleType
        if is_special and sys.modules.get(name := value.__name__) is value:
            return importlib.import_module, (name,)
        recipe = super().reducer_override(value)
        if recipe is NotImplemented or len(recipe) == 2:
            return recipe
        build, arguments, state, *rest = recipe
        if isinstance(value, FunctionType):
            state[1]["__globals__"] |= used_globals(value)  # cloudpickle skips class bodies
        else:
            # Cloudpickle gives back the original class to a process that knows this key.
            *leading, key, extra = arguments
            arguments = (*leading, f"{key}-{self._version_of(value)}", extra)
        return build, arguments, state, *rest
