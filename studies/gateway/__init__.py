"""`rapcal serve` in front of an upstream: what it adds, how it lasts, and how well a head there ranks."""

from collections.abc import Mapping
from pathlib import Path

from rapcal_hf.errors import InputError
from studies.gateway import endurance, overhead, ranking

_PARTS = {"overhead": overhead.run, "endurance": endurance.run, "ranking": ranking.run}


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the recipe's `part`."""
    settings = dict(config)
    if (part := str(settings.pop("part", None))) not in _PARTS:
        raise InputError(f"Expected the recipe's `part` to be {' or '.join(_PARTS)}, found {part}.")
    return _PARTS[part](settings, data_dir=data_dir, out=out, cache_dir=cache_dir)
