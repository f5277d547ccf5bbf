"""A language model behind an OpenAI-compatible server. Nothing here imports torch."""

import json
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from rapcal_hf.backends.api_replies import Reply
from rapcal_hf.backends.endpoints import RequestError, checked_url, key_from_environment, quotable
from rapcal_hf.data import Row
from rapcal_hf.errors import InputError, import_extra
from rapcal_hf.tasks.prompt_config import PLACEHOLDER, PromptConfig

Message = dict[str, Any]
_DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
_KEY_ADVICE = f"Put the key in {_DEFAULT_KEY_VARIABLE}, or name another variable with --api-key-env."
_FATAL_ADVICE = {
    401: _KEY_ADVICE,
    403: _KEY_ADVICE,
    404: "Check --api-model, and --base-url, which usually ends in /v1.",
}


class ApiModel:
    """Answers rows greedily through the `openai` client, with the probability of each token.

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
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        if concurrency < 1 or max_retries < 0 or not timeout > 0:
            raise InputError("Expected a concurrency of 1 or more, max_retries of 0 or more and a timeout above 0.")
        self.base_url = checked_url(base_url, "--base-url", "http://127.0.0.1:8000/v1")
        self.name, self.prompt, self.concurrency = name, prompt, concurrency
        self._extra_body = dict(extra_body or {})
        self._key = key_from_environment(api_key_env, _DEFAULT_KEY_VARIABLE)
        self._openai = import_extra("openai", "api")
        # The client insists on a key, and local servers ignore it.
        self._client = self._openai.OpenAI(
            base_url=self.base_url, api_key=self._key or "none", max_retries=max_retries, timeout=timeout
        )

    def close(self) -> None:
        self._client.close()

    def digest(self) -> str:
        """A key for a stopped run, of all that shapes the answers."""
        return repr((self.base_url, self.name, self.prompt, json.dumps(self._extra_body, sort_keys=True)))

    def answer(self, row: Row) -> Row:
        """The columns `prediction`, `token_probs`, `likelihood` and `flags` for one row."""
        limit = self.prompt.max_new_tokens
        reply = self._request(row, limit)
        if reply.thought and reply.cut_off:
            reply = self._request(row, limit + self.prompt.max_thinking_tokens)
        return reply.columns(self.prompt.stop_at_newline)

    def answer_each(self, rows: Sequence[Row]) -> Generator[tuple[int, Row | RequestError], None, None]:
        """Yield each row's position with its columns or its error, as they come. Closing it drops the rest."""
        pool = ThreadPoolExecutor(self.concurrency, thread_name_prefix="rapcal-api")
        try:
            positions = {pool.submit(self.answer, row): position for position, row in enumerate(rows)}
            for future in as_completed(positions):
                error = future.exception()
                yield positions[future], error if isinstance(error, RequestError) else future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _request(self, row: Row, max_tokens: int) -> Reply:
        # No `stop` is sent: a line break would end a thought too, and servers differ in the tokens they then list.
        body: dict[str, Any] = {"model": self.name, "temperature": 0, "max_tokens": max_tokens}
        if self.prompt.use_chat_template is False:
            path, body = "/completions", {**body, "prompt": plain_prompt(row, self.prompt), "logprobs": 1}
        else:
            asked = {"messages": chat_messages(row, self.prompt), "logprobs": True, "top_logprobs": 1}
            path, body = "/chat/completions", {**body, **asked}
        body = {field: value for field, value in {**body, **self._extra_body}.items() if value is not None}
        try:
            # Untyped, because the client's own types fit no server but OpenAI's.
            return Reply.parse(self._client.post(path, body=body, cast_to=object))
        except ValueError:
            raise RequestError("The request or its reply is not valid JSON.") from None
        except self._openai.APIError as error:
            raise self._explained(error) from None  # The cause may quote the key.

    def _explained(self, error: Any) -> RequestError:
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


def chat_messages(row: Row, prompt: PromptConfig) -> list[Message]:
    """The conversation that the server is to continue."""
    if row.get("messages"):
        return _logged_turns(row)
    # A last line such as "Answer:" would open the assistant's turn, which few servers let a client do.
    head, _, last_line = prompt.template.rpartition("\n")
    template = head if head and not PLACEHOLDER.search(last_line) else prompt.template
    messages = [{"role": "system", "content": prompt.instruction}] if prompt.instruction else []
    for question, answer in prompt.examples:
        messages += [{"role": "user", "content": _fill(template, question)}, {"role": "assistant", "content": answer}]
    return [*messages, {"role": "user", "content": _fill(template, row["question"], _context_of(row))}]


def plain_prompt(row: Row, prompt: PromptConfig) -> str:
    """The text that a backbone without a chat template would read."""
    if row.get("messages"):
        turns = (f"{turn['role'].capitalize()}: {turn.get('content') or ''}\n" for turn in _logged_turns(row))
        return "".join(turns) + "Assistant:"
    template = prompt.template + "\n" * prompt.template.endswith(("{question}", "{context}"))
    gap = "" if template[-1].isspace() else " "
    shots = [_fill(template, question) + gap + answer for question, answer in prompt.examples]
    return "\n\n".join(filter(None, [prompt.instruction, *shots, _fill(template, row["question"], _context_of(row))]))


def _logged_turns(row: Row) -> list[Message]:
    *earlier, last = row["messages"]
    if context := _context_of(row):
        last = {**last, "content": f"Context: {context}\n{last.get('content') or ''}"}
    return [*earlier, last]


def _context_of(row: Row) -> str:
    context = row.get("context") or ""
    return context if isinstance(context, str) else "\n\n".join(context)


def _fill(template: str, question: str, context: str = "") -> str:
    if context and "{context}" not in template:
        template = "Context: {context}\n" + template
    return PLACEHOLDER.sub(lambda match: question if match[1] == "question" else context, template)
