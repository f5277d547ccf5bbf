"""Speed, memory and scale, each beside other ways of doing the same."""

import logging
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from rapcal_hf.benchmark.models import content_of, fetch_config
from rapcal_hf.benchmark.parts import Parts
from rapcal_hf.benchmark.results import Record, write_results
from rapcal_hf.errors import InputError
from studies.speed import commands, inference, training, writing
from studies.speed.settings import SpeedSettings, settings_by_model
from studies.speed.timing import tables
from studies.speed.workload import Workload

# The command line shows the messages of the package's loggers.
logger = logging.getLogger(f"rapcal_hf.{__name__}")


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Measure, for each model, the parts that `out` does not hold yet. Runs on different models may share it."""
    records, sections = [], []
    for settings in settings_by_model(config):
        machine = _machine(settings.threads)
        found = list(_measure(settings, machine, data_dir, out))
        sections.append(f"## {settings.model}\n\nOn {machine}. {_notes(settings)}\n\n{tables(found)}")
        records += found
    return write_results(out, records, "\n\n".join(sections), {})


def _measure(settings: SpeedSettings, machine: str, data_dir: Path, out: Path) -> Iterator[Record]:
    measures = {
        measure.__name__: measure
        for measure in (
            *(writing.short_answers, writing.passages, writing.chat, writing.samples, writing.no_prefix),
            *(inference.long_row, inference.invariance, inference.shared_prefix, inference.head_cost),
            *(inference.longer_call, training.frozen_training, training.lora_step, commands.evaluate, commands.scale),
            commands.memory,
        )
    }
    workload, usual_threads = Workload(settings, data_dir), torch.get_num_threads()
    with suppress(InputError):  # A fine-tuned LoRA has no config, and loading explains any other fault.
        fetch_config(settings.model, settings.model_options)
    models = [content_of(settings.model, settings.model_options)]
    if settings.llama_server is not None:
        models += [content_of(str(file)) for file in (shutil.which(settings.llama_server), settings.gguf_file)]
    inputs = [machine, settings.model_dump(exclude={"parts"}), models, workload.rows, workload.passages]
    torch.set_num_threads(settings.threads)
    try:
        with Parts(out, Workload, measures) as parts, workload.workers:
            for part in settings.parts:
                logger.info("Measuring %s with %s.", part, settings.model)
                found = parts.get([*inputs, part], partial(measures[part], workload))
                about = {"model": settings.model, "threads": settings.threads, "part": part}
                yield from ({**about, **own} for own in found)
    finally:
        torch.set_num_threads(usual_threads)


def _notes(settings: SpeedSettings) -> str:
    """What a reader must know to interpret the results."""
    notes = [f"Our side and transformers load the model with dtype {settings.model_options.get('dtype', 'auto')}."]
    if settings.llama_server is None:
        notes.append("llama.cpp is left out: `llama_server` and `gguf` add it.")
    else:
        notes.append(f"llama.cpp reads {settings.gguf_file.name}.")
    if settings.transformers and settings.generate_batches:
        notes.append(f"`generate` is timed on {settings.generate_batches} of its batches, and scaled to all rows.")
    return " ".join(notes)


def _machine(threads: int) -> str:
    described = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", described.read_text()) if described.exists() else None
    processor = f"{named[1] if named else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    gpu = f"{torch.cuda.get_device_name()}, " if torch.cuda.is_available() else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    return f"{gpu}{processor}, {threads} of {os.cpu_count()} threads, {libraries}"
