"""A language model behind an OpenAI-compatible server. Nothing here imports torch."""

import json
import logging
import zlib
from collections import Counter, deque
from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import partial

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.columns import ColumnBackend
from rapcal_hf.backends.completer import Completer
from rapcal_hf.backends.endpoints import DEFAULT_TIMEOUT, Endpoint, FlagNames, RequestError, ServerError
from rapcal_hf.backends.replies import DRAFT_ADVICE, TEMPERED, ServerReply, read_replies
from rapcal_hf.backends.window import CONTEXT_CUT
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.store import ERROR
from rapcal_hf.core.trace import PROBABILITY_FLOOR, Trace
from rapcal_hf.data import Row, Table
from rapcal_hf.data.completions import TOP_COUNT, Json
from rapcal_hf.errors import InputError
from rapcal_hf.readers.columns import trace_in_row
from rapcal_hf.tasks.rendering import chat_messages, plain_prompt, with_tool_arguments
from rapcal_hf.tasks.response_format import response_format
from rapcal_hf.tasks.task import Task

logger = logging.getLogger(__name__)
_DEFAULT_FLAGS = FlagNames()
_FILTERED = {"choices": [{"message": {}, "finish_reason": "content_filter"}]}
_FLAG_WARNINGS = {
    "censored": f"have a token without a log-probability. It counts as {PROBABILITY_FLOOR:g}.",
    TEMPERED: "have logprobs that SGLang scales by the temperature, unless SGLANG_RETURN_ORIGINAL_LOGPROB is set.",
    CONTEXT_CUT: "are to prompts that the server has cut. Raise OLLAMA_CONTEXT_LENGTH there.",
    "filtered": "were stopped by the server, e.g. by a content filter.",
    "refused": "are refusals.",
    "tool_call": "call a tool and give no answer.",
}


def prompt_fields(row: Row, task: Task, prompt: PromptConfig) -> Json:
    """The `messages` of a request for a row as it is shown, and a `response_format` if its reply has a schema."""
    fields: Json = {"messages": [with_tool_arguments(turn, as_text=True) for turn in chat_messages(row, prompt)]}
    if (schema := task.reply_schema(row)) is not None:
        fields["response_format"] = response_format(schema)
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
        api_key_env: The environment variable that holds the key; by default `OPENAI_API_KEY`, but only for OpenAI
            and for this machine.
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
        self.endpoint = Endpoint(base_url, name, api_key_env, timeout, flag_names)
        self._client = Completer(self.endpoint, max_retries=max_retries)
        self.base_url, self.model, self.prompt = self.endpoint.url, name, prompt
        self.concurrency, self.extra_body = concurrency, dict(extra_body or {})
        self._top_logprobs, self._needs_probabilities = top_logprobs, needs_probabilities
        self._counts: Counter[str] = Counter()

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
        elif 0 < counts["long"] == counts["certain after the first"]:
            logger.warning(
                "Every token after an answer's first has probability 1, which is unlikely. %s", DRAFT_ADVICE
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
        waiting, running, bodies = deque(range(len(rows))), dict[Future[Json], int](), dict[int, Json]()
        complete = partial(self._client.complete, required=self._required(decoding), prompt=self.prompt)
        with self._client.in_background() as portal:
            while waiting or running:
                while waiting and len(running) < self.concurrency:
                    position = waiting.popleft()
                    bodies[position] = self._body(rows[position], task, decoding)
                    request = partial(complete, bodies[position], may_raise_limit=True, earlier=list(running))
                    running[portal.start_task_soon(request)] = position
                for future in sorted(wait(running, return_when=FIRST_COMPLETED).done, key=running.__getitem__):
                    position = running.pop(future)
                    yield position, self._outcome(rows[position], task, bodies.pop(position), future)

    def _body(self, row: Row, task: Task, decoding: Decoding) -> Json:
        # No `stop` is sent: a line break would end the reasoning too, and servers differ in the tokens they then list.
        limit = decoding.max_new_tokens or self.prompt.max_new_tokens
        body: Json = {"model": self.model, "temperature": 0, "max_tokens": limit}
        if decoding.temperature:
            seed = seed_of_sample(decoding.seed, row.get("sample"))
            body |= {"temperature": decoding.temperature, "top_p": decoding.top_p, "seed": seed}
        listed = TOP_COUNT if self._top_logprobs else 1
        if self.prompt.use_chat_template is False:
            body |= {"prompt": plain_prompt(row, self.prompt), "logprobs": listed}
        else:
            body |= {**prompt_fields(row, task, self.prompt), "logprobs": True, "top_logprobs": listed}
        return {field: value for field, value in (body | self.extra_body).items() if value is not None}

    def _required(self, decoding: Decoding) -> set[str]:
        """The fields that the user has asked for, or that the head reads."""
        needed = {
            "temperature": decoding.temperature > 0,
            "top_p": decoding.top_p < 1,
            "logprobs": self._needs_probabilities,
            "top_logprobs": self._top_logprobs,
        }
        return {*self.extra_body, *(field for field, is_needed in needed.items() if is_needed)}

    def _outcome(self, row: Row, task: Task, body: Json, request: Future[Json]) -> Row:
        try:
            completion = request.result()
        except InputError as error:
            return {ERROR: str(error)}
        except ServerError as error:
            if error.code != "content_filter":  # Azure's, for a prompt. Asking again would not help.
                return {ERROR: self._row_error(error)}
            completion = _FILTERED
        first_line_only = self.prompt.stop_at_newline
        reply, *_ = read_replies(body, completion, first_line_only=first_line_only, top_logprobs=self._top_logprobs)
        if reply.fault and self._needs_probabilities:
            return {ERROR: reply.fault}
        self._count(reply)
        answer = reply.answer
        if answer.token_probs is None:
            return {**answer.columns(), "flags": [*answer.flags, "no_logprobs"]}
        return answer.columns(offsets=not task.spans(row, answer.text)[0].is_whole) | reply.top_columns

    def _row_error(self, error: ServerError) -> str:
        """The message for a row. An error that every request would get is raised."""
        if advice := self.endpoint.advice_for(error):
            raise RequestError(f"{error} {advice}") from None
        if error.kind == "timeout":
            return f"{error} Raise {self.endpoint.flags.timeout}, or lower the concurrency."
        return str(error)

    def _count(self, reply: ServerReply) -> None:
        self._counts.update(reply.answer.flags)
        if probabilities := reply.answer.token_probs:
            self._counts.update({"measured": 1, "certain": min(probabilities) == 1})
            if len(probabilities) > 1:
                unmeasured = not any(token.alternatives for token in reply.completion.tokens[1:])
                self._counts.update({"long": 1, "certain after the first": unmeasured and min(probabilities[1:]) == 1})


def seed_of_sample(seed: int, sample: object) -> int:
    """Not a sum, with which a run's second sample would be the first of the run with the next seed."""
    return zlib.crc32(f"{seed} {sample}".encode()) >> 1 if sample else int(seed)
