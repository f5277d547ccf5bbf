"""The fast path: passes without padding, in which no token that rows share is run twice."""

import sys
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice, takewhile

import torch
from accelerate.utils.memory import clear_device_cache

from rapcal_hf.backends.architecture import batchable_length, input_device, lies_on_cpu, max_positions
from rapcal_hf.backends.engine.attention import Branch, TreeAttention
from rapcal_hf.backends.engine.change import ChangeDetector
from rapcal_hf.backends.engine.distributions import Distributions
from rapcal_hf.backends.engine.jobs import Job, record
from rapcal_hf.backends.engine.memory import is_out_of_memory, most_outputs, spare_bytes
from rapcal_hf.backends.engine.states import StateReader
from rapcal_hf.backends.engine.store import KeyValueStore
from rapcal_hf.backends.engine.tree import PrefixTree
from rapcal_hf.backends.engine.weights import CompactWeights

# Keys and values may take this many bytes, or half as many as the weights; on an accelerator, those of running jobs
# may take more. They never take more than this many slots.
_CACHE_BYTES, _CACHE_SLOTS = 2**31, 2**17
# Rows join only while this share of the slots is free for the replies of those that run.
_HEADROOM = 0.25
# Tokens in one pass: enough for matrix products at full rate, and on a CPU few enough to stay in its cache.
_CPU_PASS, _ACCELERATOR_PASS, _LEAST_PASS = 512, 2048, 32
# Beyond this many full passes into a row, its passes shrink, so that their masks stop growing.
_DEEP = 8
# A pass of a few rows waits for its weights, if they exceed this many bytes, so it runs drafts almost for free.
_DRAFTING_BYTES, _DRAFT_TOKENS = 2**26, 8


class PackedPass:
    """One forward pass as it is being planned, over at most `slots` of `tree`, and for about so many `outputs`."""

    def __init__(self, tree: PrefixTree, slots: int = sys.maxsize, outputs: int = sys.maxsize) -> None:
        self._tree, self._most_slots, self._most_outputs = tree, slots, outputs
        self._needed: set[int] = set()
        self._branches: list[Branch] = []
        self._slots: set[int] = set()
        self._outputs: list[list[int]] = []
        self.windows: list[int | None] = []

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def is_full(self) -> bool:
        return self._tree.held >= self._most_slots or len(self._needed) >= self._most_outputs

    def add(self, path: list[int], tokens: Sequence[int], first_output: int, most: int) -> None:
        """Extend a row's `path` along its `tokens`, running at most `most` of them.

        A token is run if it has no slot yet, or if its output is needed and no other row of this pass runs it.
        """
        positions: list[int] = []
        for position in range(len(path), len(tokens)):
            slot = self._tree.find(path, tokens[position])
            must_run = slot is None or (position >= first_output and slot not in self._slots)
            lacks_slot = slot is None and self._tree.held >= self._most_slots
            if lacks_slot or (must_run and (len(positions) >= most or len(self._needed) >= self._most_outputs)):
                break
            self._tree.extend(path, tokens[position])
            if position >= first_output:
                self._needed.add(path[-1])
            if must_run:
                positions.append(position)
                self._slots.add(path[-1])
        if positions:
            self._branches.append(Branch(path[: positions[-1] + 1], positions, [tokens[at] for at in positions]))
        self._outputs.append(path[first_output:])

    def run(self, reader: StateReader, store: KeyValueStore) -> tuple[torch.Tensor, torch.Tensor, list[list[int]]]:
        """Return logits, states, and for each row that was added the indices of its outputs among them."""
        attention = TreeAttention(store, self._branches, input_device(reader.backbone))
        keep = {slot: place for place, slot in enumerate(attention.slots) if slot in self._needed}
        with attention.inputs(reader.backbone) as inputs:
            logits, states = reader(torch.tensor(list(keep.values()), dtype=torch.long), **inputs)
        self.windows, index = attention.windows, {slot: order for order, slot in enumerate(keep)}
        return logits, states, [[index[slot] for slot in slots] for slots in self._outputs]

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "PackedPass":
        """A pass that reads these jobs whole, apart from any cache."""
        packed = cls(PrefixTree(0))
        for job in jobs:
            packed.add([], job.prompt + job.reply, len(job.prompt) - 1, len(job))
        return packed


class PackedBatch:
    """Jobs that join and leave a running batch, over a cache that outlives them.

    Attributes:
        longest: The longest job that it takes.
        tree: Which tokens the cache holds, of running jobs and of earlier ones.
    """

    def __init__(self, reader: StateReader, stop_ids: torch.Tensor, cache_bytes: int | None = None) -> None:
        self._reader, self._stop_ids, backbone = reader, stop_ids, reader.backbone
        weight_bytes = sum(weight.nbytes for weight in backbone.parameters())
        self._cache_bytes, self._is_capped = cache_bytes or max(_CACHE_BYTES, weight_bytes // 2), bool(cache_bytes)
        self._most_outputs = most_outputs(backbone)
        self._draft_tokens = _DRAFT_TOKENS if weight_bytes > _DRAFTING_BYTES else 0
        self._weights = CompactWeights(backbone)
        self._detector = ChangeDetector(backbone, partial(_probe, reader, self._weights))
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, list[int]] = {}  # With their paths, oldest first.
        self._ceiling: int | None = None  # The size from which the store has failed to grow.
        self._is_unchecked, self._pass_tokens = True, _CPU_PASS
        self.longest = batchable_length(backbone) or max_positions(backbone) or sys.maxsize
        self.clear()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._running)

    def add(self, jobs: Sequence[Job], recheck: bool) -> None:
        """Queue jobs: first those that the cache serves, before it is refilled, and alike ones together."""
        if not len(self):
            self._ceiling = None
        self._waiting.extend(sorted(jobs, key=lambda job: (-self.tree.known(job.prompt), job.prompt, job.reply)))
        self._is_unchecked |= recheck or len(self) == len(jobs)

    def cancel(self, jobs: set[Job]) -> None:
        self._waiting = deque(job for job in self._waiting if job not in jobs)
        for job in jobs & self._running.keys():
            self.tree.trim(self._running.pop(job))

    def clear(self) -> None:
        """Forget all keys and values. Running jobs go back to the queue, with all that they have written."""
        self.tree, self._store = PrefixTree(0), KeyValueStore()
        self._ceiling = None
        self._waiting.extendleft(reversed(self._running))
        self._running.clear()

    def step(self, batch_size: int, share: float) -> list[Job]:
        """Run one pass, within this `share` of the usual budgets. Return the jobs that are done or too long."""
        if self._is_unchecked:
            self._pass_tokens = _CPU_PASS if lies_on_cpu(self._reader.backbone) else _ACCELERATOR_PASS
        if self._detector.has_changed(thorough=self._is_unchecked):
            self.clear()
        self._is_unchecked = False
        tokens = max(_LEAST_PASS, int(share * self._pass_tokens))
        for_running, for_later = self._budgets(share)
        self._preempt(for_running)
        self._resize(batch_size, tokens, for_running, for_later)
        if packed := self._plan(batch_size, tokens, for_running):
            with self._weights.in_use():
                logits, states, indices = packed.run(self._reader, self._store)
            if len(logits):
                record(dict(zip(self._running, indices, strict=True)), Distributions(logits, self._stop_ids), states)
        leaving = [job for job in self._running if job.done or len(job) > self.longest]
        for job, path in self._running.items():
            self.tree.trim(path, 0 if job in leaving else job.next_position)
        if len(leaving) == len(self):
            self._shrink(self._budgets(share)[1])
        for job in leaving:
            del self._running[job]
        return leaving

    def _budgets(self, share: float) -> tuple[int, int]:
        """How many slots the store may have for the running jobs, and how many for the sake of later ones."""
        if not (sizes := self._store.slot_bytes):
            return _CACHE_SLOTS, 0
        spare = min(spare_bytes(device, size * self._store.size) // size for device, size in sizes.items())
        usual = self._cache_bytes // sizes.total()
        allowed = min(spare, usual) if self._is_capped or self._store.is_on_cpu else spare
        for_running = min(int(share * min(allowed, _CACHE_SLOTS)), self._ceiling or _CACHE_SLOTS)
        return for_running, min(for_running, usual, spare // 2)  # Other heads, models and training need room too.

    def _preempt(self, slots: int) -> None:
        """Send the youngest jobs back to the queue, until the others can each add a token within so many slots."""
        while len(self._running) > 1 and self.tree.held + len(self._running) > slots:
            job, path = self._running.popitem()
            self.tree.trim(path)
            self._waiting.appendleft(job)

    def _resize(self, batch_size: int, tokens: int, for_running: int, for_later: int) -> None:
        """Fit the store to the budgets, for a pass of at most so many `tokens`. The oldest job always fits."""

        def size_for(oldest: int, running: int, later: int) -> int:
            return max(oldest, min(running, for_running), min(later, for_later))

        lengths = [len(job) for job in islice(chain(self._running, self._waiting), batch_size)]
        new = min(tokens, sum(lengths) - sum(map(len, self._running.values())) + self._draft_tokens)
        self._shrink(max(for_running, oldest := lengths[0]))
        running, later = self.tree.held + new, len(self.tree) + new
        if size_for(oldest, running, later) > self._store.size:
            # To grow is to copy, so it grows ahead: for the whole queue on a CPU, where unwritten pages are free.
            queue = sum(map(len, self._waiting)) if self._store.is_on_cpu else 0
            self._grow(size_for(oldest * 9 // 8, running * 9 // 8, 4 * later + queue))
        self.tree.capacity = self._store.size

    def _grow(self, size: int) -> None:
        """The first time that memory is short, the jobs continue in the slots that there are."""
        try:
            self._store.grow(size)
        except (RuntimeError, MemoryError) as error:
            if self._ceiling is not None or not is_out_of_memory(error):
                raise
            self._ceiling = self._store.size
        clear_device_cache()  # The tables that were replaced are too small to be of use again.

    def _shrink(self, slots: int) -> None:
        """Give back the idle slots beyond these, if they are worth a copy of the store."""
        if self._store.size > 1.25 * max(slots, self.tree.held):
            self._store.keep(self.tree.shrink(slots, self._running.values()))
            clear_device_cache()

    def _plan(self, batch_size: int, tokens: int, slots: int) -> PackedPass:
        packed = PackedPass(self.tree, self._store.size, self._most_outputs)

        def add(job: Job) -> None:
            most = min(tokens - len(packed), max(_LEAST_PASS, _DEEP * tokens**2 // max(1, len(self._running[job]))))
            packed.add(self._running[job], job.prompt + job.reply + job.draft, job.next_position, most)

        drafted = self._draft_tokens // len(self) if 2 * len(self) <= self._draft_tokens else 0
        for job in self._running:
            # A sampled token seldom matches the draft.
            is_greedy = job.writer is not None and job.writer.sampler is None
            job.guess(min(drafted, self.longest - len(job)) if is_greedy else 0)
            add(job)
        while len(packed) < tokens and not packed.is_full and (joining := self._joining(batch_size, slots)):
            for job in joining:
                self._running[job] = []
                add(job)
        return packed

    def _joining(self, batch_size: int, slots: int) -> list[Job]:
        """The next job in the queue, if it may start, with any that have the same prompt."""
        free = batch_size - len(self._running)
        if free < 1 or not self._waiting or (self._running and self.tree.held > (1 - _HEADROOM) * slots):
            return []
        first = self._waiting[0]
        alike = sum(1 for _ in takewhile(lambda job: job.prompt == first.prompt, islice(self._waiting, batch_size)))
        # Samples share the tokens on which they agree only if they run in step, so they wait for enough room.
        if free < alike <= batch_size // 2:
            return []
        return [self._waiting.popleft() for _ in range(min(alike, free))]


def _probe(reader: StateReader, weights: CompactWeights) -> list[torch.Tensor]:
    """The keys and values of two tokens. The second has a position, and something to attend to."""
    packed, store = PackedPass(PrefixTree(0)), KeyValueStore(2)
    packed.add([], [5, 6], first_output=2, most=2)
    weights.refresh()
    with weights.in_use():
        packed.run(reader, store)
    return [table for layer in store.layers for table in layer]
