"""One pass of a backbone that yields logits and hidden states only at the positions that need them."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from rapcal_hf.backends.architecture import decoder_layers, input_device


class Taps:
    """Runs `backbone` and reads the states after each of `layers` layers (the last is after the final norm)."""

    def __init__(self, backbone: Any, layers: Sequence[int]) -> None:
        self.backbone, self.layers = backbone, tuple(layers)
        self._stack = decoder_layers(backbone)

    def __call__(self, keep: torch.Tensor, **inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return logits `(kept, vocabulary)` and states `(kept, layers, width)` at the flat positions `keep`."""
        seen: dict[int, torch.Tensor] = {}

        def kept(hidden: torch.Tensor) -> torch.Tensor:
            return hidden.reshape(-1, hidden.shape[-1]).index_select(0, keep.to(hidden.device))

        def narrow_logits(_: Any, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
            # Narrowing here, not calling the output layer ourselves, keeps the model's own logit scaling.
            seen[len(self._stack)] = arguments[0]
            return (kept(arguments[0])[None],)

        def remember(layer: int) -> Any:
            # No tensor work in this hook: it would be missing when a checkpointed layer is recomputed.
            return lambda _, __, output: seen.update({layer: output[0] if isinstance(output, tuple) else output})

        device = input_device(self.backbone)
        inputs = {name: v.to(device) if torch.is_tensor(v) else v for name, v in inputs.items()}
        with ExitStack() as hooks:
            hooks.enter_context(self.backbone.get_output_embeddings().register_forward_pre_hook(narrow_logits))
            for layer in set(self.layers) - {len(self._stack)}:
                hooks.enter_context(self._stack[layer - 1].register_forward_hook(remember(layer)))
            logits = self.backbone(**inputs, use_cache=False, return_dict=True).logits[0]
        states = [kept(seen[layer]).to(logits.device, torch.float32) for layer in self.layers]
        return logits, torch.stack(states, 1) if states else torch.zeros(len(keep), 0, 0, device=logits.device)
