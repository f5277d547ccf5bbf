"""The backend of a model in this process: rows to prompts, through the engine, to traces."""

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from rapcal_hf._reasoning import final_answer, final_answer_span
from rapcal_hf.backends import architecture
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Advance, Decoding, silent
from rapcal_hf.backends.engine.distributions import Sampler
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.replies import ReplyWriter
from rapcal_hf.backends.offsets import token_offsets
from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.data import Row, Table
from rapcal_hf.data.table import where
from rapcal_hf.errors import InputError
from rapcal_hf.heads.readings import Readings
from rapcal_hf.heads.trace import Trace, tokens_within
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.prompt_config import PromptConfig

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class LocalBackend:
    """Writes and reads replies with one backbone and prompt. What rows have in common is run once.

    A row has `question` (and perhaps `context`) or `messages`. If `rows` is a `Table`, errors name its file. One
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
    """

    name = "backbone"
    provides = frozenset({"token_probs", "distributions", "states"})

    def __init__(
        self,
        backbone: architecture.Backbone,
        tokenizer: "PreTrainedTokenizerBase",
        prompt: PromptConfig,
        layers: Sequence[int] = (),
    ) -> None:
        self.backbone, self.tokenizer, self.prompt, self.layers = backbone, tokenizer, prompt, tuple(layers)
        self.prompter = Prompter(tokenizer, prompt)
        self._end_ids = architecture.end_ids(backbone, tokenizer) | self.prompter.turn_end_ids

    @cached_property
    def engine(self) -> Engine:
        """What runs the tokens."""
        return Engine(self.backbone, sorted(self._end_ids | self._line_ids), self.layers)

    @property
    def stop_ids(self) -> torch.Tensor:
        """The tokens that end a reply."""
        return self.engine.stop_ids

    @property
    def packs(self) -> bool:
        """Whether the backbone takes the fast path. Setting it to False makes it take the padded one."""
        return self.engine.packs

    @packs.setter
    def packs(self, packs: bool) -> None:
        self.engine.packs = packs

    def clear_cache(self) -> None:
        """Forget the prompts and replies of earlier calls, and free their memory."""
        self.engine.clear_cache()

    def digest(self) -> str:
        return repr((self.prompt, self.layers))

    def check(self, rows: Table, *, writing: bool) -> None:
        rows.require("question")
        if not writing:
            rows.require("prediction", hint="Run `rapcal answer` first.")

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Generator[tuple[int, Trace], None, None]:
        """Yield each row's position with the trace of a new reply, as they end. Closing it drops the rest."""
        jobs, writers = self._writing_jobs(rows, task, decoding)
        for index in self._as_done(jobs, decoding.batch_size):
            yield index, self._trace(rows[index], task, jobs[index], writers[index].text, writers[index].truncated)

    def stream(self, row: Row, task: Task, decoding: Decoding) -> Generator[str, None, Trace]:
        """Yield pieces that join to the final answer, and return its trace. Closing it cancels the work."""
        (job,), (writer,) = self._writing_jobs(Table([row]), task, decoding)
        given = 0
        with closing(self.engine.run([job], decoding.batch_size)) as steps:
            for _ in steps:
                if job.writer:
                    writer.settle(job.reply)
                if piece := writer.text[given:]:
                    given += len(piece)
                    yield piece
        return self._trace(row, task, job, writer.text, writer.truncated)

    def read(
        self, rows: Table, task: Task, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent
    ) -> list[Trace]:
        """The trace of each row's `prediction`, as if the backbone had written it."""
        texts, traces = [row["prediction"] for row in rows], {}
        jobs = [Job(prompt, reply) for prompt, reply in zip(*self.encode(rows, texts), strict=True)]
        for index in self._as_done(jobs, batch_size):
            traces[index] = self._trace(rows[index], task, jobs[index], texts[index])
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
        answers = self.prompter.encode_answers(prompts, list(map(final_answer, predictions)))
        for index, ((_, ids), answer) in enumerate(zip(prompts, answers, strict=True)):
            self._check_length(where(rows, index), len(ids), len(answer))
        return [ids for _, ids in prompts], answers

    def read_batch(self, prompts: Sequence[list[int]], answers: Sequence[list[int]]) -> Readings:
        """Read one batch from `encode` in one pass, with gradients."""
        return self.engine.read_batch(prompts, answers)

    @cached_property
    def _line_ids(self) -> set[int]:
        return architecture.newline_ids(self.backbone, self.tokenizer) if self.prompt.stop_at_newline else set()

    @cached_property
    def _window(self) -> int:
        return architecture.max_positions(self.backbone) or sys.maxsize

    def _writing_jobs(self, rows: Table, task: Task, decoding: Decoding) -> tuple[list[Job], list[ReplyWriter]]:
        limit, prompts, writers = decoding.max_new_tokens or self.prompt.max_new_tokens, self._prompts(rows), []
        for index, (row, (text, ids)) in enumerate(zip(rows, prompts, strict=True)):
            self._check_length(rows.where(index), len(ids), limit)
            mask, identity = task.constraint(row, self.tokenizer), f"{row.get('sample') or 0} {ids}"
            writers.append(
                ReplyWriter(
                    self.tokenizer,
                    self._end_ids,
                    self._line_ids,
                    limit=limit,
                    thinking_limit=min(limit + self.prompt.max_thinking_tokens, self._window - len(ids)),
                    encode=partial(self._encode_answer, rows.where(index), text, ids),
                    sampler=Sampler(decoding, identity, mask) if mask or decoding.temperature else None,
                )
            )
        return [Job(ids, writer=writer) for (_, ids), writer in zip(prompts, writers, strict=True)], writers

    def _as_done(self, jobs: Sequence[Job], batch_size: int) -> Iterator[int]:
        positions = {job: index for index, job in enumerate(jobs)}
        with closing(self.engine.run(jobs, batch_size)) as steps:
            for done in steps:
                yield from map(positions.__getitem__, done)

    def _trace(self, row: Row, task: Task, job: Job, text: str, truncated: bool = False) -> Trace:
        spans, offsets, ranges = task.spans(row, text), None, [range(len(job.reply))]
        if task.lists_spans:
            offsets = token_offsets(self.tokenizer, job.reply, *final_answer_span(text))
            ranges = [tokens_within(offsets, span) for span in spans]
        # The first state is the prompt's last, which is no part of the reply.
        own, job.states = np.array(job.states)[1:], []
        states = np.array([own[within.start : within.stop].sum(0) / max(1, len(within)) for within in ranges])
        return Trace(text, spans, np.array(job.statistics), offsets, states, ("truncated",) * truncated)

    def _prompts(self, rows: Sequence[Row]) -> list[tuple[str, list[int]]]:
        texts = []
        for index, row in enumerate(rows):
            try:
                texts.append(self.prompter.render_hidden(row))
            except InputError as error:
                raise InputError(f"{where(rows, index)}: {error}") from error
        return list(zip(texts, self.prompter.tokenise(texts), strict=True))

    def _encode_answer(self, place: str, prompt: str, ids: list[int], answer: str) -> list[int]:
        (tokens,) = self.prompter.encode_answers([(prompt, ids)], [answer])
        self._check_length(place, len(ids), len(tokens))
        return tokens

    def _check_length(self, place: str, prompt: int, answer: int) -> None:
        if prompt + answer > self._window:
            raise InputError(
                f"{place}: the prompt has {prompt} tokens and the answer needs {answer}, too long for this model's "
                f"{self._window}. Shorten the question or its context, or use fewer examples or a model with a "
                "longer context."
            )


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
