"""P(True) (Kadavath et al., 2022)."""

import torch

from rapcal_hf.baselines.asking import AskingMethod
from rapcal_hf.data import Table
from rapcal_hf.modeling.engine import Engine

_BATCH_SIZE = 32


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
        groups = [sorted(false - true), sorted(true - false)]
        prompts, answers = engine.encode(rows, [""] * len(rows))
        found: list[float | None] = []

        def note(_: object, __: object, output: dict[str, torch.Tensor]) -> None:
            log_odds = [output["logits"][0][:, group].float().logsumexp(-1) for group in groups]
            found.extend((log_odds[1] - log_odds[0]).sigmoid().tolist())

        with engine.backbone.register_forward_hook(note):
            for start in range(0, len(rows), _BATCH_SIZE):
                engine.read_batch(prompts[start : start + _BATCH_SIZE], answers[start : start + _BATCH_SIZE])
        return found


def _first_tokens(engine: Engine, word: str) -> set[int]:
    spellings = [space + form for space in ("", " ") for form in (word, word.capitalize(), word.upper())]
    encoded = [engine.tokenizer.encode(spelling, add_special_tokens=False) for spelling in spellings]
    # Where a spelling is one token, a lone "T" or "F" from the others would only add noise.
    return {ids[0] for ids in encoded if len(ids) == 1} or {ids[0] for ids in encoded}
