"""The bundled rows, which `calibrate` learns from. They are model-written: see README.md here."""

from pathlib import Path

from rapcal_hf.errors import InputError

__all__ = ["SAMPLE_NAMES", "sample_path"]

# The sets of short questions. Other tasks name theirs in `Task.sources`.
SAMPLE_NAMES = ("science", "culture", "places", "works")
_FOLDER = Path(__file__).parent


def sample_path(name: str) -> Path:
    """Return the JSONL file of a bundled set: one of `SAMPLE_NAMES`, or of any task's `sources`.

    >>> sample_path("science").name
    'science.jsonl'
    """
    paths = {path.stem: path for path in sorted(_FOLDER.glob("*.jsonl"))}
    if name not in paths:
        raise InputError(f"There is no bundled sample named {name!r}. Use one of: {', '.join(paths)}.")
    return paths[name]
