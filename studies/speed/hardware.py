"""What the machine can do, and what a call asks of it."""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch.profiler import profile

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.backends.architecture import Backbone, decoder_layers, input_device, lies_on_cpu
from rapcal_hf.backends.engine.attention import common_length
from rapcal_hf.benchmark.results import Record
from rapcal_hf.core.checks import Floats
from rapcal_hf.data import Row
from studies.speed.timing import measurement
from studies.speed.workload import WARM_UP, from_cold

_OPERATIONS = {
    "products with the weights": (
        "aten::mm",
        "aten::addmm",
        "quantized::linear_dynamic_fp16",
        "mkldnn::_linear_pointwise",
        "onednn::qlinear_pointwise",
    ),
    "attention": ("aten::scaled_dot_product_attention", "aten::bmm"),
}


def matrix_rate(backbone: Backbone) -> float:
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


def needed_operations(model: CalibratedCausalLM, rows: Sequence[Row], answers: Sequence[str]) -> int:
    """Two for each weight and token: no prefix twice, no kept examples, and logits only where a token is chosen."""
    (warm_up, *prompts), (_, *replies) = model.backend.encode([WARM_UP, *rows], ["", *answers])
    whole = sorted([[], warm_up, *(prompt + reply for prompt, reply in zip(prompts, replies, strict=True))])
    tokens = sum(len(row) - common_length(before, row) for before, row in pairwise(whole)) - len(warm_up)
    in_layers = sum(weight.numel() for weight in decoder_layers(model.backbone).parameters() if weight.ndim > 1)
    in_output = model.backbone.get_output_embeddings().weight.numel()
    return 2 * (tokens * in_layers + (sum(map(len, replies)) + len(prompts)) * in_output)


def share_of_bound(
    name: str,
    model: CalibratedCausalLM,
    rows: Sequence[Row],
    answers: Sequence[str],
    seconds: Floats,
    rates: Sequence[float],
) -> list[Record]:
    """How much of the time the needed operations would take at the best of `rates`."""
    share = 100 * needed_operations(model, rows, answers) / max(rates) / seconds
    return [
        measurement(f"{name}: share of the matrix-multiply bound", share, "%"),
        measurement(f"{name}: matrix-multiply rate", np.array(rates) / 1e9, "GFLOPS"),
    ]


def time_shares(name: str, model: CalibratedCausalLM, rows: Sequence[Row]) -> list[Record]:
    """The share of `answer`'s time in each kind of operation. Only on a CPU does none run in the background."""
    if not lies_on_cpu(model.backbone):
        return []
    with from_cold(model, model.answer, rows)() as call, profile() as profiler:
        start = time.perf_counter_ns()
        call()
        whole = time.perf_counter_ns() - start
    # The raw events: `profiler.events()` takes minutes to nest them.
    events = [(event.name(), event.duration_ns()) for event in profiler.profiler.kineto_results.events()]
    shares = {kind: sum(ns for name, ns in events if name in names) / whole for kind, names in _OPERATIONS.items()}
    shares["all else"] = 1 - sum(shares.values())
    return [measurement(f"time of {name}: {kind}", 100 * share, "%") for kind, share in shares.items()]


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that the tensors made in a call hold at once."""
    with profile(profile_memory=True) as profiler:
        call()
    events = profiler.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(accumulate(size for _, size in changes))
