"""From a recipe to its results."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rapcal_hf.benchmark.studies import STUDIES
from rapcal_hf.benchmark.studies._common import read_settings, write_results
from rapcal_hf.errors import InputError

Place = str | os.PathLike[str]


def run_benchmark(
    config: Place | Mapping[str, Any] | None = None,
    *,
    out: Place,
    data_dir: Place = ".",
    cache_dir: Place | None = None,
    force: bool = False,
    **changes: Any,
) -> str:
    """Run a recipe, write `results.json`, `tables.md` and plots to `out`, and return the tables.

    Args:
        config: A YAML recipe, or its content.
        out: The folder for the results. A stopped run goes on from the cells that it finished there.
        data_dir: Where the recipe's files are.
        cache_dir: For answers and readings, which recipes can share. By default `out/cache`.
        force: Whether `out` may be a folder with other files in it.
        changes: Keys that replace the recipe's, such as `models` or `limit`.
    """
    settings = {**_read(config), **changes}
    folder = Path(out).expanduser()
    is_ours = any((folder / name).exists() for name in ("cells", "tables.md"))
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not is_ours and not force):
        raise InputError(f"{folder} is not empty and holds no benchmark. Choose another --out, or add --force.")
    cache = folder / "cache" if cache_dir is None else Path(cache_dir).expanduser()
    if "study" in settings:
        if settings["study"] not in STUDIES:
            raise InputError(f"Unknown study {settings['study']!r}. Choose from: {', '.join(STUDIES)}.")
        return STUDIES[settings["study"]](settings, data_dir=Path(data_dir), out=folder, cache_dir=cache)
    return _compare(settings, Path(data_dir), folder, cache)


def _compare(settings: Mapping[str, Any], data_dir: Path, out: Path, cache_dir: Path) -> str:
    # These load transformers, which most studies can do without.
    from rapcal_hf.benchmark.bed import Bed
    from rapcal_hf.benchmark.figures import plots
    from rapcal_hf.benchmark.recipe import Recipe
    from rapcal_hf.benchmark.report import Results
    from rapcal_hf.benchmark.runner import run_cells

    recipe = read_settings(Recipe, settings)
    (out / "cells").mkdir(parents=True, exist_ok=True)
    results = Results(recipe, run_cells(recipe, Bed(recipe, data_dir, cache_dir), out / "cells"))
    markdown = results.markdown()
    write_results(out, results.records(), markdown, plots(results))
    return markdown


def _read(config: Place | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        settings = yaml.safe_load(Path(config).read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{config} is not valid YAML: {error}") from error
    if not isinstance(settings, Mapping):
        raise InputError(f"{config} must hold keys and their values. See recipes/benchmarks for examples.")
    return settings
