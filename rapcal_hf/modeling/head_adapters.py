"""Which PEFT adapter belongs to which head, on a backbone that they share."""

from pathlib import Path

import torch
from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import PreTrainedModel

from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.modeling import adapters


class HeadAdapters:
    """Adds, replaces and removes each head's adapter.

    Attributes:
        backbone: PEFT's wrapper comes around it with the first adapter, and goes with the last.
        names: PEFT's name for the adapter of each head that has one.
    """

    def __init__(self, backbone: PreTrainedModel | PeftModel) -> None:
        is_peft = isinstance(backbone, PeftModel)
        if not is_peft and any(isinstance(module, BaseTunerLayer) for module in backbone.modules()):
            raise InputError(
                "This backbone already carries a LoRA, which PEFT adds in place and a saved head would not know of. "
                "Load a fresh backbone, or keep several heads on one model with `load_head`. For a fine-tuned "
                "LoRA, give its folder or id, or a PeftModel."
            )
        self.backbone = backbone
        self.names: dict[str, str] = {"default": backbone.active_adapter} if is_peft else {}

    def activate(self, head: str) -> None:
        adapters.activate(self.backbone, self.names.get(head))

    def create(self, head: str, config: PeftConfig) -> None:
        """Give a head a new, untrained adapter in place of its own."""
        config = adapters.with_mlp_targets(config, self.backbone)
        self.remove(head)
        self.names[head] = self._attach(config)

    def load(self, head: str, folder: Path) -> None:
        """Give a head the adapter in `folder`. It is whole before the one that it replaces goes."""
        config, adapter = adapters.read_adapter_config(folder), None
        try:
            # The random start is overwritten at once, and must not move the caller's generator.
            with torch.random.fork_rng(devices=[]):
                adapter = self._attach(config)
            adapters.load_adapter_weights(self.backbone, adapter, folder)
        except BaseException as error:
            self._detach(adapter)
            if isinstance(error, ValueError | TypeError):
                raise HeadError(f"{folder / storage.ADAPTER_FILES[0]} does not fit this model: {error}") from error
            raise
        self.remove(head)
        self.names[head] = adapter

    def remove(self, head: str) -> None:
        self._detach(self.names.pop(head, None))

    def _attach(self, config: PeftConfig) -> str:
        taken = getattr(self.backbone, "peft_config", {})
        # PEFT's names become module names, which cannot hold every character that a head's name can.
        candidates = ("default", *(f"head{number}" for number in range(len(taken))))
        adapter = next(candidate for candidate in candidates if candidate not in taken)
        self.backbone = adapters.attach(self.backbone, config, adapter)
        return adapter

    def _detach(self, adapter: str | None) -> None:
        if adapter is not None:
            self.backbone = adapters.detach(self.backbone, adapter)
