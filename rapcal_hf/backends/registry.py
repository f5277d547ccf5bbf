"""Finding the backend that a saved head names. A head's files never say what to import."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from rapcal_hf.backends.backend import Backend
from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.core.trace import TRACE_COLUMNS
from rapcal_hf.errors import HeadError

BackendClass = TypeVar("BackendClass", bound=type[Backend])
_BACKENDS: dict[str, Callable[[], Backend]] = {name: partial(ColumnBackend, name) for name in TRACE_COLUMNS}


def register_backend(backend: BackendClass) -> BackendClass:
    """Decorate a `Backend` class that takes no arguments, so that the heads trained on it load by themselves."""
    _BACKENDS[backend.name] = backend
    return backend


def backend_named(name: str) -> Backend:
    if name not in _BACKENDS:
        raise HeadError(
            f"This head reads the backend {name!r}. Load it with CalibratedCausalLM if that is a backbone; otherwise "
            "import the module that registers it."
        )
    return _BACKENDS[name]()
