"""For the chat study, until it imports the name from its new place."""

from rapcal_hf.core.store import Outcomes

__all__ = ["Outcomes"]
