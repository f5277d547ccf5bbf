"""Which modules of a backbone on a CPU run from a copy of their weights, or fused, during a packed pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import torch
from torch import nn

from rapcal_hf.backends.architecture import Backbone, decoder_layers
from rapcal_hf.backends.engine.fused import FusedLayer, can_fuse
from rapcal_hf.backends.engine.precision import INT8, has_instructions, precision_of
from rapcal_hf.backends.engine.products import Product, bfloat16_product, exact_product, int8_product

Packer: TypeAlias = Callable[[torch.Tensor], Product | None]
# Smaller matrices stay in the CPU's cache anyway. All copies together take at most this many bytes.
_LEAST_WEIGHTS, _MOST_BYTES = 2**16, 2**31


class _Copy(NamedTuple):
    pack: Packer
    signature: torch.Tensor
    product: Product | None


# By the first of the layers that a copy holds. Engines share them.
_COPIES: WeakKeyDictionary[nn.Linear, _Copy] = WeakKeyDictionary()


class CompactWeights:
    """Faster stand-ins for the modules of `backbone`. Outside `in_use`, it is as it was."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._room = backbone, _MOST_BYTES
        self._forwards: dict[nn.Module, Callable[..., torch.Tensor]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_forwards": {}}  # A copy of the backbone must not run this one's layers.

    def refresh(self) -> None:
        """Follow any change to the weights, hooks and adapters."""
        self._forwards, self._room = {}, _MOST_BYTES
        backbone, precision = self._backbone, precision_of(self._backbone)
        if precision not in ("float32", "bfloat16", INT8) or torch.is_autocast_enabled("cpu"):
            return
        fast = {"bfloat16": bfloat16_product, INT8: int8_product}
        product_of = partial(self._product, fast[precision] if has_instructions(precision) else exact_product)
        embeddings, output = backbone.get_input_embeddings(), backbone.get_output_embeddings()
        layers = decoder_layers(backbone)
        if _is_plain(output, nn.Linear):
            self._forwards[output] = product_of(output)
        if self._forwards and _is_plain(embeddings, nn.Embedding) and all(map(can_fuse, layers)):
            self._forwards[embeddings] = partial(_as, torch.float32, embeddings.forward)
            self._forwards |= {layer: FusedLayer(layer, product_of) for layer in layers}
        else:
            for module in backbone.modules():
                if _is_plain(module, nn.Linear) and module is not output:
                    self._forwards[module] = partial(_as, module.weight.dtype, product_of(module))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have the modules use their stand-ins, without gradients. Their hooks and adapters still run."""
        modules = [module for module in self._forwards if "forward" not in vars(module)]
        try:
            for module in modules:
                vars(module)["forward"] = self._forwards[module]
            yield
        finally:
            for module in modules:
                vars(module).pop("forward", None)

    def _product(self, pack: Packer, *layers: nn.Linear) -> Product:
        """The outputs of these layers side by side, from one copy of their weights if there is room for it."""
        weights = [layer.weight.detach() for layer in layers]
        if pack is bfloat16_product and weights[0].dtype != torch.bfloat16:
            pack = exact_product  # PEFT keeps a LoRA in float32.
        count = sum(weight.numel() for weight in weights)
        known, *_ = (_COPIES.pop(layer, None) for layer in layers)  # The others may have had copies of their own.
        size = count if pack is int8_product else 2 * count
        biases = [layer.bias for layer in layers if layer.bias is not None]
        if count >= _LEAST_WEIGHTS and size <= self._room and len(biases) in (0, len(layers)):
            self._room -= size
            _COPIES[layers[0]] = copy = _current(known, pack, weights)
            if copy.product is not None:
                return partial(_with_bias, copy.product, torch.cat(biases)) if biases else copy.product
        return partial(_plain, layers)


def _is_plain(module: nn.Module | None, kind: type[nn.Linear | nn.Embedding]) -> bool:
    is_stock = type(module) is kind and "forward" not in vars(module)
    return module is not None and is_stock and type(module.weight) is nn.Parameter and module.weight.is_cpu


def _current(known: _Copy | None, pack: Packer, weights: Sequence[torch.Tensor]) -> _Copy:
    known = known if known and known.pack is pack else None
    if known and known.product is None:
        return known
    # A weight can be changed without a trace, but not without changing its product with inputs far from 0.
    probe = torch.arange(weights[0].shape[1], device="cpu").sin().add(2).to(weights[0].dtype)
    signature = torch.cat([weight @ probe for weight in weights]).float()
    if known and known.signature.equal(signature):
        return known
    return _Copy(pack, signature, pack(torch.cat(weights) if len(weights) > 1 else weights[0]))


def _plain(layers: Sequence[nn.Linear], inputs: torch.Tensor) -> torch.Tensor:
    outputs = [nn.functional.linear(inputs.to(layer.weight.dtype), layer.weight, layer.bias) for layer in layers]
    return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]


def _with_bias(product: Product, bias: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    return product(inputs).add_(bias)


def _as(dtype: torch.dtype, forward: Product, inputs: torch.Tensor) -> torch.Tensor:
    return forward(inputs).to(dtype)
