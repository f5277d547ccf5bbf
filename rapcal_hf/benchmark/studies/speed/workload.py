"""The model and the rows that are timed."""

from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.benchmark.studies.speed.settings import Settings
from rapcal_hf.data import Row, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.workflows import fit
from rapcal_hf.workflows._models import open_model


class Workload:
    """Reads the rows at once, so that a bad file stops the run early, and loads the model when it is needed."""

    def __init__(self, settings: Settings, data_dir: Path) -> None:
        self.settings = settings
        self.source, self.target = (self._pool(name, data_dir) for name in (settings.source, settings.target))
        self.rows = list(chain.from_iterable(zip(self.source, self.target, strict=True)))
        self.questions = [row["question"] for row in self.rows[: settings.rows]]

    @cached_property
    def loaded(self) -> CalibratedCausalLM:
        model = open_model(self.settings.model, self.settings.model_options)
        if not isinstance(model, CalibratedCausalLM) or model.head.is_trained or model.adapter_name:
            raise InputError(f"Expected `model` to be a plain backbone, but {self.settings.model} is a head.")
        return model

    def model(self, prompt: PromptConfig | None = None) -> CalibratedCausalLM:
        """A model without a head on the same backbone, which has made its first call."""
        return warmed(CalibratedCausalLM(self.loaded.backbone, self.loaded.tokenizer, prompt or self.loaded.prompt))

    def with_head(self, model: CalibratedCausalLM, **options: Any) -> CalibratedCausalLM:
        """`model` with the default head. Its labels are arbitrary, since they do not change its cost."""
        rows = [
            {"question": row["question"], "prediction": row["answers"][0], "correct": index % 2 == 0}
            for index, row in enumerate(self.source[:20])
        ]
        fit(rows, model=model, held_out=0, **options)
        # Otherwise it would warn of every answer that is longer than these.
        del model.head.config.training["longest_answer"]
        return warmed(model)

    def _pool(self, name: str, data_dir: Path) -> list[Row]:
        table = read_table(locate_set(name, data_dir))
        table.require("question")
        table.require("answers", hint="`fit` is timed with its grading, so it needs gold `answers`.")
        size = max(self.settings.rows, self.settings.training_rows)
        pool = [{key: table[index][key] for key in ("question", "answers")} for index in draw_pool(table, size)]
        if len(pool) < size:
            raise InputError(f"{table.source} has {len(pool)} distinct questions, and the recipe needs {size}.")
        return pool


def warmed(model: CalibratedCausalLM) -> CalibratedCausalLM:
    """The first call finds the stop tokens and tries the fast path, which is part of loading."""
    model.answer("Why?", max_new_tokens=1)
    return model
