"""Tiny things that a user could have saved: how each is made, and the numbers that it gives. Public names only."""

import json
import random
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from rapcal_hf import (
    CalibratedCausalLM,
    CalibrationHead,
    EMCalibrationConfig,
    EMCalibrationTrainer,
    PromptConfig,
    RankPushConfig,
    RankPushTrainer,
    paper_lora_config,
    workflows,
)
from rapcal_hf.calibration import AdaptiveCalibratorEnsemble, PlattScaling

HEADS = Path(__file__).parents[1] / "heads/released"
BACKBONE = HEADS / "v1/backbone"
WORDS = [first + second for first in "bdfgklmnprst" for second in "aeiou"]
# Within the second epoch, so that the targets in force are an E-step's.
CHECKPOINT_STEP = 4


def rows(count, seed):
    """Rows with every column that a head learns from. Short predictions are mostly right."""
    draw, made = random.Random(seed), []
    for _ in range(count):
        length = draw.randint(1, 3)
        made.append(
            {
                "question": " ".join(draw.choices(WORDS, k=draw.randint(3, 8))) + "?",
                "prediction": " ".join(draw.choices(WORDS, k=length)),
                "correct": draw.random() < 1.3 - 0.4 * length,
                "token_probs": [round(draw.uniform(0.4, 0.99), 2) for _ in range(length)],
                "raw_confidence": round(1.05 - 0.2 * length + draw.uniform(-0.1, 0.1), 2),
                "confidence": round(1.1 - 0.3 * length + draw.uniform(-0.1, 0.1), 3),
            }
        )
    return made


def new_model():
    """Its backbone has no name, so that no file that it saves holds a path."""
    backbone = AutoModelForCausalLM.from_pretrained(BACKBONE)
    backbone.name_or_path = backbone.config.name_or_path = ""
    prompt = PromptConfig("Be brief.", examples=[("ba de?", "fi")], template="{question}", max_new_tokens=4)
    return CalibratedCausalLM(backbone, AutoTokenizer.from_pretrained(BACKBONE), prompt)


def _without(column):
    return [{name: value for name, value in row.items() if name != column} for row in rows(30, seed=0)]


_LORA = {"preset": "paper", "learning_rate": 0.01, "peft_config": paper_lora_config(r=2)}
HEAD_MAKERS = {
    "fitted": lambda: workflows.fit(rows(30, seed=0), model=new_model()),
    "linear": lambda: workflows.recalibrate(rows(12, seed=1), model=HEAD_MAKERS["fitted"]()),
    "adapted": lambda: workflows.adapt(rows(30, seed=0), model=new_model(), shift=0.2, temperature=0.8),
    "mlp_lora": lambda: workflows.fit(rows(30, seed=0), model=new_model(), **_LORA),
    "token_probs": lambda: workflows.fit(_without("raw_confidence")),
    "raw_confidence": lambda: workflows.fit(_without("token_probs")),
}


def stacked_head():
    """A LoRA of its own on top of a fine-tuning, which also changed the chat template. Format 5 is the first."""
    bare = new_model()
    torch.manual_seed(0)
    tuned = get_peft_model(bare.backbone, LoraConfig(r=2, init_lora_weights=False, task_type="CAUSAL_LM"))
    bare.tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }} ku {% endfor %}"
    return workflows.fit(rows(30, seed=0), model=CalibratedCausalLM(tuned, bare.tokenizer, bare.prompt), **_LORA)


def copied_head():
    """A source with a fallback, under the shift and temperature of `adapt`. Format 5 is the first."""
    source = workflows.fit(rows(60, seed=0), model=new_model(), expect_shift=True, trust_elsewhere=0.4)
    return workflows.adapt(rows(30, seed=1), model=new_model(), source=source)


def own_options_head():
    """A `choice` head that reads each row with and without its options. Format 5 is the first."""
    bare = new_model()
    model = CalibratedCausalLM(bare.backbone, bare.tokenizer, bare.prompt, task="choice")
    return workflows.adapt(task_rows("own_options", 30, seed=0), model=model)


_SCHEMA = {"properties": {"w": {"type": "string"}, "n": {"type": "integer"}}}
TASK_SETTINGS = {"chat": {}, "choice": {"choices": ["ba", "de"]}, "json": {"schema": _SCHEMA}, "reasoning": {}}


def task_rows(task, count, seed):
    """Labelled replies that move the task's own statistics."""
    draw, made = random.Random(seed), []
    for _ in range(count):
        (said, gold), (a, b) = draw.choices(["ba", "de"], k=2), draw.choices(range(2, 6), k=2)
        by_task = {
            "chat": {
                "context": f"{gold} go {a}. Fi ku.",
                "prediction": f"{said} go {b}. Fi {draw.choice(WORDS)}.",
                "error_spans": [{"start": 0, "end": 2}] * (said != gold),
            },
            "choice": {"prediction": said, "answers": [gold]},
            "json": {
                "context": f"{gold} {a}",
                "prediction": json.dumps({"w": said, "n": b}),
                "fields": {"w": gold, "n": a},
            },
            "reasoning": {"prediction": f"{a} + 3 = {b + 3}. The answer is {b + 3}.", "answers": [str(a + 3)]},
        }
        by_task["own_options"] = {"prediction": said, "choices": [said, WORDS[20 + len(made)], WORDS[10 + a]]}
        made.append({"question": f"{' '.join(draw.choices(WORDS, k=3))} {a} 3?", **by_task[task]})
    return made


def task_head(task):
    bare = new_model()
    model = CalibratedCausalLM(bare.backbone, bare.tokenizer, bare.prompt, task=task)
    return workflows.fit(task_rows(task, 30, seed=0), model=model, **TASK_SETTINGS[task])


def task_head_results(folder):
    scored = workflows.score(task_rows(folder.name, 6, seed=2), model=open_head(folder))
    parts = [[span["confidence"] for span in row.get("spans") or ()] or row["choice_probs"] for row in scored]
    confidences = [row["confidence"] for row in scored]
    return {"confidence": confidences, "parts": [*chain(*parts)], "scored_by": scored[0]["scored_by"]}


def open_head(folder):
    if json.loads((folder / "calibration_config.json").read_text())["backbone"] is None:
        return CalibrationHead.from_pretrained(folder)
    return CalibratedCausalLM.from_pretrained(folder, backbone=BACKBONE)


def head_results(folder):
    """What a saved head says of rows that it has and has not learned from, and its own answers if it can give any."""
    model, asked = open_head(folder), rows(30, seed=0)[:3] + rows(9, seed=2)
    scored = workflows.score(asked, model=model)
    results = {
        "confidence": [row["confidence"] for row in scored],
        "seen": ["seen_in_training" in (row.get("flags") or ()) for row in scored],
    }
    if "scored_by" in scored[0]:
        results["scored_by"] = scored[0]["scored_by"]
    if isinstance(model, CalibratedCausalLM):
        answers = model.answer([row["question"] for row in asked])
        results["answers"] = [answer.text for answer in answers]
        results["answer_confidence"] = [answer.confidence for answer in answers]
    return results


def fitted_calibrator():
    draw = np.random.default_rng(0)
    scores = draw.uniform(0.05, 0.95, 200)
    return AdaptiveCalibratorEnsemble(PlattScaling(), random_state=0).fit(scores, draw.random(200) < scores**2)


def calibrator_results(calibrator):
    return calibrator.predict(np.linspace(0.1, 0.8, 8)).tolist()


def new_trainer(stage, output_dir, **changes):
    """Nine steps, of which each moves the head: `fit` with EM and a LoRA, or `adapt` on the frozen backbone."""
    settings = {"output_dir": str(output_dir), "per_device_train_batch_size": 8, "disable_tqdm": True, **changes}
    if stage == "fit":
        args = EMCalibrationConfig(preset="paper", learning_rate=0.01, **settings)
        return EMCalibrationTrainer(new_model(), args, train_dataset=rows(22, 0), peft_config=paper_lora_config(r=2))
    args = RankPushConfig(solve_head=False, head_learning_rate=0.5, **settings)
    return RankPushTrainer(new_model(), args, train_dataset=rows(22, 0))


def trainer_results(trainer):
    return trainer.model.score(rows(6, seed=2))
