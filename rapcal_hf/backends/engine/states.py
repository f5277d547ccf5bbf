"""One pass of a backbone that yields logits and hidden states only at the positions that need them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import nn

from rapcal_hf.backends.architecture import Backbone, decoder_layers, evaluating, input_device, text_config
from rapcal_hf.errors import InputError


class StateReader:
    """Runs `backbone` and reads the states after each of `layers` layers (the last is after the final norm)."""

    def __init__(self, backbone: Backbone, layers: Sequence[int] = ()) -> None:
        self.backbone, self.layers = backbone, tuple(layers)
        self._stack = decoder_layers(backbone)

    def __call__(
        self, keep: torch.Tensor, input_ids: torch.Tensor, **inputs: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return logits `(kept, vocabulary)` and states `(kept, layers, width)` at the flat positions `keep`."""
        seen: dict[int, torch.Tensor] = {}

        def narrow_logits(_: nn.Module, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
            # Narrowing here, not calling the output layer ourselves, keeps the model's own logit scaling.
            seen[len(self._stack)] = arguments[0]
            return (self._at(keep, arguments[0], input_ids.shape)[None],)

        def remember(layer: int) -> Callable[..., None]:
            # No tensor work in this hook: it would be missing when a checkpointed layer is recomputed.
            return lambda _, __, out: seen.update({layer: out[0] if isinstance(out, tuple | list) else out})

        device = input_device(self.backbone)
        inputs = {name: v.to(device) if isinstance(v, torch.Tensor) else v for name, v in inputs.items()}
        with ExitStack() as hooks:
            hooks.enter_context(self.backbone.get_output_embeddings().register_forward_pre_hook(narrow_logits))
            for layer in set(self.layers) - {len(self._stack)}:
                hooks.enter_context(self._stack[layer - 1].register_forward_hook(remember(layer)))
            logits = self.backbone(input_ids=input_ids.to(device), **inputs, use_cache=False, return_dict=True).logits
        states = [self._at(keep, seen[layer], input_ids.shape).to(logits.device).float() for layer in self.layers]
        if len({state.shape for state in states}) > 1:
            widths = {layer: state.shape[1] for layer, state in zip(self.layers, states, strict=True)}
            raise InputError(f"The layers that a head reads must be of one width, but theirs are {widths}.")
        return logits[0], torch.stack(states, 1) if states else logits.new_zeros(len(keep), 0, 0).float()

    def _at(self, keep: torch.Tensor, hidden: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """`(kept, width)`. Of several residual streams, the one that the model calls active, or else their mean."""
        if hidden.ndim == 4 and (active := getattr(text_config(self.backbone), "altup_active_idx", None)) is not None:
            hidden = hidden[active]
        if hidden.ndim not in (3, 4) or hidden.shape[:2] != shape:
            raise InputError(
                f"Cannot tell which hidden state belongs to which token in {type(self.backbone).__name__}: for "
                f"tokens of shape {tuple(shape)} it has states of shape {tuple(hidden.shape)}."
            )
        kept = hidden.flatten(0, 1).index_select(0, keep.to(hidden.device))
        return kept.mean(1) if kept.ndim == 3 else kept


@torch.no_grad()
def trial_width(backbone: Backbone, layers: Sequence[int]) -> int:
    """The width of the states after `layers`, by a pass of three tokens, since a config does not always tell.

    Raises:
        InputError: If the states cannot be matched to their tokens, or the layers differ in width.
    """
    with evaluating(backbone):
        _, states = StateReader(backbone, layers)(torch.tensor([2]), torch.tensor([[5, 6, 7]]))
    return states.shape[-1]
