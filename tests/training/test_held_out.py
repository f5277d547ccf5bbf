"""A trainer's evaluations reach the head's card and held-out rows, and only while they are true."""

import pytest
from peft import LoraConfig

from rapcal_hf import (
    CalibrationHead,
    EMCalibrationConfig,
    EMCalibrationTrainer,
    RankPushConfig,
    RankPushTrainer,
    workflows,
)
from rapcal_hf.heads.config import HeadConfig
from tests.support.tiny import labelled_rows, tiny_model

ROWS, VALIDATION, TEST = (
    [{**row, "raw_confidence": 1 / (1 + len(row["prediction"]))} for row in labelled_rows(count, seed)]
    for seed, count in enumerate((24, 12, 10))
)
QUIET = {"disable_tqdm": True, "save_strategy": "no", "max_steps": 2, "learning_rate": 0.01}


def new_head():
    return CalibrationHead(HeadConfig.without_backbone("raw_confidence"))


def assert_has(head, metrics, count):
    found, names = head.config.training["held_out"], ("ece", "brier", "auroc")
    assert [found[name] for name in names] == pytest.approx([metrics[f"eval_{name}"] for name in names], abs=1e-5)
    assert [row["scored_by"] for row in head.record.held_out] == [head.fingerprint] * count


def test_the_card_has_the_metrics_of_the_best_epoch(tmp_path):
    best = {"max_steps": 4, "eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    args = EMCalibrationConfig(str(tmp_path), **QUIET | best)
    trainer = EMCalibrationTrainer(
        tiny_model(), args, train_dataset=ROWS, eval_dataset=VALIDATION, peft_config=LoraConfig(r=2)
    )
    trainer.train()
    trainer.save_model()
    head, metrics = CalibrationHead.from_pretrained(tmp_path), trainer.evaluate()
    assert_has(head, metrics, len(VALIDATION))
    assert f"| {100 * metrics['eval_brier']:.1f} " in (tmp_path / "README.md").read_text()
    assert {row["chosen_among"] for row in head.record.held_out} == {2}
    assert "held_out" not in CalibrationHead.from_pretrained(tmp_path / "checkpoint-4").config.training
    assert (
        workflows.threshold(tmp_path / "held_out.jsonl", max_error=0.99, model=tmp_path).scored_by == head.fingerprint
    )


def test_only_an_evaluation_of_the_current_head_on_unseen_rows_is_kept(tmp_path):
    trainer = EMCalibrationTrainer(new_head(), EMCalibrationConfig(str(tmp_path), **QUIET), train_dataset=ROWS)
    trainer.train()
    trainer.evaluate(ROWS)
    trainer.predict(TEST)
    assert "held_out" not in trainer.head.config.training
    metrics = trainer.evaluate(TEST)
    trainer.evaluate(TEST + ROWS[:3])
    assert_has(trainer.head, metrics, len(TEST))
    trainer.train()
    assert ("held_out" in trainer.head.config.training, trainer.head.record.held_out) == (False, [])


def test_an_adapted_head_is_measured_on_labels_alone(tmp_path):
    bare = [{"raw_confidence": row["raw_confidence"]} for row in ROWS]
    given = {
        "train_dataset": bare,
        "eval_dataset": bare,
        "source": lambda rows: [row["raw_confidence"] for row in rows],
    }
    trainer = RankPushTrainer(new_head(), RankPushConfig(str(tmp_path), **QUIET), **given)
    trainer.train()
    assert "held_out" not in trainer.head.config.training
    metrics = trainer.evaluate(TEST)
    assert_has(trainer.head, metrics, len(TEST))


def test_a_model_is_left_in_eval_mode_without_held_out_rows_too():
    model = workflows.fit(labelled_rows(20), model=tiny_model(), held_out=0, disable_tqdm=True)
    assert not any(module.training for module in model.modules())
