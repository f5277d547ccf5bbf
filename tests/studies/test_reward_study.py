import json

import pytest
import torch
import yaml
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.data import write_table
from studies import reward
from tests.support.docs import ROOT
from tests.support.tiny import WORDS, questions, tiny_backbone, tiny_tokenizer


@pytest.fixture(autouse=True)
def _without_telemetry(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


def test_the_recipe_runs_on_a_tiny_model(tmp_path):
    tiny_backbone(max_position_embeddings=2048).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    rows = [
        {"id": i, "question": text, "answers": ["zebra"], "split": "test" if i < 4 else "train"}
        | {"context": "It is a zebra. It runs."}
        | ({} if i < 4 else {"prediction": WORDS[i], "correct": i % 2 == 0})
        for i, text in enumerate(questions(32))
    ]
    write_table(rows, tmp_path / "rows.jsonl")
    recipe = yaml.safe_load((ROOT / "recipes/benchmarks/reward.yaml").read_text())
    recipe |= {"model": tmp_path / "model", "dtype": "float32", "questions": "rows.jsonl", "passages": "rows.jsonl"}
    recipe |= {"head_rows": 24, "passage_rows": 4, "measured_at": [1], "lora": {"r": 2}, "max_new_tokens": 2}
    run_benchmark(recipe, out=tmp_path / "out", data_dir=tmp_path)
    records = json.loads((tmp_path / "out" / "results.json").read_text())
    assert {len(record[key]) for record in records for key in ("replies", "rewards", "correct")} == {4}
    assert [record["correct"] for record in records if record["name"] == "the gold answer"] == [[1] * 4] * 2
    assert [record["rewards"] for record in records if record["name"] == "a refusal"] == [[0] * 4] * 2
    assert ["changes" in record for record in records if record["part"] == "GRPO"] == [False, True, True]


def test_the_faster_trainer_computes_what_trl_does(tmp_path):
    args = GRPOConfig(tmp_path, use_cpu=True, bf16=False, temperature=0.7)
    data = Dataset.from_dict({"prompt": ["ba"]})
    trainer = reward._Trainer(tiny_backbone(), reward._true_reward, args, data, processing_class=tiny_tokenizer())
    batch = (
        trainer.model,
        torch.tensor([[1, 5, 6, 7, 8], [9, 8, 7, 6, 5]]),
        torch.tensor([[0, 1, 1, 1, 1], [1] * 5]),
        2,
    )
    theirs = GRPOTrainer._get_per_token_logps_and_entropies(trainer, *batch, compute_entropy=True)
    torch.testing.assert_close(trainer._get_per_token_logps_and_entropies(*batch), theirs, atol=1e-4, rtol=0)
