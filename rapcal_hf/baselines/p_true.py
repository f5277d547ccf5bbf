"""P(True) (Kadavath et al., 2022)."""

import numpy as np
from transformers import PreTrainedTokenizerBase

from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines.asking import AskingMethod
from rapcal_hf.data import Table

# A model that gives both words less than this is about to say something else, and their ratio is no verdict.
_LEAST_VERDICT = 1e-4


class PTrue(AskingMethod):
    """p(true) / (p(true) + p(false)) for the next token, summed over the spellings of each word.

    A row where the two together have a probability below 0.0001 counts in `failures_`.

    Args:
        shots: The numbers of worked examples to choose from.
        seed: Draws the validation rows.
    """

    instruction = "Say whether the proposed answer to each question is true or false."
    cue = "The proposed answer is:"
    replies = ("false", "true")

    def _replies(self, backend: LocalBackend, rows: Table) -> list[float | None]:
        false, true = (_first_tokens(backend.tokenizer, word) for word in self.replies)
        # A tokenizer may split the space off both words, and that token says neither.
        false, true = false - true, true - false
        if not (false and true):
            return [None] * len(rows)
        probs = np.exp(backend.next_token_log_probs(rows, [*true, *false]), dtype=float)
        pairs = zip(probs[:, : len(true)].sum(1).tolist(), probs.sum(1).tolist(), strict=True)
        return [saying_true / either if either >= _LEAST_VERDICT else None for saying_true, either in pairs]


def _first_tokens(tokenizer: PreTrainedTokenizerBase, word: str) -> set[int]:
    spellings = [space + form for space in ("", " ") for form in (word, word.capitalize(), word.upper())]
    encoded = [tokenizer.encode(spelling, add_special_tokens=False) for spelling in spellings]
    # Where a spelling is one token, a lone "T" or "F" from the others would only add noise.
    return {ids[0] for ids in encoded if len(ids) == 1} or {ids[0] for ids in encoded}
