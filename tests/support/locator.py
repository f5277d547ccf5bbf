"""A stand-in for the default question-answering model, which needs no download."""

import re
import threading

from rapcal_hf.readers.fields.locator import Locator


class WordLocator(Locator):
    """The answer is the word after one of the question's."""

    def __init__(self):
        self.memory, self._lock = {}, threading.Lock()

    def _run(self, question, window):
        asked, tokens, follows = set(re.findall(r"\w+", question.lower())[3:]), [], False
        for word in re.finditer(r"\w+(?:[-.,]\w+)*|\S", window):
            logit = 3.0 if follows and word[0].lower() not in asked and word[0][0].isalnum() else -3.0
            tokens.append([*word.span(), logit, logit])
            follows = word[0].lower() in asked or (follows and not word[0][0].isalnum())
        return tokens
