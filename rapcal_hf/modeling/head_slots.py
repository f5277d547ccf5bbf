"""The part of `CalibratedCausalLM` that keeps named heads on one backbone, and switches between them."""

from dataclasses import replace
from functools import partial
from typing import Any

from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from rapcal_hf.backends import architecture
from rapcal_hf.backends.local import Engine
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead, digest_of
from rapcal_hf.modeling import adapters, identity
from rapcal_hf.modeling.loading import cached_commit, tokenizer_for
from rapcal_hf.tasks.prompt_config import PromptConfig


class CalibratedConfig(PreTrainedConfig):
    """The wrapper's own config. It is empty: each head has a `HeadConfig`, and the backbone keeps its own."""

    model_type = "rapcal"


AutoConfig.register(CalibratedConfig.model_type, CalibratedConfig, exist_ok=True)


class HeadSlots(PreTrainedModel):
    """One backbone with named heads, each with its own prompt and perhaps its own PEFT adapter."""

    config_class = CalibratedConfig
    supports_gradient_checkpointing = True
    backbone_subfolder: str | None = None

    def __init__(self, backbone: Any, tokenizer: Any = None, prompt: PromptConfig | None = None) -> None:
        # No `post_init`: it would initialise LoRA and the heads anew.
        super().__init__(CalibratedConfig())
        is_peft = isinstance(backbone, PeftModel)
        has_tuner_layers = any(isinstance(module, BaseTunerLayer) for module in backbone.modules())
        if has_tuner_layers and not is_peft:
            raise InputError(
                "This backbone already carries a LoRA, which PEFT adds in place and a saved head would not know of. "
                "Load a fresh backbone, or keep several heads on one model with `load_head`. For a fine-tuned "
                "LoRA, give its folder or id, or a PeftModel."
            )
        self.backbone = backbone
        self.tokenizer = tokenizer_for(backbone) if tokenizer is None else tokenizer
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
        self._detach(self._adapters.pop(name, None))
        del self.heads[self.head_names.index(name)], self._engines[name]
        self.head_names.remove(name)
        self.set_head(self.active_head)

    def set_prompt(self, **changes: Any) -> None:
        """Change fields of the `PromptConfig`. A trained head allows only the token limits to change."""
        prompt, old = replace(self.prompt, **changes), self.prompt
        if prompt == old:
            return
        limits: dict[str, Any] = {"max_new_tokens": old.max_new_tokens, "max_thinking_tokens": old.max_thinking_tokens}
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
            peft_config = adapters.with_mlp_targets(peft_config, self.backbone)
            self._detach(self._adapters.pop(name, None))
            self._adapters[name] = self._attach(peft_config)
        depth = architecture.text_config(self.backbone).num_hidden_layers
        config = HeadConfig.for_backbone(
            kind, depth, partial(architecture.state_width, self.backbone.config), prompt=prompt, **settings
        )
        config.has_adapter, config.backbone = name in self._adapters, self._describe_backbone(prompt)
        self._place(name, CalibrationHead(config))
        return self.head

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

    def _place(self, name: str, head: CalibrationHead) -> None:
        assert head.config.prompt is not None
        head.to(architecture.input_device(self.backbone))
        self._engines[name] = Engine(self.backbone, self.tokenizer, head.config.prompt, head.config.layers)
        if name in self.head_names:
            self.heads[self.head_names.index(name)] = head
        else:
            self.heads.append(head)
            self.head_names.append(name)
        self.set_head(self.active_head)
        self.eval()

    def _attach(self, config: PeftConfig) -> str:
        """Add an adapter that no head owns yet, and return PEFT's name for it."""
        taken = getattr(self.backbone, "peft_config", {})
        # PEFT's names become module names, which cannot hold every character that a head's name can.
        candidates = ("default", *(f"head{number}" for number in range(len(taken))))
        adapter = next(candidate for candidate in candidates if candidate not in taken)
        self._use_backbone(adapters.attach(self.backbone, config, adapter))
        return adapter

    def _detach(self, adapter: str | None) -> None:
        if adapter is not None:
            self._use_backbone(adapters.detach(self.backbone, adapter))

    def _use_backbone(self, backbone: Any) -> None:
        """PEFT's wrapper comes with the first adapter and goes with the last."""
        self.backbone = backbone
        for name, old in self._engines.items():
            self._engines[name] = Engine(backbone, self.tokenizer, old.prompt, old.taps.layers)

    def _describe_backbone(self, prompt: Any) -> dict[str, Any]:
        description = identity.describe_backbone(self.backbone, self.backbone_revision)
        digest = identity.prompt_digest(self.tokenizer, prompt)
        return {**description, "subfolder": self.backbone_subfolder, "prompt_digest": digest}

    def _require_loaded(self, name: str) -> None:
        if name not in self.head_names:
            raise InputError(f"No head is called '{name}'. The loaded ones are: {', '.join(self.head_names)}.")
