"""What generates or reads replies: a local model, an API, or columns that the rows already have."""

from rapcal_hf.backends.backend import Backend, Decoding
from rapcal_hf.backends.registry import register_backend
from rapcal_hf.core.trace import Trace

__all__ = ["Backend", "Decoding", "Trace", "register_backend"]
