"""The path that any causal model can take: padded batches, with the backbone's own attention and cache."""

import inspect
import sys
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, islice, pairwise

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, DynamicCache

from rapcal_hf.backends.architecture import Backbone, batchable_length, input_device, position_ids, text_config
from rapcal_hf.backends.engine.distributions import Distributions
from rapcal_hf.backends.engine.jobs import Job, record, write_next
from rapcal_hf.backends.engine.memory import accelerators, most_outputs, spare_bytes
from rapcal_hf.backends.engine.states import StateReader

# Tokens with which a batch starts, its padding included: on a CPU, and at most on an accelerator.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2**11, 2**15
# A token's cache and its share of a pass take about this many times its states in all layers.
_STATES_PER_TOKEN = 4


def read_padded(reader: StateReader, jobs: Sequence[Job]) -> tuple[torch.Tensor, torch.Tensor, list[list[int]]]:
    """Return logits, states, and each job's indices among them. Right padding is exact for any causal model."""
    limit = batchable_length(reader.backbone)
    # Processes that share out a model's weights must all make the same number of passes.
    is_one_process = not (torch.distributed.is_available() and torch.distributed.is_initialized())
    if is_one_process and limit and len(jobs) > 1 and max(map(len, jobs)) > limit:
        logits, states, _ = zip(*(read_padded(reader, [job]) for job in jobs), strict=True)
        ends = pairwise(accumulate(map(len, logits), initial=0))
        return torch.cat(logits), torch.cat(states), [list(range(*own)) for own in ends]
    input_ids, _ = _padded(jobs, "right")
    keep: list[int] = []
    indices = []
    for row, job in enumerate(jobs):
        own = [row * input_ids.shape[1] + position for position in range(job.next_position, len(job))]
        indices.append(list(range(len(keep), len(keep) + len(own))))
        keep += own
    # Causality hides the padding. To mask it too would take memory in the square of the length.
    return *reader(torch.tensor(keep), input_ids, attention_mask=torch.ones_like(input_ids)), indices


def agree(found: torch.Tensor, expected: torch.Tensor, backbone: Backbone) -> bool:
    """Whether two results of a trial differ by no more than the backbone's rounding."""
    is_exact = backbone.dtype == torch.float32 and not torch.is_autocast_enabled(expected.device.type)
    found, expected = found.float().nan_to_num(neginf=0), expected.float().nan_to_num(neginf=0)
    return bool((found - expected).norm() <= (1e-4 if is_exact else 5e-2) * expected.norm())


class PaddedBatch:
    """Jobs that are written in cohorts, and then read. A new cohort starts as the others thin out."""

    def __init__(self, reader: StateReader, stop_ids: torch.Tensor) -> None:
        self._reader, self._stop_ids = reader, stop_ids
        self._to_write: deque[Job] = deque()
        self._to_read: deque[Job] = deque()
        self._cohorts: list[_Cohort] = []
        self._tokens, self._most_outputs = _CPU_TOKENS, most_outputs(reader.backbone)
        self._widest = batchable_length(reader.backbone) or sys.maxsize

    def __len__(self) -> int:
        return len(self._to_write) + len(self._to_read) + sum(len(cohort.writing) for cohort in self._cohorts)

    def add(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, longest first, so that a batch has rows of like length."""
        for job in sorted(jobs, key=len, reverse=True):
            job.statistics, job.states, job.draft = [], [], []
            (self._to_write if job.writer else self._to_read).append(job)

    def cancel(self, jobs: set[Job]) -> None:
        self._to_write = deque(job for job in self._to_write if job not in jobs)
        self._to_read = deque(job for job in self._to_read if job not in jobs)
        for cohort in self._cohorts:
            cohort.writing -= jobs
        self._cohorts = [cohort for cohort in self._cohorts if cohort.writing]

    def clear(self) -> None:
        """Forget all caches. Running jobs go back to the queue, with all that they have written."""
        running = [job for cohort in self._cohorts for job in cohort.jobs if job in cohort.writing]
        self._cohorts = []
        self._to_write.extendleft(job for job in reversed(running) if job.writer)
        self._to_read.extend(job for job in running if not job.writer)

    def step(self, batch_size: int, share: float) -> list[Job]:
        """Read a batch or write a token of each reply, within this `share` of the usual budget. Return done jobs."""
        if not self._cohorts:
            self._tokens = _batch_tokens(self._reader.backbone)
        budget = int(share * self._tokens)
        reading = self._next_batch(self._to_read, batch_size, budget)
        if reading and (len(reading) < len(self._to_read) or not self._cohorts or self._cohorts[0].is_due):
            logits, states, indices = read_padded(self._reader, reading)
            record(dict(zip(reading, indices, strict=True)), Distributions(logits, self._stop_ids), states)
            return [self._to_read.popleft() for _ in reading]
        writing = [job for cohort in self._cohorts for job in cohort.writing]
        has_room = 2 * len(writing) <= batch_size and 2 * sum(map(len, writing)) <= budget
        if has_room and (joining := self._next_batch(self._to_write, batch_size - len(writing), budget)):
            self._cohorts.append(_Cohort(self._reader.backbone, joining))
            for _ in joining:
                self._to_write.popleft()
        for cohort in self._cohorts:
            self._to_read.extend(cohort.step())
            if cohort.width == self._widest + 1:  # Its rows start again, the longest alone.
                self._to_write.extendleft(sorted((job for job in cohort.jobs if job in cohort.writing), key=len))
                cohort.writing.clear()
        self._cohorts = [cohort for cohort in self._cohorts if cohort.writing]
        return []

    def _next_batch(self, queue: deque[Job], batch_size: int, budget: int) -> list[Job]:
        batch: list[Job] = []
        width = outputs = 0
        for job in islice(queue, batch_size):
            width = max(width, len(job))
            outputs += 1 if job.writer else len(job.reply) + 1
            if batch and (width > self._widest or width * (len(batch) + 1) > budget or outputs > self._most_outputs):
                break
            if batch and job.writer and len(job) != len(batch[0]) and not self._ignores_left_padding:
                break
            batch.append(job)
        return batch

    @cached_property
    def _ignores_left_padding(self) -> bool:
        """Some models read the padding, or count it. There, only rows of one length are written together."""
        backbone, row = self._reader.backbone, Job(list(range(5, 15)))
        alone, padded = (_Cohort(backbone, jobs).next_logits()[0] for jobs in ([row], [row, Job([5] * 13)]))
        return agree(padded, alone, backbone)


class _Cohort:
    """Jobs that started together, and share the backbone's cache."""

    def __init__(self, backbone: Backbone, jobs: Sequence[Job]) -> None:
        self._model = backbone.get_base_model() if hasattr(backbone, "get_base_model") else backbone
        self._accepted = inspect.signature(self._model.forward).parameters
        self.jobs, self.writing = list(jobs), set(jobs)
        self._ids, self._mask = (tensor.to(input_device(backbone)) for tensor in _padded(jobs, "left"))
        self._cache: Cache | None = None
        self._steps = 0

    @property
    def width(self) -> int:
        return self._ids.shape[1]

    @property
    def is_due(self) -> bool:
        """Whether finished replies have waited long enough for others to be read with."""
        return self._steps % 16 == 0

    def step(self) -> list[Job]:
        """Write one token of each reply, and return the jobs whose reply has ended."""
        rows = [row for row, job in enumerate(self.jobs) if job in self.writing]
        # A cache of another class may hold more than it reorders. There, finished rows stay to the end.
        if len(rows) < len(self.jobs) and self._cache is not None and type(self._cache) is DynamicCache:
            self._cache.reorder_cache(torch.tensor(rows))
            self.jobs, self._ids, self._mask = [self.jobs[row] for row in rows], self._ids[rows], self._mask[rows]
        logits = self.next_logits()
        positions = {job: row for row, job in enumerate(self.jobs) if job in self.writing}
        write_next(positions, logits, logits.argmax(-1).tolist())
        tokens = self._ids.new_tensor([job.reply[-1:] if job.writer and job.reply else [0] for job in self.jobs])
        self._ids, self._mask = torch.cat([self._ids, tokens], 1), torch.cat([self._mask, torch.ones_like(tokens)], 1)
        ended = [job for job in self.jobs if job in self.writing and not job.writer]
        self.writing -= set(ended)
        self._steps += 1
        return ended

    def next_logits(self) -> torch.Tensor:
        optional = {"position_ids": position_ids(self._model, self._ids, self._mask), "logits_to_keep": 1}
        inputs = self._model.prepare_inputs_for_generation(
            self._ids,
            # A model that returns no cache reads its rows whole at each step.
            next_sequence_length=None if self._cache is None else 1,
            is_first_iteration=self._cache is None,
            cache=self._cache,
            attention_mask=self._mask,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        output = self._model(**inputs, return_dict=True)
        self._cache = output.get("cache")
        return output.logits[:, -1]


def _batch_tokens(backbone: Backbone) -> int:
    """The budget of a batch, by the free memory of the fullest accelerator that holds some of the weights."""
    embeddings, depth = backbone.get_input_embeddings().weight, text_config(backbone).num_hidden_layers
    token_bytes = _STATES_PER_TOKEN * depth * embeddings.shape[-1] * embeddings.itemsize
    spare = min(map(spare_bytes, accelerators(backbone)), default=0)
    return max(_CPU_TOKENS, min(_ACCELERATOR_TOKENS, spare // token_bytes))


def _padded(jobs: Sequence[Job], side: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens and their mask. No pad token is needed: masked positions are never read."""
    rows = [torch.tensor(job.prompt + job.reply) for job in jobs]
    masks = [torch.ones_like(row) for row in rows]
    return pad_sequence(rows, True, padding_side=side), pad_sequence(masks, True, padding_side=side)
