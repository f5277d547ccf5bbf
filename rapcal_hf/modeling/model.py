"""`CalibratedCausalLM`: a backbone, its calibration heads, and the LoRA of each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from rapcal_hf._checks import check_fraction
from rapcal_hf.backends.architecture import evaluating
from rapcal_hf.backends.local import DEFAULT_BATCH_SIZE, Advance, silent
from rapcal_hf.data import Table
from rapcal_hf.errors import InputError
from rapcal_hf.heads.head import CalibratedOutput
from rapcal_hf.heads.readings import STOP, Readings
from rapcal_hf.modeling.answers import Answer, Assessment, as_rows
from rapcal_hf.modeling.head_host import HeadHost

# Rows that go through the backbone together. Their readings are all the memory that a long list takes.
CHUNK_ROWS = 512


class CalibratedCausalLM(HeadHost):
    """A causal language model whose every answer carries a probability of being correct.

    >>> model = CalibratedCausalLM.from_pretrained("path/to/head")  # doctest: +SKIP
    >>> model.answer("What gas do plants give off?").confidence  # doctest: +SKIP

    Args:
        backbone: Any `AutoModelForCausalLM`, or a `PeftModel` around one. It is frozen, in place.
        tokenizer: By default the backbone's own.
        prompt: A `PromptConfig`.

    Until a head is trained or loaded, the confidence is the answer's likelihood. One thread at a time may use
    an instance.
    """

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        answer_mask: torch.Tensor | None = None,
        text_statistics: torch.Tensor | None = None,
        features: torch.Tensor | None = None,
    ) -> CalibratedOutput:
        """Give the confidence of a batch from `encode`, padded on either side, with gradients.

        With `features` only the head runs. Without `answer_mask` there is no answer to judge, and the output
        holds the backbone's `logits`.
        """
        if features is not None:
            return self.head(features)
        if input_ids is None:
            raise InputError("forward needs `input_ids` or `features`. `model.encode` makes a batch.")
        if answer_mask is None:
            return CalibratedOutput(logits=self.backbone(input_ids, attention_mask=attention_mask).logits)
        if text_statistics is None:
            raise InputError("forward needs `text_statistics` with `answer_mask`. `model.encode` gives both.")
        ids, in_answer = input_ids.cpu(), answer_mask.cpu().bool()
        in_prompt = ~in_answer if attention_mask is None else attention_mask.cpu().bool() & ~in_answer
        prompts, answers = (
            [row[keep].tolist() for row, keep in zip(ids, mask, strict=True)] for mask in (in_prompt, in_answer)
        )
        readings = self.engine.read_batch(prompts, answers)
        # An answer that was cut off never chose to stop there, so the loss must not teach that it did.
        ended = readings.lengths < self.prompt.max_new_tokens
        nll = -readings.log_likelihood * (readings.lengths > 0) - readings.after_answer[:, STOP] * ended
        output = self.head(self.head.features(readings, text_statistics))
        return CalibratedOutput(**output, answer_nll=nll.to(output.confidence.device))

    def encode(self, questions: Any, predictions: Sequence[str], *, contexts: Any = None) -> dict[str, Any]:
        """The arguments of `forward` for these answers, padded on the tokenizer's side."""
        rows, _ = as_rows(questions, contexts)
        predictions = _checked_predictions(predictions, rows)
        prompts, answers = self.engine.encode(rows, predictions)
        batch = pad_rows(prompts, answers, self.tokenizer.padding_side)
        return {**batch, "text_statistics": self.head.text_statistics(rows, predictions)}

    def answer(
        self,
        questions: Any,
        *,
        contexts: Any = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        max_new_tokens: int | None = None,
        min_confidence: float | None = None,
    ) -> Any:
        """Answer greedily: an `Answer` for one question, a list in the same order for many.

        Args:
            questions: Strings, rows with `question` (and `context`) or `messages`, conversations, a
                `datasets.Dataset` or a DataFrame.
            contexts: For each question, the passage or passages that its answer should rest on.
            batch_size: How many rows are decoded at once. It does not change the result.
            max_new_tokens: The longest answer, by default the prompt config's.
            min_confidence: Answers below it get `abstain=True`. `rapcal threshold` finds one.
        """
        rows, single = as_rows(questions, contexts)
        if min_confidence is not None:
            check_fraction(min_confidence, "min_confidence")
        answers = self._answers(rows, [None] * len(rows), batch_size, max_new_tokens)
        if min_confidence is not None:
            answers = [replace(answer, abstain=answer.confidence < min_confidence) for answer in answers]
        return answers[0] if single else answers

    def score(
        self,
        questions: Any,
        predictions: Any = None,
        *,
        contexts: Any = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> Any:
        """The confidence of answers from anywhere: a float for one question, a list for many.

        For the model's own answers it is the confidence that `answer` gives. `predictions` may be left out if
        the rows have that column, or are conversations that end with the assistant's turn.
        """
        rows, single = as_rows(questions, contexts)
        if predictions is None:
            rows.require("prediction", hint="Pass the answers to score as `predictions`.")
            predictions = [row["prediction"] for row in rows]
        answers = self._answers(rows, _checked_predictions(predictions, rows), batch_size)
        return answers[0].confidence if single else [answer.confidence for answer in answers]

    def render_prompt(self, question: Any, context: str | Sequence[str] | None = None) -> str:
        """The exact text that the backbone reads before it answers."""
        (row,), _ = as_rows([question], None if context is None else [context])
        return self.engine.prompter.render(row)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """The backbone's own `generate`, with the active head's LoRA."""
        return self.backbone.generate(*args, **kwargs)

    def assess(
        self,
        rows: Table,
        *,
        batch_size: int = DEFAULT_BATCH_SIZE,
        max_new_tokens: int | None = None,
        advance: Advance = silent,
    ) -> Assessment:
        """Read the `prediction` of each row in one chunk, and answer those without. For the package's own use."""
        texts: list[Any] = [row.get("prediction") for row in rows]
        given = [index for index, text in enumerate(texts) if text is not None]
        unanswered = [index for index, text in enumerate(texts) if text is None]
        parts, truncated = [], [False] * len(rows)
        with evaluating(self.backbone):
            if given:
                predictions = [texts[index] for index in given]
                parts.append(self.engine.read(rows.select(given), predictions, batch_size=batch_size, advance=advance))
            if unanswered:
                made = self.engine.answer(
                    rows.select(unanswered),
                    batch_size=batch_size,
                    max_new_tokens=max_new_tokens,
                    advance=advance,
                )
                parts.append(made.readings)
                for index, text, cut in zip(unanswered, made.texts, made.truncated, strict=True):
                    texts[index], truncated[index] = text, cut
        readings = Readings.cat(parts)[torch.tensor(given + unanswered).argsort()]
        return Assessment.of(self.head, rows, texts, readings, truncated)

    def _answers(
        self,
        rows: Table,
        predictions: Sequence[str | None],
        batch_size: int,
        max_new_tokens: int | None = None,
    ) -> list[Answer]:
        rows = rows.with_rows({**row, "prediction": text} for row, text in zip(rows, predictions, strict=True))
        chunks = (rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))
        found = (self.assess(chunk, batch_size=batch_size, max_new_tokens=max_new_tokens) for chunk in chunks)
        return [answer for assessment in found for answer in assessment.answers]


def pad_rows(prompts: Sequence[list[int]], answers: Sequence[list[int]], side: str = "right") -> dict[str, Any]:
    """`input_ids` and the two masks. No pad token is needed: masked positions are never read."""
    pairs = list(zip(prompts, answers, strict=True))
    columns = {
        "input_ids": [prompt + answer for prompt, answer in pairs],
        "attention_mask": [[1] * (len(prompt) + len(answer)) for prompt, answer in pairs],
        "answer_mask": [[0] * len(prompt) + [1] * len(answer) for prompt, answer in pairs],
    }
    return {
        name: pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side=side)
        for name, rows in columns.items()
    }


def _checked_predictions(predictions: Any, rows: Table) -> list[str]:
    texts = [predictions] if isinstance(predictions, str) else list(predictions)
    if len(texts) != len(rows):
        raise InputError(f"Expected one prediction for each of {len(rows)} questions, found {len(texts)}.")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"{rows.where(index)}: expected the prediction to be text, found {text!r}.")
    return texts
