"""A language model behind an OpenAI-compatible server. Nothing here imports torch."""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.backends.endpoints import RequestError, checked_url, key_from_environment, quotable
from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import PROBABILITY_FLOOR, Completion
from rapcal_hf.errors import InputError, import_extra
from rapcal_hf.heads.trace import Trace
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.tasks.rendering import chat_messages, plain_prompt, with_tool_arguments
from rapcal_hf.tasks.task import Task

if TYPE_CHECKING:
    from openai import APIError

logger = logging.getLogger(__name__)
_DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
_KEY_ADVICE = f"Put the key in {_DEFAULT_KEY_VARIABLE}, or name another variable with --api-key-env."
_FATAL_ADVICE = {
    401: _KEY_ADVICE,
    403: _KEY_ADVICE,
    404: "Check --api-model, and --base-url, which usually ends in /v1.",
}
# What servers call the limit on a reply's tokens.
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict")
# After so many longer replies without a thought, the server is taken not to think.
_MOST_VAIN_PROBES = 3
_DRAFT_ADVICE = "llama.cpp reports that with speculative decoding: start it without a draft model."
_FLAG_WARNINGS = {
    "censored": f"have a token without a log-probability. It counts as {PROBABILITY_FLOOR:g}.",
    "placeholder_probs": f"have tokens of probability 1 that were not measured. {_DRAFT_ADVICE}",
    "filtered": "were stopped by the server, as by a content filter.",
    "refused": "are refusals.",
    "tool_call": "call a tool and give no answer.",
}


class ApiBackend(ColumnBackend):
    """Writes replies through the `openai` client, with the probability of each token.

    Few servers score a reply that they are given, so it reads the rows' own `token_probs`.

    >>> from contextlib import closing
    >>> with closing(ApiBackend("http://127.0.0.1:8000/v1", "smollm2", PromptConfig())) as backend:
    ...     (trace,) = backend.read(Table([{"prediction": "Lima", "token_probs": [0.5, 0.8]}]), Task(), 1)
    >>> round(trace.likelihood, 2)
    0.4

    Args:
        base_url: The server's address, such as `http://127.0.0.1:8000/v1`. There is no default.
        name: The model's name on that server.
        prompt: With `use_chat_template=False` the prompt is plain text for `/completions`.
        api_key_env: The environment variable that holds the key; by default `OPENAI_API_KEY`, if it is set.
        concurrency: How many requests are in flight at once.
        max_retries: Further tries after a lost connection, a timeout, or HTTP 408, 409, 429 or 5xx.
        timeout: The seconds that one try may take.
        extra_body: More fields for each request. One that is None is left out of it.
    """

    def __init__(
        self,
        base_url: str,
        name: str,
        prompt: PromptConfig,
        *,
        api_key_env: str | None = None,
        concurrency: int = 8,
        max_retries: int = 4,
        timeout: float = 120.0,
        extra_body: Mapping[str, object] | None = None,
    ) -> None:
        if concurrency < 1 or max_retries < 0 or not timeout > 0:
            raise InputError("Expected a concurrency of 1 or more, max_retries of 0 or more and a timeout above 0.")
        super().__init__("token_probs")
        self.base_url = checked_url(base_url, "--base-url", "http://127.0.0.1:8000/v1")
        self.model, self.prompt, self.concurrency = name, prompt, concurrency
        self._is_chat = prompt.use_chat_template is not False
        self._extra_body = dict(extra_body or {})
        self._key = key_from_environment(api_key_env, _DEFAULT_KEY_VARIABLE)
        self._openai = import_extra("openai", "api")
        # The client insists on a key, and local servers ignore it.
        self._client = self._openai.OpenAI(
            base_url=self.base_url, api_key=self._key or "none", max_retries=max_retries, timeout=timeout
        )
        self._seen: Counter[str] = Counter()
        self._prompt_opens_thought = False
        self._vain_probes = 0

    def close(self) -> None:
        """Log the `warnings`, and close the connections."""
        for warning in self.warnings():
            logger.warning(warning)
        self._client.close()

    def digest(self) -> str:
        """A key for a stopped run, of all that shapes the answers besides the decoding."""
        return repr((self.base_url, self.model, self.prompt, json.dumps(self._extra_body, sort_keys=True)))

    def check(self, rows: Table, *, writing: bool) -> None:
        """Raise `InputError` unless each row has a question to ask, or `token_probs` to read."""
        rows.require("question" if writing else "token_probs")

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        """Yield each row's position with its trace, as they come. Closing it drops the rest.

        Raises:
            RequestError: No request can succeed. A row that fails by itself gets `Trace.failed`.
        """
        pool = ThreadPoolExecutor(self.concurrency, thread_name_prefix="rapcal-api")
        try:
            positions = {pool.submit(self._complete, row, decoding): position for position, row in enumerate(rows)}
            for future in as_completed(positions):
                position = positions.pop(future)
                try:
                    trace = self._trace(rows[position], task, future.result())
                except (RequestError, InputError) as error:
                    if isinstance(error, RequestError) and error.fatal:
                        raise
                    trace = Trace.failed(str(error))
                yield position, trace
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def warnings(self) -> list[str]:
        """What the replies so far say about the server."""
        seen = self._seen
        found = [
            f"{seen[flag]:,} answers {what} They are flagged `{flag}`."
            for flag, what in _FLAG_WARNINGS.items()
            if seen[flag]
        ]
        if 1 < seen["measured"] == seen["certain"]:
            found.append(
                "Every token has probability 1, so the answers cannot be ranked. The server probably reports "
                "probabilities after greedy sampling: set it to report the raw ones."
            )
        elif 0 < seen["long"] == seen["certain after the first"] and not seen["placeholder_probs"]:
            found.append(f"Every token after an answer's first has probability 1, which is unlikely. {_DRAFT_ADVICE}")
        return found

    def _trace(self, row: Row, task: Task, completion: Completion) -> Trace:
        text, probabilities, offsets, flags = completion.final_answer(self.prompt.stop_at_newline)
        if probabilities is None:
            raise RequestError(
                "The reply has no log-probabilities. Use a server and a model that return them; "
                "reasoning may have to be turned off."
            )
        self._seen.update(flags)
        if probabilities:
            self._seen.update({"measured": 1, "certain": min(probabilities) == 1})
        if len(probabilities) > 1:
            unmeasured = not any(token.has_alternatives for token in completion.tokens[1:])
            self._seen.update({"long": 1, "certain after the first": unmeasured and min(probabilities[1:]) == 1})
        spans = task.spans(row, text)
        return Trace.from_probabilities(text, spans, probabilities, np.array(offsets) if offsets else None, flags)

    def _complete(self, row: Row, decoding: Decoding) -> Completion:
        """Ask once, and once more with room to think if the reply was cut off in what may be a thought."""
        body = self._body(row, decoding)
        reply = self._request(body)
        limits = {field: limit for field in _LIMITS if isinstance(limit := body.get(field), int)}
        if not (reply.cut_off and limits and self.prompt.max_thinking_tokens and self._may_be_thinking(reply)):
            return reply
        longer = self._request(body | {field: n + self.prompt.max_thinking_tokens for field, n in limits.items()})
        if reply.thought or not reply.content.strip():
            return longer
        if longer.thought:
            self._prompt_opens_thought = True
            return longer
        if longer.cut_off and self._prompt_opens_thought:
            return replace(longer, content="")
        self._vain_probes += 1
        return reply

    def _may_be_thinking(self, reply: Completion) -> bool:
        """A chat template may open the thought in the prompt. Then only a longer reply shows its closing tag."""
        if reply.thought or not self._is_chat:
            return reply.thought
        text = reply.content.lstrip()
        passes_for_whole = self.prompt.stop_at_newline and "\n" in text
        is_suspect = (passes_for_whole or reply.has_preamble) and self._vain_probes < _MOST_VAIN_PROBES
        return not text or self._prompt_opens_thought or is_suspect

    def _body(self, row: Row, decoding: Decoding) -> dict[str, object]:
        # No `stop` is sent: a line break would end a thought too, and servers differ in the tokens they then list.
        limit = decoding.max_new_tokens or self.prompt.max_new_tokens
        body: dict[str, object] = {"model": self.model, "temperature": 0, "max_tokens": limit}
        if decoding.temperature:
            # Not a sum, with which a run's second sample would be the first of the run with the next seed.
            seed = zlib.crc32(f"{decoding.seed} {row['sample']}".encode()) >> 1 if row.get("sample") else decoding.seed
            body |= {"temperature": decoding.temperature, "top_p": decoding.top_p, "seed": seed}
        if self._is_chat:
            messages = [with_tool_arguments(turn, as_text=True) for turn in chat_messages(row, self.prompt)]
            body |= {"messages": messages, "logprobs": True, "top_logprobs": 1}
        else:
            body |= {"prompt": plain_prompt(row, self.prompt), "logprobs": 1}
        return {field: value for field, value in (body | self._extra_body).items() if value is not None}

    def _request(self, body: Mapping[str, object]) -> Completion:
        path = "/chat/completions" if self._is_chat else "/completions"
        try:
            # Untyped, because the client's own types fit no server but OpenAI's.
            reply = self._client.post(path, body=body, cast_to=object)
        except (ValueError, RecursionError):
            raise RequestError("The request or its reply is not valid JSON.") from None
        except self._openai.APIError as error:
            raise self._explained(error) from None  # The cause may quote the key.
        return Completion.parse(reply)

    def _explained(self, error: "APIError") -> RequestError:
        if isinstance(error, self._openai.APIStatusError):
            reason = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            advice = _FATAL_ADVICE.get(error.status_code, "")
            message = f"{self.base_url} replied HTTP {error.status_code}: {quotable(reason, self._key)}. {advice}"
            return RequestError(message.strip(), fatal=bool(advice))
        reason = quotable(error.__cause__ or error, self._key)
        if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout"):
            return RequestError(f"Cannot connect to {self.base_url}: {reason}. Is the server running?", fatal=True)
        if isinstance(error, self._openai.APITimeoutError):
            return RequestError(f"{self.base_url} did not reply in time. Raise --timeout or lower --concurrency.")
        return RequestError(f"The request to {self.base_url} failed: {reason}.")
