"""A training flag or a recipe's value either works, or is refused with its cause before any model is loaded."""

import shlex
from dataclasses import fields

import pytest
import torch
from transformers import TrainingArguments

from rapcal_hf import EMCalibrationConfig, RankPushConfig
from rapcal_hf.cli import adapt, fit, main
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from tests.support.tiny import scored_rows


@pytest.fixture(autouse=True)
def _without_bitsandbytes(monkeypatch):
    monkeypatch.setattr("rapcal_hf.cli._training_flags.import_extra", lambda *_: None)


def parse(flags, command=fit):
    return command.parser().parse_run(["--data", "rows.csv", "--out", "head", *shlex.split(flags)])[0]


@pytest.mark.parametrize(("dtype", "computed_in"), [("auto", torch.float32), ("bfloat16", torch.bfloat16)])
def test_four_bits_go_with_any_type(dtype, computed_in):
    options = parse(f"--load_in_4bit --dtype {dtype}")["model_options"]
    assert (options["dtype"], options["quantization_config"].bnb_4bit_compute_dtype) == (dtype, computed_in)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--load_in_4bit --bnb_4bit_quant_storage nonsense", "bnb_4bit_quant_storage"),
        ("--use_peft --lora_task_type nonsense", "task type"),
        ("--optim_args nonsense", "--optim"),
        ("--adam_beta1 2", "--optim.*beta"),
        ("--lr_scheduler_type cosine_with_min_lr", "--lr_scheduler_type.*min_lr"),
        ("--report_to nonsense", "--report_to.*nonsense"),
        ("--metric_for_best_model f1", "brier.*'f1'"),
        ("--deepspeed missing.json", "deepspeed|missing.json"),
        ("--fsdp", "accelerate launch"),
        ("--learning_rate nan", "learning_rate"),
        ("--head_learning_rate -1", "head_learning_rate"),
        ("--gamma inf", "gamma"),
        ("--shift nan", "shift to be finite"),
        ("--seed -1", "seed"),
        ("--seed 4294967296", "seed"),
        ("--gradient_accumulation_steps 0", "gradient_accumulation_steps"),
        ("--per_device_eval_batch_size 0", "per_device_eval_batch_size"),
        ("--model_init_kwargs nonsense", "model_init_kwargs"),
    ],
)
def test_a_bad_flag_is_refused_by_name(flags, cause):
    with pytest.raises(InputError, match=cause):
        parse(flags, adapt)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dtype: bf16", "dtype to be one of auto, fast"),
        ("save_strategy: no", 'write "no"'),
        ("lora_r: 2.5", "invalid int value: '2.5'"),
        ("learning_rate: null", "invalid float value"),
    ],
)
def test_a_recipes_values_are_checked_as_flags_are(tmp_path, capsys, line, cause):
    (tmp_path / "recipe.yaml").write_text(line)
    with pytest.raises((InputError, SystemExit)) as raised:
        parse(f"--config {tmp_path}/recipe.yaml")
    assert cause in f"{raised.value} {capsys.readouterr().err}"


def test_a_recipes_numbers_take_their_flags_types(tmp_path):
    (tmp_path / "recipe.yaml").write_text("em_cycles: 2.0\nlearning_rate: 1e-4\ngamma: 0\nhead_learning_rate: null")
    args = parse(f"--config {tmp_path}/recipe.yaml")["args"]
    assert repr([args.em_cycles, args.learning_rate, args.gamma, args.head_learning_rate]) == "[2, 0.0001, 0.0, 0.001]"


@pytest.mark.parametrize(("flags", "warns"), [("--lora_r 4", True), ("--lora_r 4 --use_peft", False), ("", False)])
def test_lora_flags_without_a_lora_get_a_warning(caplog, flags, warns):
    assert bool(parse(flags)["peft_config"]) == ("use_peft" in flags)
    assert ("without --use_peft" in caplog.text) == warns


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("adapt --eval_strategy epoch", "need rows to evaluate on"),
        ("fit --held-out 0 --eval_on_start", "need rows to evaluate on"),
        ("fit --activation_checkpointing", "need a backbone"),
    ],
)
def test_a_flag_that_lacks_what_it_works_on_is_refused(tmp_path, capsys, words, cause):
    write_table([{**row, "raw_confidence": row["confidence"]} for row in scored_rows(12)], tmp_path / "rows.csv")
    assert main([*words.split(), "--data", f"{tmp_path}/rows.csv", "--out", f"{tmp_path}/head"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("config", [EMCalibrationConfig, RankPushConfig])
def test_every_setting_has_help_from_its_docstring_or_its_parent(config):
    texts = {entry.name: entry.metadata.get("help") for entry in fields(config) if entry.init}
    assert [name for name, text in texts.items() if not text] == []
    assert texts["head_learning_rate"].endswith("that is not solved, and otherwise 0.001.")
    assert texts["save_steps"] == TrainingArguments.__dataclass_fields__["save_steps"].metadata["help"]
