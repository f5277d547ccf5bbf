"""The engine keeps to the memory that is free, counted in bytes, slots, passes and waits for the device."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.engine import distributions, memory, packed, padded
from rapcal_hf.backends.engine.distributions import Distributions, Sampler
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.backends.engine.store import KeyValueStore
from rapcal_hf.errors import RapcalError
from studies.speed.hardware import peak_bytes
from tests.backends.test_engine import STOPS, UpTo, check, count_tokens, finish
from tests.support.tiny import tiny_backbone

SLOT = 3 * 2 * 16 * 4
FIRST, SECOND = torch.device("cuda", 0), torch.device("cuda", 1)


def writers(count, length=40, limit=6, seed=0):
    draw = random.Random(seed)
    return [Job(draw.choices(range(10, 300), k=length), writer=UpTo(limit)) for _ in range(count)]


def sizes_while_running(engine, jobs, batch_size=64):
    return [engine._packed._store.size for _ in engine.run(jobs, batch_size)]


@pytest.fixture
def two_gpus(monkeypatch):
    """A third of each slot counts as lying on one device, and the rest on another. The fixture is their memory."""
    total, stores, sizes = {FIRST: 2**40, SECOND: 2**40}, [], Counter({FIRST: SLOT // 3, SECOND: 2 * SLOT // 3})

    def slot_bytes(store):
        stores.append(store)
        return sizes if store.layers else Counter()

    monkeypatch.setattr(KeyValueStore, "slot_bytes", property(slot_bytes))
    monkeypatch.setattr(KeyValueStore, "is_on_cpu", False)
    monkeypatch.setattr(memory, "free_bytes", lambda at: total[at] - sizes[at] * sum(own.size for own in {*stores}))
    return total


def test_an_accelerators_free_memory_includes_what_torch_has_cached(monkeypatch):
    for name, value in {"mem_get_info": (100, 1000), "memory_reserved": 700, "memory_allocated": 650}.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, value=value: {SECOND: value}[device])
    assert memory.free_bytes(SECOND) == 150
    assert memory.spare_bytes(SECOND, held=50) == 100
    assert memory.spare_bytes(SECOND, held=20 * 2**30) == 16 * 2**30 + 150


def test_the_cache_keeps_to_the_fullest_device(two_gpus):
    backbone, jobs = tiny_backbone(), writers(40)
    two_gpus[SECOND] = 1600 * 2 * SLOT // 3
    sizes = sizes_while_running(Engine(backbone, STOPS), jobs)
    assert (max(sizes), sizes[-1]) == (800, 400)
    assert [check(backbone, job) for job in jobs] == [job.reply for job in jobs]


def test_on_an_accelerator_only_running_jobs_take_more_than_the_usual_size(two_gpus, monkeypatch):
    monkeypatch.setattr(packed, "_CACHE_BYTES", 600 * SLOT)
    engine = Engine(tiny_backbone(), STOPS)
    assert max(sizes_while_running(engine, writers(30, limit=1), batch_size=4)) == 600
    sizes = sizes_while_running(engine, writers(40, seed=1))
    assert 40 * 45 < max(sizes) < 1.4 * 40 * 45
    assert sizes[-1] == 600
    assert max(sizes_while_running(Engine(tiny_backbone(), STOPS, cache_bytes=700 * SLOT), writers(40))) == 700


def test_a_cpus_cache_keeps_to_the_usual_size_and_to_what_is_available(monkeypatch):
    monkeypatch.setattr(packed, "_CACHE_BYTES", 900 * SLOT)
    assert max(sizes_while_running(Engine(tiny_backbone(), STOPS), writers(40))) == 900
    engine = Engine(tiny_backbone(), STOPS)
    left = lambda: SimpleNamespace(available=(1400 - engine._packed._store.size) * SLOT)  # noqa: E731
    monkeypatch.setattr(memory.psutil, "virtual_memory", left)
    assert max(sizes_while_running(engine, writers(40))) == 700


def test_a_cpus_cache_grows_once_for_a_queue():
    assert len(set(sizes_while_running(Engine(tiny_backbone(), STOPS), writers(60, length=100, limit=0)))) == 2


def test_idle_slots_are_given_back_when_memory_gets_short_and_running_jobs_keep_theirs(two_gpus):
    backbone, jobs = tiny_backbone(), writers(4, seed=1)
    engine, counts = Engine(backbone, STOPS), count_tokens(backbone)
    finish(engine, writers(30, limit=0))
    steps = engine.run(jobs)
    next(steps)
    counts.clear()
    two_gpus[FIRST] = 500 * SLOT // 3
    assert max(engine._packed._store.size for _ in steps) == 250
    assert counts == [4] * 6
    assert [check(backbone, job) for job in jobs] == [job.reply for job in jobs]


def test_each_head_leaves_room_for_the_next(two_gpus):
    two_gpus[FIRST], backbone = 2400 * SLOT // 3, tiny_backbone()
    engines = [Engine(backbone, STOPS) for _ in range(2)]
    assert [sizes_while_running(engine, writers(40, limit=2))[-1] for engine in engines] == [600, 450]


def fail_to_allocate(monkeypatch, slots):
    """Only the first three tables find room for more than so many slots."""
    new_empty, larger = torch.Tensor.new_empty, []

    def allocate(table, size, *rest):
        larger.extend([size] if size > slots else [])
        if size > slots and len(larger) > 3:
            raise torch.OutOfMemoryError
        return new_empty(table, size, *rest)

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate)
    return larger


def test_a_failed_growth_keeps_the_running_batch(monkeypatch, caplog):
    backbone, jobs = tiny_backbone(), writers(20)
    engine, counts = Engine(backbone, STOPS), count_tokens(backbone)
    assert engine.packs
    counts.clear()
    attempts = fail_to_allocate(monkeypatch, 600)
    finish(engine, jobs)
    assert (len(attempts), caplog.text) == (4, "")
    assert {len(table) for layer in engine._packed._store.layers for table in layer} == {engine._packed._store.size}
    assert sum(counts) < 1.1 * 20 * 46
    assert [check(backbone, job) for job in jobs] == [job.reply for job in jobs]


def test_a_row_for_which_the_cache_cannot_grow_is_an_error(monkeypatch):
    fail_to_allocate(monkeypatch, 50)
    monkeypatch.setattr("gc.collect", lambda: 0)  # It is slow.
    with pytest.raises(RapcalError, match="Out of memory on a single row"):
        finish(Engine(tiny_backbone(), STOPS), writers(1, limit=30), batch_size=1)


@pytest.mark.parametrize(("free_tokens", "rows"), [(None, 5), (100, 5), (8000, 10), (2**30, 12)])
def test_the_padded_paths_budget_follows_the_device(two_gpus, monkeypatch, free_tokens, rows):
    backbone = tiny_backbone("lfm2")
    engine, counts = Engine(backbone, STOPS), count_tokens(backbone)
    if free_tokens:
        monkeypatch.setattr(padded, "accelerators", lambda _: {FIRST, SECOND})
        two_gpus[SECOND] = free_tokens * 4 * 3 * 32 * 4
    finish(engine, [Job([token] * 400) for token in range(10, 22)])
    assert counts[0] == 400 * rows


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_pass_computes_a_bounded_number_of_logits(monkeypatch, architecture):
    backbone, kept = tiny_backbone(architecture), []
    monkeypatch.setattr(memory, "_PASS_LOGITS", 50 * backbone.config.vocab_size)
    with backbone.lm_head.register_forward_hook(lambda _, __, logits: kept.append(logits.shape[1])):
        jobs = finish(Engine(backbone, STOPS), [Job([7, 8], job.prompt) for job in writers(8, length=20)])
    assert 40 < max(kept) <= 50
    for job in jobs:
        check(backbone, job)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_statistics_make_no_full_size_temporary(monkeypatch, with_gradients):
    monkeypatch.setattr(distributions, "_CPU_BLOCK", 2**15)
    logits = torch.zeros(256, 4096, dtype=torch.bfloat16, requires_grad=with_gradients)
    assert peak_bytes(lambda: Distributions(logits, torch.tensor(STOPS))) < logits.nbytes


class Waits(TorchFunctionMode):
    """Counts the calls that would wait for an accelerator: those that copy values from it or to it."""

    count = 0

    def __torch_function__(self, function, _, args=(), kwargs=None):
        names = ("tolist", "item", "__int__", "__bool__", "__float__", "cpu", "tensor", "new_tensor", "nonzero")
        self.count += function.__name__ in names
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_step_waits_for_the_device_as_often_with_any_number_of_rows(architecture):
    def waits(rows):
        engine, jobs = Engine(tiny_backbone(architecture), STOPS), writers(rows, length=3)
        for row, job in enumerate(jobs):
            job.writer.sampler, job.n_alternatives = Sampler(Decoding(temperature=1.0, top_p=0.9), str(row)), 2
        next(steps := engine.run(jobs))
        with Waits() as found:
            next(steps)
        return found.count

    assert 0 < waits(32) == waits(4) < 25
