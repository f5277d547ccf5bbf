"""A grader that asks a natural-language-inference model whether a prediction implies a gold answer."""

import os
from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rapcal_hf.errors import InputError
from rapcal_hf.grading.word_overlap import exact_match

DEFAULT_MODEL = "facebook/bart-large-mnli"


class NLIJudge:
    """Labels a prediction correct when "question, prediction" entails "question, gold answer" for some gold.

    Args:
        model: The id or folder of a sequence classifier with an `entailment` label.

    Raises:
        InputError: If the model cannot be loaded, or has no such label.
    """

    threshold = 0.5
    batch_size = 8

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        self.__name__ = f"nli:{model}"
        try:
            # A "</s>" in someone's answer is text, not the end of the premise.
            self.tokenizer = AutoTokenizer.from_pretrained(model, split_special_tokens=True)
            self.model = AutoModelForSequenceClassification.from_pretrained(model).eval()
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not load the judge `{model}`: {str(error).splitlines()[0]} "
                f"Give the id or folder of an NLI model, such as {DEFAULT_MODEL}."
            ) from error
        labels = {name.lower(): index for index, name in self.model.config.id2label.items()}
        if "entailment" not in labels:
            raise InputError(
                f"Expected the judge `{model}` to have an `entailment` label, found {', '.join(labels)}. "
                f"Give an NLI model, such as {DEFAULT_MODEL}."
            )
        self._entailment = labels["entailment"]
        positions = getattr(self.model.config, "max_position_embeddings", self.tokenizer.model_max_length)
        self._max_tokens = min(positions, self.tokenizer.model_max_length)
        self.model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")

    def __call__(self, prediction: str, answers: Sequence[str], question: str = "") -> bool:
        """Say whether `prediction` is correct. An exact match is, without a call to the model."""
        gold = [answer for answer in dict.fromkeys(answers) if answer.strip()]
        if any(exact_match(prediction, answer) for answer in gold):
            return True
        batches = (gold[start : start + self.batch_size] for start in range(0, len(gold), self.batch_size))
        return any(max(self.entailment(prediction, batch, question)) >= self.threshold for batch in batches)

    def entailment(self, prediction: str, answers: Sequence[str], question: str = "") -> list[float]:
        """Return the probability that the prediction entails each gold answer."""
        lead = f"Question: {question} Answer: " if question else "Answer: "
        pairs = [(lead + prediction, lead + answer) for answer in answers]
        advice = "Shorten the prediction, or give this row's `correct` yourself."
        return self.entails(pairs, "The question, prediction and gold answer", advice)

    @torch.inference_mode()
    def entails(
        self,
        pairs: Sequence[tuple[str, str]],
        what: str = "A claim and its evidence",
        advice: str = "Shorten the claim.",
    ) -> list[float]:
        """Return the probability that the first text of each pair entails the second.

        `what` and `advice` go into the error for a pair that is too long.
        """
        if not pairs:
            return []
        encoded = self.tokenizer(*map(list, zip(*pairs, strict=True)), verbose=False)
        lengths = list(map(len, encoded["input_ids"]))
        if max(lengths) > self._max_tokens:
            raise InputError(
                f"{what} make {max(lengths)} tokens, and the judge reads at most {self._max_tokens}. {advice}"
            )
        # Batching pairs of similar length minimises padding.
        order, found = sorted(range(len(pairs)), key=lengths.__getitem__), torch.empty(len(pairs))
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            inputs = self.tokenizer.pad(
                {name: [values[index] for index in batch] for name, values in encoded.items()}, return_tensors="pt"
            )
            logits = self.model(**inputs.to(self.model.device)).logits
            found[batch] = logits.float().softmax(dim=-1)[:, self._entailment].cpu()
        return found.tolist()
