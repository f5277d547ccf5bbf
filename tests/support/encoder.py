"""A stand-in for the default NLI encoder, which compares words and needs no download."""

import re
import threading

import torch

from rapcal_hf.grading.encoder import Encoder

_NEGATIONS = {"not", "no", "never", "cannot"}


class WordEncoder(Encoder):
    """A premise entails a claim whose words it has, and contradicts one that adds a number or a negation.

    Attributes:
        pairs: Each pair that it has had to run.
    """

    def __init__(self):
        self.max_tokens, self.memory, self.pairs, self._lock = 512, {}, [], threading.RLock()

    def length(self, *texts):
        return sum(len(text.split()) for text in texts)

    def _run(self, pairs):
        self.pairs += pairs
        return torch.tensor([_logits(*pair) for pair in pairs]).log_softmax(1)


def _logits(premise, claim):
    known, said = (set(re.findall(r"\w+", text.lower())) for text in (premise, claim))
    new = said - known
    contradicts = any(word.isdigit() or word in _NEGATIONS for word in new)
    return [5 - 12 * len(new) / max(1, len(said)), 0.0, 9.0 if contradicts else -3.0]
