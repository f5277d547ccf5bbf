"""What the machine can do, and what a call asks of it."""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.profiler import profile

from rapcal_hf.backends.architecture import decoder_layers, input_device
from rapcal_hf.backends.engine.packing import shared_prefix
from rapcal_hf.modeling.model import CalibratedCausalLM

_OPERATIONS = {
    "products with the weights": ("aten::mm", "aten::addmm"),
    "attention of new rows": ("aten::scaled_dot_product_attention",),
    "products in the attention of running rows": ("aten::bmm",),
}


def matrix_rate(backbone: Any) -> float:
    """Operations a second in the best of several square products, of the backbone's type and on its device."""
    device, rates = input_device(backbone), []
    for size in (512, 1024, 2048) if device.type == "cpu" else (4096, 8192):
        matrix = torch.randn(size, size, dtype=backbone.dtype, device=device)
        product = torch.empty_like(matrix)
        for _ in range(4):
            start = time.perf_counter()
            torch.mm(matrix, matrix, out=product)[0, 0].item()  # Waits for the device.
            rates.append(2 * size**3 / (time.perf_counter() - start))
    return max(rates)


def needed_operations(model: CalibratedCausalLM, questions: Sequence[str], answers: Sequence[str]) -> int:
    """Two for each weight and token: no shared prefix, no padding, and logits only where a token is chosen."""
    prompts, replies = model.engine.encode([{"question": question} for question in questions], answers)
    answer_tokens, shared = sum(map(len, replies)), len(shared_prefix(prompts))
    tokens = sum(len(prompt) - shared for prompt in prompts) + answer_tokens
    in_layers = sum(weight.numel() for weight in decoder_layers(model.backbone).parameters() if weight.ndim > 1)
    in_output = model.backbone.get_output_embeddings().weight.numel()
    return 2 * (tokens * in_layers + (answer_tokens + len(prompts)) * in_output)


def time_shares(call: Callable[[], Any]) -> dict[str, float]:
    """The share of a call's time in each kind of operation. It holds on a CPU, where none runs in the background."""
    with profile() as profiler:
        start = time.perf_counter_ns()
        call()
        whole = time.perf_counter_ns() - start
    events = [(event.name(), event.duration_ns()) for event in _events(profiler)]
    shares = {kind: sum(ns for name, ns in events if name in names) / whole for kind, names in _OPERATIONS.items()}
    return {**shares, "all else": 1 - sum(shares.values())}


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most memory that the tensors made in a call hold at once."""
    with profile(profile_memory=True) as profiler:
        call()
    changes = sorted((event.start_ns(), event.nbytes()) for event in _events(profiler) if event.name() == "[memory]")
    return max(accumulate(size for _, size in changes))


def _events(profiler: Any) -> Any:
    # The raw ones: `profiler.events()` takes minutes to nest them.
    return profiler.profiler.kineto_results.events()
