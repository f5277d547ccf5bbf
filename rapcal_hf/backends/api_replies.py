"""From the reply of an OpenAI-compatible server to an answer and the probabilities of its tokens."""

import math
import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.data import Row
from rapcal_hf.grading.reasoning import final_answer_span

# What a censored token and an empty answer get. It is also the least probability that a head tells from zero.
PROBABILITY_FLOOR = 1e-12
# OpenAI and vLLM send this for "too small to tell"; llama.cpp sends the lowest float32.
_SENTINEL = -9999.0
_ROUNDING = 1e-3
_SPECIAL_TOKEN = re.compile(rb"<[^<>\s]+>")
_END_OF_THOUGHT = b"</think>"


class _Token(NamedTuple):
    text: bytes
    log_prob: float | None


@dataclass(frozen=True)
class Reply:
    """The first choice of a chat or a plain completion.

    Attributes:
        thought: Whether the model reasoned, in `content` or in a field of its own.
        cut_off: Whether it ran into the limit on tokens.
    """

    content: str
    tokens: list[_Token]
    thought: bool
    cut_off: bool

    @classmethod
    def parse(cls, body: Any) -> "Reply":
        try:
            choice = body["choices"][0]
            message = choice["message"] if "message" in choice else {"content": choice["text"]}
            content = message.get("content") or ""
            thought = any(map(message.get, ("reasoning", "reasoning_content"))) or "think>" in content
            content.encode()
            tokens = _tokens(choice.get("logprobs") or {})
            return cls(content, tokens, thought, choice.get("finish_reason") == "length")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise RequestError("The reply is not a completion in OpenAI's format.") from error

    def columns(self, first_line_only: bool) -> Row:
        """`prediction`, `token_probs`, `likelihood` and `flags`, for the final answer alone."""
        start, end = final_answer_span(self.content)
        answer, more = self.content[start:end], ""
        if first_line_only:
            answer, more, _ = self.content[start:].partition("\n")
            answer = answer[: end - start].rstrip()
        log_probs = [token.log_prob for token in self._tokens_of(start, answer)] if answer else []
        probabilities = list(map(_probability, log_probs))
        flags = {
            "empty": not answer,
            "truncated": self.cut_off and not more,
            "censored": any(map(_is_censored, log_probs)),
        }
        return {
            "prediction": answer,
            "token_probs": probabilities,
            "likelihood": math.prod(probabilities) if answer else PROBABILITY_FLOOR,
            "flags": [flag for flag, applies in flags.items() if applies],
        }

    def _tokens_of(self, start: int, answer: str) -> list[_Token]:
        """The tokens that spell `answer`, which begins at `start` in the content."""
        if all(token.log_prob is None for token in self.tokens):
            raise RequestError(
                "The reply has no log-probabilities. Use a server and a model that return them "
                "(docs/apis.md lists some); reasoning may have to be turned off."
            )
        tokens, rest = list(self.tokens), self.content[start:].rstrip().encode()
        # The end token is listed but is no part of the content, and "end" must not be found in "<|im_end|>".
        while tokens and _SPECIAL_TOKEN.fullmatch(tokens[-1].text) and not rest.endswith(tokens[-1].text):
            tokens.pop()
        # From the right, because reasoning comes first and often contains the answer.
        first = b"".join(token.text for token in tokens).rfind(rest)
        if first < 0:
            return _roughly_aligned(tokens, answer)
        last, ends = first + len(answer.encode()), accumulate(len(token.text) for token in tokens)
        return [t for t, end in zip(tokens, ends, strict=True) if end > first and end - len(t.text) < last]


def _roughly_aligned(tokens: list[_Token], answer: str) -> list[_Token]:
    """For servers that send no bytes, and so garble a character that spans tokens: match the ASCII alone."""
    closings = [index for index, token in enumerate(tokens) if _END_OF_THOUGHT in token.text]
    chosen: list[_Token] = []
    for token in tokens[closings[-1] + 1 if closings else 0 :]:
        ends_line = bool(chosen) and b"\n" in token.text and "\n" not in answer
        text = token.text.partition(b"\n")[0] if ends_line else token.text
        is_margin = text.isspace() if not chosen else ends_line and not text.strip()
        if not is_margin:
            chosen.append(token._replace(text=text))
        if ends_line:
            break
    if not chosen or _ascii_of(b"".join(token.text for token in chosen)) != _ascii_of(answer.encode()):
        raise RequestError("The tokens of the reply do not spell its answer, so their probabilities are not its own.")
    return chosen


def _ascii_of(text: bytes) -> bytes:
    return re.sub(rb"[^!-~]", b"", text)


def _tokens(logprobs: Any) -> list[_Token]:
    """The shape is told from the reply: llama.cpp gives the chat shape on the plain endpoint too."""
    if logprobs.get("content") is not None:
        listed = [(entry["token"], entry.get("bytes"), entry.get("logprob")) for entry in logprobs["content"]]
    else:
        pairs = zip(logprobs.get("tokens") or (), logprobs.get("token_logprobs") or (), strict=True)
        listed = [(text, None, value) for text, value in pairs]
    return [
        _Token(bytes(list(raw)) if raw else _bytes_of(text), None if value is None else float(value))
        for text, raw, value in listed
    ]


def _bytes_of(token: str) -> bytes:
    # OpenAI's plain endpoint spells part of a character as `bytes:\xe2\x80`.
    if token.startswith("bytes:"):
        return token.removeprefix("bytes:").encode().decode("unicode_escape").encode("latin-1")
    return token.encode(errors="replace")


def _is_censored(log_prob: float | None) -> bool:
    return log_prob is None or not math.isfinite(log_prob) or log_prob <= _SENTINEL


def _probability(log_prob: float | None) -> float:
    if log_prob is None or _is_censored(log_prob):
        return PROBABILITY_FLOOR
    if log_prob > _ROUNDING:
        raise RequestError(f"The reply gives a token the log-probability {log_prob:g}, and none can be above 0.")
    return max(math.exp(min(log_prob, 0.0)), PROBABILITY_FLOOR)
