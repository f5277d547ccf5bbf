"""A language model behind an OpenAI-compatible server. Nothing here imports torch."""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.backends.endpoints import FlagNames, RequestError, checked_url, key_from_environment, quotable
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.trace import PROBABILITY_FLOOR, Trace
from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import TOP_COUNT, Completion
from rapcal_hf.errors import InputError, import_extra
from rapcal_hf.readers.columns import trace_in_row
from rapcal_hf.tasks.rendering import chat_messages, plain_prompt, with_tool_arguments
from rapcal_hf.tasks.task import TASK_SETTINGS, Task

if TYPE_CHECKING:
    from openai import APIError

logger = logging.getLogger(__name__)
# Where `ask` says why a row got no reply.
ERROR = "error"
_DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
_KEY_ADVICE = f"Put the key in {_DEFAULT_KEY_VARIABLE}, or name another variable with {{key}}."
_FATAL_ADVICE = {401: _KEY_ADVICE, 403: _KEY_ADVICE, 404: "Check {model}, and {url}, which usually ends in /v1."}
_USUAL_FLAGS = FlagNames()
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


def takes_schema(task: Task) -> bool:
    """Whether the task holds its replies to a row's `schema`."""
    return getattr(task, "name", None) == TASK_SETTINGS["schema"]


def prompt_fields(row: Row, task: Task, prompt: PromptConfig) -> dict[str, object]:
    """The `messages` that ask a server a row as it is shown, and the `response_format` that holds it to a schema."""
    messages = [with_tool_arguments(turn, as_text=True) for turn in chat_messages(row, prompt)]
    if not takes_schema(task) or not (schema := row.get("schema") or task.settings.get("schema")):
        return {"messages": messages}
    from rapcal_hf.tasks.json.schemas import Schema  # It loads a grammar compiler.

    described = {"name": "reply", "schema": Schema.of(schema).document}
    return {"messages": messages, "response_format": {"type": "json_schema", "json_schema": described}}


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
        top_logprobs: Whether to ask for each token's rivals too, which a head on `top_probs` reads.
        needs_probabilities: If not, a reply that has none is flagged `no_logprobs`, and does not fail.
        flag_names: What messages call these settings.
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
        top_logprobs: bool = False,
        needs_probabilities: bool = True,
        flag_names: FlagNames = _USUAL_FLAGS,
    ) -> None:
        if concurrency < 1 or max_retries < 0 or not timeout > 0:
            raise InputError("Expected a concurrency of 1 or more, max_retries of 0 or more and a timeout above 0.")
        super().__init__("top_probs" if top_logprobs else "token_probs")
        self._top_logprobs, self._needs_probabilities, self._flags = top_logprobs, needs_probabilities, flag_names
        self.base_url = checked_url(base_url, flag_names.url, "http://127.0.0.1:8000/v1")
        self.model, self.prompt, self.concurrency = name, prompt, concurrency
        self._is_chat = prompt.use_chat_template is not False
        self.extra_body = dict(extra_body or {})
        self._key = key_from_environment(api_key_env, _DEFAULT_KEY_VARIABLE, flag_names.key)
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
        return json.dumps([self.base_url, self.model, self.prompt.key(), self.extra_body, self.name], sort_keys=True)

    def check(self, rows: Table, *, writing: bool) -> None:
        """Raise `InputError` unless each row has a question to ask, or probabilities to read."""
        rows.require("question" if writing else self.name)

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        """Yield each row's position with its trace, as they come. Closing it drops the rest.

        Raises:
            RequestError: No request can succeed. A row that fails by itself gets `Trace.failed`.
        """
        with closing(self.ask(rows, task, decoding)) as answers:
            for position, found in answers:
                if ERROR in found:
                    yield position, Trace.failed(found[ERROR])
                else:
                    row = {**rows[position], "token_probs": [], "top_probs": [], **found}
                    yield position, trace_in_row(row, self.name, task, found["flags"])

    def ask(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Row], None, None]:
        """As `write`, with the columns that a reply gives its row, or else its `ERROR`, in place of a trace."""
        pool = ThreadPoolExecutor(self.concurrency, thread_name_prefix="rapcal-api")
        try:
            positions = {pool.submit(self._complete, row, task, decoding): i for i, row in enumerate(rows)}
            for future in as_completed(positions):
                position = positions.pop(future)
                try:
                    found = self._columns(task, future.result())
                except (RequestError, InputError) as error:
                    if isinstance(error, RequestError) and error.fatal:
                        raise
                    found = {ERROR: str(error)}
                yield position, found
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

    def _columns(self, task: Task, completion: Completion) -> Row:
        answer = completion.final_answer(self.prompt.stop_at_newline)
        columns, probabilities = answer.columns(offsets=task.lists_spans), answer.token_probs
        if probabilities is None and not self._needs_probabilities:
            return {**columns, "flags": [*answer.flags, "no_logprobs"]}
        if probabilities is None:
            raise RequestError(
                "The reply has no log-probabilities. Use a server and a model that return them; "
                "reasoning may have to be turned off."
            )
        if self._top_logprobs:
            columns |= completion.top_columns(answer)
            if "top_probs" not in columns:
                raise RequestError("The reply has no `top_logprobs`. Use a server that lists them, or do without.")
        self._seen.update(answer.flags)
        if probabilities:
            self._seen.update({"measured": 1, "certain": min(probabilities) == 1})
        if len(probabilities) > 1:
            unmeasured = not any(token.alternatives for token in completion.tokens[1:])
            self._seen.update({"long": 1, "certain after the first": unmeasured and min(probabilities[1:]) == 1})
        return columns

    def _complete(self, row: Row, task: Task, decoding: Decoding) -> Completion:
        """Ask once, and once more with room to think if the reply was cut off in what may be a thought."""
        body = self._body(row, task, decoding)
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

    def _body(self, row: Row, task: Task, decoding: Decoding) -> dict[str, object]:
        # No `stop` is sent: a line break would end a thought too, and servers differ in the tokens they then list.
        limit = decoding.max_new_tokens or self.prompt.max_new_tokens
        body: dict[str, object] = {"model": self.model, "temperature": 0, "max_tokens": limit}
        if decoding.temperature:
            # Not a sum, with which a run's second sample would be the first of the run with the next seed.
            seed = zlib.crc32(f"{decoding.seed} {row['sample']}".encode()) >> 1 if row.get("sample") else decoding.seed
            body |= {"temperature": decoding.temperature, "top_p": decoding.top_p, "seed": seed}
        listed = TOP_COUNT if self._top_logprobs else 1
        if self._is_chat:
            body |= {**prompt_fields(row, task, self.prompt), "logprobs": True, "top_logprobs": listed}
        else:
            body |= {"prompt": plain_prompt(row, self.prompt), "logprobs": listed}
        return {field: value for field, value in (body | self.extra_body).items() if value is not None}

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
            advice = _FATAL_ADVICE.get(error.status_code, "").format(**self._flags._asdict())
            message = f"{self.base_url} replied HTTP {error.status_code}: {quotable(reason, self._key)}. {advice}"
            return RequestError(message.strip(), fatal=bool(advice))
        reason = quotable(error.__cause__ or error, self._key)
        if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout"):
            return RequestError(f"Cannot connect to {self.base_url}: {reason}. Is the server running?", fatal=True)
        if isinstance(error, self._openai.APITimeoutError):
            return RequestError(
                f"{self.base_url} did not reply in time. Raise {self._flags.timeout}, or ask less at once."
            )
        return RequestError(f"The request to {self.base_url} failed: {reason}.")
