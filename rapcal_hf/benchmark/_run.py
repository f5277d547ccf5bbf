"""From a recipe to its results."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

import matplotlib
import yaml

from rapcal_hf.benchmark.plots import plots_of
from rapcal_hf.benchmark.pools import AnsweredPools
from rapcal_hf.benchmark.recipe import Recipe
from rapcal_hf.benchmark.report import Results
from rapcal_hf.benchmark.results import results_folder, write_results
from rapcal_hf.benchmark.runner import run_cells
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
        out: The folder for the results. A stopped run resumes from there, and whatever has changed is recomputed.
        data_dir: Where the recipe's files are.
        cache_dir: For the models' answers and features, which recipes can share. By default `out/cache`.
        force: Let `out` hold other files, and let the results replace an input or a file that no benchmark wrote.
        changes: Keys that replace the recipe's, such as `models` or `limit`. `methods` also takes objects: a
            subclass or an instance of `Method`, a function of rows, or a `Scorer`.
    """
    settings = {**_read(config), **changes}
    folder = Path(out).expanduser()
    cache = folder / "cache" if cache_dir is None else Path(cache_dir).expanduser()
    data = Path(data_dir)
    paths = (os.path.expanduser(base / name) for name in _names_in([config, settings]) for base in (Path(), data))
    files = list(map(Path, filter(os.path.isfile, paths)))
    if "study" in settings:
        study = _load_study(settings["study"])
        with results_folder(folder, cache, getattr(study, "PLOTS", ()), files, force=force):
            return study.run(settings, data_dir=data, out=folder, cache_dir=cache)
    recipe = Recipe.read(settings)
    plots = plots_of(recipe)
    with results_folder(folder, cache, plots, files, force=force):
        results = Results(recipe, run_cells(AnsweredPools(recipe, data, cache), folder))
        with matplotlib.rc_context({"text.parse_math": False}):  # A "$" in a name must not start a formula.
            figures = {name: draw(results) for name, draw in plots.items()}
            return write_results(folder, results.records(), results.markdown(), figures)


def _load_study(name: object) -> ModuleType:
    """A module of `studies/` in the checkout that this package runs from. `study` can name no other code."""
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


def _names_in(setting: object) -> Iterator[Place]:
    """Every string in a recipe: each study has its own keys for files, so any string may name an input."""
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
