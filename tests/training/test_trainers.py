import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback

from rapcal_hf import CalibrationHead, EMCalibrationConfig, EMCalibrationTrainer, RankPushConfig, RankPushTrainer
from rapcal_hf.calibration import bin_accuracy_labels, rank_push_labels
from rapcal_hf.calibration.accuracy_estimate import recentre
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.training.batches import collate
from tests.support.tiny import labelled_rows, scored_rows, tiny_model

ROWS, SCORED = labelled_rows(22), scored_rows(22)
QUIET = {"disable_tqdm": True, "save_strategy": "no", "per_device_train_batch_size": 8, "learning_rate": 1e-2}


def lora(**changes):
    return LoraConfig(**{"r": 2, "lora_alpha": 4, **changes})


def em(tmp_path, peft_config=None, rows=ROWS, eval_dataset=None, architecture="llama", **settings):
    args = EMCalibrationConfig(output_dir=str(tmp_path), **{**QUIET, **settings})
    model = tiny_model(architecture)
    return EMCalibrationTrainer(model, args, train_dataset=rows, eval_dataset=eval_dataset, peft_config=peft_config)


def push(tmp_path, peft_config=None, rows=SCORED, **settings):
    args = RankPushConfig(output_dir=str(tmp_path), **{**QUIET, **settings})
    return RankPushTrainer(tiny_model(), args, train_dataset=rows, peft_config=peft_config)


def trained_weights(trainer, **options):
    trainer.train(**options)
    return torch.cat([p.detach().flatten() for p in trainer.model.parameters() if p.requires_grad])


def whole_batch(trainer):
    return collate([trainer.train_dataset[index] for index in range(len(trainer.train_dataset))])


def test_source_loss_is_equation_3_3(tmp_path):
    trainer = em(tmp_path, lora(), rows=ROWS[:4], preset="paper", gamma=0.25)
    model, total = trainer.model, 0.0
    for row in ROWS[:4]:
        prompt = model.tokenizer.encode(model.render_prompt(row["question"]), add_special_tokens=False)
        answer = model.tokenizer.encode(" " + row["prediction"], add_special_tokens=False)
        output = model.backbone(torch.tensor([prompt + answer]), output_hidden_states=True)
        confidence = model.head.mlp(output.hidden_states[-1][0, len(prompt) :].mean(0)).sigmoid()
        probs = output.logits[0, len(prompt) - 1 :].softmax(-1)
        likelihood = probs[range(len(answer)), answer].prod() * probs[-1, model.engine.stop_ids].sum()
        total += (confidence.item() - row["correct"]) ** 2 - 0.25 * likelihood.log().item()
    assert trainer.compute_loss(model, whole_batch(trainer)).item() == pytest.approx(total / 4, rel=1e-4)


def test_target_loss_is_equations_3_7_and_3_8(tmp_path):
    rows = [{**row, "confidence": value} for row, value in zip(ROWS, (0.6, 0.4), strict=False)]
    trainer = push(tmp_path, rows=rows, preset="paper", alpha=2, lam=0.5)
    with torch.no_grad():
        trainer.head.mlp[-1].weight.zero_()
        trainer.head.mlp[-1].bias.fill_(0.15)
    # sigmoid((0.15 + 0.6) / 0.75) = 0.731059. Ranks 0.75 and 0.25 are pushed to 0.875 and 0.125.
    expected = ((0.731059 - 0.7375) ** 2 + (0.731059 - 0.2625) ** 2) / 2
    assert trainer.compute_loss(trainer.model, whole_batch(trainer)).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "pivot"),
    [({}, 0.35), ({"atc_threshold": 0.1, "conservative": False}, (0.35 + 1) / 2), ({"pivot": 0.65}, 0.65)],
)
def test_the_default_preset_moves_the_source_to_the_estimated_accuracy(tmp_path, settings, pivot):
    rows = [{**row, "confidence": value} for row, value in zip(ROWS, (0.2, 0.5), strict=False)]
    expected = rank_push_labels(recentre([0.2, 0.5], pivot), pivot=pivot)
    assert push(tmp_path, rows=rows, **settings).targets.tolist() == pytest.approx(expected, abs=1e-6)


def test_a_trained_head_records_its_atc_threshold(tmp_path):
    trainer = em(tmp_path)
    trainer.train()
    above = np.array(trainer.model.score(ROWS)) > trainer.head.config.atc_threshold
    assert above.sum() == sum(row["correct"] for row in ROWS)


def test_a_solved_heads_e_step_bins_out_of_fold_scores(tmp_path):
    # So weakly held, the head separates its own rows, and their bins would give the hard labels back.
    errors = []
    for folds in (1, 5):
        trainer = em(tmp_path, em_cycles=2, em_folds=folds, l2_states=0.01)
        trainer.train()
        errors.append(np.abs(trainer.targets.numpy() - [row["correct"] for row in ROWS]).mean())
    assert errors[0] < 0.01
    assert errors[1] > 0.1


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("peft_config", [None, lora()], ids=["frozen", "lora"])
def test_an_e_step_changes_the_targets_that_the_loss_sees(tmp_path, peft_config, workers):
    persistent = {"dataloader_num_workers": workers, "dataloader_persistent_workers": bool(workers)}
    trainer = em(tmp_path, peft_config, preset="paper", gamma=0.0, num_train_epochs=2, **persistent)
    hard, expected, checked = np.array([row["correct"] for row in ROWS], dtype=float), {}, set()
    expected[0], compute_loss = hard, trainer.compute_loss

    class WorkOutSoftLabels(TrainerCallback):
        def on_epoch_end(self, args, state, control, **_):
            expected[round(state.epoch)] = bin_accuracy_labels(trainer.model.score(ROWS), hard)

    def checking(model, inputs, return_outputs=False, num_items_in_batch=None):
        loss, output = compute_loss(model, inputs, True, num_items_in_batch)
        if model.training:
            epoch = int(trainer.state.epoch)
            errors = output["confidence"].detach().numpy() - expected[epoch][inputs["index"]]
            assert loss.item() == pytest.approx((errors**2).mean(), abs=1e-6)
            checked.add(epoch)
        return (loss, output) if return_outputs else loss

    trainer.compute_loss = checking
    trainer.add_callback(WorkOutSoftLabels())
    trainer.train()
    assert checked == {0, 1}
    assert np.abs(expected[1] - hard).max() > 0.2


def test_one_cycle_keeps_the_hard_labels(tmp_path):
    trainer = em(tmp_path, em_cycles=1)
    trainer.train()
    assert trainer.targets.tolist() == [float(row["correct"]) for row in ROWS]


def test_the_solved_head_is_where_training_through_the_loss_converges(tmp_path):
    settings = {"em_cycles": 1, "per_device_train_batch_size": 22}
    solved = em(tmp_path / "a", head_learning_rate=0, max_steps=1, **settings)
    assert not solved.head.weight.any(), "nothing is solved before `train`"
    solved.train()
    solved.compute_loss(solved.model, whole_batch(solved)).backward()
    assert solved.head.weight.grad.abs().max() < 1e-4
    descended = em(tmp_path / "b", solve_head=False, head_learning_rate=0.2, num_train_epochs=150, **settings)
    assert np.abs(descended.training_confidence() - solved.training_confidence()).max() > 0.2
    descended.train()
    assert descended.training_confidence() == pytest.approx(solved.training_confidence(), abs=0.01)


@pytest.mark.parametrize("settings", [{}, {"preset": "paper", "peft_config": lora()}], ids=["default", "paper"])
def test_scrambled_target_labels_leave_the_adapted_head_identical(tmp_path, settings):
    scrambled = [{**row, "correct": not row["correct"], "answers": [row["prediction"]]} for row in SCORED]
    first, second = push(tmp_path / "a", **settings), push(tmp_path / "b", rows=scrambled, **settings)
    assert torch.equal(trained_weights(first), trained_weights(second))
    assert not {"correct", "answers"} & set(second.examples.table.columns)


@pytest.mark.parametrize("make", [em, push])
@pytest.mark.parametrize("peft_config", [None, lora()], ids=["frozen", "lora"])
def test_accumulation_equals_the_larger_batch(tmp_path, make, peft_config):
    # Adam and clipping would both hide a gradient of the wrong size.
    plain = {"optim": "sgd", "max_grad_norm": 0, "solve_head": False, "num_train_epochs": 1}
    whole = make(tmp_path / "a", peft_config, per_device_train_batch_size=12, **plain)
    start = copy.deepcopy(whole.head.weight.detach())
    split = make(tmp_path / "b", peft_config, per_device_train_batch_size=4, gradient_accumulation_steps=3, **plain)
    torch.testing.assert_close(trained_weights(split), trained_weights(whole), atol=1e-6, rtol=1e-4)
    assert (whole.head.weight - start).abs().max() > 1e-3


def test_activation_checkpointing_gives_the_same_weights(tmp_path):
    plain = {"optim": "sgd", "num_train_epochs": 1}
    checkpointed = em(tmp_path / "a", lora(), activation_checkpointing=True, **plain)
    weights = trained_weights(checkpointed)
    assert checkpointed.model.backbone.is_activation_checkpointing
    torch.testing.assert_close(weights, trained_weights(em(tmp_path / "b", lora(), **plain)), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("step", [3, 4], ids=["between epochs", "within an epoch"])
@pytest.mark.parametrize("peft_config", [None, lora(lora_dropout=0.2)], ids=["frozen", "lora"])
def test_a_resumed_run_ends_as_the_unbroken_one(tmp_path, peft_config, step):
    saving = {"save_strategy": "steps", "save_steps": step, "save_total_limit": None, "em_cycles": 3}
    unbroken = em(tmp_path / "a", peft_config, **saving)
    expected = trained_weights(unbroken)
    resumed = em(tmp_path / "b", peft_config, **saving)
    checkpoint = tmp_path / "a" / f"checkpoint-{step}"
    assert torch.equal(trained_weights(resumed, resume_from_checkpoint=str(checkpoint)), expected)
    assert torch.equal(resumed.targets, unbroken.targets)
    assert not list(checkpoint.glob("*.bin"))


@pytest.mark.parametrize("peft_config", [None, lora()], ids=["frozen", "lora"])
def test_evaluation_logs_the_figures_and_the_best_model_is_loaded(tmp_path, peft_config):
    # These labels are the opposite of those trained on, so the first epoch is the best.
    contrary = [{**row, "correct": not row["correct"]} for row in ROWS]
    epochs = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    trainer = em(tmp_path, peft_config, eval_dataset=contrary, preset="paper", em_cycles=1, gamma=0, **epochs)
    trainer.train()
    logged = [entry for entry in trainer.state.log_history if "eval_brier" in entry]
    assert logged[0]["eval_brier"] < logged[-1]["eval_brier"] - 1e-3
    now = calibration_metrics(trainer.model.score(contrary), [row["correct"] for row in contrary])
    for name in ("ece", "brier", "auroc"):
        assert logged[0][f"eval_{name}"] == pytest.approx(now[name], abs=1e-5)


def test_a_frozen_backbone_runs_only_before_training(tmp_path):
    trainer = em(tmp_path, rows=Dataset.from_list(ROWS), eval_dataset=ROWS[:8], eval_strategy="epoch")
    calls = []
    trainer.model.backbone.register_forward_pre_hook(lambda *_: calls.append(1))
    trainer.train()
    assert trainer.state.global_step == 9
    assert calls == []


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        ("llama", {"gate_proj", "up_proj", "down_proj"}),
        ("phi3", {"gate_up_proj", "down_proj"}),
        ("gpt2", {"c_fc", "c_proj"}),
        ("opt", {"fc1", "fc2"}),
        ("mixtral", {"experts", "base_layer"}),
    ],
)
def test_lora_trains_the_mlp_blocks_and_nothing_else(tmp_path, architecture, expected):
    trainer = em(tmp_path, lora(), architecture=architecture, num_train_epochs=1)
    before = copy.deepcopy(trainer.model.backbone.state_dict())
    trainer.train()
    moved = [name for name, value in trainer.model.backbone.state_dict().items() if not value.equal(before[name])]
    assert all(".lora_" in name and "attn" not in name for name in moved)
    assert {name.split(".lora_")[0].rpartition(".")[2] for name in moved} == expected


def test_predict_takes_plain_rows_with_or_without_labels(tmp_path):
    trainer = em(tmp_path)
    unlabelled = [{"question": row["question"], "prediction": row["prediction"]} for row in SCORED]
    assert trainer.predict(unlabelled).predictions == pytest.approx(trainer.model.score(unlabelled), abs=1e-5)
    assert "test_auroc" in trainer.predict(SCORED).metrics


def test_mixed_precision_keeps_the_head_in_float32(tmp_path):
    trainer = em(tmp_path, lora(), bf16=True, num_train_epochs=1)
    trainer.train()
    confidence = trainer.model(**trainer.model.encode(ROWS, [row["prediction"] for row in ROWS])).confidence
    assert not confidence.equal(confidence.bfloat16().float())


@pytest.mark.parametrize(
    ("make", "rows", "message"),
    [
        (em, [{**row, "correct": True} for row in ROWS], "all 22 training answers are correct.*both"),
        (em, [{"question": "ba?", "prediction": "de"}], "has no labels.*rapcal adapt"),
        (em, [{"question": "ba?", "correct": True}], "row 1 has `correct` but no `prediction`"),
        (push, ROWS, "no `confidence` column.*source="),
        (push, [{**row, "confidence": 0.5} for row in ROWS], "no ranking to learn"),
    ],
)
def test_unusable_training_rows_say_what_to_do(tmp_path, make, rows, message):
    with pytest.raises(InputError, match=message):
        make(tmp_path, rows=rows)


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "best"},
        {"lam": 2},
        {"gamma": -1},
        {"bf16_full_eval": True},
        {"sampling_temperature": -1},
        {"top_p": 0},
    ],
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        RankPushConfig(**setting)


def test_a_damaged_checkpoint_is_refused_by_name(tmp_path):
    em(tmp_path, save_strategy="epoch", num_train_epochs=1).train()
    (tmp_path / "checkpoint-3/targets.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"checkpoint-3.targets.safetensors is damaged"):
        em(tmp_path).train(resume_from_checkpoint=True)


def test_a_finished_run_that_is_resumed_takes_no_further_step(tmp_path):
    settings = {"save_strategy": "steps", "max_steps": 4, "lr_scheduler_type": "constant", "solve_head": False}
    expected = trained_weights(em(tmp_path, **settings))
    resumed = em(tmp_path, **settings)
    assert torch.equal(trained_weights(resumed, resume_from_checkpoint=True), expected)
    assert resumed.state.global_step == 4


@pytest.mark.parametrize(
    ("settings", "refused"),
    [({}, True), ({"em_cycles": 1}, False), ({"solve_head": False}, False), ({"peft_config": lora()}, False)],
)
def test_deepspeed_is_refused_only_where_it_would_undo_a_solved_m_step(tmp_path, settings, refused):
    trainer = em(tmp_path, **{"em_cycles": 2, "num_train_epochs": 2, **settings})

    class UnderDeepSpeed(TrainerCallback):
        def on_train_begin(self, *_, **__):
            # Preparing the inputs would ask the real engine for its type.
            trainer.is_deepspeed_enabled, trainer._prepare_inputs = True, dict

    trainer.add_callback(UnderDeepSpeed())
    with pytest.raises(InputError, match=r"DeepSpeed.*solve_head to false") if refused else nullcontext():
        assert trainer.train().global_step == 6


def test_dropping_the_last_batch_drops_no_row_from_an_evaluation_or_an_e_step(tmp_path):
    trainer = em(tmp_path, lora(), eval_dataset=ROWS[:5], em_cycles=2, num_train_epochs=2, dataloader_drop_last=True)
    assert trainer.train().global_step == 4
    assert len(trainer.targets) == len(trainer.predict(ROWS).predictions) == 22
    assert trainer.evaluate()["eval_accuracy"] == pytest.approx(np.mean([row["correct"] for row in ROWS[:5]]))


@pytest.mark.parametrize(
    "setting",
    [
        {"prediction_loss_only": True},
        {"batch_eval_metrics": True},
        {"eval_do_concat_batches": False},
        {"train_sampling_strategy": "group_by_length"},
    ],
)
def test_a_stock_setting_that_would_spoil_the_figures_is_overruled_aloud(tmp_path, caplog, setting):
    trainer = em(tmp_path, **setting)
    assert f"{next(iter(setting))}=" in caplog.text
    assert trainer.predict(ROWS).predictions == pytest.approx(trainer.training_confidence(), abs=1e-6)


def test_a_head_that_is_evaluated_or_saved_before_training_is_the_solved_one(tmp_path):
    solved = em(tmp_path / "a", em_cycles=1, head_learning_rate=0, max_steps=1)
    solved.train()
    saved, evaluated = (em(tmp_path / name, em_cycles=1) for name in "bc")
    saved.save_model()
    assert CalibrationHead.from_pretrained(tmp_path / "b").fingerprint == solved.head.fingerprint
    assert evaluated.evaluate(ROWS)["eval_brier"] == solved.evaluate(ROWS)["eval_brier"]
