"""Which PEFT adapter belongs to which head, on a backbone that they share."""

from pathlib import Path

import torch
from peft import PeftConfig, PeftModel

from rapcal_hf.backends.architecture import Backbone
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.modeling import adapter_files, adapters
from rapcal_hf.modeling.lora_targets import with_mlp_targets


class HeadAdapters:
    """Adds, replaces and removes each head's adapter.

    Attributes:
        backbone: It is a `PeftModel` for as long as it has any adapter.
        fine_tuning: PEFT's name for the adapter that the backbone came with. It is part of the model, so it is on
            for every head, beneath any adapter of the head's own.
    """

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.fine_tuning = backbone, _fine_tuning(backbone)
        self._names: dict[str, str] = {}

    def of(self, head: str) -> list[str]:
        """PEFT's names for the adapters that a head reads through: the fine-tuning, and then its own."""
        return [name for name in (self.fine_tuning, self._names.get(head)) if name]

    def activate(self, head: str) -> None:
        """Switch a head's adapters on and all others off."""
        adapters.activate(self.backbone, self.of(head))

    def require_active(self, head: str) -> None:
        """Reject a backbone whose adapters someone else has added or switched. PEFT does both in place."""
        layers = (layer for layer in adapters.tuner_layers(self.backbone) if not layer.disable_adapters)
        if {name for layer in layers for name in layer.active_adapters} != set(self.of(head)):
            raise HeadError(
                "A LoRA has been added to this head's backbone, or switched on or off, and that changes the answers. "
                "Give each model a backbone of its own, or keep several heads on one with `load_head` and `set_head`."
            )

    def create(self, head: str, config: PeftConfig) -> None:
        """Give a head a new, untrained adapter in place of its own, which is kept if the new one is rejected."""
        adapters.require_separable(config)
        adapter = self._attach(with_mlp_targets(config, self.backbone))
        self.remove(head)
        self._names[head] = adapter

    def load(self, head: str, folder: Path) -> None:
        """Give a head the adapter in `folder`. The old one is removed only after that has loaded."""
        config, adapter = adapter_files.read_adapter_config(folder / storage.ADAPTER_FILES[0]), None
        try:
            adapters.require_separable(config)
            # The random initialisation is overwritten immediately, and must not move the caller's generator.
            with torch.random.fork_rng(devices=[]):
                adapter = self._attach(config)
            adapter_files.load_adapter_weights(self.backbone, adapter, folder)
        except BaseException as error:
            self._detach(adapter)
            if isinstance(error, ValueError | TypeError):
                raise HeadError(f"{folder / storage.ADAPTER_FILES[0]} does not fit this model: {error}") from error
            raise
        self.remove(head)
        self._names[head] = adapter

    def remove(self, head: str) -> None:
        """Remove a head's own adapter, if it has one."""
        self._detach(self._names.pop(head, None))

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


def _fine_tuning(backbone: Backbone) -> str | None:
    layers = adapters.tuner_layers(backbone)
    if not isinstance(backbone, PeftModel):
        if layers:
            raise InputError(
                "This backbone already carries a LoRA, which PEFT adds in place and a saved head would not know of. "
                "Load a fresh backbone, or keep several heads on one model with `load_head`. For a fine-tuned "
                "LoRA, give its folder or id, or a PeftModel."
            )
        return None
    adapters.require_readable(backbone.active_peft_config)
    active = [] if any(layer.disable_adapters for layer in layers) else backbone.active_adapters
    if len(active) != 1:
        raise InputError(
            f"A head is saved with one adapter, and this PeftModel has {len(active)} switched on. Choose one with "
            "`set_adapter`, combine them with `add_weighted_adapter`, or give the plain backbone."
        )
    if any(layer.merged for layer in layers):
        # The head records the weights that the adapter is added to.
        backbone.unmerge_adapter()
    return active[0]
