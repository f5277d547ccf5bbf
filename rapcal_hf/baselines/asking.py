"""What the methods that ask the model about its own answer have in common."""

import inspect
import sys
from abc import abstractmethod
from typing import ClassVar

from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.baselines.fingerprints import fingerprint
from rapcal_hf.baselines.protocol import Method, training_and_validation
from rapcal_hf.core.keys import digest_of
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.data import Row, Table
from rapcal_hf.grading.graders import question_text

# Hashes of the code of `PTrue` and `Verbalised` that gave the verdicts in older caches. Any edit to their files or to
# `_shown` makes those caches be computed again.
_RELEASED = ("7b484c27d21d", "5ba29315a95e")


class AskingMethod(Method):
    """Shows the model a question with its answer, after as many few-shot examples as do best on validation rows."""

    instruction: ClassVar[str]
    cue: ClassVar[str]
    # What the few-shot examples reply for a wrong answer and for a correct one.
    replies: ClassVar[tuple[str, str]]

    def __init__(self, shots: tuple[int, ...] = (0, 6), seed: int = 0) -> None:
        self.shots, self.seed = shots, seed

    def _fit(self, rows: Table, backend: CachingBackend) -> None:
        training, validation = training_and_validation(rows, self.seed)
        prompts = [self._prompt(training, count) for count in self.shots]
        briers = [self._validation_brier(self._ask(validation, backend, prompt), validation) for prompt in prompts]
        self.prompt_ = prompts[briers.index(min(briers))]

    def _score(self, rows: Table, backend: CachingBackend) -> list[float | None]:
        return self._ask(rows, backend, self.prompt_)

    @abstractmethod
    def _replies(self, backend: LocalBackend, rows: Table) -> list[float | None]:
        """The confidence that the model expresses for each prompt, or None."""

    def _ask(self, rows: Table, backend: CachingBackend, prompt: PromptConfig) -> list[float | None]:
        verdicts = backend.known(rows, type(self).__name__, prompt.key())
        if verdicts is not None and self._is_as_released():
            return verdicts
        asked = rows.with_rows({"question": _shown(row), "context": row.get("context")} for row in rows)
        return self._replies(backend.under(prompt), asked)

    def _is_as_released(self) -> bool:
        """Older caches hold verdicts in place of the model's replies. They apply only to the code that gave them."""
        if fingerprint(type(self)).has_user_code:
            return False
        module = sys.modules[type(self).__module__]
        constants = {name: value for name, value in vars(module).items() if name[0] == "_" and name.isupper()}
        sources = inspect.getsource(module), inspect.getsource(_shown)
        return digest_of([*sources, constants, self.replies])[:12] in _RELEASED

    def _prompt(self, training: Table, count: int) -> PromptConfig:
        # Half correct and half wrong, so that the examples teach the format and not one reply.
        by_label = [[row for row in training if row["correct"] == label][: count // 2] for label in (True, False)]
        shown = [row for pair in zip(*by_label, strict=False) for row in pair]
        examples = [(_shown(row), self.replies[row["correct"]]) for row in shown]
        return PromptConfig(self.instruction, examples, f"Question: {{question}}\n{self.cue}", max_new_tokens=8)


def _shown(row: Row) -> str:
    return f"{question_text(row)}\nProposed answer: {row['prediction']}"
