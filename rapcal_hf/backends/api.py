"""A language model behind an OpenAI-compatible server. Nothing here imports torch."""

import asyncio
import json
import logging
import zlib
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.client import Client
from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.backends.endpoints import DEFAULT_TIMEOUT, Endpoint, FlagNames, RequestError, ServerError
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.store import ERROR
from rapcal_hf.core.trace import PROBABILITY_FLOOR, Trace
from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import TOP_COUNT, Completion, Json
from rapcal_hf.errors import InputError
from rapcal_hf.readers.columns import trace_in_row
from rapcal_hf.tasks.rendering import chat_messages, plain_prompt, with_tool_arguments
from rapcal_hf.tasks.task import Task

logger = logging.getLogger(__name__)
_DEFAULT_FLAGS = FlagNames()
# What servers call the token limit of a reply.
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict")
_REASONING_PROBES = 3
_DRAFT_ADVICE = "llama.cpp reports that with speculative decoding: start it without a draft model."
_FLAG_WARNINGS = {
    "censored": f"have a token without a log-probability. It counts as {PROBABILITY_FLOOR:g}.",
    "placeholder_probs": f"have tokens of probability 1 that were not measured. {_DRAFT_ADVICE}",
    "filtered": "were stopped by the server, e.g. by a content filter.",
    "refused": "are refusals.",
    "tool_call": "call a tool and give no answer.",
}


def prompt_fields(row: Row, task: Task, prompt: PromptConfig) -> Json:
    """The `messages` of a request for a row as it is shown, and a `response_format` if its reply has a schema."""
    fields: Json = {"messages": [with_tool_arguments(turn, as_text=True) for turn in chat_messages(row, prompt)]}
    if (schema := task.reply_schema(row)) is not None:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return fields


class ApiBackend(ColumnBackend):
    """Generates replies through an OpenAI-compatible server, with the probability of each token.

    Few servers score a reply that they are given, so it reads the rows' own `token_probs`.

    >>> backend = ApiBackend("http://127.0.0.1:8000/v1", "smollm2", PromptConfig())
    >>> (trace,) = backend.read(Table([{"prediction": "Lima", "token_probs": [0.5, 0.8]}]), Task(), 1)
    >>> round(trace.likelihood, 2)
    0.4

    Args:
        base_url: The server's address, e.g. `http://127.0.0.1:8000/v1`. There is no default.
        name: The model's name on that server.
        prompt: With `use_chat_template=False` the prompt is plain text for `/completions`.
        api_key_env: The environment variable that holds the key; by default `OPENAI_API_KEY`, if it is set.
        concurrency: The number of concurrent requests. It does not change the result.
        max_retries: The number of retries after a lost connection, a timeout, or HTTP 408, 409, 429 or 5xx.
        timeout: The time limit of one attempt, in seconds.
        extra_body: Extra fields for each request. A value of None removes that field.
        top_logprobs: Whether to request each token's top logprobs too, which a head on `top_probs` reads.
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
        timeout: float = DEFAULT_TIMEOUT,
        extra_body: Mapping[str, object] | None = None,
        top_logprobs: bool = False,
        needs_probabilities: bool = True,
        flag_names: FlagNames = _DEFAULT_FLAGS,
    ) -> None:
        if concurrency < 1 or max_retries < 0:
            raise InputError("Expected a concurrency of 1 or more, and max_retries of 0 or more.")
        super().__init__("top_probs" if top_logprobs else "token_probs")
        self._endpoint = Endpoint(base_url, name, api_key_env, timeout, flag_names)
        self.base_url, self.model, self.prompt = self._endpoint.url, name, prompt
        self.concurrency, self.extra_body = concurrency, dict(extra_body or {})
        self._max_retries, self._top_logprobs = max_retries, top_logprobs
        self._needs_probabilities = needs_probabilities
        self._counts: Counter[str] = Counter()
        self._probe = _ReasoningProbe()

    def close(self) -> None:
        """Warn of any problems with the server that the replies have revealed."""
        counts = self._counts
        for flag, what in _FLAG_WARNINGS.items():
            if counts[flag]:
                logger.warning("%s answers %s They are flagged `%s`.", f"{counts[flag]:,}", what, flag)
        if 1 < counts["measured"] == counts["certain"]:
            logger.warning(
                "Every token has probability 1, so the answers cannot be ranked. The server probably reports "
                "probabilities after greedy sampling: set it to report the raw ones."
            )
        elif 0 < counts["long"] == counts["certain after the first"] and not counts["placeholder_probs"]:
            logger.warning(
                "Every token after an answer's first has probability 1, which is unlikely. %s", _DRAFT_ADVICE
            )

    def digest(self) -> str:
        """A cache key of all that shapes the answers besides the decoding."""
        return json.dumps([self.base_url, self.model, self.prompt.key(), self.extra_body, self.name], sort_keys=True)

    def check(self, rows: Table, *, writing: bool) -> None:
        """Raise `InputError` unless each row has a question to ask, or probabilities to read."""
        rows.require("question" if writing else self.name)

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        """Yield each row's position with its trace, as they arrive. Closing it cancels the rest.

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
        """Like `write`, but yields each reply's columns, or its `ERROR`, in place of a trace."""
        client, waiting = Client(self._endpoint, max_retries=self._max_retries), deque(range(len(rows)))
        running: dict[Future[Completion], int] = {}
        with client.in_background() as portal:
            while waiting or running:
                while waiting and len(running) < self.concurrency:
                    position = waiting.popleft()
                    body = self._body(rows[position], task, decoding)
                    running[portal.start_task_soon(self._complete, client, body, list(running))] = position
                for future in sorted(wait(running, return_when=FIRST_COMPLETED).done, key=running.__getitem__):
                    position = running.pop(future)
                    yield position, self._outcome(rows[position], task, future)

    def _body(self, row: Row, task: Task, decoding: Decoding) -> Json:
        # No `stop` is sent: a line break would end the reasoning too, and servers differ in the tokens they then list.
        limit = decoding.max_new_tokens or self.prompt.max_new_tokens
        body: Json = {"model": self.model, "temperature": 0, "max_tokens": limit}
        if decoding.temperature:
            # Not a sum, with which a run's second sample would be the first of the run with the next seed.
            seed = zlib.crc32(f"{decoding.seed} {row['sample']}".encode()) >> 1 if row.get("sample") else decoding.seed
            body |= {"temperature": decoding.temperature, "top_p": decoding.top_p, "seed": int(seed)}
        listed = TOP_COUNT if self._top_logprobs else 1
        if self.prompt.use_chat_template is False:
            body |= {"prompt": plain_prompt(row, self.prompt), "logprobs": listed}
        else:
            body |= {**prompt_fields(row, task, self.prompt), "logprobs": True, "top_logprobs": listed}
        return {field: value for field, value in (body | self.extra_body).items() if value is not None}

    async def _complete(self, client: Client, body: Json, earlier: Sequence[Future[Completion]]) -> Completion:
        """Ask once, and again with a larger token limit if the reply may have been cut off while reasoning."""

        async def ask(**changes: int) -> Completion:
            optional = not self._needs_probabilities
            return Completion.parse(await client.complete(body | changes, optional_logprobs=optional))

        reply, extra = await ask(), self.prompt.max_thinking_tokens
        larger = {field: body[field] + extra for field in _LIMITS if isinstance(body.get(field), int)}
        if not (reply.cut_off and extra and larger and ("messages" in body or reply.has_reasoning)):
            return reply
        if reply.is_cut_in_reasoning:
            return await ask(**larger)
        is_suspect = reply.has_preamble or (self.prompt.stop_at_newline and "\n" in reply.content.lstrip())
        return await self._probe.resolve(reply, is_suspect, lambda: ask(**larger), earlier)

    def _outcome(self, row: Row, task: Task, request: Future[Completion]) -> Row:
        try:
            return self._columns(row, task, request.result())
        except InputError as error:
            return {ERROR: str(error)}
        except ServerError as error:
            if advice := self._endpoint.advice_for(error):
                raise RequestError(f"{error} {advice}") from None
            if error.kind == "timeout":
                return {ERROR: f"{error} Raise {self._endpoint.flags.timeout}, or lower the concurrency."}
            return {ERROR: str(error)}

    def _columns(self, row: Row, task: Task, completion: Completion) -> Row:
        answer = completion.final_answer(self.prompt.stop_at_newline)
        if (probabilities := answer.token_probs) is None:
            if self._needs_probabilities:
                raise InputError(
                    "The reply has no log-probabilities. Use a server and a model that return them; "
                    "reasoning may have to be turned off."
                )
            return {**answer.columns(), "flags": [*answer.flags, "no_logprobs"]}
        columns = answer.columns(offsets=not task.spans(row, answer.text)[0].is_whole)
        if self._top_logprobs:
            columns |= completion.top_columns(answer)
            if "top_probs" not in columns:
                raise InputError("The reply has no `top_logprobs`. Use a server that lists them, or do without.")
        self._counts.update(answer.flags)
        if probabilities:
            self._counts.update({"measured": 1, "certain": min(probabilities) == 1})
        if len(probabilities) > 1:
            unmeasured = not any(token.alternatives for token in completion.tokens[1:])
            self._counts.update({"long": 1, "certain after the first": unmeasured and min(probabilities[1:]) == 1})
        return columns


class _ReasoningProbe:
    """Finds out whether the server's chat template opens a reasoning block in the prompt.

    A reply that is cut off then has no tag, and only a longer one shows the closing tag. The first few suspects are
    requested again, one at a time in the order of the rows, so the result does not depend on timing.
    """

    def __init__(self) -> None:
        self._template_opens_reasoning, self._probes_left = False, _REASONING_PROBES

    async def resolve(
        self,
        reply: Completion,
        is_suspect: bool,
        ask_longer: Callable[[], Awaitable[Completion]],
        earlier: Sequence[Future[Completion]],
    ) -> Completion:
        """The reply to keep for a row. `earlier` are the unfinished requests of the rows before it."""
        if self._probes_left and not self._template_opens_reasoning:
            await asyncio.gather(*map(asyncio.wrap_future, earlier), return_exceptions=True)
        if not (self._template_opens_reasoning or (is_suspect and self._probes_left)):
            return reply
        longer = await ask_longer()
        if longer.has_reasoning:
            self._template_opens_reasoning = True
            return longer
        if self._template_opens_reasoning:
            return replace(longer, content="") if longer.cut_off else reply
        self._probes_left -= 1
        return reply
