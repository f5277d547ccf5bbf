"""Trying a backbone on a few tokens, so that one that no head can read is rejected before any long work."""

import torch

from rapcal_hf.backends.architecture import Backbone, evaluating, lies_on_cpu, text_config
from rapcal_hf.backends.engine.states import StateReader
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.modeling.size import out_of_memory_explained


@torch.no_grad()
def require_causal(backbone: Backbone) -> None:
    """Raise `InputError` unless the backbone runs on text alone, and no token sees those after it."""
    name = f"This {backbone.config.model_type} model"
    try:
        reader = StateReader(backbone, [text_config(backbone).num_hidden_layers])
        with evaluating(backbone), out_of_memory_explained(backbone.name_or_path):
            one, other = (reader(torch.tensor([1]), torch.tensor([[5, 6, last]]))[1] for last in (7, 8))
    except RapcalError:
        raise
    except Exception as error:  # The model's own code, which may be anyone's.
        raise InputError(f"{name} cannot be read as a causal language model of text: {error!r}") from error
    # Quantised layers round a token by the range of the others.
    is_exact = getattr(backbone.config, "quantization_config", None) is None
    # An accelerator may multiply in fewer bits than the weights have.
    rounding = torch.finfo(backbone.dtype if lies_on_cpu(backbone) else torch.bfloat16).eps ** 0.5
    if is_exact and (one - other).norm() > rounding * one.norm():
        raise InputError(f"{name} is not causal: a token sees those after it. Give a decoder, such as a chat model.")
