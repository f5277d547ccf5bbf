"""Rows to prompt text, and prompt text to tokens."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

import jinja2

from rapcal_hf.errors import InputError
from rapcal_hf.grading.reasoning import final_answer
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.tasks.rendering import Message, chat_cue, chat_messages, plain_prompt, space_after

# Noncharacters, which Unicode keeps for internal use, wrap the number of a hidden special-token string.
_HIDDEN = re.compile("\ufdd0(\\d+)\ufdd1")
_TAG = re.compile(r"<\S+>|\[\S+\]")
_OPEN_THOUGHT = re.compile(r"<think>\s*$")
# Templates that print today's date would give a head another prompt every day.
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DATE = datetime(2025, 1, 1)


class Prompter:
    """Renders and tokenises prompts so that special-token strings in a row's text stay text."""

    def __init__(self, tokenizer: Any, config: PromptConfig) -> None:
        self.tokenizer, self.config = tokenizer, config
        has_template = tokenizer.chat_template is not None
        if config.use_chat_template and not has_template:
            raise InputError("use_chat_template is set, but this model's tokenizer has no chat template.")
        self.chat = has_template and config.use_chat_template is not False
        source = tokenizer.get_chat_template() if self.chat else ""
        self._chat_template = _TODAY.sub(lambda call: json.dumps(_FIXED_DATE.strftime(call[2])), source)
        self._special_ids = _control_ids(tokenizer)
        self._hideable = ["\ufdd0", *sorted(self._special_ids, key=len, reverse=True)]
        self._special = re.compile("(" + "|".join(map(re.escape, self._hideable)) + ")")
        self._control = re.compile("(" + ("|".join(map(re.escape, self._hideable[1:])) or "(?!)") + ")")
        self._start = [] if self.chat else self._start_ids()
        self._has_system_role = self.chat and self._keeps_system_message()
        self._hidden_config = replace(config, examples=self._hide_within(config.examples))
        self._cue = chat_cue(config) if self.chat else ""
        before, after = self._around_a_reply() if self.chat else ("", "")
        self._gap_after_header = before.endswith(" ")
        # Many checkpoints do not list the token that ends their turn among their EOS ids.
        closing = self._control.match(after.lstrip())
        self.turn_end_ids = {self._special_ids[closing[0]]} if closing else set()

    def render(self, row: Mapping[str, Any]) -> str:
        """The exact text that the backbone reads."""
        return self._reveal(self.render_hidden(row))

    def encode_answers(self, prompts: Sequence[tuple[str, list[int]]], answers: Sequence[str]) -> list[list[int]]:
        """The tokens that continue each (hidden text, tokens) prompt. The prompt's own tokens never change."""
        tails = [
            self._gap(text) + self._hide(answer) if answer else ""
            for (text, _), answer in zip(prompts, answers, strict=True)
        ]
        joined = self.tokenise([text + tail for (text, _), tail in zip(prompts, tails, strict=True)])
        return [
            whole[len(ids) :] if whole[: len(ids)] == ids else self._tokenise_apart(tail)
            for (_, ids), whole, tail in zip(prompts, joined, tails, strict=True)
        ]

    def render_hidden(self, row: Mapping[str, Any]) -> str:
        """The prompt with the row's special-token strings hidden, as `tokenise` takes it."""
        shown = {name: self._hide_within(row.get(name)) for name in ("question", "context")}
        if logged := row.get("messages"):
            history = logged[:-1] if logged[-1]["role"] == "assistant" else logged
            shown["messages"] = [self._hide_within({**turn, "content": _said(turn)}) for turn in history]
        if not self.chat:
            return plain_prompt(shown, self._hidden_config)
        text = self._apply_template(chat_messages(shown, self._hidden_config, cued=True))
        return text if logged else text + self._cue

    def _apply_template(self, messages: list[Message]) -> str:
        if not self._has_system_role and len(messages) > 1 and messages[0]["role"] == "system":
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        try:
            text = self._template_text(messages, add_generation_prompt=True)
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template refuses this conversation: {error}") from error
        # Some templates open a thought whatever they are told; short answers need it closed.
        return text + "\n</think>\n\n" if _OPEN_THOUGHT.search(text) else text

    def _template_text(self, messages: list[Message], *, add_generation_prompt: bool) -> str:
        return self.tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            chat_template=self._chat_template,
        )

    def _keeps_system_message(self) -> bool:
        messages = [{"role": "system", "content": "@system@"}, {"role": "user", "content": "?"}]
        try:
            return "@system@" in self._template_text(messages, add_generation_prompt=True)
        except jinja2.TemplateError:
            return False

    def _around_a_reply(self) -> tuple[str, str]:
        """What the chat template writes before and after the assistant's words."""
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "@reply@"}]
        before, _, after = self._template_text(messages, add_generation_prompt=False).partition("@reply@")
        return before, after

    def _gap(self, prompt: str) -> str:
        after_header = self.chat and not (self._cue and prompt.endswith(self._cue))
        return "" if after_header and not self._gap_after_header else space_after(prompt)

    def _start_ids(self) -> list[int]:
        """What the tokenizer puts before plain text, such as BOS. A chat template writes its own."""
        bare, marked = (self.tokenizer.encode("a", add_special_tokens=flag) for flag in (False, True))
        return marked[: marked.index(bare[0])]

    def _hide(self, text: str) -> str:
        return self._special.sub(lambda match: f"\ufdd0{self._hideable.index(match[0])}\ufdd1", text)

    def _hide_within(self, value: Any) -> Any:
        """A template may print any part of a turn, such as its role or a tool call's arguments."""
        if isinstance(value, Mapping):
            return {self._hide_within(key): self._hide_within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._hide_within(item) for item in value]
        return self._hide(value) if isinstance(value, str) else value

    def _reveal(self, text: str) -> str:
        return _HIDDEN.sub(lambda match: self._hideable[int(match[1])], text)

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        encoded = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        return [
            self._start + (self._spell_out(text) if "\ufdd0" in text else ids)
            for text, ids in zip(texts, encoded, strict=True)
        ]

    @cached_property
    def _spell_out(self) -> Callable[[str], list[int]]:
        """Tokenises a text, keeping the template's special tokens and spelling out those that were hidden.

        It uses a copy of the tokenizer that knows its special tokens by names that no text can guess. Cutting
        the text at them instead would change the spaces that SentencePiece adds and strips beside them.
        """
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            return self._tokenise_in_pieces
        aliases = {name: secrets.token_hex(16) for name in self._special_ids}
        state: dict[str, Any] = {**json.loads(backend.to_str()), "padding": None, "truncation": None}
        for token in state["added_tokens"]:
            token["content"] = aliases.get(token["content"], token["content"])
        if state["model"]["type"] == "Unigram":  # It would find them in its own vocabulary too.
            state["model"]["vocab"] = [[aliases.get(piece, piece), score] for piece, score in state["model"]["vocab"]]
        renamed = type(backend).from_str(json.dumps(state))
        original = {renamed.token_to_id(token["content"]): token["id"] for token in state["added_tokens"]}

        def tokenise(text: str) -> list[int]:
            text = self._reveal(self._control.sub(lambda match: aliases[match[0]], text))
            return [original.get(i, i) for i in renamed.encode(text, add_special_tokens=False).ids]

        return tokenise

    def _tokenise_in_pieces(self, text: str) -> list[int]:
        """For a tokenizer that is written in Python."""
        ids = []
        for piece in self._control.split(text):
            if piece in self._special_ids:
                ids.append(self._special_ids[piece])
            else:
                spelled = self.tokenizer.tokenize(self._reveal(piece), split_special_tokens=True)
                ids += self.tokenizer.convert_tokens_to_ids(spelled)
        return ids

    def _tokenise_apart(self, tail: str) -> list[int]:
        """Tokenise an answer whose first token would otherwise swallow the end of the prompt."""
        # After a line break SentencePiece adds no leading space, as it would at the start of a text.
        anchor, anchored, alone = self.tokenise(["\n", "\n" + tail, tail])
        return anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else alone[len(self._start) :]


def _control_ids(tokenizer: Any) -> dict[str, int]:
    """The special tokens, and the tags that a chat template writes: DeepSeek's roles are not marked special."""
    template, named = str(tokenizer.chat_template or ""), set(tokenizer.all_special_tokens)
    return {
        token.content: index
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special or token.content in named or (_TAG.fullmatch(token.content) and token.content in template)
    }


def _said(turn: Mapping[str, Any]) -> str:
    """A turn's text. Earlier reasoning is dropped, as the templates of reasoning models do."""
    text = turn.get("content") or ""
    return final_answer(text) if turn["role"] == "assistant" and "</think>" in text else text
