"""P(True) (Kadavath et al., 2022)."""

from typing import Any

import torch

from rapcal_hf.backends.local import DEFAULT_BATCH_SIZE, Engine
from rapcal_hf.baselines.asking import AskingMethod
from rapcal_hf.data import Table
from rapcal_hf.heads.readings import STOP


class PTrue(AskingMethod):
    """p(true) / (p(true) + p(false)) for the next token, summed over the spellings of each word.

    Args:
        shots: The numbers of worked examples to choose from.
        seed: Draws the validation rows.
    """

    instruction = "Say whether the proposed answer to each question is true or false."
    cue = "The proposed answer is:"
    replies = ("false", "true")

    @torch.inference_mode()
    def _replies(self, engine: Engine, rows: Table) -> list[float | None]:
        false, true = (_first_tokens(engine, word) for word in self.replies)
        # A tokenizer may split the space off both words, and that token says neither.
        either, saying_true = (torch.tensor(sorted(ids), dtype=torch.long) for ids in (false ^ true, true - false))

        def leave_both_words(_: object, __: object, output: Any) -> None:
            others = torch.full_like(output.logits, -torch.inf)
            output.logits = others.index_copy(-1, kept := either.to(others.device), output.logits[..., kept])

        prompts, answers = engine.encode(rows, [""] * len(rows))
        with engine.backbone.register_forward_hook(leave_both_words):
            readings = engine.read_tokens(prompts, answers, DEFAULT_BATCH_SIZE, stop_ids=saying_true)
        return readings.after_answer[:, STOP].exp().clamp(max=1).tolist()


def _first_tokens(engine: Engine, word: str) -> set[int]:
    spellings = [space + form for space in ("", " ") for form in (word, word.capitalize(), word.upper())]
    encoded = [engine.tokenizer.encode(spelling, add_special_tokens=False) for spelling in spellings]
    # Where a spelling is one token, a lone "T" or "F" from the others would only add noise.
    return {ids[0] for ids in encoded if len(ids) == 1} or {ids[0] for ids in encoded}
