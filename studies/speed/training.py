"""What training costs."""

import tempfile
import time
from collections.abc import Callable, Generator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from rapcal_hf import CalibratedCausalLM, paper_lora_config
from rapcal_hf.backends import Decoding, Trace
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines.rapcal import sharing_weights
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Table
from rapcal_hf.tasks import Task
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.workflows import adapt, fit
from studies.speed import hardware, plain
from studies.speed.timing import alternate, measurement, ready, times
from studies.speed.workload import Workload, from_cold


class _ClockedBackend(LocalBackend):
    """Adds up the time that it spends generating."""

    seconds = 0.0

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        start = time.perf_counter()
        yield from super().write(rows, task, decoding)
        self.seconds += time.perf_counter() - start


class _Clocked(CalibratedCausalLM):
    @cached_property
    def backend(self) -> _ClockedBackend:
        return _ClockedBackend(self.backbone, self.tokenizer, self.prompt, self.head.config.layers)


def frozen_training(workload: Workload) -> list[Record]:
    """`fit` and `adapt` from questions to a saved head, against the part of the same call that answers them."""
    count, source = workload.settings.training_rows, workload.model()

    def answering_seconds(train: Callable[..., object]) -> float:
        model = _Clocked(workload.loaded.backbone, workload.loaded.tokenizer, workload.loaded.prompt)
        with tempfile.TemporaryDirectory() as folder:
            train(model=model, out=Path(folder, "head"))
        return model.backend.seconds

    stages = {
        "fit": partial(fit, workload.source[:count]),
        "adapt": partial(adapt, workload.target[:count], source=source),
    }
    contenders = {name: from_cold(source, answering_seconds, train) for name, train in stages.items()}
    seconds, answering = alternate(contenders, workload.settings.rounds)
    beyond = {name: 100 * (seconds[name] / np.array(answering[name]) - 1) for name in stages}
    shares = [measurement(f"{name} beyond answering", share, "%") for name, share in beyond.items()]
    return [*shares, *times(seconds, f"{count} rows")]


def lora_step(workload: Workload) -> list[Record]:
    """One step of the paper's preset on a batch of gold answers: the loss, its gradients and AdamW's update."""
    model, rows = sharing_weights(workload.without_head()), workload.questions(plain.BATCH_SIZE)
    model.new_head("mlp", peft_config=paper_lora_config())
    trained = [*model.head.parameters(), *(weight for name, weight in model.named_parameters() if "lora_" in name)]
    # At a rate of zero an update takes as long, and every step has the same loss.
    optimizer = torch.optim.AdamW([weight.requires_grad_() for weight in trained], lr=0)
    texts = [row["answers"][0] for row in workload.rows[: len(rows)]]

    def ours() -> tuple[torch.Tensor, torch.Tensor]:
        output = model(**model.encode(rows, texts))
        return output.confidence, output.answer_nll

    def step(compute: Callable[[], tuple[torch.Tensor, torch.Tensor]]) -> float:
        confidence, nll = compute()
        loss = ((confidence - 1).square() + CalibrationConfig.gamma * nll).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    names = "a LoRA step", "a plain LoRA step"
    steps = partial(step, ours), partial(step, partial(plain.confidence_and_nll, model, rows, texts))
    steps[0]()  # AdamW makes its state in the first one.
    seconds, losses = alternate(dict(zip(names, map(ready, steps), strict=True)), workload.settings.rounds)
    memory = [hardware.peak_bytes(call) / 1e6 for call in steps]
    return [
        measurement("a LoRA step against the plain one", seconds[names[1]] / seconds[names[0]], "times"),
        measurement("its share of the plain one's memory", 100 * memory[0] / memory[1], "%"),
        measurement("the difference of their losses", abs(losses[names[0]][0] - losses[names[1]][0])),
        *times(seconds, f"{len(rows)} rows"),
        *(measurement(f"peak memory of {name}", peak, "MB") for name, peak in zip(names, memory, strict=True)),
    ]
