"""Generating replies, side by side with llama.cpp and transformers. Only our side gives confidences."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from rapcal_hf import CalibratedCausalLM, PromptConfig
from rapcal_hf.benchmark.results import Record
from rapcal_hf.core.checks import Floats
from rapcal_hf.data import Row
from studies.speed import hardware, peers
from studies.speed.timing import Contender, agreement, alternate, measurement, ready
from studies.speed.workload import WARM_UP, Workload, from_cold, job_for

_CHAT = PromptConfig(instruction="", examples=(), template="{question}", stop_at_newline=False, max_new_tokens=96)


def short_answers(workload: Workload) -> list[Record]:
    """Every prompt opens with the same instruction and examples."""
    model, rows = workload.model(), workload.questions(workload.settings.rows)
    job = replace(job_for(model, rows), llama_flags="--no-kv-unified --flash-attn off")
    return race(workload, "five-shot short answers", model, rows, job)


def passages(workload: Workload) -> list[Record]:
    """Several questions on each passage, in no order."""
    model, rows = workload.model(), workload.on_passages(workload.settings.passage_rows)
    # Slots that hold the same passage at once each read it, so llama.cpp is fastest with one.
    job = replace(job_for(model, rows, slots=1), llama_flags="--kv-unified --flash-attn off")
    return race(workload, "questions that share passages, shuffled", model, rows, job)


def chat(workload: Workload) -> list[Record]:
    """Short prompts that ask for long replies."""
    model, asked = workload.model(_CHAT), workload.questions(workload.settings.chat_rows)
    rows = [{"question": f"Explain in a long paragraph: {row['question']}"} for row in asked]
    size = min(len(rows), 32)
    job = job_for(model, rows, batch_size=size, slots=size)
    return race(workload, "chat replies of 96 tokens", model, rows, job)


def samples(workload: Workload) -> list[Record]:
    """Eight replies to each five-shot prompt, at temperature 1."""
    model, rows = workload.model(), workload.questions(workload.settings.sample_rows)
    return race(workload, "eight samples of a short answer", model, rows, job_for(model, rows, samples=8, slots=32))


def no_prefix(workload: Workload) -> list[Record]:
    """Prompts that share nothing: questions alone, and questions with five examples of their own."""
    draw, count = random.Random(0), workload.settings.rows
    shots = [f"{row['question']}\nAnswer: {row['answers'][0]}" for row in workload.rows]
    # Long prompts take longer, so fewer of them fill the same time.
    with_shots = ([*draw.sample(shots, 5), row["question"]] for row in workload.questions(count // 4))
    asked = {
        "no examples": workload.questions(count // 2),
        "each row's own examples": [{"question": "\n\n".join(parts)} for parts in with_shots],
    }
    minimal = replace(workload.loaded.prompt, instruction="", examples=(), template="{question}\nAnswer:")
    model, records = workload.model(replace(minimal, use_chat_template=False)), []
    for name, rows in asked.items():
        records += race(workload, name, model, rows, job_for(model, rows))
        records += hardware.time_shares(name, model, rows)
    return records


def race(workload: Workload, work: str, model: CalibratedCausalLM, rows: list[Row], job: peers.Job) -> list[Record]:
    """Time every side on the same rows, and compare their greedy replies."""
    settings, backbone = workload.settings, model.backbone

    def write(rows: list[Row]) -> list[str]:
        answers = model.answer(rows) if job.samples == 1 else chain(*model.sample(rows, job.samples))
        return [answer.text for answer in answers]

    @contextmanager
    def elsewhere(ask: peers.Ask) -> Iterator[Callable[[], list[str]]]:
        ask({"prompt": asdict(model.prompt), "warm_up": WARM_UP})
        yield partial(ask, {"rows": rows, "samples": job.samples})

    contenders: dict[str, Contender[Any]] = {"ours": from_cold(model, write, rows)}
    contenders |= {name: partial(elsewhere, ask) for name, ask in workload.checkouts.items()}
    give_text = set(contenders)
    if settings.llama_server is not None:
        contenders["llama.cpp"] = partial(peers.llama_cpp, settings, job)
    seconds, results = alternate(contenders, settings.rounds)
    if settings.transformers:
        few = job.prompts[: settings.generate_batches and settings.generate_batches * job.prompts_per_batch]
        slow: dict[str, Contender[Any]] = {"generate_batch": partial(peers.generate_batch, backbone, job)}
        once = alternate({**slow, "generate": ready(peers.generate, backbone, replace(job, prompts=few))}, 1)
        seconds, results = seconds | once[0], results | once[1]
        seconds["generate"] *= len(rows) / len(few)
    texts = {
        name: first if name in give_text else [job.text_of(reply, model.tokenizer) for reply in first]
        for name, (first, *_) in results.items()
    }

    def in_table(column: str, values: Floats) -> Record:
        return {**measurement(f"{work}: {column}", values), "work": f"{work} ({len(rows)} rows)", "column": column}

    ours = seconds.pop("ours")
    records = [in_table("rows a second", len(rows) / ours)]
    for name in seconds:
        records.append(in_table(f"times {name}", seconds[name] / ours))
        records.append(measurement(f"{work}: rows a second of {name}", len(rows) / seconds[name]))
        if job.samples == 1:
            records.append(agreement(f"{work}: replies that are those of {name}", texts["ours"], texts[name]))
    # Replies differ between the sides, and this shows whether they were as much work.
    for name, own in texts.items():
        lengths = map(len, model.tokenizer(own, add_special_tokens=False)["input_ids"])
        records.append(measurement(f"{work}: tokens a reply of {name}", np.mean(list(lengths))))
    return records
