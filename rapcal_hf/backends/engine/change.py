"""Noticing that a backbone is not the one that filled a cache."""

from collections.abc import Callable

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from rapcal_hf.backends.architecture import Backbone, input_device


class ChangeDetector:
    """Tells whether `backbone` would still give the keys and values that it gave.

    Weights, adapters and hooks can change in ways that leave no trace on the model. So `probe` runs a few tokens
    through the layers, and anything but the very same result is a change. A probe meets only a few rows of the
    embeddings and a few experts of a mixture, so those weights are summed.
    """

    def __init__(self, backbone: Backbone, probe: Callable[[], list[torch.Tensor]]) -> None:
        self._backbone, self._probe = backbone, probe
        self._settings: list[object] = []
        self._traces: list[object] = []
        self._results: list[torch.Tensor] = []

    def has_changed(self, *, thorough: bool) -> bool:
        """Whether it has since the last call. Unless `thorough`, only a trace of a change leads to a probe."""
        settings, traces = self._visible()
        if not thorough and (settings, traces) == (self._settings, self._traces):
            return False
        unmet = self._unmet_weights()
        results = [*self._probe(), *(_row_sums(weight) for weight in unmet if not weight.is_meta)]
        is_same = settings == self._settings and _all_equal(results, self._results)
        self._settings, self._traces, self._results = settings, traces, results
        # Offloaded weights cannot be summed, so nothing is kept from one call to the next.
        return not is_same or (thorough and any(weight.is_meta for weight in unmet))

    def _visible(self) -> tuple[list[object], list[object]]:
        """The settings whose every change counts, and the traces of changes that may be harmless."""
        device = input_device(self._backbone).type
        settings: list[object] = [torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)]
        traces: list[object] = []
        # Plain loops over plain dictionaries, since this runs before every pass.
        for module in (modules := [self._backbone]):
            own = vars(module)
            modules += (child for child in own["_modules"].values() if child is not None)
            if "_active_adapter" in own:  # A layer of PEFT's.
                settings.append((str(module.active_adapters), module.disable_adapters))
            traces += own["_forward_hooks"]
            traces += own["_forward_pre_hooks"]
            for weight in own["_parameters"].values():
                if weight is not None:
                    traces.append((weight.dtype, weight.is_inference() or weight._version))
        return settings, traces

    def _unmet_weights(self) -> list[torch.Tensor]:
        return [
            weight
            for name, module in self._backbone.named_modules()
            if isinstance(module, nn.Embedding) or "expert" in name or "embed" in name
            for weight in module.parameters(recurse=False)
            if not _is_packed(weight)
        ]


def _is_packed(weight: torch.Tensor) -> bool:
    """Whether it is a quantised weight that wraps other tensors, as torchao's do. It has no sum, and never learns."""
    return hasattr(weight, "__tensor_flatten__") and not isinstance(weight, DTensor)


def _row_sums(weight: torch.Tensor) -> torch.Tensor:
    # Quantised weights have no sum of their own type.
    return weight.sum(-1) if weight.itemsize > 1 else weight.data.view(torch.uint8).sum(-1, dtype=torch.uint8)


def _all_equal(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    return len(first) == len(second) and all(
        (one.dtype, one.device) == (other.dtype, other.device) and one.equal(other)
        for one, other in zip(first, second, strict=True)
    )
