"""Reading a study's recipe, and writing its results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, TypeVar

from matplotlib.figure import Figure

from rapcal_hf._atomic import atomic_file
from rapcal_hf.errors import InputError

Settings = TypeVar("Settings")
Record = dict[str, Any]


def read_settings(cls: type[Settings], config: Mapping[str, Any]) -> Settings:
    """Fill a dataclass from a recipe, refusing keys that it would ignore."""
    known = fields(cls)  # type: ignore[arg-type]
    names = [field.name for field in known]
    given = {key: value for key, value in config.items() if key != "study"}
    if unknown := [key for key in given if key not in names]:
        raise InputError(f"The recipe has the unknown key {unknown[0]!r}. This study takes: {', '.join(names)}.")
    for field in known:
        if field.name not in given and field.default is MISSING and field.default_factory is MISSING:
            raise InputError(f"The recipe lacks `{field.name}`. See recipes/benchmarks for examples.")
    return cls(**given)


def require_list(values: Any, name: str) -> None:
    """Require a recipe's value to be a list with something in it."""
    if not isinstance(values, list | tuple) or not values:
        raise InputError(f"Expected the recipe's `{name}` to be a list of one or more, found {values!r}.")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def write_results(out: Path, records: list[Record], markdown: str, plots: Mapping[str, Figure]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, text in {"results.json": json.dumps(records, allow_nan=False), "tables.md": markdown}.items():
        with atomic_file(out / name) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    for name, figure in plots.items():
        with atomic_file(out / name) as temporary:
            figure.savefig(temporary, format="png", dpi=80)
