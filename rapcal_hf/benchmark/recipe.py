"""The recipe of a comparison of methods. docs/compare.md describes its keys."""

import copy
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from rapcal_hf.baselines import Method
from rapcal_hf.benchmark.methods import DEFAULT_METHODS, new_method
from rapcal_hf.benchmark.settings import Count, Name, Seed, Settings, Some
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.imports import described


def _shorthand_for(*keys: str) -> BeforeValidator:
    """Let a plain name stand for a mapping that has it under these keys."""
    return BeforeValidator(lambda entry: entry if isinstance(entry, dict) else dict.fromkeys(keys, entry))


class ModelPair(Settings):
    """The models that answer the source's and the target's questions."""

    source: Name
    target: Name


class MethodSpec(NamedTuple):
    """One row of the tables: a method with its settings, and the row that it is compared against."""

    name: str
    method: object
    settings: dict[str, Any]
    against: str | None

    def build(self, seed: int) -> Method:
        try:
            method = new_method(self.method, self.settings)
            return method.set_params(seed=seed) if "seed" in method.get_params() else method
        except InputError:
            raise
        except Exception as error:
            hint = " Store each setting under its argument's name." if isinstance(error, AttributeError) else ""
            raise InputError(f"Could not create the method '{self.name}': {described(error)}.{hint}") from error


class MethodEntry(Settings, extra="allow"):
    """An entry of `methods`. Its other keys are the method's settings, and `sweep` lists values for one of them."""

    method: object
    name: str | None = None
    against: str | None = None
    sweep: dict[str, Some[Any]] | None = Field(default=None, min_length=1, max_length=1)

    @property
    def label(self) -> str:
        """The name in the tables. An instance's shows the settings that differ from the defaults."""
        text = getattr(self.method, "__name__", type(self.method).__name__)
        with suppress(AttributeError):  # It lacks a setting, which `build` reports.
            text = str(self.method) if isinstance(self.method, str | Method) else text
        return " ".join((self.name or text.removesuffix("()")).split())

    @cached_property
    def specs(self) -> list[MethodSpec]:
        spec = MethodSpec(self.label, self.method, self.model_extra or {}, self.against)
        if self.sweep is None:
            return [spec]
        ((path, values),) = self.sweep.items()
        outer, _, setting = path.rpartition(".")
        specs = []
        for value in values:
            settings = copy.deepcopy(spec.settings)
            (settings.setdefault(outer, {}) if outer else settings)[setting] = value
            specs.append(spec._replace(name=f"{self.label}, {setting} {value}", settings=settings))
        return specs


class Recipe(Settings):
    """Which methods are compared, on which models and datasets."""

    models: Some[Annotated[ModelPair, _shorthand_for("source", "target")]]
    sources: Some[Name]
    targets: Some[Name]
    methods: Some[Annotated[MethodEntry, _shorthand_for("method")]] = Field(DEFAULT_METHODS, validate_default=True)
    seeds: Some[Seed] = Field(default=[0])
    sets: dict[str, Any] = Field(default={})
    train_rows: Count = 1200
    test_rows: Count = 800
    limit: Count | None = None
    in_domain: bool = False
    groups: dict[str, list[Name]] = Field(default={})
    diagrams: list[str] = Field(default=[])
    prompt: PromptConfig = PromptConfig()
    model_options: dict[str, Any] = Field(default={})
    grader: str = "default"
    n_resamples: Count = 200

    @cached_property
    def specs(self) -> list[MethodSpec]:
        return [spec for entry in self.methods for spec in entry.specs]

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        names = [spec.name for spec in self.specs]
        if len(set(names)) < len(names):
            raise InputError(f"Two methods have the same name, among: {', '.join(names)}. Give each a `name`.")
        for spec in self.specs:
            spec.build(0)
        if unknown := {*self.diagrams, *(spec.against for spec in self.specs if spec.against)} - set(names):
            raise InputError(f"`against` and `diagrams` name methods of the recipe, and {unknown} is not one.")
        return self

    def shifts(self) -> list[tuple[str, str]]:
        """Each source with each other target; with itself only under `in_domain`, or if there is nothing else."""
        pairs = [(source, target) for source in self.sources for target in self.targets]
        shifted = [(source, target) for source, target in pairs if target not in self.parts_of(source)]
        return pairs if self.in_domain or not shifted else shifted

    def parts_of(self, source: str) -> list[str]:
        """The datasets of a source, which may be a list of several."""
        entry = self.sets.get(source)
        return list(entry) if isinstance(entry, list) else [source]
