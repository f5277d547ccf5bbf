"""A head's confidence as a reward function for trl."""

import copy
import logging
import os
from collections.abc import Sequence
from typing import Any

from rapcal_hf.core.answer import Answer
from rapcal_hf.core.flags import meaning_of
from rapcal_hf.core.passages import has_context, passages_in
from rapcal_hf.core.trace import PROBABILITY_COLUMNS
from rapcal_hf.data import Row
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import question_text
from rapcal_hf.grading.non_answers import is_small_talk
from rapcal_hf.grading.word_overlap import words_of
from rapcal_hf.grading.word_support import WordIndex, read_words
from rapcal_hf.modeling.answering import as_rows, reviews_of
from rapcal_hf.modeling.opening import ModelLike, open_head, snapshot
from rapcal_hf.readers.entailment.claims import claims_of
from rapcal_hf.scoring.head import HeadScorer

logger = logging.getLogger(__name__)
# With one of these a high confidence would mean nothing. Not None: trl would give that the mean of its group.
_WORTH_NOTHING = {"empty", "no_claim", "empty_context", "unread_language", "unread_image", "unfamiliar_reply"}


def confidence_reward(head: ModelLike, **options: object) -> "ConfidenceReward":
    """Return a reward function for trl's `reward_funcs`: the head's confidence in each completion.

    A completion that claims nothing, or that the head cannot judge, gets 0. A policy can learn to game a head.

    Args:
        head: Its name or folder. A loaded one is copied, since the policy may share its weights.
        **options: Those of `CalibratedCausalLM.from_pretrained`, such as `dtype` or `schema`.
    """
    scorer = open_head(head, options)
    if (column := scorer.head.config.reads) in PROBABILITY_COLUMNS:
        raise InputError(f"This head reads `{column}`, which completions lack. Give one with a backbone or readers.")
    if not isinstance(head, str | os.PathLike) or "backbone" in options:
        scorer = copy.deepcopy(snapshot(scorer))
    for reader in scorer.head.readers:
        reader.load()  # Later, a missing encoder would pass for a bad completion.
    return ConfidenceReward(scorer)


class ConfidenceReward:
    """What `confidence_reward` returns. Unlike a closure, it can be pickled for trl's worker processes."""

    def __init__(self, scorer: HeadScorer) -> None:
        self.__name__, self._scorer, self._warned_of = "confidence_reward", scorer, set[str]()

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        names = columns.keys() & {"question", "context", *self._scorer.task.input_columns}
        inputs = ({n: columns[n][i] for n in names if columns[n][i] is not None} for i in range(len(prompts)))
        return self._rewards(list(zip(inputs, prompts, completions, strict=True))) if completions else []

    def _rewards(self, batch: list[tuple[Row, Any, Any]]) -> list[float]:
        try:
            rows, _ = as_rows([{**own, "messages": _turns(p, "user") + _turns(c, "assistant")} for own, p, c in batch])
            rows = rows.with_rows(map(self._as_trained, rows))
            return list(map(self._reward, rows, reviews_of(rows, self._scorer, None)))
        except InputError as error:
            if len(batch) > 1:
                return [reward for one in batch for reward in self._rewards([one])]
            return [self._zero("failed", batch[0][2], error)]

    def _as_trained(self, row: Row) -> Row:
        """A head that knows only single questions gets one in its own prompt, with the other turns as context."""
        turns = row["messages"]
        if turns[-1]["role"] != "assistant" or turns[-1].get("tool_calls"):
            return {**row, "prediction": ""}
        is_one_question = row.get("question") or sum(turn["role"] == "user" for turn in turns) == 1
        if not (is_one_question and "unfamiliar_prompt" in self._scorer.head.scope_flags(row)):
            return row
        told = [turn["content"] for turn in turns if turn["role"] != "user" and has_context({"messages": [turn]})]
        asked = {**row, "question": question_text(row), "messages": None}
        return {**asked, "context": passages_in(asked) + told} if told else asked

    def _reward(self, row: Row, answer: Answer) -> float:
        flags = [flag for flag in answer.flags if flag in _WORTH_NOTHING]
        if flags or (answer.confidence and not self._claims_something(row, answer)):
            return self._zero(flags[0] if flags else "no_claim", answer.text)
        return answer.confidence

    def _claims_something(self, row: Row, answer: Answer) -> bool:
        """No context contradicts "Good question!" or `{}`, so a head that looks for support passes them."""
        if fields := self._scorer.task.fields(row, answer.text):
            return not all(field.is_blank for field in fields)
        if answer.spans[0].evidence is None:
            return not is_small_talk(row, answer.text)
        question = question_text(row)
        stated = [s.text for s in answer.spans if not s.text.endswith("?") and words_of(s.text) != words_of(question)]
        claims = claims_of(stated, question) if stated else []
        words = WordIndex(passages_in(row)).support(read_words(" ".join(claim.said for claim in claims)))
        return len(words.new) < len(words.content) or any(claim.assent is not None for claim in claims)

    def _zero(self, flag: str, completion: object, cause: object = None) -> float:
        if flag not in self._warned_of:
            self._warned_of.add(flag)
            logger.warning("Completions like %.80r get a reward of 0: %s", completion, cause or meaning_of(flag))
        return 0.0


def _turns(text: Any, role: str) -> list[Row]:
    return [{"role": role, "content": text}] if isinstance(text, str) else list(text)
