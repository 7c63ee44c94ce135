"""Finding and hashing a user's class on the driver, and loading the same class on a worker."""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import logging
import pickle
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from explorer.catalog.values import user_path
from explorer.custom.code.fingerprints import UNOBSERVED, WRITTEN, fingerprint, is_same
from explorer.custom.code.importer import Executed, executed, forget_modules, importable
from explorer.custom.code.notebooks import Structure, UnsendableError, has_no_file
from explorer.custom.code.options import Code, Parameter, is_plain
from explorer.custom.code.pickling import is_sent_by_name
from explorer.custom.code.reads import NATIVE_READERS, Observer
from explorer.custom.code.sources import RESERVED, Source, file_of, root_of, with_imports
from explorer.custom.code.tracebacks import showing_user_errors
from explorer.custom.code.unseen import reached_modules, unlike_files, unseen_by
from explorer.errors import InputError, suggest

_log = logging.getLogger("explorer")
_TEXT = str, "str", str | None, "str | None"


class _Payload(NamedTuple):
    """What a worker needs to get the class. With no sources or pickle, it is installed there."""

    module: str
    attribute: str
    sources: dict[str, Source]
    pickled: bytes | None = None


class _Loaded(NamedTuple):
    target: Any
    payload: _Payload


# The classes that this process has loaded, by their hash, and the edits that made it forget them.
_loaded: dict[str, _Loaded] = {}
_edits: list[str] = []
# Each sees what one class reads after its import.
_observers: dict[str, Observer] = {}


def locate(given: Any, folder: Path) -> tuple[Code, bytes]:
    """Import a user's class. Return its description, and the bytes that `load` needs."""
    if isinstance(given, str):
        reference, place, attribute = given, *(part.strip() for part in given.rpartition(":")[::2])
    elif not hasattr(given, "__qualname__"):
        raise InputError(
            f"Give the class itself, {type(given).__name__}, with its options beside it."
        )
    else:
        reference, place, attribute = "", given.__module__, given.__qualname__
    reference = reference or f"{place}:{attribute}"
    _forget_if_edited()
    with showing_user_errors(f"Cannot load {reference}"):
        if place == "__main__" and isinstance(given, str):
            given = _attribute(sys.modules[place], attribute)
        if not isinstance(given, str) and has_no_file(given):
            payload, content, notes = _by_value(given)
            known = _loaded.get(_hash(content))
            target = known.target if known else _copy(payload)
        else:
            payload = _by_name(place, attribute, folder, is_imported=not isinstance(given, str))
            notes = [] if isinstance(given, str) else _unseen(given, payload.sources)
            target, imported = _open(payload)
            ran = {name: module.source for name, module in imported.items()}
            content = (
                _content(ran, payload.module, attribute) if ran else _installed_identity(target)
            )
            payload = payload._replace(sources=_with_their_imports(ran) | payload.sources)
        if not callable(target):
            raise InputError(
                f"{reference} is not a class. Name one, or a function that builds one."
            )
        signature = _signature(target)
    for note in notes:
        _log.warning(note)
    main = payload.sources.get(payload.module)
    is_installed, passed_on = not (main or payload.pickled), _passed_on(target)
    code = Code(
        source=reference,
        name=attribute.rpartition(".")[2],
        hash=_hash(content),
        root=str(_root(payload.module, main) if main else folder.resolve()),
        file=main and main.path,
        is_installed=is_installed,
        parameters=tuple(
            _parameter(parameter)
            for parameter in signature
            if parameter.kind is not parameter.VAR_KEYWORD
        ),
        takes_any=any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature),
        # A package names its options, and has **kwargs only to pass over others.
        passed_on=(passed_on or ()) if is_installed else passed_on,
        loading=len(_edits),
    )
    if code.hash in _loaded and _loaded[code.hash].target is not target:
        _observers.pop(code.hash, None)  # a copy in another folder reads other files
    _loaded[code.hash] = _Loaded(target, payload)
    return code, pickle.dumps(payload)


def load(code: Code, files: Mapping[str, bytes]) -> Any:
    """Return the class. Its files run once in a process."""
    return _load(code, files).target


def observer_of(code: Code) -> Observer:
    if code.hash not in _observers:
        _observers[code.hash] = Observer(code.root)
    return _observers[code.hash]


def files_read_by(code: Code) -> dict[str, str]:
    """What this process has seen the class import, open or launch."""
    if code.hash not in _loaded:
        return {}
    payload = _loaded[code.hash].payload
    found: dict[str, str] = {}
    for ran in filter(None, map(executed.get, payload.sources.items())):
        found |= {ran.source.path: ran.source.fingerprint} | ran.observer.found
        # Explorer has imported some of these libraries itself, so their import raises no event.
        homes = (
            value if inspect.ismodule(value) else inspect.getmodule(value) for value in _named(ran)
        )
        tops = {home.__name__.partition(".")[0] for home in homes if home}
        found |= {UNOBSERVED + name: "" for name in tops & NATIVE_READERS.keys()}
    return found | observer_of(code).found


def forget(modules: Collection[str] = ()) -> None:
    """Make each class load afresh, and these modules too. What they were seen to read is kept."""
    seen = {path for observer in _observers.values() for path in observer.found}
    for name, module in list(sys.modules.items()):
        if name in modules or (type(module) is ModuleType and vars(module).get("__file__") in seen):
            del sys.modules[name]
    _loaded.clear()
    forget_modules()


def _forget_if_edited() -> None:
    """A notebook's process outlives edits, and a module may hold what a file said before one."""
    observers = [ran.observer for ran in executed.values()]
    observers += _observers.values()
    sources = {source.path: source.fingerprint for _, source in executed}
    for found in [sources, *(observer.found for observer in observers)]:
        for path, state in found.items():
            is_input = state != WRITTEN and not path.startswith(UNOBSERVED)
            if is_input and not is_same(state, fingerprint(path)):
                _edits.append(path)
                forget()
                _observers.clear()
                return


def _named(ran: Executed) -> list[Any]:
    values = vars(ran.module).values()
    return [value for value in values if isinstance(value, ModuleType | FunctionType | type)]


def _load(code: Code, files: Mapping[str, bytes]) -> _Loaded:
    if code.hash not in _loaded:
        payload = pickle.loads(files[code.hash])
        target, imported = _open(payload)
        if not (imported or payload.pickled) and _hash(_installed_identity(target)) != code.hash:
            raise ImportError(f"This node has another version of {code.source}. Install the same.")
        _loaded[code.hash] = _Loaded(target, payload)
    return _loaded[code.hash]


def _root(module: str, source: Source) -> Path:
    """The folder from which a module of this name is found."""
    return Path(source.path).parents[module.count(".") + source.is_package]


def _with_their_imports(modules: Mapping[str, Source]) -> dict[str, Source]:
    """A module that was found through `sys.path` may import more inside its functions."""
    found: dict[str, Source] = {}
    for name, source in modules.items():
        if name not in found:
            found |= with_imports(name, Path(source.path), _root(name, source))
    return found | dict(modules)


def _passed_on(target: Any) -> tuple[str, ...] | None:
    """The arguments of the bases that **kwargs can reach, or None if they are not known."""
    names: list[str] = []
    for base in target.__mro__[:-1] if isinstance(target, type) else ():
        if "__init__" in vars(base):
            arguments = inspect.signature(vars(base)["__init__"]).parameters
            # A name may also be taken out of **kwargs by hand.
            constants = getattr(getattr(vars(base)["__init__"], "__code__", None), "co_consts", ())
            names += [*arguments, *(name for name in constants if isinstance(name, str))]
            if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values()):
                # torch's base class takes any option, in its dict of defaults.
                return None if "defaults" in arguments else tuple(names)
    return None


def _signature(target: Any) -> list[inspect.Parameter]:
    """The constructor's arguments, and the supplied ones if **kwargs passes them to a base."""
    found = dict(inspect.signature(target).parameters)
    if isinstance(target, type) and any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in found.values()
    ):
        for base in target.__mro__[1:]:
            inherited = inspect.signature(vars(base).get("__init__", lambda: None)).parameters
            found |= {
                n: parameter
                for n, parameter in inherited.items()
                if n in {"memory", "seed", "layer_idx"} - set(found)
            }
    return list(found.values())


def _by_name(place: str, attribute: str, folder: Path, is_imported: bool) -> _Payload:
    if place.endswith(".py"):
        file = folder / user_path(place)
        if not file.is_file():
            raise InputError(f"There is no file {file}. Paths are relative to {folder}.")
        root, file = file.resolve().parent, file.resolve()
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root = root.parent
        parts = file.relative_to(root).with_suffix("").parts
        is_module = parts[0] not in RESERVED and all(part.isidentifier() for part in parts)
        module = ".".join(parts).removesuffix(".__init__") if is_module else "own_code"
        return _Payload(module, attribute, with_imports(module, file, root))
    is_beside = not is_imported and place.partition(".")[0] not in RESERVED
    if is_beside and (found := file_of(place, folder)):
        return _Payload(place, attribute, with_imports(place, found, folder))
    return _Payload(place, attribute, _local_sources(place))


def _local_sources(module: str) -> dict[str, Source]:
    """The sources of an importable module that is the user's own; none if it is installed."""
    top = module.partition(".")[0]
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    if spec is None:
        raise InputError(
            f"There is no module {module!r}. Install its package, or name a file, as in "
            "model.py:Class."
        )
    root = root_of(top)
    return with_imports(module, found, root) if root and (found := file_of(module, root)) else {}


def _by_value(target: Any) -> tuple[_Payload, Any, list[str]]:
    """Return the payload, what its hash is made of, and notes on what that hash cannot see."""
    name = target.__qualname__
    try:
        structure = Structure(target)
    except UnsendableError as error:
        raise InputError(
            f"Cannot load {name}: {error}. Make it in the constructor, or put the class in a file."
        ) from None
    sources: dict[str, Source] = {}
    packages = set()
    modules = structure.modules | {module.__name__ for module in reached_modules(structure)}
    for module in sorted(modules):
        top = module.partition(".")[0]
        if top.isidentifier() and top not in {*RESERVED, "__main__", "cloudpickle"}:
            if root_of(top):
                sources |= _local_sources(module)
            else:
                packages.add(top)
    content = [structure.digest, _content(sources, "", ""), _versions(packages)]
    from explorer.custom.code.pickler import pickled

    payload = _Payload("", "", sources, pickled(target, lambda kind: Structure(kind).digest))
    return payload, content, [*unseen_by(structure, name), *unlike_files(target, sources)]


def _unseen(target: Any, sources: Mapping[str, Source]) -> list[str]:
    """Notes on how a class that was imported differs from the one that workers will import."""
    notes = list(unlike_files(target, sources))
    if isinstance(target, type):
        bases = [base for base in target.__mro__ if is_sent_by_name(base)]
        notes += unseen_by(Structure(bases), target.__qualname__)
    return notes


def _copy(payload: _Payload) -> Any:
    """This process works with what a worker gets, and leaves the notebook's own class alone."""
    with importable(payload.sources, keep_all=True):
        return pickle.loads(payload.pickled or b"")


def _content(sources: Mapping[str, Source], main: str, attribute: str) -> Any:
    """The main file's own name stays out, so that renaming it retrains nothing."""
    return [
        attribute,
        {"" if name == main else name: source.text for name, source in sources.items()},
    ]


def _installed_identity(target: Any) -> Any:
    """What identifies an installed class. Torch's version is left out, as for built-in ones."""
    top = target.__module__.partition(".")[0]
    if top == "torch":
        return [top, target.__qualname__]
    return [target.__module__, target.__qualname__, _versions({top}).get(top, [])]


def _versions(packages: set[str]) -> dict[str, list[str]]:
    from importlib import metadata

    owners = metadata.packages_distributions() if packages else {}
    return {top: sorted({*map(metadata.version, owners[top])}) for top in packages & set(owners)}


def _hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def _open(payload: _Payload) -> tuple[Any, dict[str, Executed]]:
    """Return the class, and the user's modules that it took to load it."""
    if not (payload.sources or payload.pickled):
        return _attribute(importlib.import_module(payload.module), payload.attribute), {}
    with importable(payload.sources) as importer:
        if payload.pickled:
            return pickle.loads(payload.pickled), importer.imported
        module = importlib.import_module(payload.module)
        return _attribute(module, payload.attribute), importer.imported


def _attribute(module: Any, name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        classes = [key for key, value in vars(module).items() if _is_own(value, module)]
        place = Path(getattr(module, "__file__", None) or module.__name__).name
        place = module.__name__ if place == "__init__.py" else place
        raise InputError(f"{place} has no {name!r}. {suggest(name, classes)}") from None


def _is_own(value: Any, module: Any) -> bool:
    return isinstance(value, type) or (
        inspect.isfunction(value) and value.__module__ == module.__name__
    )


def _parameter(found: inspect.Parameter) -> Parameter:
    has_default = found.default is not found.empty
    is_known = has_default and is_plain(found.default)
    return Parameter(
        name=found.name,
        is_required=not has_default and found.kind is not found.VAR_POSITIONAL,
        has_plain_default=is_known,
        default=_hashable(found.default) if is_known else None,
        is_text=isinstance(found.default, str) or found.annotation in _TEXT,
        is_tuple=isinstance(found.default, tuple),
        is_variadic=found.kind is found.VAR_POSITIONAL,
    )


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
