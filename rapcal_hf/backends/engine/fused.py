"""The decoder layer of Llama and its near relatives, in fewer operations, for a packed pass on a CPU.

Projections of one input share a product. The residual stream and the norms are in float32, whatever the weights are.
"""

import math
from collections.abc import Callable

import torch
from torch import nn

from rapcal_hf.backends.engine.attention import TreeAttention
from rapcal_hf.backends.engine.products import Product

_MODULES = {
    f"transformers.models.{name}.modeling_{name}" for name in ("llama", "mistral", "qwen2", "qwen3", "smollm3")
}
_PARTS = {"torch.nn.modules.linear", "torch.nn.modules.activation", "transformers.activations", *_MODULES}


def can_fuse(layer: nn.Module) -> bool:
    """Whether it is such a layer as transformers makes it: with no adapter, hook or patch that fusing would skip."""
    _, *inner = parts = list(layer.modules())
    is_stock = all(type(part).forward.__module__ in _PARTS and "forward" not in vars(part) for part in parts)
    is_changed = any(part._forward_hooks or part._forward_pre_hooks or type(part) is nn.Identity for part in inner)
    is_plain = all(type(weight) is nn.Parameter and weight.is_cpu for weight in layer.parameters())
    return type(layer).__module__ in _MODULES and is_stock and is_plain and not is_changed


class FusedLayer:
    """Stands in for the `forward` of `layer`. `product_of` gives the outputs of linear layers side by side."""

    def __init__(self, layer: nn.Module, product_of: Callable[..., Product]) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._qkv = product_of(attention.q_proj, attention.k_proj, attention.v_proj)
        self._gate_up = product_of(mlp.gate_proj, mlp.up_proj)
        self._out, self._down = product_of(attention.o_proj), product_of(mlp.down_proj)
        self._norms = _norm(layer.input_layernorm), _norm(layer.post_attention_layernorm)
        self._head_norms = [
            _norm(getattr(attention, name)) for name in ("q_norm", "k_norm") if hasattr(attention, name)
        ]
        self._activation, self._width, self._scale = mlp.act_fn.forward, attention.head_dim, attention.scaling
        self._heads = [part.out_features // self._width for part in (attention.q_proj, attention.k_proj)]
        # Llama ignores a window in its config, which a converted checkpoint may have kept.
        is_mistral = type(attention).__name__ == "MistralAttention"
        self._window = getattr(attention.config if is_mistral else attention, "sliding_window", None)
        self._rotates = getattr(attention, "use_rope", True)

    def __call__(
        self,
        hidden_states: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor],
        rapcal_tree: TreeAttention,
        **_: object,
    ) -> torch.Tensor:
        hidden, n_rotated = hidden_states[0].float(), sum(self._heads)
        heads = self._qkv(self._norms[0](hidden)).view(len(hidden), -1, self._width)
        both, value = heads[:, :n_rotated].float(), heads[:, n_rotated:]
        if self._head_norms:
            parts = zip(self._head_norms, both.split_with_sizes(self._heads, 1), strict=True)
            both = torch.cat([norm(part) for norm, part in parts], 1)
        if self._rotates:
            cos, sin = (table.transpose(0, 1) for table in position_embeddings)
            first, second = both.chunk(2, -1)
            both = torch.cat([-second, first], -1).mul_(sin).addcmul_(both, cos)
        query, key = both.to(value.dtype).split_with_sizes(self._heads, 1)
        attended = rapcal_tree.attend(query, key, value, self._window, self._scale)
        hidden = hidden + self._out(attended.flatten(1))
        gate, up = self._gate_up(self._norms[1](hidden)).chunk(2, -1)
        return hidden.add_(self._down(self._activation(gate).mul_(up)))[None]


def _norm(module: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    """An RMS norm, through the length of each vector: torch has no kernel for it on a CPU."""
    root = math.sqrt(len(module.weight))
    weight = root * module.weight.float()
    floor = weight.new_tensor(root * math.sqrt(module.variance_epsilon))
    return lambda x: x.mul(torch.linalg.vector_norm(x, dim=-1, keepdim=True).hypot_(floor).reciprocal_()).mul_(weight)
