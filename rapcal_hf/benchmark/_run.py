"""From a recipe to its results."""

import os
from collections.abc import Mapping
from pathlib import Path

import yaml

from rapcal_hf.benchmark.results import write_results
from rapcal_hf.benchmark.studies import STUDIES
from rapcal_hf.errors import InputError

Place = str | os.PathLike[str]


def run_benchmark(
    config: Place | Mapping[str, object] | None = None,
    *,
    out: Place,
    data_dir: Place = ".",
    cache_dir: Place | None = None,
    force: bool = False,
    **changes: object,
) -> str:
    """Run a recipe, write `results.json`, `tables.md` and plots to `out`, and return the tables.

    Args:
        config: A YAML recipe, or its content.
        out: The folder for the results. A stopped run goes on from the cells that it finished there.
        data_dir: Where the recipe's files are.
        cache_dir: For answers and readings, which recipes can share. By default `out/cache`.
        force: Whether `out` may be a folder with other files in it.
        changes: Keys that replace the recipe's, such as `models` or `limit`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tables = run_benchmark({"study": "rank_flips"}, out=folder, separations=[2], n_pairs=1000)
    >>> tables.splitlines()[0]
    'Pairs flipped, in per cent of 1,000 for each cell.'
    """
    settings = {**_read(config), **changes}
    folder = Path(out).expanduser()
    is_ours = any((folder / name).exists() for name in ("cells", "tables.md"))
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not is_ours and not force):
        raise InputError(f"{folder} is not empty and holds no benchmark. Choose another --out, or add --force.")
    cache = folder / "cache" if cache_dir is None else Path(cache_dir).expanduser()
    if "study" in settings:
        if (study := str(settings["study"])) not in STUDIES:
            raise InputError(f"Unknown study {study!r}. Choose from: {', '.join(STUDIES)}.")
        return STUDIES[study](settings, data_dir=Path(data_dir), out=folder, cache_dir=cache)
    return _compare(settings, Path(data_dir), folder, cache)


def _compare(settings: Mapping[str, object], data_dir: Path, out: Path, cache_dir: Path) -> str:
    # These load transformers, which most studies can do without.
    from rapcal_hf.benchmark.answered_pools import AnsweredPools
    from rapcal_hf.benchmark.figures import plots
    from rapcal_hf.benchmark.recipe import Recipe
    from rapcal_hf.benchmark.report import Results
    from rapcal_hf.benchmark.runner import run_cells

    recipe = Recipe.read(settings)
    (out / "cells").mkdir(parents=True, exist_ok=True)
    results = Results(recipe, run_cells(AnsweredPools(recipe, data_dir, cache_dir), out / "cells"))
    return write_results(out, results.records(), results.markdown(), plots(results))


def _read(config: Place | Mapping[str, object] | None) -> Mapping[str, object]:
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        settings = yaml.safe_load(Path(config).read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{config} is not valid YAML: {error}") from error
    if not isinstance(settings, Mapping):
        raise InputError(f"{config} must hold keys and their values. See recipes/benchmarks for examples.")
    return settings
