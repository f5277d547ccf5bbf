"""Where `Answer` was released."""

from rapcal_hf.scoring.answer import Answer

__all__ = ["Answer"]
