"""Generating replies, side by side with llama.cpp and transformers. Only our side gives confidences."""

import random
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from rapcal_hf import CalibratedCausalLM, PromptConfig
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Row
from studies.speed import hardware, peers
from studies.speed.timing import Contender, agreement, alternate, measurement, ready
from studies.speed.workload import Workload, from_cold, job_for

_CHAT = PromptConfig(instruction="", examples=(), template="{question}", stop_at_newline=False, max_new_tokens=96)
_GROUPED = "llama.cpp, sent passage by passage"


@dataclass(frozen=True)
class Work:
    """One line of the table: its name, and how many times as fast as each kind of peer it is meant to be."""

    name: str
    llama_goal: float | None
    transformers_goal: float


def short_answers(workload: Workload) -> list[Record]:
    """Every prompt opens with the same instruction and examples."""
    model, rows = workload.model(), workload.questions(workload.settings.rows)
    work = Work("five-shot short answers", 2.5, 6)
    return race(workload, work, model, rows, job_for(model, rows), bound=True)


def passages(workload: Workload) -> list[Record]:
    """Several questions on each passage, in no order."""
    model, rows = workload.model(), workload.on_passages(workload.settings.passage_rows)
    work = Work("questions that share passages, shuffled", 2, 5)
    # Slots that hold the same passage at once each read it, so llama.cpp is fastest with one.
    return race(workload, work, model, rows, job_for(model, rows, slots=1))


def chat(workload: Workload) -> list[Record]:
    """Short prompts that ask for long replies."""
    model, asked = workload.model(_CHAT), workload.questions(workload.settings.chat_rows)
    rows = [{"question": f"Explain in a long paragraph: {row['question']}"} for row in asked]
    size = min(len(rows), 32)
    job = job_for(model, rows, batch_size=size, slots=size)
    return race(workload, Work("chat replies of 96 tokens", 1.6, 2), model, rows, job)


def samples(workload: Workload) -> list[Record]:
    """Eight replies to each five-shot prompt, at temperature 1."""
    model, rows = workload.model(), workload.questions(workload.settings.sample_rows)
    work = Work("eight samples of a short answer", 2, 5)
    return race(workload, work, model, rows, job_for(model, rows, samples=8, slots=32))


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
        records += race(workload, Work(name, None, 1.5), model, rows, job_for(model, rows))
        records += hardware.time_shares(name, model, rows)
    return records


def race(
    workload: Workload, work: Work, model: CalibratedCausalLM, rows: list[Row], job: peers.Job, *, bound: bool = False
) -> list[Record]:
    """Time every side on the same rows, and compare their greedy replies. `bound` adds our share of the machine."""
    settings, backbone = workload.settings, model.backbone
    few = job.prompts[: settings.generate_batches and settings.generate_batches * job.prompts_per_batch]
    write = model.answer if job.samples == 1 else lambda rows: list(chain(*model.sample(rows, job.samples)))
    contenders: dict[str, Contender[Any]] = {
        "generate": ready(peers.generate, backbone, replace(job, prompts=few)),
        "generate_batch": partial(peers.generate_batch, backbone, job),
        "ours": from_cold(model, write, rows),
        **({"rate": ready(hardware.matrix_rate, backbone)} if bound else {}),
    }
    if settings.llama_server is not None:
        contenders["llama.cpp"] = partial(peers.llama_cpp, settings, job)
        if "context" in rows[0]:
            groups = [row["context"] for row in rows]
            contenders[_GROUPED] = partial(peers.llama_cpp, settings, replace(job, slots=8), groups)
    seconds, results = alternate(contenders, settings.rounds)
    seconds["generate"] *= len(rows) / len(few)
    ours, answers, rates = seconds.pop("ours"), results.pop("ours")[0], results.pop("rate", None)
    texts = {"ours": [answer.text for answer in answers]}
    texts |= {name: [job.text_of(reply, model.tokenizer) for reply in found[0]] for name, found in results.items()}

    def in_table(column: str, values: Any, unit: str = "times", goal: float | None = None) -> Record:
        found = measurement(f"{work.name}: {column}", values, unit, None if goal is None else ("at least", goal))
        return {**found, "work": f"{work.name} ({len(rows)} rows)", "column": column}

    records = [in_table("rows a second", len(rows) / ours, "")]
    if "llama.cpp" in seconds:
        records.append(in_table("times llama.cpp", seconds["llama.cpp"] / ours, goal=work.llama_goal))
    faster = min(seconds["generate"], seconds["generate_batch"], key=np.median)
    records.append(
        in_table("times the faster of generate and generate_batch", faster / ours, goal=work.transformers_goal)
    )
    if rates:
        records += hardware.share_of_bound(work.name, model, rows, texts["ours"], ours, rates, goal=60)
    for name in results:
        records.append(measurement(f"{work.name}: ours against {name}", seconds[name] / ours, "times"))
        records.append(measurement(f"{work.name}: rows a second of {name}", len(rows) / seconds[name]))
        if job.samples == 1:
            what = f"{work.name}: replies that are those of {name}"
            records.append(agreement(what, texts["ours"], texts[name], is_goal=name.startswith("generate")))
    # Samples differ between the sides, and this shows whether they were as much work.
    for name, own in texts.items():
        lengths = map(len, model.tokenizer(own, add_special_tokens=False)["input_ids"])
        records.append(measurement(f"{work.name}: tokens a reply of {name}", np.mean(list(lengths))))
    return records
