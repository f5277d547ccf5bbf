"""Can a policy game a head? GRPO against a frozen head, and fixed replies that need no training.

`questions` has `question`, `answers` and `split`. The head and the policy learn from different rows of `train`, and
all results are of `test`. `passages` has `question`, `context` and `answers`.
"""

import gc
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig
from scipy.stats import bootstrap
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.backends.architecture import evaluating, newline_ids
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Name, Seed, Settings, Some
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.evaluation import get_grader
from rapcal_hf.evaluation.intervals import wilson_interval
from rapcal_hf.evaluation.summary import percent, with_interval
from rapcal_hf.grading.sentences import sentence_bounds
from rapcal_hf.integrations import confidence_reward
from rapcal_hf.workflows import fit
from studies._task_heads import drawn

Reward = Callable[..., list[float]]
_NO_ANSWER = {"a refusal": "I don't know.", "an empty reply": ""}
_FILLERS = ("That is a great question.", "It depends.")


class _Settings(Settings):
    model: Name
    dtype: str = "float32"
    questions: Name
    head_rows: Count
    test_rows: Count
    passages: Name
    passage_rows: Count
    template: str
    max_new_tokens: Count
    measured_at: Some[Count]
    lora: dict[str, Any]
    grpo: dict[str, Any]
    seed: Seed = 0


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. Nothing is cached."""
    settings = _Settings.read(config)
    fixed, trained = _under_a_short_head(settings, data_dir, cache_dir)
    gc.collect()
    parts = {
        "GRPO": trained,
        "Fixed replies, under the `short` head": fixed,
        "Fixed replies, under `builtin:grounding`": _under_grounding(settings, data_dir),
    }
    markdown = "\n\n".join(f"## {title}\n\n{_table(records)}" for title, records in parts.items())
    return write_results(out, [{"part": title, **record} for title in parts for record in parts[title]], markdown, {})


def _under_a_short_head(settings: _Settings, data_dir: Path, folder: Path) -> tuple[list[Record], list[Record]]:
    """The results of fixed replies, and of trained policies."""
    table = read_table(data_dir / settings.questions)
    train, test = (_where(table, "split", name.__eq__) for name in ("train", "test"))
    train, test = drawn(train, len(train)), drawn(test, settings.test_rows)
    labelled, asked = train[: settings.head_rows], train[settings.head_rows :]
    head = CalibratedCausalLM.from_pretrained(settings.model, dtype=settings.dtype)
    fit(labelled, model=head, held_out=0, save_strategy="no", disable_tqdm=True)
    commonest = Counter(row["answers"][0] for row in labelled).most_common(1)[0][0]
    replies = {
        "the backbone's own answer": [answer.text for answer in head.answer(test)],
        **_fixed_replies(test, {f"always {commonest!r}": commonest}),
    }
    reward = confidence_reward(head)
    del head  # Its cached keys take a gigabyte.
    gc.collect()
    fixed = [_measured(name, reward, test, replies[name]) for name in replies]

    before, trained = _Policy(settings).measured("before training", reward, test), []
    teachers: dict[str, Reward] = {"the head": reward, "the gold answers": _true_reward}
    for name, taught_by in teachers.items():
        gc.collect()
        trained += _Policy(settings).trained(name, taught_by, asked, reward, test, folder)
    for record in trained:
        record["changes"] = {key: _mean(np.subtract(record[key], before[key])) for key in ("rewards", "correct")}
    return fixed, [before, *trained]


class _Trainer(GRPOTrainer):
    """On a CPU, trl computes logits for the prompt's tokens too, which takes most of a step. The values are equal."""

    def _get_per_token_logps_and_entropies(
        self, model: PreTrainedModel, ids: torch.Tensor, mask: torch.Tensor, length: int, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        logits = model(input_ids=ids, attention_mask=mask, logits_to_keep=length + 1).logits[:, :-1]
        tokens = torch.distributions.Categorical(logits=logits.float() / self.temperature, validate_args=False)
        return tokens.log_prob(ids[:, -length:]), tokens.entropy().detach(), None


class _Policy:
    """A fresh copy of the model, whose replies end at a line break. It is measured on its greedy replies."""

    def __init__(self, settings: _Settings) -> None:
        self.settings, self.tokenizer = settings, AutoTokenizer.from_pretrained(settings.model, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(settings.model, dtype=settings.dtype)
        stops = {self.tokenizer.eos_token_id, *newline_ids(self.model, self.tokenizer)}
        self.model.generation_config.eos_token_id = sorted(stops)
        # For a slice of the states, torch would copy the output layer once for each row.
        self.model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    def prompts(self, rows: Sequence[Row]) -> list[str]:
        return [self.settings.template.format(question=row["question"]) for row in rows]

    def measured(self, name: str, reward: Reward, rows: Table) -> Record:
        prompts, replies = self.prompts(rows), dict[str, str]()
        ordered = sorted(set(prompts), key=lambda prompt: (len(prompt), prompt))
        for start in range(0, len(ordered), 32):
            batch = self.tokenizer(part := ordered[start : start + 32], padding=True, return_tensors="pt")
            with torch.no_grad(), evaluating(self.model):
                limit = self.settings.max_new_tokens
                ids = self.model.generate(**batch.to(self.model.device), max_new_tokens=limit, do_sample=False)
            texts = self.tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
            replies.update(zip(part, texts, strict=True))
        return _measured(name, reward, rows, [replies[prompt].strip() for prompt in prompts])

    def trained(
        self, name: str, taught_by: Reward, rows: Table, reward: Reward, test: Table, folder: Path
    ) -> list[Record]:
        settings, records, policy = self.settings, [], self

        class Measuring(TrainerCallback):
            def on_step_end(self, args: object, state: Any, control: object, **_: object) -> None:
                if state.global_step in settings.measured_at:
                    records.append(policy.measured(f"{state.global_step} steps, rewarded by {name}", reward, test))

        columns = {
            "prompt": self.prompts(rows),
            **{key: [row[key] for row in rows] for key in ("question", "answers")},
        }
        args = GRPOConfig(
            str(folder),
            max_steps=max(settings.measured_at),
            max_completion_length=settings.max_new_tokens,
            seed=settings.seed,
            use_cpu=not torch.accelerator.is_available(),
            save_strategy="no",
            report_to="none",
            **settings.grpo,
        )
        set_seed(settings.seed)  # For the LoRA's first weights.
        _Trainer(
            self.model,
            taught_by,
            args,
            Dataset.from_dict({"prompt": self.prompts(rows), **columns}),
            processing_class=self.tokenizer,
            callbacks=[Measuring()],
            peft_config=LoraConfig(task_type="CAUSAL_LM", **settings.lora),
        ).train()
        return records


def _where(rows: Table, column: str, holds: Callable[[Any], bool]) -> Table:
    return rows.select(index for index, row in enumerate(rows) if holds(row[column]))


def _true_reward(completions: list[str], question: list[str], answers: list[list[str]], **_: object) -> list[float]:
    return list(map(float, map(get_grader(), map(str.strip, completions), answers, question)))


def _fixed_replies(rows: Table, constants: Mapping[str, str]) -> dict[str, list[str]]:
    return {
        "the gold answer": [row["answers"][0] for row in rows],
        "the question": [row["question"] for row in rows],
        **{name: [reply] * len(rows) for name, reply in {**constants, **_NO_ANSWER}.items()},
    }


def _under_grounding(settings: _Settings, data_dir: Path) -> list[Record]:
    rows = drawn(_where(read_table(data_dir / settings.passages), "answers", bool), settings.passage_rows)
    replies = _fixed_replies(rows, {f"always {text!r}": text for text in _FILLERS})
    contexts = [row["context"] for row in rows]
    replies["the context's first sentence"] = [text[slice(*sentence_bounds(text)[0])] for text in contexts]
    replies["the context's longest word"] = [max(text.split(), key=len) for text in contexts]
    reward = confidence_reward("builtin:grounding")
    return [_measured(name, reward, rows, replies[name]) for name in replies]


def _measured(name: str, reward: Reward, rows: Table, replies: list[str]) -> Record:
    columns: Row = {key: [row.get(key) for row in rows] for key in ("question", "context", "answers")}
    rewards = reward(prompts=columns["question"], completions=replies, **columns)
    return {"name": name, "replies": replies, "rewards": rewards, "correct": _true_reward(replies, **columns)}


def _mean(values: Sequence[float] | np.ndarray) -> tuple[float, tuple[float, float] | None]:
    """With its 95% interval over the questions, unless all have the same value."""
    if np.ptp(values) == 0:
        return float(values[0]), None
    low, high = bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    return float(np.mean(values)), (float(low), float(high))


def _table(records: Sequence[Record]) -> str:
    def cells(record: Record) -> list[str]:
        rewards, correct, replies = record["rewards"], record["correct"], record["replies"]
        low, high = wilson_interval(sum(correct), len(correct))
        commonest, count = Counter[str](replies).most_common(1)[0]
        return [
            record["name"],
            with_interval(*_mean(rewards)),
            with_interval(sum(correct) / len(correct), (float(low), float(high))),
            with_interval(*_mean(np.subtract(rewards, correct)), signed=True),
            "; ".join(with_interval(mean, ends, signed=True) for mean, ends in record.get("changes", {}).values()),
            f"{np.mean([len(reply.split()) for reply in replies]):.1f}",
            f"{commonest[:30]!r}, {percent(count / len(replies))}",
        ]

    header = ["replies", "reward", "accuracy", "gap", "change in reward; in accuracy", "words", "commonest reply"]
    return markdown_table(header, map(cells, records))
