"""Keeping the special-token strings in users' text from becoming those tokens."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Noncharacters, which Unicode keeps for internal use, wrap the number of a hidden special-token string.
_HIDDEN = re.compile("\ufdd0(\\d+)\ufdd1")
_TAG = re.compile(r"<\S+>|\[\S+\]")


class SpecialTokens:
    """Hides special-token strings before a template adds its own, and then tokenises the hidden ones as text.

    Attributes:
        ids: The id of each special token.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer, self.ids = tokenizer, _control_ids(tokenizer)
        self._hideable = ["\ufdd0", *sorted(self.ids, key=len, reverse=True)]
        self._special = re.compile("(" + "|".join(map(re.escape, self._hideable)) + ")")
        self._control = re.compile("(" + ("|".join(map(re.escape, self._hideable[1:])) or "(?!)") + ")")

    def hide(self, value: Any) -> Any:
        """Hide them in a text, or anywhere in JSON-like data: a template may print a role or a tool's arguments."""
        if isinstance(value, str):
            return self._special.sub(lambda match: f"\ufdd0{self._hideable.index(match[0])}\ufdd1", value)
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return list(map(self.hide, value)) if isinstance(value, list | tuple) else value

    def reveal(self, text: str) -> str:
        """Undo `hide`."""
        return _HIDDEN.sub(lambda match: self._hideable[int(match[1])], text)

    def leading_id(self, text: str) -> int | None:
        """The special token that `text` begins with, after any space."""
        match = self._control.match(text.lstrip())
        return self.ids[match[0]] if match else None

    def tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text, with none added."""
        encoded = self._tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        return [self._spell_out(text) if "\ufdd0" in text else ids for text, ids in zip(texts, encoded, strict=True)]

    @cached_property
    def _spell_out(self) -> Callable[[str], list[int]]:
        """Tokenises a text, keeping the template's special tokens and spelling out those that were hidden.

        It uses a copy of the tokenizer that knows its special tokens by names that no text can guess. Cutting
        the text at them instead would change the spaces that SentencePiece adds and strips beside them.
        """
        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        if backend is None:
            return self._tokenise_in_pieces
        aliases = {name: secrets.token_hex(16) for name in self.ids}
        state = json.loads(backend.to_str()) | {"padding": None, "truncation": None}
        for token in state["added_tokens"]:
            token["content"] = aliases.get(token["content"], token["content"])
        if state["model"]["type"] == "Unigram":  # It would find them in its own vocabulary too.
            state["model"]["vocab"] = [[aliases.get(piece, piece), score] for piece, score in state["model"]["vocab"]]
        renamed = type(backend).from_str(json.dumps(state))
        original = {renamed.token_to_id(token["content"]): token["id"] for token in state["added_tokens"]}

        def tokenise(text: str) -> list[int]:
            text = self.reveal(self._control.sub(lambda match: aliases[match[0]], text))
            return [original.get(i, i) for i in renamed.encode(text, add_special_tokens=False).ids]

        return tokenise

    def _tokenise_in_pieces(self, text: str) -> list[int]:
        """For a tokenizer that is written in Python."""
        ids = []
        for piece in self._control.split(text):
            if piece in self.ids:
                ids.append(self.ids[piece])
            else:
                spelled = self._tokenizer.tokenize(self.reveal(piece), split_special_tokens=True)
                ids += self._tokenizer.convert_tokens_to_ids(spelled)
        return ids


def _control_ids(tokenizer: "PreTrainedTokenizerBase") -> dict[str, int]:
    """The special tokens, and the tags that a chat template writes: DeepSeek's roles are not marked special."""
    template, named = str(tokenizer.chat_template or ""), set(tokenizer.all_special_tokens)
    return {
        token.content: index
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special or token.content in named or (_TAG.fullmatch(token.content) and token.content in template)
    }
