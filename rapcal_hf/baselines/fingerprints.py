"""Cache keys that change when code does: hashes of live objects and of everything that they use."""

import copyreg
import dis
import hashlib
import importlib
import json
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

import numpy as np

_PACKAGE = __name__.partition(".")[0]
# Packages whose code reads nothing but its inputs, unlike a user's, which may read files or the environment.
OWN_PACKAGES = {_PACKAGE}
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "torch", "transformers", "tokenizers", "peft", "accelerate")
# Modules that run a model: its passes have keys of their own, and its objects hold gigabytes.
_UNFOLLOWED = tuple(
    f"{_PACKAGE}.{name}"
    for name in ("backends", "modeling", "baselines.caching", "grading.encoder", "readers.fields.locator")
)
# Globals of this package that change with use: the tasks and readers defined so far, and the math worker.
_PROCESS_STATE = {"_CLASSES", "TASK_NAMES", "_READERS", "_WORKER"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class Fingerprint(NamedTuple):
    """What `fingerprint` found.

    Attributes:
        digest: The same in every process, until something that the objects use is changed.
        has_user_code: Whether any of that is code from outside this package and the installed libraries.
    """

    digest: str
    has_user_code: bool


def fingerprint(*roots: object) -> Fingerprint:
    """Follow the objects to their classes, bases, attributes, defaults, closures and the globals that they name.

    A library's function or class counts by its name, version and defaults.

    >>> def scale(x, by=2):
    ...     return by * x
    >>> before, scale.__defaults__ = fingerprint(scale), (3,)
    >>> fingerprint(scale) == before
    False
    """
    walk, digest = _Walk(roots), hashlib.sha256()
    # The objects are held, so that no id is used twice.
    seen: dict[int, tuple[int, object]] = {}
    waiting: list[object] = [roots]
    while waiting:
        value = waiting.pop()
        if type(value) in _PLAIN:
            digest.update(value if isinstance(value, bytes) else ascii(value).encode() + b",")
        elif id(value) in seen:
            digest.update(b"@%d" % seen[id(value)][0])
        else:
            if not isinstance(value, tuple | frozenset | CodeType):  # Equal ones are shared or not by chance.
                seen[id(value)] = len(seen), value
            parts = list(walk.parts_of(value))
            digest.update(b"(%d" % len(parts))
            waiting += parts
    return Fingerprint(digest.hexdigest(), walk.has_user_code)


def values_digest(values: object) -> str:
    """A key of rows and settings. It is quick for JSON values, and takes any others too."""
    text = json.dumps(values, default=lambda value: fingerprint(value).digest)
    return hashlib.sha256(text.encode()).hexdigest()


def installation() -> list[str]:
    """This package's files, as they were imported and as they are now, and the versions of what it computes with."""
    return [_FILES_AT_IMPORT, _package_files(), *map(version, _LIBRARIES)]


def _package_files() -> str:
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(root.rglob("*")):
        if path.is_file() and path.suffix != ".pyc" and not path.name.startswith("."):
            digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


_FILES_AT_IMPORT = _package_files()


class _Walk:
    """Lists the parts of each kind of object."""

    def __init__(self, roots: tuple[object, ...]) -> None:
        self.has_user_code = False
        # A user's method may be installed like any library.
        self._followed = {*OWN_PACKAGES, *(_top(type(root).__module__) for root in roots)} - sys.stdlib_module_names

    def parts_of(self, value: object) -> Iterator[object]:
        kind = type(value)
        if isinstance(value, type):
            yield from self._of_class(value)
        elif isinstance(value, FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable)
        elif isinstance(value, ModuleType):
            yield from (value.__name__, _version(value.__name__))
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, cached_property):
            yield value.func
        elif isinstance(value, staticmethod | classmethod) or hasattr(kind, "cache_clear"):
            yield getattr(value, "__wrapped__", kind)
        elif isinstance(value, set | frozenset):
            yield from ("set", *sorted(value, key=repr))
        elif isinstance(value, list | tuple):
            yield from (kind, *value)
        elif isinstance(value, dict):
            yield from (kind, *value.items())
        elif isinstance(value, np.ndarray):
            yield from (value.dtype.str, value.shape, value.tolist() if value.dtype.hasobject else value.tobytes())
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            with suppress(RuntimeError, TypeError):  # It has no values here, or packed ones.
                yield value.detach().cpu().double().numpy()
        else:
            yield kind
            # Each of SciPy's distributions holds NumPy's global generator, which every process seeds differently.
            if not kind.__module__.startswith(_UNFOLLOWED) and kind is not np.random.RandomState:
                yield _state(value)

    def _of_class(self, kind: type) -> Iterator[object]:
        module = str(kind.__module__)
        yield from (module, kind.__qualname__)
        if self._follows(module):
            yield kind.__bases__
            for name, member in sorted(vars(kind).items()):
                # The rest is Python's own bookkeeping, and some of it appears only with use.
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
                    yield name, member
        elif not module.startswith(_UNFOLLOWED) and _top(module) not in sys.stdlib_module_names:
            yield from (_version(module), vars(kind).get("__init__"))

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        # Not `__module__`, which a decorator copies from the function that it wraps.
        module = str(function.__globals__.get("__name__"))
        yield from (function.__qualname__, function.__defaults__, function.__kwdefaults__)
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                closure.append(cell.cell_contents)
        if not self._follows(module):
            yield from (_version(module), *(value for value in closure if isinstance(value, FunctionType)))
            return
        steps = list(_instructions(function.__code__))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        is_ours = _top(module) in OWN_PACKAGES
        known = function.__globals__.keys() - (_PROCESS_STATE if is_ours else ())
        used = [*closure, *(function.__globals__[name] for name in read if name in known)]
        if not is_ours:
            used += _imported(function, [step.argval for step in steps if step.opname == "IMPORT_NAME"])
        yield function.__code__
        yield from used
        modules = [value for value in used if isinstance(value, ModuleType)]
        for holder in modules:  # It grows, for names such as `package.module.helper`.
            if self._follows(holder.__name__):
                members = [getattr(holder, name, None) for name in names if not name.startswith("__")]
                modules += [one for one in members if isinstance(one, ModuleType) and one not in modules]
                yield from members

    def _follows(self, module: str) -> bool:
        if module.startswith(_UNFOLLOWED) or (_top(module) not in self._followed and _is_library(module)):
            return False
        self.has_user_code |= _top(module) not in OWN_PACKAGES
        return True


def _top(module: str) -> str:
    return module.partition(".")[0]


def _is_library(module: str) -> bool:
    if _top(module) in sys.stdlib_module_names or module.startswith("namedtuple_"):
        return True
    file = getattr(sys.modules.get(_top(module)), "__file__", None) or ""
    return module != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _version(module: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # Some libraries call the attribute deprecated.
        return str(getattr(sys.modules.get(_top(module)), "__version__", ""))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _imported(function: FunctionType, names: list[str]) -> Iterator[ModuleType]:
    """The modules that a function imports in its body, whether or not it has run yet."""
    for name in names:
        for spelling in (name, f".{name}"):
            with suppress(ImportError, TypeError, ValueError):
                yield importlib.import_module(spelling, function.__globals__.get("__package__"))


def _state(value: object) -> object:
    """What pickle would keep of an object; or its attributes, if it has something like a lock or an open file."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return dict(value) if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if isinstance(reduced, str):
        return reduced
    return [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
