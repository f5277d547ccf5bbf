"""Rows in, answers and readings out: chooses the path that is exact for the backbone, and batches for it."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from rapcal_hf.backends import architecture
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Advance, Decoding, silent
from rapcal_hf.backends.engine.decoding import Decoded, decode_packed, decode_padded, pass_tokens
from rapcal_hf.backends.engine.packing import KeyValueStore, shared_prefix
from rapcal_hf.backends.engine.prefix import KeptPrefix
from rapcal_hf.backends.engine.reading import Tokens, packing_is_exact, read_packed, read_padded
from rapcal_hf.backends.engine.sampling import Sampler
from rapcal_hf.backends.engine.taps import Taps
from rapcal_hf.backends.offsets import token_offsets
from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.data import Row, Table
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.grading.reasoning import final_answer, final_answer_span
from rapcal_hf.heads.readings import Readings
from rapcal_hf.heads.trace import Trace, tokens_within
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.prompt_config import PromptConfig

logger = logging.getLogger(__name__)
Rows = Sequence[Mapping[str, Any]]
Result = TypeVar("Result")
# Tokens in a batch that is not refilled. Its rows alone must make each later step worth a pass.
_PADDED_TOKENS = 2048


class LocalBackend:
    """Answers and reads rows with one backbone and prompt, pooling the states after each of `layers`.

    A row has `question` (and perhaps `context`) or `messages`. If `rows` is a `Table`, errors name its file.
    """

    name = "backbone"
    provides = frozenset({"token_probs", "distributions", "states"})

    def __init__(self, backbone: Any, tokenizer: Any, prompt: PromptConfig, layers: Sequence[int] = ()) -> None:
        self.backbone, self.tokenizer, self.prompt = backbone, tokenizer, prompt
        self.prompter, self.taps = Prompter(tokenizer, prompt), Taps(backbone, layers)
        self._end_ids = architecture.end_ids(backbone, tokenizer) | self.prompter.turn_end_ids

    @cached_property
    @torch.inference_mode(False)  # Training reuses it, and autograd refuses a tensor made for inference.
    def stop_ids(self) -> torch.Tensor:
        breaks = architecture.newline_ids(self.backbone, self.tokenizer) if self.prompt.stop_at_newline else set()
        return torch.tensor(sorted(self._end_ids | breaks), dtype=torch.long)

    @cached_property
    def packs(self) -> bool:
        with architecture.evaluating(self.backbone):
            return packing_is_exact(self.taps)

    @cached_property
    def _kept_prefix(self) -> KeptPrefix:
        unlike = [{"question": "a"}, {"question": "B"}, {"question": "a", "context": "c"}]
        return KeptPrefix(self.taps, shared_prefix([ids for _, ids in self._encode_prompts(unlike)]))

    def digest(self) -> str:
        return repr((self.prompt, self.taps.layers))

    def check(self, rows: Table, *, writing: bool) -> None:
        rows.require("question")
        if not writing:
            rows.require("prediction", hint="Run `rapcal answer` first.")

    def write(self, rows: Table, task: Task, decoding: Decoding) -> Iterator[tuple[int, Trace]]:
        with architecture.evaluating(self.backbone):
            traces = self._write(rows, task, decoding)
        yield from enumerate(traces)

    def stream(self, row: Row, task: Task, decoding: Decoding) -> Generator[str, None, Trace]:
        ((_, trace),) = self.write(Table([row]), task, decoding)
        yield trace.text
        return trace

    def read(
        self, rows: Table, task: Task, batch_size: int = DEFAULT_BATCH_SIZE, advance: Advance = silent
    ) -> list[Trace]:
        """Read given answers as if the backbone had written them."""
        texts = [row["prediction"] for row in rows]
        prompts, answers = self.encode(rows, texts)
        with architecture.evaluating(self.backbone):
            readings = self.read_tokens(prompts, answers, batch_size, advance)
            return self._traces(rows, task, texts, prompts, answers, readings, [False] * len(rows), batch_size)

    def _traces(
        self,
        rows: Table,
        task: Task,
        texts: Sequence[str],
        prompts: Tokens,
        answers: Tokens,
        readings: Readings,
        truncated: Sequence[bool],
        batch_size: int,
    ) -> list[Trace]:
        spans = [task.spans(row, text) for row, text in zip(rows, texts, strict=True)]
        offsets: list[Any] = [None] * len(rows)
        states = readings.states.numpy()
        if task.lists_spans:
            # A span reads as the answer to all that precedes it.
            before, within = [], []
            for row, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
                offsets[row] = token_offsets(self.tokenizer, answer, *final_answer_span(texts[row]))
                for own in (tokens_within(offsets[row], span) for span in spans[row]):
                    before.append(prompt + answer[: own.start])
                    within.append(answer[own.start : own.stop])
            states = self.read_tokens(before, within, batch_size).states.numpy()
        by_row, statistics = np.split(states, np.cumsum(list(map(len, spans)))[:-1]), readings.tokens.numpy()
        return [
            Trace(
                texts[i],
                spans[i],
                statistics[i, : len(answers[i]) + 1],
                offsets[i],
                by_row[i],
                ("truncated",) * truncated[i],
            )
            for i in range(len(rows))
        ]

    @torch.inference_mode()
    def _write(self, rows: Table, task: Task, decoding: Decoding) -> list[Trace]:
        """Only rows whose text does not tokenise as it was generated are read again."""
        limit, batch_size = decoding.max_new_tokens or self.prompt.max_new_tokens, decoding.batch_size
        encoded = self._encode_prompts(rows)
        prompts = [ids for _, ids in encoded]
        self._check_lengths(rows, prompts, [limit] * len(prompts))
        seeds = [f"{decoding.seed} {ids} {row.get('sample') or 0}" for ids, row in zip(prompts, rows, strict=True)]
        sampler = Sampler(decoding.temperature, seeds) if decoding.temperature else None
        decoded, readings = halving_on_memory_error(
            partial(self._decode, prompts, self.stop_ids, limit, sampler), batch_size
        )
        texts, truncated = self._texts(prompts, decoded, limit, sampler)
        answers = self.prompter.encode_answers(encoded, texts)
        self._check_lengths(rows, prompts, list(map(len, answers)))
        stale = [i for i, ids in enumerate(answers) if readings is None or ids != decoded[i].tokens]
        if stale:
            fresh = self.read_tokens([prompts[i] for i in stale], [answers[i] for i in stale], batch_size)
            order = torch.arange(len(rows))
            order[stale] = len(rows) + torch.arange(len(stale))
            readings = fresh if readings is None else Readings.cat([readings, fresh])[order]
        assert readings is not None
        return self._traces(rows, task, texts, prompts, answers, readings, truncated, batch_size)

    def encode(self, rows: Rows, predictions: Sequence[str]) -> tuple[Tokens, Tokens]:
        """The tokens of the prompts and of the final answers, checked against the model's length."""
        encoded = self._encode_prompts(rows)
        answers = self.prompter.encode_answers(encoded, [final_answer(text).strip() for text in predictions])
        prompts = [ids for _, ids in encoded]
        self._check_lengths(rows, prompts, list(map(len, answers)))
        return prompts, answers

    @torch.inference_mode()
    def read_tokens(
        self,
        prompts: Tokens,
        answers: Tokens,
        batch_size: int,
        advance: Advance = silent,
        stop_ids: torch.Tensor | None = None,
    ) -> Readings:
        """Read answers that are tokenised already. The readings' `STOP` column can be of other `stop_ids`."""
        stop_ids = self.stop_ids if stop_ids is None else stop_ids

        def read_all(size: int, advance: Advance) -> Readings:
            prefix = shared_prefix(prompts) if self.packs else []
            store = KeyValueStore(prefix=self._kept_prefix.pairs_for(prefix) if prefix else [])
            lengths = [len(p) + len(a) for p, a in zip(prompts, answers, strict=True)]
            parts, order = [], []
            for batch in self._batches(lengths, size, pass_tokens(self.backbone), len(prefix)):
                chosen = [prompts[i] for i in batch], [answers[i] for i in batch]
                if self._can_pack(lengths[batch[0]]):
                    parts.append(read_packed(self.taps, *chosen, stop_ids, prefix, store).cpu())
                else:
                    parts.append(read_padded(self.taps, *chosen, stop_ids).cpu())
                order += batch
                advance(len(batch))
            return Readings.cat(parts)[torch.tensor(order).argsort()]

        return halving_on_memory_error(read_all, batch_size, advance)

    def read_batch(self, prompts: Tokens, answers: Tokens) -> Readings:
        """Read one batch in one pass, with gradients."""
        longest = max(len(p) + len(a) for p, a in zip(prompts, answers, strict=True))
        # A checkpointed layer is recomputed after the call, when packed attention is switched off again.
        recomputed = self.backbone.training and self.backbone.is_activation_checkpointing
        read = read_packed if not recomputed and self._can_pack(longest) else read_padded
        return read(self.taps, prompts, answers, self.stop_ids)

    def _can_pack(self, length: int) -> bool:
        return self.packs and self._can_batch(length)

    def _can_batch(self, length: int) -> bool:
        return length <= (architecture.batchable_length(self.backbone) or length)

    def _batches(self, lengths: Sequence[int], batch_size: int, budget: int, shared: int = 0) -> Iterator[list[int]]:
        """Rows of like length, longest first, within the token budget."""
        order, start = sorted(range(len(lengths)), key=lambda row: -lengths[row]), 0
        while start < len(order):
            longest = lengths[order[start]]
            size = max(1, min(batch_size, budget // (longest - shared))) if self._can_batch(longest) else 1
            yield order[start : start + size]
            start += size

    def _decode(
        self,
        prompts: Tokens,
        stop_ids: torch.Tensor,
        limit: int,
        sampler: Sampler | None,
        batch_size: int,
        advance: Advance,
    ) -> tuple[list[Decoded], Readings | None]:
        lengths = [len(prompt) + limit for prompt in prompts]
        if self._can_pack(max(lengths)):
            decode = partial(decode_packed, self.taps, prompts, stop_ids, self._kept_prefix, sampler=sampler)
            decoded, readings = decode(max_new_tokens=limit, batch_size=batch_size, advance=advance)
            return decoded, readings.cpu()
        found: dict[int, Decoded] = {}
        for batch in self._batches(lengths, batch_size, _PADDED_TOKENS):
            chosen, own = [prompts[i] for i in batch], sampler and sampler.of_rows(batch)
            answers = decode_padded(self.backbone, chosen, stop_ids, max_new_tokens=limit, sampler=own)
            found.update(zip(batch, answers, strict=True))
            advance(len(batch))
        return [found[row] for row in range(len(prompts))], None

    def _texts(
        self, prompts: Tokens, decoded: Sequence[Decoded], limit: int, sampler: Sampler | None
    ) -> tuple[list[str], list[bool]]:
        """Each row's final answer, and whether it was cut off."""
        texts = [self._text(answer) for answer in decoded]
        truncated = [answer.stop is None for answer in decoded]
        for row, answer in enumerate(decoded):
            if self._opens_thought(answer):
                texts[row], truncated[row] = self._think(prompts[row], limit, sampler and sampler.of_rows([row]))
        return texts, truncated

    def _text(self, answer: Decoded) -> str:
        # A stop token such as ")\n" carries the answer's last character.
        tail = [] if answer.stop is None or answer.stop in self._end_ids else [answer.stop]
        text = self.tokenizer.decode(
            answer.tokens + tail, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return final_answer(text.partition("\n")[0] if tail else text).strip()

    def _opens_thought(self, answer: Decoded) -> bool:
        # Where the tag is several tokens, its last may be the stop token ">\n".
        tokens = answer.tokens if answer.stop is None else [*answer.tokens, answer.stop]
        return self.tokenizer.decode(tokens).lstrip().startswith("<think>")

    def _think(self, prompt: list[int], limit: int, sampler: Sampler | None) -> tuple[str, bool]:
        """Let a model that opened a thought finish it. Return the final answer, and whether it was cut off."""
        budget = limit + self.prompt.max_thinking_tokens
        room = (architecture.max_positions(self.backbone) or len(prompt) + budget) - len(prompt)
        ends = torch.tensor(sorted(self._end_ids), dtype=torch.long)
        (thought,), _ = halving_on_memory_error(partial(self._decode, [prompt], ends, min(budget, room), sampler), 1)
        whole = self.tokenizer.decode(thought.tokens, clean_up_tokenization_spaces=False)
        rest = whole[final_answer_span(whole)[0] :]
        text, line_break, _ = rest.partition("\n") if self.prompt.stop_at_newline else (rest, "", "")
        text = final_answer(text)
        # What the thought left of its budget does not make the answer longer.
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        if len(tokens) > limit:
            return self.tokenizer.decode(tokens[:limit], clean_up_tokenization_spaces=False).strip(), True
        return text, thought.stop is None and not (text and line_break)

    def _encode_prompts(self, rows: Rows) -> list[tuple[str, list[int]]]:
        texts = []
        for index, row in enumerate(rows):
            try:
                texts.append(self.prompter.render_hidden(row))
            except InputError as error:
                raise InputError(f"{_where(rows, index)}: {error}") from error
        return list(zip(texts, self.prompter.tokenise(texts), strict=True))

    def _check_lengths(self, rows: Rows, prompts: Tokens, answer_lengths: Sequence[int]) -> None:
        limit = architecture.max_positions(self.backbone)
        for index, (prompt, extra) in enumerate(zip(prompts, answer_lengths, strict=True)):
            if limit and len(prompt) + extra > limit:
                raise InputError(
                    f"{_where(rows, index)}: the prompt has {len(prompt)} tokens and the answer needs {extra}, "
                    f"too long for this model's {limit}. Shorten the question or its context, or use fewer "
                    "examples or a model with a longer context."
                )


def _where(rows: Rows, index: int) -> str:
    return rows.where(index) if hasattr(rows, "where") else f"row {index + 1}"


def halving_on_memory_error(
    run: Callable[[int, Advance], Result], batch_size: int, advance: Advance = silent
) -> Result:
    """Call `run(batch_size, advance)`, and again with half the size for as long as memory runs out."""
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, but it is {batch_size}.")
    done = 0

    def count(rows: int) -> None:
        nonlocal done
        done += rows
        advance(rows)

    while True:
        try:
            return run(batch_size, count)
        except (RuntimeError, MemoryError) as error:
            if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not should_reduce_batch_size(error):
                raise
            if batch_size == 1:
                raise RapcalError(
                    "Out of memory on a single row. Shorten the longest rows, or use a smaller or quantised model."
                ) from error
        count(-done)
        batch_size //= 2
        clear_device_cache(garbage_collection=True)
        logger.warning("Out of memory; going on with a batch size of %d.", batch_size)
