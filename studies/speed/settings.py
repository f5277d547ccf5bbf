"""The keys of a speed recipe."""

import shutil
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, Self

from pydantic import Field, model_validator

from rapcal_hf.benchmark.settings import Count, Name, Settings, Some
from rapcal_hf.errors import InputError

COSTS = ["shared_prefix", "head_cost", "longer_call", "no_prefix", "frozen_training", "lora_step", "evaluate", "scale"]
PARTS = ["short_answers", "passages", "chat", "samples", "long_row", "invariance", "memory", *COSTS]


class SpeedSettings(Settings):
    """What is measured for one model.

    Attributes:
        model: A plain backbone.
        source: Questions with gold answers.
        target: More of them, from another domain.
        passages: Questions with a `context` that several of them share.
        llama_server: llama.cpp's `llama-server` program, to have it as a peer.
        gguf: The model's weights for it. `{model}` stands for the last part of the model's name.
        llama_args: More of its flags, which win over ours.
        checkouts: Folders with this project's code, by name, to have each as a peer in float32.
        transformers: Whether `generate` and `generate_batch` are peers. They are slow, and take one round.
        polygraph_python: A Python that has LM-Polygraph installed, to have that as a peer.
        rows: How many short answers are timed.
        passage_rows: How many questions on passages.
        chat_rows: How many chat replies.
        sample_rows: How many questions get eight samples each.
        generate_batches: Time only so many of `generate`'s batches, which share nothing, and scale to all rows.
        long_row_tokens: The length of the row whose memory is compared with that of one a tenth as long.
    """

    model: Name
    source: Name
    target: Name
    passages: Name | None = None
    model_options: dict[str, Any] = Field(default={})
    llama_server: Name | None = None
    gguf: Name = "{model}-q8_0.gguf"
    llama_args: list[str] = Field(default=[])
    checkouts: dict[Name, Path] = Field(default={})
    transformers: bool = True
    polygraph_python: Name | None = None
    parts: Some[str] = COSTS
    threads: Count = 1
    rounds: Count = 3
    rows: Count = Field(128, ge=8)
    passage_rows: Count = 48
    chat_rows: Count = 32
    sample_rows: Count = 16
    generate_batches: Count | None = None
    long_row_tokens: Count = 8000
    training_rows: Count = Field(400, ge=20)
    evaluate_rows: Count = Field(1_000_000, ge=100)
    scale_rows: Count = Field(100_000, ge=200)

    @property
    def gguf_file(self) -> Path:
        return Path(self.gguf.replace("{model}", PurePath(self.model).name)).expanduser()

    @model_validator(mode="after")
    def _check_parts_and_peers(self) -> Self:
        if unknown := [part for part in self.parts if part not in PARTS]:
            raise InputError(f"Unknown part {unknown[0]!r}. Choose from: {', '.join(PARTS)}.")
        if self.passages is None and {"passages", "invariance"} & set(self.parts):
            raise InputError("The parts `passages` and `invariance` need `passages`: questions with a `context`.")
        if missing := [path for path in self.checkouts.values() if not (path / "rapcal_hf").is_dir()]:
            raise InputError(f"`checkouts` names {missing[0]}, which has no folder rapcal_hf.")
        remedies = {
            "polygraph_python": "Install lm-polygraph in a virtual environment and give its python",
            "llama_server": "Build llama.cpp for this machine and give its llama-server",
        }
        for key, remedy in remedies.items():
            if (program := getattr(self, key)) is not None and shutil.which(program) is None:
                raise InputError(f"{key} is {program}, and there is no such program. {remedy}, or remove the key.")
        if self.llama_server is not None and not self.gguf_file.is_file():
            raise InputError(f"There is no file {self.gguf_file}. Set `gguf` to {self.model}'s weights for llama.cpp.")
        return self


class _Models(Settings):
    models: Some[Name] | None = None
    per_model: dict[Name, dict[str, object]] = Field(default={})


def settings_by_model(config: Mapping[str, object]) -> list[SpeedSettings]:
    """The settings of `model`, or of each of `models` with the keys that `per_model` replaces for it."""
    several = _Models.read({key: config[key] for key in _Models.model_fields if key in config})
    shared = {key: value for key, value in config.items() if key not in _Models.model_fields}
    names = several.models or [SpeedSettings.read(shared).model]
    return [SpeedSettings.read({**shared, "model": name, **several.per_model.get(name, {})}) for name in names]
