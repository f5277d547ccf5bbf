"""The bundled question sets. They are model-written and meant for demonstration: see README.md here."""

from pathlib import Path

from rapcal_hf.errors import InputError

__all__ = ["SAMPLE_NAMES", "sample_path"]

SAMPLE_NAMES = ("science", "culture", "places", "works")


def sample_path(name: str) -> Path:
    """Return the JSONL file of a bundled question set, one of `SAMPLE_NAMES`.

    >>> sample_path("science").name
    'science.jsonl'
    """
    if name not in SAMPLE_NAMES:
        raise InputError(f"There is no bundled sample named {name!r}. Use one of: {', '.join(SAMPLE_NAMES)}.")
    return Path(__file__).with_name(f"{name}.jsonl")
