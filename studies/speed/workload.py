"""The model and the rows that are timed."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from rapcal_hf import CalibratedCausalLM, PromptConfig
from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.core.prompt_config import join_passages
from rapcal_hf.data import Row, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.opening import open_model
from rapcal_hf.workflows import fit
from studies.speed.peers import Ask, Job, checkout
from studies.speed.settings import SpeedSettings
from studies.speed.timing import Contender, Result

WARM_UP = {"question": "Why?"}


class Workload:
    """Reads the rows at once, so that a bad file stops the run early, and loads the model when it is needed."""

    def __init__(self, settings: SpeedSettings, data_dir: Path) -> None:
        self.settings = settings
        self.source, self.target = (self._pool(name, data_dir) for name in (settings.source, settings.target))
        self.rows = list(chain.from_iterable(zip(self.source, self.target, strict=True)))
        self.passages = [] if settings.passages is None else self._passages(settings.passages, data_dir)
        self._with_head: dict[PromptConfig, CalibratedCausalLM] = {}
        self.workers = ExitStack()

    def questions(self, count: int) -> list[Row]:
        return [{"question": row["question"]} for row in self.rows[:count]]

    def on_passages(self, count: int) -> list[Row]:
        """All the questions of as many passages as make up `count`, shuffled."""
        return random.Random(0).sample(rows := self.passages[:count], len(rows))

    @cached_property
    def loaded(self) -> CalibratedCausalLM:
        model = open_model(self.settings.model, self.settings.model_options).model
        if not isinstance(model, CalibratedCausalLM) or model.head.is_trained or model.adapter_name:
            raise InputError(f"Expected `model` to be a plain backbone, but {self.settings.model} is a head.")
        return model

    @cached_property
    def checkouts(self) -> dict[str, Ask]:
        """A worker for each, until `workers` is closed."""
        folders = self.settings.checkouts.items()
        workers = {name: self.workers.enter_context(checkout(self.settings, folder)) for name, folder in folders}
        for ask in workers.values():  # No one is timed while they load.
            ask({"rows": [], "samples": 1})
        return workers

    def without_head(self, prompt: PromptConfig | None = None) -> CalibratedCausalLM:
        """A model without a head on the same backbone."""
        return CalibratedCausalLM(self.loaded.backbone, self.loaded.tokenizer, prompt or self.loaded.prompt)

    def model(self, prompt: PromptConfig | None = None) -> CalibratedCausalLM:
        """One with the default head."""
        prompt = prompt or self.loaded.prompt
        if prompt not in self._with_head:
            self._with_head[prompt] = self.fit_head(self.without_head(prompt))
        return self._with_head[prompt]

    def fit_head(self, model: CalibratedCausalLM, out: Path | None = None) -> CalibratedCausalLM:
        """Give `model` the default head. Its labels are arbitrary, since they do not change its cost."""
        rows = [
            {"question": row["question"], "prediction": row["answers"][0], "correct": index % 2 == 0}
            for index, row in enumerate(self.source[:20])
        ]
        fit(rows, model=model, held_out=0, out=out, disable_tqdm=True)
        # Otherwise it would warn of every answer that is longer than these.
        del model.head.config.training["longest_answer"]
        return model

    def _pool(self, name: str, data_dir: Path) -> list[Row]:
        table, settings = read_table(locate_set(name, data_dir)), self.settings
        table.require("question")
        table.require("answers", hint="`fit` is timed with its grading, so it needs gold `answers`.")
        size = max(settings.rows, settings.training_rows, settings.chat_rows, settings.sample_rows)
        pool = [{key: table[index][key] for key in ("question", "answers")} for index in draw_pool(table, size)]
        if len(pool) < size:
            raise InputError(f"{table.source} has {len(pool)} distinct questions, and the recipe needs {size}.")
        return pool

    def _passages(self, name: str, data_dir: Path) -> list[Row]:
        table, by_passage = read_table(locate_set(name, data_dir)), dict[str, list[Row]]()
        table.require("question", "context", hint="`passages` holds questions, several on each `context`.")
        if len(table) < self.settings.passage_rows:
            raise InputError(
                f"{table.source} has {len(table)} rows, and the recipe needs {self.settings.passage_rows}."
            )
        for row in table:
            passage = join_passages(row["context"])
            by_passage.setdefault(passage, []).append({"question": row["question"], "context": passage})
        return list(chain.from_iterable(random.Random(0).sample(list(by_passage.values()), len(by_passage))))


def from_cold(model: CalibratedCausalLM, call: Callable[..., Result], *arguments: object) -> Contender[Result]:
    """A contender whose model starts each turn as the peers do: it has seen one unrelated question, and no more."""

    @contextmanager
    def turn() -> Iterator[Callable[[], Result]]:
        model.backend.clear_cache()
        model.answer([WARM_UP], max_new_tokens=1)
        yield partial(call, *arguments)

    return turn


def job_for(
    model: CalibratedCausalLM, rows: Sequence[Row], *, samples: int = 1, batch_size: int = 16, slots: int = 16
) -> Job:
    """What the peers get in place of `model` and its rows."""
    (warm_up, *prompts), _ = model.backend.encode([WARM_UP, *rows], [""] * (len(rows) + 1))
    limits = model.backend.stop_ids.tolist(), model.prompt.stop_at_newline, model.prompt.max_new_tokens
    return Job(prompts, warm_up, *limits, samples, batch_size, slots)
