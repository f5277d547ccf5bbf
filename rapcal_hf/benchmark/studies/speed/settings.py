"""The keys of a speed recipe."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rapcal_hf._checks import check_count
from rapcal_hf.benchmark.studies._common import require_list
from rapcal_hf.errors import InputError

PARTS = ("shared_prefix", "head_cost", "longer_call", "no_prefix", "frozen_training", "lora_step", "evaluate", "scale")


@dataclass(frozen=True)
class Settings:
    """`source` and `target` are questions with gold answers. `polygraph_python` has LM-Polygraph installed."""

    model: str
    source: str
    target: str
    model_options: Mapping[str, Any] = field(default_factory=dict)
    polygraph_python: str | None = None
    parts: Sequence[str] = PARTS
    threads: int = 1
    rounds: int = 3
    rows: int = 128
    training_rows: int = 400
    evaluate_rows: int = 1_000_000
    scale_rows: int = 100_000

    def __post_init__(self) -> None:
        require_list(self.parts, "parts")
        if unknown := [part for part in self.parts if part not in PARTS]:
            raise InputError(f"Unknown part {unknown[0]!r}. Choose from: {', '.join(PARTS)}.")
        least = {"threads": 1, "rounds": 1, "rows": 8, "training_rows": 20, "evaluate_rows": 100, "scale_rows": 200}
        for name, count in least.items():
            check_count(getattr(self, name), name, least=count)
        if self.polygraph_python is not None and shutil.which(self.polygraph_python) is None:
            raise InputError(
                f"polygraph_python is {self.polygraph_python}, and there is no such program. Install lm-polygraph "
                "in a virtual environment and give its python, or remove the key."
            )
