"""The part of `CalibratedCausalLM` that loads heads from a folder or the Hub, and saves them."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import torch

from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.hub import PushToHubMixin
from rapcal_hf.modeling import adapters, identity
from rapcal_hf.modeling.head_slots import HeadSlots
from rapcal_hf.modeling.loading import load_backbone, tokenizer_for
from rapcal_hf.tasks.prompt_config import PromptConfig

Name = str | os.PathLike[str]
_PROMPT_FIELDS = tuple(field.name for field in fields(PromptConfig))
# Options that say where the head is, and so mean nothing for its backbone's repo.
_HEAD_ONLY_OPTIONS = ("revision", "subfolder")


class HeadHost(PushToHubMixin, HeadSlots):
    """Loads and saves the heads, with their LoRA, and checks that each belongs to the backbone."""

    @classmethod
    def from_pretrained(
        cls, name: Name, *, backbone: Any = None, tokenizer: Any = None, prompt: Any = None, **options: Any
    ) -> Self:
        """Load a head with its backbone, or a plain backbone, from a folder or the Hub.

        Args:
            name: The head or the backbone.
            backbone: Another path to the head's backbone, or one that is already loaded.
            tokenizer: By default the backbone's own.
            prompt: A `PromptConfig`. Its fields (`instruction=`, `examples=`, `template=`, `max_new_tokens=`)
                can also be given one by one. A trained head allows only the token limits to change.
            options: `dtype`, `device_map`, `quantization_config`, `revision`, `token`, `subfolder` and
                whatever else `AutoModelForCausalLM.from_pretrained` takes.
        """
        changes = {**(vars(prompt) if prompt else {}), **{k: options.pop(k) for k in _PROMPT_FIELDS if k in options}}
        hub_options = {key: options[key] for key in storage.HUB_OPTIONS if options.get(key) is not None}
        folder = (storage.find_head if backbone is None else storage.require_head)(name, **hub_options)
        if folder is None:
            return cls._on_backbone(name, tokenizer, PromptConfig(**changes), options)
        head, recorded = _read_head(folder, name)
        options = {key: value for key, value in options.items() if key not in _HEAD_ONLY_OPTIONS}
        if backbone is None:
            backbone = recorded["name"]
            options.update(revision=recorded["revision"], subfolder=recorded["subfolder"])
            if not backbone or (recorded["is_local"] and not Path(backbone).is_dir()):
                raise HeadError(
                    f"The head {name} was trained on a local backbone ({backbone or recorded['model_type']}) that "
                    "is not here. Give its path with --backbone (in Python, backbone=)."
                )
        model = cls._on_backbone(backbone, tokenizer, head.config.prompt, options)
        model._install(head, folder, "default", str(name))
        model.set_prompt(**changes)
        return model

    @classmethod
    def _on_backbone(cls, backbone: Any, tokenizer: Any, prompt: Any, options: dict[str, Any]) -> Self:
        if not isinstance(backbone, str | os.PathLike):
            return cls(backbone, tokenizer, prompt)
        loaded, revision = load_backbone(backbone, **options)
        model = cls(loaded, tokenizer_for(loaded, **options) if tokenizer is None else tokenizer, prompt)
        model.backbone_revision, model.backbone_subfolder = revision, options.get("subfolder") or None
        model.new_head()
        return model

    def load_head(self, path: Name, name: str = "default", **hub_options: Any) -> None:
        """Add a saved head, with its LoRA and prompt, under `name`. `set_head` then switches to it.

        `hub_options` are `revision`, `subfolder`, `token` and the like. If the head is refused, nothing changes.
        """
        if name in self.head_names and self.heads[self.head_names.index(name)].is_trained:
            raise InputError(f"A head called '{name}' is already loaded. Choose another name, or delete it first.")
        folder = storage.require_head(path, **hub_options)
        self._install(_read_head(folder, path)[0], folder, name, str(path))

    def save_pretrained(
        self,
        folder: Name,
        state_dict: Mapping[str, Any] | None = None,
        is_main_process: bool = True,
        push_to_hub: bool = False,
        **options: Any,
    ) -> None:
        """Save the active head and its LoRA, never the backbone. An earlier head there is replaced in one step.

        With `push_to_hub` it is also uploaded to `repo_id`, by default the folder's name.
        """
        if not is_main_process:
            return

        def part(prefix: str) -> dict[str, Any] | None:
            items = (state_dict or {}).items()
            return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)} or None

        with storage.replacing_head(Path(folder)) as staged:
            self.head.write_files(staged, part(f"heads.{self.head_names.index(self.active_head)}."))
            if self.adapter_name is not None:
                recorded: Any = self.head.config.backbone
                about = {"base_model_name_or_path": recorded["name"], "revision": recorded["revision"]}
                adapters.save_adapter(self.backbone, self.adapter_name, staged, part("backbone."), **about)
        if push_to_hub:
            self.push_to_hub(options.pop("repo_id", None) or Path(folder).resolve().name, **options)

    def load_weights(self, folder: Path) -> None:
        """Load a checkpoint of the active head and its LoRA in place, so that an optimiser stays valid."""
        self.head.load_weights(folder)
        if self.adapter_name is not None:
            adapters.load_adapter_weights(self.backbone, self.adapter_name, folder)

    def _install(self, head: CalibrationHead, folder: Path, name: str, source: str) -> None:
        recorded: Any = head.config.backbone
        found = self._describe_backbone(head.config.prompt)
        identity.check_backbone(recorded, found, source)
        if recorded["is_local"] and found["name"]:
            # Saved again, the head finds the backbone where it is now.
            recorded.update({key: found[key] for key in identity.LOCATION})
        # The new adapter is whole before the one that it replaces goes.
        adapter = self._load_adapter(folder) if head.config.has_adapter else None
        self._detach(self._adapters.pop(name, None))
        if adapter is not None:
            self._adapters[name] = adapter
        self._place(name, head)

    def _load_adapter(self, folder: Path) -> str:
        config, adapter = adapters.read_adapter_config(folder), None
        try:
            # The random start is overwritten at once, and must not move the caller's generator.
            with torch.random.fork_rng(devices=[]):
                adapter = self._attach(config)
            adapters.load_adapter_weights(self.backbone, adapter, folder)
        except BaseException as error:
            self._detach(adapter)
            self.set_head(self.active_head)
            if isinstance(error, ValueError | TypeError):
                raise HeadError(f"{folder / storage.ADAPTER_FILES[0]} does not fit this model: {error}") from error
            raise
        return adapter


def _read_head(folder: Path, name: object) -> tuple[CalibrationHead, dict[str, Any]]:
    """A head that needs a backbone, and what it recorded of that one."""
    head = CalibrationHead.from_pretrained(folder)
    recorded = head.config.backbone
    if recorded is None:
        raise HeadError(
            f"The head {name} reads `{head.config.reads}` and has no backbone. Use it with `rapcal score`, or load "
            "it with CalibrationHead.from_pretrained."
        )
    missing = [f"backbone.{key}" for key in identity.DESCRIPTION if key not in recorded]
    if missing := missing + ["prompt"] * (head.config.prompt is None):
        raise HeadError(f"{folder / storage.CONFIG_FILE} lacks {', '.join(missing)}. Copy or download the head again.")
    return head, recorded
