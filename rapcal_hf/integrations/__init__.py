"""Bridges to other libraries and services."""

from typing import TYPE_CHECKING

from rapcal_hf.core.lazy import lazy_imports

if TYPE_CHECKING:
    from rapcal_hf.integrations.reward import confidence_reward

__all__ = ["confidence_reward"]

__getattr__ = lazy_imports(__name__)
