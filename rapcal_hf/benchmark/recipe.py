"""What a comparison of methods runs."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import Field, model_validator

from rapcal_hf.baselines import Method
from rapcal_hf.benchmark.methods import DEFAULT_METHODS, METHODS
from rapcal_hf.benchmark.settings import Count, Name, Seed, Settings, Some
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.errors import InputError


@dataclass(frozen=True)
class MethodSpec:
    """One row of the tables. `sweep` is the plot that it belongs to, the swept setting and its value."""

    name: str
    method: str
    settings: Mapping[str, object]
    against: str | None = None
    sweep: tuple[str, str, object] | None = None

    def build(self, seed: int) -> Method:
        kind, preset = METHODS[self.method]
        try:
            made = kind(**{**preset, **self.settings})
        except TypeError as error:
            raise InputError(f"The method '{self.name}' has a setting that it does not know: {error}") from error
        return made.set_params(seed=seed) if "seed" in made.get_params() else made


class Recipe(Settings):
    """The keys of a comparison, which the manual's guide to benchmarks describes."""

    models: Some[Name | dict[str, Name]]
    sources: Some[Name]
    targets: Some[Name]
    methods: Some[str | dict[str, Any]] = Field(default=list(DEFAULT_METHODS))
    seeds: Some[Seed] = Field(default=[0])
    sets: dict[str, Any] = Field(default={})
    train_rows: Count = 1200
    test_rows: Count = 800
    limit: Count | None = None
    in_domain: bool = False
    groups: dict[str, list[Name]] = Field(default={})
    diagrams: list[str] = Field(default=[])
    prompt: dict[str, Any] = Field(default={})
    model_options: dict[str, Any] = Field(default={})
    grader: str = "default"
    n_resamples: Count = 200

    @cached_property
    def specs(self) -> list[MethodSpec]:
        return [spec for entry in self.methods for spec in _specs(entry)]

    @property
    def prompt_config(self) -> PromptConfig:
        return PromptConfig(**self.prompt)

    @model_validator(mode="after")
    def _check_methods_and_prompt(self) -> Self:
        names = [spec.name for spec in self.specs]
        if len(set(names)) < len(names):
            raise InputError(f"Two methods have the same name, among: {', '.join(names)}. Give each a `name`.")
        for spec in self.specs:
            spec.build(0)
        if unknown := {*self.diagrams, *(spec.against for spec in self.specs if spec.against)} - set(names):
            raise InputError(f"`against` and `diagrams` name methods of the recipe, and {unknown} is not one.")
        try:
            PromptConfig(**self.prompt)
        except TypeError as error:
            raise InputError(f"The recipe's `prompt` takes the fields of PromptConfig: {error}") from error
        return self

    def model_pairs(self) -> Iterator[tuple[str, str]]:
        """The source's and the target's model."""
        for entry in self.models:
            if not isinstance(entry, str) and set(entry) != {"source", "target"}:
                raise InputError(f"Expected a model's name, or a `source` and a `target`, found {entry!r}.")
            yield (entry, entry) if isinstance(entry, str) else (entry["source"], entry["target"])

    def shifts(self) -> list[tuple[str, str]]:
        """Each source with each other target; with itself only if asked, or if there is nothing else."""
        pairs = [(source, target) for source in self.sources for target in self.targets]
        shifted = [(source, target) for source, target in pairs if target not in self.parts_of(source)]
        return pairs if self.in_domain or not shifted else shifted

    def parts_of(self, source: str) -> list[str]:
        """A set that is a list of other sets is several source domains at once."""
        entry = self.sets.get(source)
        return list(entry) if isinstance(entry, list) else [source]


def _specs(entry: str | Mapping[str, Any]) -> Iterator[MethodSpec]:
    settings: dict[str, Any] = {"method": entry} if isinstance(entry, str) else dict(entry)
    method = settings.pop("method", None)
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}. Choose from: {', '.join(METHODS)}.")
    name, against, sweep = settings.pop("name", method), settings.pop("against", None), settings.pop("sweep", None)
    if sweep is None:
        yield MethodSpec(name, method, settings, against)
        return
    if not isinstance(sweep, Mapping) or len(sweep) != 1:
        raise InputError(f"Expected the sweep of '{name}' to give one setting a list of values, found {sweep!r}.")
    ((path, values),) = sweep.items()
    if not isinstance(values, list | tuple) or not values:
        raise InputError(f"Expected the recipe's `{path}` to be a list of one or more, found {values!r}.")
    outer, _, setting = path.rpartition(".")
    for value in values:
        own = copy.deepcopy(settings)
        (own.setdefault(outer, {}) if outer else own)[setting] = value
        yield MethodSpec(f"{name}, {setting} {value}", method, own, against, (name, setting, value))
