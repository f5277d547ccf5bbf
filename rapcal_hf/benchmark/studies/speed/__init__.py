"""Speed and scale, each beside the plain way of doing the same. docs/performance.md describes the method."""

import json
import logging
import os
import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rapcal_hf import __version__
from rapcal_hf._atomic import atomic_file
from rapcal_hf.benchmark.studies._common import Record, read_settings, write_results
from rapcal_hf.benchmark.studies.speed.settings import Settings
from rapcal_hf.benchmark.studies.speed.timing import tables

logger = logging.getLogger(__name__)


def run(config: Mapping[str, Any], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Measure the parts that `out` does not hold yet."""
    # These load transformers, which the other studies can do without.
    import torch

    from rapcal_hf.benchmark.studies.speed import commands, inference, training
    from rapcal_hf.benchmark.studies.speed.workload import Workload

    settings = read_settings(Settings, config)
    parts: dict[str, Callable[[Workload], list[Record]]] = {
        "shared_prefix": inference.shared_prefix,
        "head_cost": inference.head_cost,
        "longer_call": inference.longer_call,
        "no_prefix": inference.no_prefix,
        "frozen_training": training.frozen_training,
        "lora_step": training.lora_step,
        "evaluate": commands.evaluate,
        "scale": commands.scale,
    }
    workload, records, usual_threads = Workload(settings, data_dir), [], torch.get_num_threads()
    machine = _machine(settings.threads)
    key = json.dumps([__version__, machine, asdict(settings) | {"parts": None}], default=str)
    torch.set_num_threads(settings.threads)
    try:
        for name in settings.parts:
            path = out / "cells" / f"{name}.json"
            if not path.exists() or json.loads(path.read_bytes())["key"] != key:
                logger.info("Measuring %s.", name)
                found = [{"part": name, **record} for record in parts[name](workload)]
                with atomic_file(path) as draft:
                    draft.write_text(json.dumps({"key": key, "records": found}))
            records += json.loads(path.read_bytes())["records"]
    finally:
        torch.set_num_threads(usual_threads)
    markdown = f"{settings.model} on {machine}.\n\n{tables(records)}"
    write_results(out, records, markdown, {})
    return markdown


def _machine(threads: int) -> str:
    import torch

    described = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", described.read_text()) if described.exists() else None
    processor = f"{named[1] if named else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    gpu = f"{torch.cuda.get_device_name()}, " if torch.cuda.is_available() else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    return f"{gpu}{processor}, {threads} of {os.cpu_count()} threads, {libraries}"
