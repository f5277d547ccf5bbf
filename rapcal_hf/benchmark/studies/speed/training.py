"""What training costs."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rapcal_hf.baselines.rapcal import sharing_weights
from rapcal_hf.benchmark.studies._common import Record
from rapcal_hf.benchmark.studies.speed import hardware, plain
from rapcal_hf.benchmark.studies.speed.timing import alternate, figure, times
from rapcal_hf.benchmark.studies.speed.workload import Workload
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.presets import paper_lora_config
from rapcal_hf.workflows import adapt, fit


class _Clocked(CalibratedCausalLM):
    """Adds up the time that it spends answering."""

    answering = 0.0

    def assess(self, *args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        found = super().assess(*args, **kwargs)
        self.answering += time.perf_counter() - start
        return found


def frozen_training(workload: Workload) -> list[Record]:
    """`fit` and `adapt` from questions to a saved head, against the part of the same call that answers them."""
    loaded, count, source = workload.loaded, workload.settings.training_rows, workload.with_head(workload.model())

    def answering_seconds(train: Callable[..., Any]) -> float:
        model = _Clocked(loaded.backbone, loaded.tokenizer, loaded.prompt)
        with tempfile.TemporaryDirectory() as folder:
            train(model=model, out=Path(folder, "head"))
        return model.answering

    stages = {
        "fit": partial(fit, workload.source[:count]),
        "adapt": partial(adapt, workload.target[:count], source=source),
    }
    contenders = {name: partial(answering_seconds, train) for name, train in stages.items()}
    seconds, answering = alternate(contenders, workload.settings.rounds)
    beyond = {name: 100 * (seconds[name] / np.array(answering[name]) - 1) for name in stages}
    goals = [figure(f"{name} beyond answering", share, "%", ("at most", 15)) for name, share in beyond.items()]
    return [*goals, *times(seconds, f"{count} rows")]


def lora_step(workload: Workload) -> list[Record]:
    """One step of the paper's preset on a batch of gold answers: the loss, its gradients and AdamW's update."""
    model, rows = sharing_weights(workload.model()), workload.rows[: plain.BATCH_SIZE]
    model.new_head("mlp", peft_config=paper_lora_config())
    trained = [*model.head.parameters(), *(weight for name, weight in model.named_parameters() if "lora_" in name)]
    # At a rate of zero an update takes as long, and every step has the same loss.
    optimizer = torch.optim.AdamW([weight.requires_grad_() for weight in trained], lr=0)
    batch = plain.encode(model, [row["question"] for row in rows], [row["answers"][0] for row in rows])

    def ours() -> tuple[torch.Tensor, torch.Tensor]:
        output = model(**batch)
        return output.confidence, output.answer_nll

    def step(compute: Callable[[], tuple[torch.Tensor, torch.Tensor]]) -> float:
        confidence, nll = compute()
        loss = ((confidence - 1).square() + CalibrationConfig.gamma * nll).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    names = "a LoRA step", "a plain LoRA step"
    steps = partial(step, ours), partial(step, partial(plain.confidence_and_nll, model, batch))
    steps[0]()  # AdamW makes its state in the first one.
    seconds, losses = alternate(dict(zip(names, steps, strict=True)), workload.settings.rounds)
    memory = [hardware.peak_bytes(call) / 1e6 for call in steps]
    return [
        figure("a LoRA step against the plain one", seconds[names[1]] / seconds[names[0]], "times", ("at least", 1.3)),
        figure("its share of the plain one's memory", 100 * memory[0] / memory[1], "%", ("at most", 100)),
        figure(
            "the difference of their losses", abs(losses[names[0]][0] - losses[names[1]][0]), goal=("at most", 1e-4)
        ),
        *times(seconds, f"{len(rows)} rows"),
        *(figure(f"peak memory of {name}", peak, "MB") for name, peak in zip(names, memory, strict=True)),
    ]
