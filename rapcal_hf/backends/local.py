"""The backend of a model in this process: rows to prompts, through the engine, to traces."""

import json
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from rapcal_hf.backends import architecture
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding
from rapcal_hf.backends.engine.distributions import Sampler
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.replies import ReplyWriter
from rapcal_hf.backends.offsets import token_offsets
from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.backends.window import CONTEXT_CUT, REPLY_SHARE, with_shorter_context
from rapcal_hf.backends.writing import Writing, with_contrast
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.core.reasoning import final_answer, final_answer_span
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.trace import Trace, tokens_within
from rapcal_hf.data import Row, Table
from rapcal_hf.data.labels import for_each_row
from rapcal_hf.data.table import RowError, where
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.task import TokenMask

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# A finished reply is tokenised again after its prompt, and may then take a few tokens more.
_RETOKENISED = 8


class _Prompt(NamedTuple):
    """A prompt's text, with special tokens hidden, its tokens, and whether its passage was cut to fit."""

    text: str
    ids: list[int]
    is_cut: bool = False


class LocalBackend:
    """Generates and reads replies with one backbone and prompt. What rows have in common is run once.

    A row has `question` (and optionally `context`) or `messages`. If `rows` is a `Table`, errors name its file. One
    thread at a time may use an instance; its open generators share one running batch.

    >>> from transformers import ByT5Tokenizer, GPT2Config, GPT2LMHeadModel
    >>> backbone = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1))
    >>> backend = LocalBackend(backbone, ByT5Tokenizer(), PromptConfig("", examples=()), layers=[1])
    >>> (trace,) = backend.read(Table([{"question": "Capital of Peru?", "prediction": "Lima"}]), Task.named("short"))
    >>> len(trace.token_probs), trace.states.shape
    (5, (1, 1, 8))

    Args:
        backbone: Any causal language model.
        tokenizer: The backbone's.
        prompt: How a row becomes a prompt, and where a reply stops.
        layers: After which layers the states of a trace are read.
        cache_bytes: The most memory for keys and values.
    """

    name = "backbone"
    provides = frozenset({"token_probs", "distributions", "states", "contrast"})

    def __init__(
        self,
        backbone: architecture.Backbone,
        tokenizer: "PreTrainedTokenizerBase",
        prompt: PromptConfig,
        layers: Sequence[int] = (),
        cache_bytes: int | None = None,
    ) -> None:
        self.backbone, self.tokenizer, self.prompt, self.layers = backbone, tokenizer, prompt, tuple(layers)
        self.prompter, self.cache_bytes = Prompter(tokenizer, prompt), cache_bytes
        self._end_ids = architecture.end_ids(backbone, tokenizer) | self.prompter.turn_end_ids

    @cached_property
    def engine(self) -> Engine:
        """What runs the tokens."""
        return Engine(self.backbone, sorted(self._end_ids | self._line_ids), self.layers, self.cache_bytes)

    @property
    def stop_ids(self) -> torch.Tensor:
        """The tokens that end a reply."""
        return self.engine.stop_ids

    def clear_cache(self) -> None:
        """Forget the prompts and replies of earlier calls, and free their memory."""
        self.engine.clear_cache()

    def digest(self) -> str:
        return json.dumps([self.prompt.key(), self.layers], sort_keys=True)

    @staticmethod
    def check(rows: Table, *, writing: bool) -> None:
        rows.require("question")
        if not writing:
            rows.require("prediction", hint="Run `rapcal answer` first.")

    def check_lengths(self, rows: Table, task: Task) -> None:
        """Reject all rows that exceed the window at once. They are tokenised singly, in constant memory."""
        causes: dict[str, str] = {}
        for row in (rows[index : index + 1] for index in range(len(rows))):
            replies = [row[0].get("prediction") or ""]
            try:
                self._encode_answers(row, self._prompts(row, task, replies), replies)
            except RowError as error:
                causes |= error.causes
        if causes:
            raise RowError.at(causes, is_every_row=len(causes) == len(rows))

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        """Yield each row's position with the trace of a new reply, as they end. Closing it drops the rest."""
        prompts = self._prompts(rows, task)
        writers = self._writers(rows, prompts, task, decoding)
        jobs = [Job(prompt.ids, writer=writer) for prompt, writer in zip(prompts, writers, strict=True)]
        yield from self._traces(rows, task, prompts, jobs, decoding.batch_size)

    def start(
        self,
        row: Row,
        task: Task,
        decoding: Decoding,
        *,
        stop: Sequence[str] = (),
        top_logprobs: int | None = None,
        mask: TokenMask | None = None,
    ) -> Writing:
        """Add one reply to the running batch. `step` advances it.

        Args:
            row: As the task shows it.
            task: What is asked.
            decoding: How the reply is generated.
            stop: Stop strings, in addition to the task's.
            top_logprobs: How many top logprobs to record at each position.
            mask: A constraint in place of the task's. Under it a line break does not end the reply.
        """
        rows = Table([row])
        (prompt,) = self._prompts(rows, task)
        (writer,) = self._writers(rows, [prompt], task, decoding, mask)
        writer.stops = [*writer.stops, *filter(None, stop)]
        job = Job(prompt.ids, writer=writer, n_alternatives=top_logprobs or 0)
        trace_of = partial(self._trace, row, task, prompt, job, writer)
        return Writing(self.engine, job, writer, partial(self._contrast_job, row, task, job), trace_of)

    def step(self, batch_size: int = DEFAULT_BATCH_SIZE) -> None:
        """Advance all started replies by one forward pass."""
        self.engine.step(batch_size)

    def stream(self, row: Row, task: Task, decoding: Decoding) -> Generator[str, None, Trace]:
        """Yield pieces that join to the final answer, and return its trace. Closing it cancels the work."""
        writing, given = self.start(row, task, decoding), 0
        try:
            # Another caller's steps may have ended it, with text still to give.
            while (piece := writing.text[given:]) or not writing.done:
                if piece:
                    given += len(piece)
                    yield piece
                else:
                    self.step(decoding.batch_size)
        finally:
            writing.cancel()
        return writing.trace()

    def read(
        self, rows: Table, task: Task, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent
    ) -> list[Trace]:
        """The trace of each row's `prediction`, as if the backbone had generated it."""
        texts, traces = [row["prediction"] for row in rows], {}
        prompts = self._prompts(rows, task, texts)
        replies = self._encode_answers(rows, prompts, texts)
        jobs = [Job(prompt.ids, reply) for prompt, reply in zip(prompts, replies, strict=True)]
        for index, trace in self._traces(rows, task, prompts, jobs, batch_size):
            traces[index] = trace
            advance(1)
        return [traces[index] for index in range(len(rows))]

    def next_token_log_probs(
        self, rows: Sequence[Row], token_ids: Sequence[int], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> NDArray[np.float32]:
        """`(rows, token_ids)`: the log-probabilities of these tokens right after each row's prompt."""
        prompts, _ = self.encode(rows, [""] * len(rows))
        watchers = [_Watcher(token_ids) for _ in prompts]
        jobs = [Job(prompt, writer=watcher) for prompt, watcher in zip(prompts, watchers, strict=True)]
        list(self._as_done(jobs, batch_size))
        return np.array([watcher.log_probs for watcher in watchers], np.float32).reshape(len(rows), len(token_ids))

    def encode(self, rows: Sequence[Row], predictions: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
        """The tokens of the prompts and of the final answers, checked against the model's window."""
        prompts = self._prompts(rows)
        return [prompt.ids for prompt in prompts], self._encode_answers(rows, prompts, predictions)

    @cached_property
    def _line_ids(self) -> set[int]:
        return architecture.newline_ids(self.backbone, self.tokenizer) if self.prompt.stop_at_newline else set()

    @cached_property
    def _window(self) -> int:
        return architecture.max_positions(self.backbone) or sys.maxsize

    def _writers(
        self, rows: Table, prompts: Sequence[_Prompt], task: Task, decoding: Decoding, given: TokenMask | None = None
    ) -> list[ReplyWriter]:
        wanted, writers = decoding.max_new_tokens or self.prompt.max_new_tokens, []
        for index, (row, prompt) in enumerate(zip(rows, prompts, strict=True)):
            room = self._window - len(prompt.ids)
            limit = max(1, min(wanted, room - _RETOKENISED)) if task.fits_window else wanted
            self._check_length(rows.where(index), len(prompt.ids), limit)
            mask, identity = given or task.constraint(row, self.tokenizer), f"{row.get('sample') or 0} {prompt.ids}"
            writers.append(
                ReplyWriter(
                    self.tokenizer,
                    self._end_ids,
                    () if given else self._line_ids,
                    limit=limit,
                    thinking_limit=min(limit + self.prompt.max_thinking_tokens, room),
                    encode=partial(self._encode_answer, rows.where(index), prompt),
                    sampler=Sampler(decoding, identity, mask) if mask or decoding.temperature else None,
                    stops=task.stop,
                )
            )
        return writers

    def _traces(
        self, rows: Table, task: Task, prompts: Sequence[_Prompt], jobs: Sequence[Job], batch_size: int
    ) -> Iterator[tuple[int, Trace]]:
        """Run the jobs, and then together those that read their replies under the task's contrast."""
        writers, waiting = [cast(ReplyWriter | None, job.writer) for job in jobs], []  # A finished job has none.
        for index in self._as_done(jobs, batch_size):
            trace = self._trace(rows[index], task, prompts[index], jobs[index], writers[index])
            if (contrast := self._contrast_job(rows[index], task, jobs[index])) is None:
                yield index, trace
            else:
                waiting.append((index, trace, contrast))
        for place in self._as_done([contrast for *_, contrast in waiting], batch_size) if waiting else ():
            index, own, contrast = waiting[place]
            yield index, with_contrast(own, contrast)

    def _contrast_job(self, row: Row, task: Task, job: Job) -> Job | None:
        other = task.contrast(row)
        return None if other is None else Job(self._prompts([other])[0].ids, job.reply)

    def _as_done(self, jobs: Sequence[Job], batch_size: int) -> Iterator[int]:
        positions = {job: index for index, job in enumerate(jobs)}
        with closing(self.engine.run(jobs, batch_size)) as steps:
            for done in steps:
                yield from map(positions.__getitem__, done)

    def _trace(self, row: Row, task: Task, prompt: _Prompt, job: Job, writer: ReplyWriter | None) -> Trace:
        text, truncated = (writer.text, writer.truncated) if writer else (row["prediction"], False)
        spans, offsets, ranges = task.spans(row, text), None, [range(len(job.reply))]
        if not spans[0].is_whole:
            offsets = token_offsets(self.tokenizer, job.reply, *final_answer_span(text))
            ranges = [tokens_within(offsets, span) for span in spans]
        # The first state is the prompt's last, which is no part of the reply.
        own, job.states = np.array(job.states)[1:], []
        states = np.array([own[within.start : within.stop].sum(0) / max(1, len(within)) for within in ranges])
        flags = tuple(flag for flag, is_set in (("truncated", truncated), (CONTEXT_CUT, prompt.is_cut)) if is_set)
        return Trace(text, spans, np.array(job.statistics), offsets, states, flags)

    def _prompts(self, rows: Sequence[Row], task: Task | None = None, replies: Sequence[str] = ()) -> list[_Prompt]:
        """Each row's prompt. If the `task` allows it, a passage is cut to leave room for the reply."""
        texts = for_each_row(rows, self.prompter.render_hidden)
        prompts = list(map(_Prompt, texts, self.prompter.tokenise(texts)))
        if task is None or not task.fits_window:
            return prompts
        # The same in generating and in reading, so that a reply is read with the context that it was generated from.
        usual = min(self.prompt.max_new_tokens + _RETOKENISED, int(self._window * REPLY_SHARE))
        lengths = map(len, self.prompter.tokenise(replies)) if replies else [0] * len(rows)
        for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            room = self._window - max(usual, length + _RETOKENISED)
            if row.get("context") and len(prompts[index].ids) > room:
                shorter = with_shorter_context(row, room, lambda row: len(self._prompts([row])[0].ids))
                prompts[index] = self._prompts([shorter])[0]._replace(is_cut=True)
        return prompts

    def _encode_answers(
        self, rows: Sequence[Row], prompts: Sequence[_Prompt], texts: Sequence[str]
    ) -> list[list[int]]:
        answers = self.prompter.encode_answers([prompt[:2] for prompt in prompts], list(map(final_answer, texts)))
        for index, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
            self._check_length(where(rows, index), len(prompt.ids), len(answer))
        return answers

    def _encode_answer(self, place: str, prompt: _Prompt, answer: str) -> list[int]:
        (tokens,) = self.prompter.encode_answers([prompt[:2]], [answer])
        self._check_length(place, len(prompt.ids), len(tokens))
        return tokens

    def _check_length(self, place: str, prompt: int, answer: int) -> None:
        if prompt + answer > self._window:
            cause = (
                f"the prompt has {prompt} tokens and the answer needs {answer}, too long for this model's "
                f"{self._window}. Shorten the question or its context, or use fewer examples or a model with a "
                "longer context."
            )
            raise RowError.at({place: cause})


class _Watcher:
    """A `Writer` that notes how likely some tokens are, and writes nothing."""

    def __init__(self, token_ids: Sequence[int]) -> None:
        self._ids = list(token_ids)
        self.log_probs: list[float] = []

    def sampler(self, logits: torch.Tensor, reply: Sequence[int]) -> int:
        self.log_probs = logits.float().log_softmax(-1)[self._ids].tolist()
        return 0

    def finish(self, reply: list[int], token: int) -> list[int]:
        return reply
