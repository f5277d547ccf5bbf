"""A kill or a full disk at any moment: the earlier result is whole, and a rerun ends as an unbroken run does."""

import gc
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from peft import LoraConfig

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.core import store
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError, RapcalError
from rapcal_hf.heads import storage
from rapcal_hf.scoring.head import HeadScorer
from tests.support.kills import Killed, Watch
from tests.support.tiny import labelled_rows, questions, scored_rows, tiny_model

LORA = {"peft_config": LoraConfig(r=2, lora_dropout=0.2), "learning_rate": 0.01}
SMALL = {"per_device_train_batch_size": 8, "disable_tqdm": True}
RESULT_FILES = (storage.CONFIG_FILE, storage.WEIGHTS_FILE, storage.ADAPTER_FILES[1], storage.HELD_OUT_FILE)


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setattr(store, "CHUNK_ROWS", 10)
    # The prefix cache changes rounding. Without it a chunk depends on its rows alone, and results compare exactly.
    replies = HeadScorer.replies
    monkeypatch.setattr(HeadScorer, "replies", lambda own, *given: own.backend.clear_cache() or replies(own, *given))
    gc.freeze()  # Trainer collects garbage, and walking all that transformers has loaded takes a while.
    yield
    gc.unfreeze()


@pytest.fixture
def jobs(head_folder):
    head, labelled = CalibratedCausalLM.from_pretrained(head_folder), labelled_rows(20)
    asked = [{"question": question} for question in questions(20, seed=3)]

    def training(workflow, rows, **settings):
        return lambda out: workflow(rows, model=tiny_model(), out=out, **SMALL, **settings)

    return {
        "answer": lambda out: workflows.answer(asked, model=head, out=out),
        "score": lambda out: workflows.score(labelled, model=head, out=out),
        # At this rate the last epoch is not the best, so the result needs an earlier checkpoint.
        "fit": training(workflows.fit, labelled, em_cycles=3, head_learning_rate=1.0),
        "fit with LoRA": training(workflows.fit, labelled, em_cycles=3, n_bins=1, **LORA),
        "fit as the paper": training(workflows.fit, labelled, preset="paper", save_steps=1, **LORA),
        "adapt": training(workflows.adapt, asked, source=head, save_steps=4),
        "adapt with LoRA": training(
            workflows.adapt, scored_rows(20), max_steps=4, lr_scheduler_type="constant", **LORA
        ),
    }


JOBS = ["answer", "score", "fit", "fit with LoRA", "fit as the paper", "adapt", "adapt with LoRA"]


def with_earlier_result(job, folder, head_folder):
    if job in ("answer", "score"):
        folder.mkdir()
        (folder / "out.csv").write_text("id\nearlier\n")
        return folder / "out.csv"
    return Path(shutil.copytree(head_folder, folder / "head"))


def result(out):
    if out.is_file():
        return out.read_bytes()
    storage.require_head(out)
    return {name: (out / name).read_bytes() for name in RESULT_FILES if (out / name).exists()}


def listing(out):
    return sorted(str(path.relative_to(out.parent)) for path in [*out.parent.iterdir(), *out.glob("*")])


def chosen_moments(moments, job):
    """All of a short run. Of a long one, the writes, steps and removals that leave the most half done."""
    if "training_step" not in moments:
        return range(len(moments))
    at = {name: [index for index, moment in enumerate(moments) if moment == name] for name in set(moments)}
    in_training = [at["training_step"][-1], at["save"][len(at["save"]) // 2], at["save_to_json"][-1]]
    # Before and after the rename that commits the head, and before and during the last checkpoint's removal.
    in_saving = [at["rename"][-1], at["replace"][-2], at["rmtree"][-2], at["rmtree"][-2] + 5]
    return [at["replies"][1], *in_training, *in_saving] if job in ("fit", "adapt with LoRA") else in_training


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_run_ends_as_the_unbroken_one(tmp_path, head_folder, jobs, job):
    reference = with_earlier_result(job, tmp_path / "unbroken", head_folder)
    earlier = result(reference)
    with Watch() as unbroken:
        jobs[job](reference)
    expected = result(reference)
    assert expected != earlier
    if job.startswith("fit"):
        assert any(0 < label < 1 for label in unbroken.soft_labels)
    for moment in chosen_moments(unbroken.moments, job):
        out = with_earlier_result(job, tmp_path / str(moment), head_folder)
        with pytest.raises(Killed), Watch(moment):
            jobs[job](out)
        assert result(out) in (earlier, expected), moment
        with Watch() as rerun:
            jobs[job](out)
        assert (result(out), rerun.soft_labels) == (expected, unbroken.soft_labels), moment
        assert [name for name in listing(out) if ".rapcal-" not in name or "work" in name] == listing(reference)


@pytest.mark.parametrize(
    ("job", "kill_before", "left"),
    [
        ("answer", ("replies", 1), {"replies": 1, "training_step": 0}),
        ("fit", ("replies", 1), {"replies": 1, "training_step": 6}),
        ("fit", ("training_step", 5), {"replies": 0, "training_step": 2}),
        ("fit as the paper", ("training_step", 2), {"replies": 0, "training_step": 4}),
        ("adapt with LoRA", ("_finalize_training", 0), {"replies": 0, "training_step": 0}),
    ],
)
def test_a_rerun_does_only_what_is_left(tmp_path, jobs, job, kill_before, left):
    reference, out = (tmp_path / (f"{name}.csv" if job == "answer" else name) for name in "ab")
    with Watch() as unbroken:
        jobs[job](reference)
    name, nth = kill_before
    with pytest.raises(Killed), Watch([i for i, moment in enumerate(unbroken.moments) if moment == name][nth]):
        jobs[job](out)
    with Watch() as rerun:
        jobs[job](out)
    assert {name: Counter(rerun.moments)[name] for name in left} == left
    assert result(out) == result(reference)


def test_a_rerun_with_other_labels_starts_again_only_with_force(tmp_path, caplog):
    rows = labelled_rows(20)
    with Watch() as first:
        held_out = workflows.fit(rows, model=tiny_model(), out=tmp_path / "a", **SMALL).head.record.held_out
    with pytest.raises(Killed), Watch(first.moments.index("_finalize_training")):
        workflows.fit(rows, model=tiny_model(), out=tmp_path / "b", **SMALL)
    relabelled = [{**row, "correct": row["correct"] != (row["id"] == held_out[0]["id"])} for row in rows]
    with pytest.raises(InputError, match=r"checkpoint-6 is a checkpoint of a run that differs in: rows.*--force"):
        workflows.fit(relabelled, model=tiny_model(), out=tmp_path / "b", **SMALL)
    with Watch() as rerun:
        workflows.fit(relabelled, model=tiny_model(), out=tmp_path / "b", force=True, **SMALL)
    assert rerun.moments.count("training_step") == 6
    assert "starting again" in caplog.text


def test_a_rerun_with_another_setting_keeps_no_stale_rows(tmp_path, head_folder):
    rows, out = labelled_rows(20), tmp_path / "out.jsonl"
    with Watch() as first:
        workflows.score(rows, model=head_folder, out=out, min_confidence=0.0)
    with pytest.raises(Killed), Watch(first.moments.index("replies", first.moments.index("replies") + 1)):
        workflows.score(rows, model=head_folder, out=out, min_confidence=0.0)
    workflows.score(rows, model=head_folder, out=out, min_confidence=1.0)
    assert [row["abstain"] for row in read_table(out)] == [True] * 20


@contextmanager
def no_file_beyond(size):
    """A write fails part-way, in the system call, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    ("job", "sizes"),
    [("answer", [500]), ("score", [500]), ("fit", [1000, 5000, 9000]), ("adapt with LoRA", [1000, 12000])],
)
@pytest.mark.usefixtures("capsys")  # Otherwise pytest's own capture would go to a file.
def test_a_full_disk_is_a_message_and_loses_nothing(tmp_path, head_folder, jobs, job, sizes):
    reference, out = (with_earlier_result(job, tmp_path / name, head_folder) for name in "ab")
    earlier = result(out)
    jobs[job](reference)
    for size in sizes:
        with pytest.raises((OSError, RapcalError), match=r"File too large|If the disk is full"), no_file_beyond(size):
            jobs[job](out)
        assert result(out) == earlier
    jobs[job](out)
    assert (result(out), listing(out)) == (result(reference), listing(reference))


@pytest.mark.parametrize("file", ["training_args.bin", "weights.pt"])
def test_another_trainers_checkpoints_are_never_deleted(tmp_path, file):
    (tmp_path / "checkpoint-500").mkdir()
    (tmp_path / "checkpoint-500" / file).write_text("theirs")
    with pytest.raises(InputError, match="checkpoint-500 is another trainer's"):
        workflows.fit(labelled_rows(20), model=tiny_model(), out=tmp_path, force=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["checkpoint-500", file]
