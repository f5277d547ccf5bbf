"""The part of `CalibratedCausalLM` that loads, switches and saves heads on one backbone."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead, digest_of
from rapcal_hf.heads.prompt_config import PromptConfig
from rapcal_hf.modeling import adapters, anatomy, identity
from rapcal_hf.modeling.engine import Engine
from rapcal_hf.modeling.loading import cached_commit, load_backbone, load_tokenizer

Name = str | os.PathLike[str]
_PROMPT_FIELDS = tuple(field.name for field in fields(PromptConfig))
# Options that say where the head is, and so mean nothing for its backbone's repo.
_HEAD_ONLY_OPTIONS = ("revision", "subfolder")


class CalibratedConfig(PreTrainedConfig):
    """The wrapper's own config. It is empty: each head has a `HeadConfig`, and the backbone keeps its own."""

    model_type = "rapcal"


AutoConfig.register(CalibratedConfig.model_type, CalibratedConfig, exist_ok=True)


class HeadHost(PreTrainedModel):
    """One backbone with named heads, each with its own prompt and perhaps its own PEFT adapter."""

    config_class = CalibratedConfig
    supports_gradient_checkpointing = True
    backbone_subfolder: str | None = None

    def __init__(self, backbone: Any, tokenizer: Any = None, prompt: PromptConfig | None = None) -> None:
        # No `post_init`: it would initialise LoRA and the heads anew.
        super().__init__(CalibratedConfig())
        is_peft = isinstance(backbone, PeftModel)
        has_tuner_layers = any(isinstance(module, BaseTunerLayer) for module in backbone.modules())
        if has_tuner_layers and not is_peft and not backbone._hf_peft_config_loaded:
            raise InputError(
                "This backbone already carries another model's LoRA, which PEFT adds in place. Load a fresh "
                "backbone, or keep several heads on one model with `load_head`."
            )
        self.backbone = backbone
        self.tokenizer = load_tokenizer(backbone.config.name_or_path) if tokenizer is None else tokenizer
        self.backbone_revision = cached_commit(backbone.config.name_or_path)
        self.heads = nn.ModuleList()
        self.head_names: list[str] = []
        self._adapters: dict[str, str] = {"default": backbone.active_adapter} if is_peft else {}
        self._engines: dict[str, Engine] = {}
        self.active_head = "default"
        self.new_head(prompt=prompt or PromptConfig())
        # What Trainer, pipelines and FSDP look for on the outer model.
        self._no_split_modules = backbone._no_split_modules
        if (device_map := getattr(backbone, "hf_device_map", None)) is not None:
            self.hf_device_map = device_map
        self.eval()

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
        changes = {
            **(vars(prompt) if prompt else {}),
            **{k: options.pop(k) for k in _PROMPT_FIELDS if k in options},
        }
        hub_options = {key: options[key] for key in storage.HUB_OPTIONS if options.get(key) is not None}
        folder = storage.find_head(name, **hub_options)
        if folder is None:
            if backbone is not None:
                raise InputError(f"`backbone` is for loading a head, but '{name}' has no {storage.CONFIG_FILE}.")
            return cls._on_backbone(name, tokenizer, PromptConfig(**changes), options)
        config = _backbone_head_config(folder, name)
        assert config.backbone is not None
        options = {key: value for key, value in options.items() if key not in _HEAD_ONLY_OPTIONS}
        if backbone is None:
            backbone, options["revision"] = config.backbone["name"], config.backbone["revision"]
            options["subfolder"] = config.backbone.get("subfolder")
            if not backbone or (config.backbone["is_local"] and not Path(backbone).is_dir()):
                raise HeadError(
                    f"The head {name} was trained on a local backbone ({backbone or config.backbone['model_type']})"
                    " that is not here. Give its path with --backbone (in Python, backbone=)."
                )
        model = cls._on_backbone(backbone, tokenizer, config.prompt, options)
        model._install(folder, "default", str(name))
        model.set_prompt(**changes)
        return model

    @classmethod
    def _on_backbone(cls, backbone: Any, tokenizer: Any, prompt: Any, options: dict[str, Any]) -> Self:
        if not isinstance(backbone, str | os.PathLike):
            return cls(backbone, tokenizer, prompt)
        loaded, revision = load_backbone(backbone, **options)
        model = cls(loaded, load_tokenizer(backbone, **options) if tokenizer is None else tokenizer, prompt)
        model.backbone_revision, model.backbone_subfolder = revision, options.get("subfolder") or None
        model.new_head()
        return model

    @property
    def head(self) -> CalibrationHead:
        """The active head."""
        return self.heads[self.head_names.index(self.active_head)]

    @property
    def prompt(self) -> PromptConfig:
        assert self.head.config.prompt is not None
        return self.head.config.prompt

    @property
    def engine(self) -> Engine:
        return self._engines[self.active_head]

    @property
    def adapter_name(self) -> str | None:
        """PEFT's name for the active head's adapter, if it has one."""
        return self._adapters.get(self.active_head)

    def load_head(self, path: Name, name: str = "default", **hub_options: Any) -> None:
        """Add a saved head, with its LoRA and prompt, under `name`. `set_head` then switches to it."""
        if name in self.head_names and self.heads[self.head_names.index(name)].is_trained:
            raise InputError(f"A head called '{name}' is already loaded. Choose another name, or delete it first.")
        self._install(storage.require_head(path, **hub_options), name, str(path))

    def set_head(self, name: str) -> None:
        """Answer and score with the head called `name` from now on."""
        self._require_loaded(name)
        self.active_head = name
        adapters.activate(self.backbone, self.adapter_name)

    def delete_head(self, name: str) -> None:
        """Drop a head and its LoRA."""
        self._require_loaded(name)
        if name == self.active_head:
            raise InputError(f"The head '{name}' is in use. Switch to another with set_head before deleting it.")
        self._set_adapter(name, None)
        del self.heads[self.head_names.index(name)], self._engines[name]
        self.head_names.remove(name)
        self.set_head(self.active_head)

    def set_prompt(self, **changes: Any) -> None:
        """Change fields of the `PromptConfig`. A trained head allows only the token limits to change."""
        prompt, old = replace(self.prompt, **changes), self.prompt
        if prompt == old:
            return
        limits = {"max_new_tokens": old.max_new_tokens, "max_thinking_tokens": old.max_thinking_tokens}
        if not self.head.is_trained:
            self.new_head(prompt=prompt)
        elif replace(prompt, **limits) == old:
            self.head.config.prompt = prompt
            self._place(self.active_head, self.head)
        else:
            raise HeadError(
                "A head is valid only with the prompt that it was trained on. Leave out the prompt settings, or "
                "train a head for the new prompt on the plain backbone."
            )

    def new_head(
        self,
        kind: str = "linear",
        *,
        prompt: Any = None,
        peft_config: PeftConfig | None = None,
        **settings: Any,
    ) -> CalibrationHead:
        """Replace the active head by an untrained one. Its adapter stays, unless `peft_config` gives a new one."""
        name, prompt = self.active_head, prompt or self.prompt
        if peft_config is not None:
            self._set_adapter(name, adapters.with_mlp_targets(peft_config, self.backbone))
        depth = anatomy.text_config(self.backbone).num_hidden_layers
        config = HeadConfig.for_backbone(
            kind, depth, partial(anatomy.state_width, self.backbone), prompt=prompt, **settings
        )
        config.has_adapter, config.backbone = name in self._adapters, self._describe_backbone(prompt)
        self._place(name, CalibrationHead(config))
        return self.head

    def save_pretrained(
        self,
        folder: Name,
        state_dict: Mapping[str, Any] | None = None,
        is_main_process: bool = True,
        **_: Any,
    ) -> None:
        """Save the active head and its LoRA, never the backbone. An earlier head there is replaced in one step."""
        if not is_main_process:
            return

        def part(prefix: str) -> dict[str, Any] | None:
            items = (state_dict or {}).items()
            return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)} or None

        with storage.replacing_head(Path(folder)) as staged:
            self.head.write_files(staged, part(f"heads.{self.head_names.index(self.active_head)}."))
            if self.adapter_name is not None:
                about = {"base_model_name_or_path": self._describe_backbone(self.prompt)["name"]}
                about["revision"] = self.backbone_revision
                adapters.save_adapter(self.backbone, self.adapter_name, staged, part("backbone."), **about)

    def load_weights(self, folder: Path) -> None:
        """Load a checkpoint of the active head and its LoRA in place, so that an optimiser stays valid."""
        self.head.load_weights(folder)
        if self.adapter_name is not None:
            adapters.load_adapter_weights(self.backbone, self.adapter_name, folder)

    def reader_digest(self) -> str:
        """A key for caches, of all that shapes the answers and their features."""
        adapter = {} if self.adapter_name is None else adapters.adapter_tensors(self.backbone, self.adapter_name)
        return digest_of([self.head.reader_digest(), str(self.backbone.dtype)], adapter)

    def digest(self) -> str:
        """A key for caches, of all that shapes the answers and their confidences."""
        return digest_of([self.reader_digest(), self.head.digest()])

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.get_input_embeddings()

    def activation_checkpointing_enable(self, activation_checkpointing_kwargs: Any = None, **options: Any) -> None:
        # The reentrant kind hides a layer's output from autograd, and the head reads those outputs.
        kwargs = {**(activation_checkpointing_kwargs or {}), "use_reentrant": False}
        self.backbone.activation_checkpointing_enable(activation_checkpointing_kwargs=kwargs, **options)

    def _install(self, folder: Path, name: str, source: str) -> None:
        config = _backbone_head_config(folder, source)
        assert config.backbone is not None
        identity.check_backbone(config.backbone, self._describe_backbone(config.prompt), source)
        head = CalibrationHead.from_pretrained(folder)
        self._set_adapter(name, adapters.read_adapter_config(folder) if config.has_adapter else None)
        try:
            if config.has_adapter:
                adapters.load_adapter_weights(self.backbone, self._adapters[name], folder)
        except HeadError:
            self._set_adapter(name, None)
            self.set_head(self.active_head)
            raise
        self._place(name, head)

    def _place(self, name: str, head: CalibrationHead) -> None:
        assert head.config.prompt is not None
        head.to(anatomy.input_device(self.backbone))
        self._engines[name] = Engine(self.backbone, self.tokenizer, head.config.prompt, head.config.layers)
        if name in self.head_names:
            self.heads[self.head_names.index(name)] = head
        else:
            self.heads.append(head)
            self.head_names.append(name)
        self.set_head(self.active_head)
        self.eval()

    def _set_adapter(self, name: str, config: PeftConfig | None) -> None:
        if name in self._adapters:
            self.backbone = adapters.detach(self.backbone, self._adapters.pop(name))
        if config is not None:
            # PEFT's names become module names, which cannot hold every character that a head's name can.
            candidates = ("default", *(f"head{number}" for number in range(len(self._adapters))))
            adapter = next(candidate for candidate in candidates if candidate not in self._adapters.values())
            self.backbone = adapters.attach(self.backbone, config, adapter)
            self._adapters[name] = adapter
        for other, old in self._engines.items():
            self._engines[other] = Engine(self.backbone, self.tokenizer, old.prompt, old.taps.layers)

    def _describe_backbone(self, prompt: Any) -> dict[str, Any]:
        description = identity.describe_backbone(self.backbone, self.backbone_revision)
        digest = identity.prompt_digest(self.tokenizer, prompt)
        return {**description, "subfolder": self.backbone_subfolder, "prompt_digest": digest}

    def _require_loaded(self, name: str) -> None:
        if name not in self.head_names:
            raise InputError(f"No head is called '{name}'. The loaded ones are: {', '.join(self.head_names)}.")


def _backbone_head_config(folder: Path, name: object) -> HeadConfig:
    config = storage.read_config(folder)
    if config.backbone is None:
        raise HeadError(
            f"The head {name} reads `{config.reads}` and has no backbone. Use it with `rapcal score`, or load it "
            "with CalibrationHead.from_pretrained."
        )
    return config
