"""The bundled rows, which `calibrate` learns from. They are model-written: see README.md here."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rapcal_hf.data.reading import read_table
from rapcal_hf.data.table import Table
from rapcal_hf.errors import InputError

# The sets of short questions. Other tasks name theirs in `Task.sources`.
SAMPLE_NAMES = (
    *("science", "culture", "places", "works"),
    *("queries", "trivia", "relations", "numbers", "words", "yes_no", "passages"),
    *("rare", "multi_step", "expert"),
)
# Enough for a head, and about two minutes of one CPU core for a model of 135M parameters.
SOURCE_ROWS = 1200
_FOLDER = Path(__file__).parent


def sample_path(name: str) -> Path:
    """Return the JSONL file of a bundled set: one of `SAMPLE_NAMES`, or of any task's `sources`.

    >>> sample_path("science").name
    'science.jsonl'
    """
    names = dict.fromkeys([*SAMPLE_NAMES, *sorted(path.stem for path in _FOLDER.glob("*.jsonl"))])
    if name not in names:
        raise InputError(f"There is no bundled sample named {name!r}. Use one of: {', '.join(names)}.")
    return _FOLDER / f"{name}.jsonl"


def mixed_sample(names: Sequence[str], size: int = SOURCE_ROWS) -> Table:
    """At most `size` rows, the first of each named set, balanced so that a large set does not outweigh the others.

    >>> [row["id"] for row in mixed_sample(["science", "words"], 3)]
    ['science-0001', 'science-0002', 'words-0001']
    """
    tables = [read_table(sample_path(name)) for name in names]
    turns = sorted((place, number) for number, table in enumerate(tables) for place in range(len(table)))
    counts = Counter(number for _, number in turns[:size])
    return Table.concat(table[: counts[number]] for number, table in enumerate(tables))
