"""From a recipe to its results."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

import yaml

from rapcal_hf.benchmark.out_folder import results_folder
from rapcal_hf.benchmark.results import write_results
from rapcal_hf.errors import InputError

Place = str | os.PathLike[str]
_CHECKOUT = Path(__file__).resolve().parents[2]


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
        out: The folder for the results. A stopped run goes on from there, and what has changed is run again.
        data_dir: Where the recipe's files are.
        cache_dir: For answers and readings, which recipes can share. By default `out/cache`.
        force: Whether `out` may hold other files, and whether the results may replace an input or another's file.
        changes: Keys that replace the recipe's, such as `models` or `limit`.
    """
    settings = {**_read(config), **changes}
    folder = Path(out).expanduser()
    cache = folder / "cache" if cache_dir is None else Path(cache_dir).expanduser()
    data, inputs = Path(data_dir), [config] if isinstance(config, str | os.PathLike) else []
    files = [
        Path(os.path.expanduser(base / name)) for name in [*inputs, *_names_in(settings)] for base in (Path(), data)
    ]
    if "study" not in settings:
        return _compare(settings, data, folder, cache, files, force)
    study = _load_study(settings["study"])
    with results_folder(folder, cache, getattr(study, "PLOTS", ()), files, force=force):
        return study.run(settings, data_dir=data, out=folder, cache_dir=cache)


def _load_study(name: object) -> ModuleType:
    """A module of `studies/` in the checkout that this package runs from. A recipe can name no other code."""
    folder = _CHECKOUT / "studies"
    # In site-packages, a `studies` beside this package would belong to someone else.
    if not (folder.is_dir() and (_CHECKOUT / "pyproject.toml").is_file()):
        raise InputError(
            f"The recipe names the study {name!r}, and studies are not installed with the package. In a checkout of "
            "the repository, run `make install`, or start the command with `python -m rapcal_hf`."
        )
    names = [module.name for module in pkgutil.iter_modules([str(folder)]) if not module.name.startswith("_")]
    if name not in names:
        raise InputError(f"Unknown study {name!r}. Choose from: {', '.join(names)}.")
    if sys.path[0] != str(_CHECKOUT):
        sys.path.insert(0, str(_CHECKOUT))
    return importlib.import_module(f"studies.{name}")


def _compare(
    settings: Mapping[str, object], data_dir: Path, out: Path, cache_dir: Path, inputs: list[Path], force: bool
) -> str:
    # These load transformers, which most studies can do without.
    from rapcal_hf.benchmark.answered_pools import AnsweredPools
    from rapcal_hf.benchmark.figures import plot_names, plots
    from rapcal_hf.benchmark.recipe import Recipe
    from rapcal_hf.benchmark.report import Results
    from rapcal_hf.benchmark.runner import run_cells

    recipe = Recipe.read(settings)
    with results_folder(out, cache_dir, plot_names(recipe), inputs, force=force):
        results = Results(recipe, run_cells(AnsweredPools(recipe, data_dir, cache_dir), out))
        return write_results(out, results.records(), results.markdown(), plots(results))


def _names_in(setting: object) -> Iterator[Place]:
    """Every text in a recipe. Each study has keys of its own for files, and any of them may name one."""
    if isinstance(setting, str | os.PathLike):
        yield setting
    elif isinstance(setting, Mapping | list | tuple):
        for item in setting.values() if isinstance(setting, Mapping) else setting:
            yield from _names_in(item)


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
