"""`RankPushTrainer` with a source, and the rows that adapting needs."""

import shutil
from pathlib import Path

import pytest

from rapcal_hf import CalibratedCausalLM, RankPushConfig, RankPushTrainer, workflows
from rapcal_hf.errors import InputError
from rapcal_hf.heads.storage import read_config
from rapcal_hf.teachers import TeacherConfig
from tests.support.tiny import labelled_rows, questions, tiny_model

BARE = [{"question": question} for question in questions(24, seed=5)]
QUIET = {"disable_tqdm": True, "save_strategy": "no", "max_steps": 1}


def by_length(rows):
    return [1 / (1 + len(row["question"]) / 20) for row in rows]


@pytest.mark.parametrize("kind", ["folder", "function", "the model itself"])
def test_the_trainer_gives_the_head_that_adapt_gives(kind, head_folder, tmp_path):
    def given():
        model = CalibratedCausalLM.from_pretrained(head_folder)
        model.head.config.training["held_out"] |= {"brier": 0.9, "n": 1000}
        return {"model": model, "source": {"folder": head_folder, "function": by_length}.get(kind, model)}

    args = RankPushConfig(str(tmp_path), **QUIET)
    trainer = RankPushTrainer(args=args, train_dataset=BARE, **given())
    trainer.train()
    expected, found = workflows.adapt(BARE, **given(), **QUIET).head, trainer.head.config.training
    assert (trainer.head.fingerprint, found) == (expected.fingerprint, expected.config.training)
    threshold = None if kind == "function" else read_config(Path(head_folder)).atc_threshold
    assert found["settings"]["atc_threshold"] == threshold
    assert (found["adaptation"]["distance"] is None) == ("copied_from" not in found) == (kind == "function")
    assert found.get("weak_source") or kind != "the model itself"
    assert args.atc_threshold is None


def test_bare_questions_are_evaluated_against_the_sources_pseudo_labels(head_folder, tmp_path):
    args = RankPushConfig(str(tmp_path), **QUIET)
    trainer = RankPushTrainer(tiny_model(), args, train_dataset=BARE, eval_dataset=BARE, source=head_folder)
    assert trainer.eval_dataset.labels == pytest.approx(trainer.first_targets)
    assert trainer.evaluate(BARE)["eval_loss"] == pytest.approx(trainer.evaluate()["eval_loss"])


def test_the_trainer_names_its_source_argument_and_does_not_save_over_the_source(head_folder, tmp_path):
    args = RankPushConfig(str(shutil.copytree(head_folder, tmp_path / "head")))
    with pytest.raises(InputError, match="source="):
        RankPushTrainer(tiny_model(), args, train_dataset=BARE)
    with pytest.raises(InputError, match="is also the source"):
        RankPushTrainer(tiny_model(), args, train_dataset=BARE, source=tmp_path / "head")


@pytest.mark.usefixtures("real_minimum")
class TestTooFewRows:
    @pytest.fixture
    def unloadable(self, tmp_path):
        (tmp_path / "model").mkdir()
        return str(tmp_path / "model")

    @pytest.mark.parametrize("train", [workflows.adapt, workflows.calibrate])
    def test_a_workflow_rejects_them_before_any_model_loads(self, train, unloadable):
        with pytest.raises(InputError, match=r"too few usable rows: 19\. Adapting needs at least 20"):
            train(BARE[:19], model=unloadable, source=unloadable)
        with pytest.raises(InputError, match=r"max_rows\) is 5\. Adapting needs at least 20"):
            train(BARE, model=unloadable, teachers=unloadable, teacher_config=TeacherConfig(max_rows=5))

    def test_so_does_the_trainer(self, unloadable, tmp_path):
        with pytest.raises(InputError, match=r"too few usable rows: 5\. Adapting needs at least 20"):
            RankPushTrainer(unloadable, RankPushConfig(str(tmp_path)), train_dataset=BARE[:5], source=unloadable)

    def test_only_the_rows_that_are_left_count(self):
        rows = [{"raw_confidence": (n + 1) / 30, "other": n / 30 if n < 19 else None} for n in range(22)]
        with pytest.raises(InputError, match="valid and was judged: 19"):
            workflows.adapt(rows, teachers=lambda rows: [row["other"] for row in rows], **QUIET)
        rows = [
            {**row, "prediction": "I cannot answer that."} if n < 3 else row for n, row in enumerate(labelled_rows(22))
        ]
        with pytest.raises(InputError, match="valid and was judged: 19"):
            workflows.adapt(rows, model=tiny_model(), source=by_length, **QUIET)
        assert workflows.adapt(rows[2:] + rows[-1:], model=tiny_model(), source=by_length, **QUIET).head.is_trained
