"""Where a reply ends, and what its final answer is: the part of writing that needs the text."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rapcal_hf.backends.engine.distributions import Sampler
from rapcal_hf.core.reasoning import REASONING_TAGS, final_answer, final_answer_span, has_reasoning, opens_reasoning

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# A text that ends so may be in the middle of a reasoning tag.
_MAYBE_TAG = re.compile(rf"[{re.escape(''.join({tag[0] for tag in REASONING_TAGS}))}]\S{{0,32}}\Z")
# Reasoning is decoded to see if the answer is too long only this often. What is beyond the limit is cut off later.
_LOOK_EVERY = 16


@dataclass
class ReplyWriter:
    """Writes one reply for a `Job`. Its tokens are those of the final answer, as reading the text would give them.

    Attributes:
        end_ids: The tokens that end a turn.
        line_ids: The tokens that end an answer by a line break, but not reasoning.
        limit: The most tokens of the final answer.
        thinking_limit: The most tokens of a reply that opens with reasoning.
        encode: Gives the tokens of the final answer.
        stops: Texts that end the final answer, and are no part of it.
        text: The final answer: once the reply has ended all of it, and before that what `settle` has found.
        truncated: Whether it was cut off.
    """

    tokenizer: "PreTrainedTokenizerBase"
    end_ids: Collection[int]
    line_ids: Collection[int]
    limit: int
    thinking_limit: int
    encode: Callable[[str], list[int]]
    sampler: Sampler | None = None
    stops: Sequence[str] = ()
    text: str = ""
    truncated: bool = False
    _thinks: bool = False

    def finish(self, reply: list[int], token: int) -> list[int] | None:
        """None if `token` joins the reply. Else the tokens of its final answer."""
        if self.stops and (stopped := self._before_stop([*reply, token])) is not None:
            self.text = stopped if stopped.startswith(self.text) else self.text
            return self.encode(self.text)
        ends_turn, ends_line = token in self.end_ids, token in self.line_ids
        if not self._thinks:
            if not (ends_turn or ends_line or len(reply) >= self.limit):
                return None
            # Where the tag is several tokens, its last may be the stop token ">\n".
            self._thinks = opens_reasoning(self._decode([*reply, token]))
        is_spent = len(reply) >= (self.thinking_limit if self._thinks else self.limit)
        if not (ends_turn or ends_line or is_spent or len(reply) % _LOOK_EVERY == 0):
            return None
        # A stop token such as ")\n" carries the answer's last character.
        text, is_whole_line, is_cut = self._answer([*reply, token] if ends_line and not ends_turn else reply)
        if not (ends_turn or is_whole_line or is_cut or is_spent):
            return None
        # What was streamed cannot be taken back, even if a stray closing tag calls it reasoning.
        is_retracted = not text.startswith(self.text)
        self.truncated = is_retracted or is_cut or not (ends_turn or is_whole_line)
        self.text = self.text if is_retracted else text
        return self.encode(self.text)

    def settle(self, reply: list[int]) -> None:
        """Extend `text` by as much of an unfinished reply as later tokens cannot change."""
        # The replacement character stands for the first bytes of one that is still to come.
        settled = self._answer(reply)[0].rstrip("\ufffd").rstrip()
        # The answer comes without the space at its end, which a stop may have in its middle.
        begun = (stop[:size].rstrip() for stop in self.stops for size in range(1, len(stop)))
        held = max((len(start) for start in begun if settled.endswith(start)), default=0)
        settled = settled[: len(settled) - held].rstrip()
        if settled.startswith(self.text) and not _MAYBE_TAG.search(self._decode(reply)):
            self.text = settled

    def _before_stop(self, tokens: list[int]) -> str | None:
        """The final answer up to a stop that the last token has completed. Within reasoning there is none."""
        # A token has at least one byte, and the one before a stop gives it its space.
        tail = self._decode(tokens[-1 - max(len(stop.encode()) for stop in self.stops) :])
        if not any(stop in tail for stop in self.stops):
            return None
        whole = self._decode(tokens)
        start, end = final_answer_span(whole)
        places = [place for stop in self.stops if (place := whole.find(stop, start)) >= 0]
        return whole[start : min(*places, end)].rstrip() if places and start < end else None

    def _answer(self, tokens: list[int]) -> tuple[str, bool, bool]:
        """The final answer so far, whether a line break has ended it, and whether the limit has."""
        whole = self._decode(tokens)
        if not self._thinks:
            # Some tags are special tokens.
            shown = whole if has_reasoning(whole) else self._decode(tokens, skip_special_tokens=True)
            is_whole_line = bool(tokens) and tokens[-1] in self.line_ids
            return final_answer(shown.partition("\n")[0] if is_whole_line else shown), is_whole_line, False
        start, end = final_answer_span(whole)
        is_whole_line = bool(self.line_ids) and start < end and "\n" in whole[start:]
        text = whole[start:end].partition("\n")[0].strip() if is_whole_line else whole[start:end]
        # What the reasoning left of its budget does not make the answer longer.
        own = self.tokenizer.encode(text, add_special_tokens=False)
        if len(own) > self.limit:
            return self._decode(own[: self.limit]).strip(), is_whole_line, True
        return text, is_whole_line, False

    def _decode(self, tokens: list[int], *, skip_special_tokens: bool = False) -> str:
        return self.tokenizer.decode(
            tokens, skip_special_tokens=skip_special_tokens, clean_up_tokenization_spaces=False
        )
