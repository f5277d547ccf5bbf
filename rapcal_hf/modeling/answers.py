"""A second import path for `rapcal_hf.scoring.answer.Answer`."""

from rapcal_hf.scoring.answer import Answer

__all__ = ["Answer"]
