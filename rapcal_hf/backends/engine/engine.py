"""`Engine`: the scheduler that takes jobs to whichever path is exact for the backbone."""

import logging
from collections import deque
from collections.abc import Generator, Sequence
from functools import cached_property

import torch

from rapcal_hf.backends.architecture import (
    Backbone,
    decoder_layers,
    evaluating,
    layer_types,
    padding_position,
    scales_by_place,
    text_config,
)
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE
from rapcal_hf.backends.engine.attention import PackingError
from rapcal_hf.backends.engine.distributions import Distributions
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.memory import halved, is_out_of_memory, keep_freed_memory
from rapcal_hf.backends.engine.packed import PackedBatch, PackedPass
from rapcal_hf.backends.engine.padded import PaddedBatch, agree, read_padded
from rapcal_hf.backends.engine.states import StateReader
from rapcal_hf.backends.engine.store import KeyValueStore
from rapcal_hf.errors import InputError
from rapcal_hf.readers.tokens import Readings

logger = logging.getLogger(__name__)
# However few the rows, the token budgets are halved down to this share before memory counts as exhausted.
_LEAST_SHARE = 1 / 16


class Engine:
    """Generates and reads replies, as tokens. Jobs may be added and cancelled between any two steps.

    One thread at a time may use it. `run` is the loop that most callers want; a server calls `add` and `step` itself.

    >>> from transformers import GPT2Config, GPT2LMHeadModel
    >>> engine = Engine(GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1)), stop_ids=[0])
    >>> jobs = [Job(prompt=[5, 6, 7], reply=[8]), Job(prompt=[5, 6, 7], reply=[9, 10])]
    >>> [[len(job.statistics) for job in done] for done in engine.run(jobs)]
    [[2, 3]]

    Args:
        backbone: Any causal language model.
        stop_ids: The tokens whose total probability is the statistic `STOP`.
        layers: After which layers the states are read.
        cache_bytes: The most memory for the packed path's keys and values, of running jobs and of earlier ones. They
            also keep to what each device has free. A single job may exceed it.
    """

    def __init__(
        self,
        backbone: Backbone,
        stop_ids: Sequence[int],
        layers: Sequence[int] = (),
        cache_bytes: int | None = None,
    ) -> None:
        self._backbone, self._reader = backbone, StateReader(backbone, layers)
        with torch.inference_mode(False):  # Training uses it too, and autograd rejects a tensor made for inference.
            self.stop_ids = torch.tensor(stop_ids, dtype=torch.long)
        self._packed = PackedBatch(self._reader, self.stop_ids, cache_bytes)
        self._padded = PaddedBatch(self._reader, self.stop_ids)
        self._share = 1.0  # Of the batch size and the token budgets. Lack of memory halves it until all is done.
        self._cancelled: deque[Job] = deque()
        keep_freed_memory()

    def __len__(self) -> int:
        """The number of jobs that run or wait."""
        self._drop_cancelled()
        return len(self._packed) + len(self._padded)

    @cached_property
    def packs(self) -> bool:
        """Whether the backbone takes the fast path."""
        with evaluating(self._backbone):
            return _packing_is_exact(self._backbone)

    def add(self, jobs: Sequence[Job], *, recheck: bool = True) -> None:
        """Queue jobs. They start in whichever order shares the most work, after those that were added before.

        Args:
            jobs: Each with its `on_done`.
            recheck: Whether the backbone may have changed unseen while other jobs ran. To look costs a small pass,
                which a caller that has the backbone to itself can save.
        """
        if not len(self):
            self._share = 1.0
        self._packed.add([job for job in jobs if self._can_pack(job)], recheck)
        self._padded.add([job for job in jobs if not self._can_pack(job)])

    def cancel(self, jobs: Sequence[Job]) -> None:
        """Drop `jobs` before the next step. This alone may be called during a step, and from any thread."""
        self._cancelled.extend(job for job in jobs if not job.done)

    def clear_cache(self) -> None:
        """Forget all keys and values. Jobs that run lose nothing but time."""
        for batch in self._packed, self._padded:
            batch.clear()

    def step(self, batch_size: int = DEFAULT_BATCH_SIZE) -> None:
        """Advance at most `batch_size` jobs by one forward pass, and call `on_done` for those that are done."""
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, but it is {batch_size}.")
        self._drop_cancelled()
        for batch in self._packed, self._padded:
            leaving = self._step(batch, max(1, int(batch_size * self._share))) if len(batch) else []
            self._padded.add([job for job in leaving if not job.done])
            for job in leaving:
                if job.done and job.on_done:
                    job.on_done(job)

    def run(self, jobs: Sequence[Job], batch_size: int = DEFAULT_BATCH_SIZE) -> Generator[list[Job], None, None]:
        """Yield, after each step, those of `jobs` that have been done since the last. Closing it drops the rest."""
        done: deque[Job] = deque()
        for job in jobs:
            job.on_done = done.append
        remaining = len(jobs)
        try:
            self.add(jobs)
            while remaining:
                if not done:  # Another caller's steps may have done some.
                    self.step(batch_size)
                ready = [done.popleft() for _ in range(len(done))]
                for job in ready:
                    if job.error:
                        raise job.error
                remaining -= len(ready)
                yield ready
        finally:
            self.cancel(jobs)

    def read_batch(self, prompts: Sequence[list[int]], replies: Sequence[list[int]]) -> Readings:
        """Read one batch in one pass, with gradients and apart from the cache."""
        jobs = [Job(prompt, reply) for prompt, reply in zip(prompts, replies, strict=True)]
        if self._backbone.training:
            self.clear_cache()  # The weights are about to change, and their gradients need the room.
        # A checkpointed layer is recomputed after the call, when its own attention is back.
        is_recomputed = self._backbone.training and self._backbone.is_activation_checkpointing
        if not is_recomputed and all(map(self._can_pack, jobs)):
            packed = PackedPass.of(jobs)
            logits, states, indices = packed.run(self._reader, KeyValueStore(len(packed)))
        else:
            logits, states, indices = read_padded(self._reader, jobs)
        at = [index for own in indices for index in own]
        rows, steps = torch.tensor([(row, step) for row, own in enumerate(indices) for step in range(len(own))]).T
        tokens = [token for reply in replies for token in (*reply, None)]
        statistics = Distributions(logits, self.stop_ids).statistics(at, tokens)
        return Readings.from_positions(list(map(len, replies)), rows, steps, statistics, states[at])

    def _drop_cancelled(self) -> None:
        if jobs := {self._cancelled.popleft() for _ in range(len(self._cancelled))}:
            self._packed.cancel(jobs)
            self._padded.cancel(jobs)

    def _can_pack(self, job: Job) -> bool:
        return self.packs and len(job) <= self._packed.longest

    def _step(self, batch: PackedBatch | PaddedBatch, batch_size: int) -> list[Job]:
        try:
            with torch.inference_mode(), evaluating(self._backbone):
                return batch.step(batch_size, self._share)
        except BaseException as error:
            self.clear_cache()  # The pass has left slots half filled.
            if not is_out_of_memory(error):
                raise
        # Out here, the error no longer holds the failed pass's tensors.
        halved(batch_size if batch_size > 1 or self._share <= _LEAST_SHARE else 2)
        self._share /= 2
        return []


@torch.no_grad()
def _packing_is_exact(backbone: Backbone) -> bool:
    """Whether packing gives this backbone's own results: by its config, and then by a small trial."""
    config, kinds = text_config(backbone), layer_types(backbone)
    is_plain = kinds <= {"full_attention", "sliding_attention"} and not scales_by_place(backbone)
    if not (backbone._supports_attention_backend and is_plain and padding_position(backbone) is None):
        return False
    jobs = [Job([5, 6, 7, 8, 9], [13]), Job([5, 6, 10], [14, 15]), Job([5, 6, 11, 12])]
    reader, packed = StateReader(backbone, [config.num_hidden_layers]), PackedPass.of(jobs)
    try:
        _, found, _ = packed.run(reader, KeyValueStore(len(packed)))
    except (PackingError, TypeError, ValueError, KeyError, AttributeError) as error:
        logger.debug("No packed attention for this backbone: %s", error)
        return False
    # The trial is shorter than any window, so check instead that the layers announce theirs.
    has_window = "sliding_attention" in kinds if kinds else bool(getattr(config, "sliding_window", None))
    if len(packed.windows) != len(decoder_layers(backbone)) or has_window != any(packed.windows):
        return False
    _, expected, _ = read_padded(reader, jobs)
    return agree(found, expected, backbone)
