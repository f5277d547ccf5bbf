"""Train the LoRA of `builtin:grounding`'s encoder, on its reader's pairs, with their figures as written.

python -m studies.builtin.lora DATA --out runs/lora
"""

import argparse
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from rapcal_hf.data import Row
from rapcal_hf.grading.deberta import PackedDeberta
from rapcal_hf.grading.encoder import DEFAULT_ENCODER, DEFAULT_REVISION, LABELS, Encoder
from rapcal_hf.readers.entailment import EntailmentReader
from rapcal_hf.readers.entailment.features import LOGIT_SCALE
from rapcal_hf.tasks import Task
from studies.builtin.sets import training_sets

LORA = LoraConfig(
    r=8,
    lora_alpha=16,
    target_modules=r".*layer\.(?:[4-9]|1[01])\..*(?:query_proj|value_proj|attention\.output\.dense|intermediate\.dense)",
)
_RATE, _WARM_UP, _BATCH_SIZE, _PASS_SIZE, _SAVE_STEPS = 8e-4, 20, 16, 8, 50
_FACTCG_CLAIMS, _ALTERED_SHARE = 1200, 0.3
_NUMBER = re.compile(r"(?<![\w.,])\d+(?:[.,]\d+)*(?!\w)")
_ENTAILED, _CONTRADICTED = LABELS.index("entailment"), LABELS.index("contradiction")


class Example(NamedTuple):
    """Whether the verdict on `pair` is `column`. Those with one `family` are versions of one sentence."""

    pair: tuple[str, str]
    column: int
    label: bool
    family: tuple[object, ...]


def examples_of(rows: Sequence[Row]) -> list[Example]:
    """One for each distinct pair. What a right sentence asks is right, though a wrong one may ask it too."""
    found: dict[tuple[str, str], Example] = {}
    for example in sorted((example for row in rows for example in _examples_in(row)), key=lambda one: not one.label):
        found.setdefault(example.pair, example)
    return list(found.values())


def with_altered_figures(examples: Sequence[Example], chooser: random.Random) -> list[Example]:
    """For right claims that repeat a figure of their premise, the same with one of its digits changed."""
    altered = []
    for example in examples:
        premise, claim = example.pair
        figures = [found for found in _NUMBER.finditer(claim) if found[0] in _NUMBER.findall(premise)]
        if example.label and example.column == _ENTAILED and figures and not claim.endswith("Yes."):
            figure = chooser.choice(figures)
            place = chooser.choice([index for index in range(*figure.span()) if claim[index].isdigit()][:3])
            changed = claim[:place] + chooser.choice("123456789".replace(claim[place], "")) + claim[place + 1 :]
            if changed[slice(*figure.span())] not in premise:
                altered.append(example._replace(pair=(premise, changed), label=False))
    return altered


def _examples_in(row: Row) -> Iterator[Example]:
    spans = Task.named("chat").spans(row, row["prediction"])
    for number, (asked, span) in enumerate(zip(EntailmentReader().asked(row, spans), row["spans"], strict=True)):
        family = row["group"], row.get("reply", row["id"]), number
        # Of a wrong sentence's parts, any one may be right.
        if span["correct"] or len(asked.said) == 1:
            yield from (Example(pair, _ENTAILED, span["correct"], family) for pair in asked.said)
        if span["correct"] or not asked.said:
            column = _ENTAILED if asked.claim.assent else _CONTRADICTED
            yield from (Example(pair, column, span["correct"], family) for pair in asked.assent)


def in_training_order(sets: Mapping[str, Sequence[Row]]) -> list[tuple[Example, float]]:
    """Each example with the log-odds of its set, which spares the LoRA from learning a set's rate from its style."""
    chooser, families = random.Random(0), defaultdict(list)
    for name, rows in sets.items():
        examples = examples_of(rows[:_FACTCG_CLAIMS] if name == "factcg" else rows)
        altered = with_altered_figures(examples, chooser)
        examples += altered if name == "ragtruth_qa" else chooser.sample(altered, int(_ALTERED_SHARE * len(altered)))
        right = sum(example.label for example in examples)
        print(f"{name}: {len(examples)} pairs, {right} of them right")
        for example in examples:
            families[example.family].append((example, math.log(right / (len(examples) - right))))
    # A sentence beside its altered versions shows what matters, and makes the gradient less noisy.
    return [item for family in chooser.sample(list(families.values()), len(families)) for item in family]


def train(examples: Sequence[tuple[Example, float]], out: Path) -> None:
    """One epoch, which resumes from `out`."""
    torch.manual_seed(0)
    encoder = Encoder(DEFAULT_ENCODER, DEFAULT_REVISION)
    adapted = get_peft_model(encoder.model, LORA).eval()
    weights = {name: weight for name, weight in adapted.named_parameters() if weight.requires_grad}
    optimizer = torch.optim.AdamW(weights.values(), _RATE, weight_decay=0)
    steps = math.ceil(len(examples) / _BATCH_SIZE)
    schedule = get_linear_schedule_with_warmup(optimizer, _WARM_UP, steps)
    out.mkdir(parents=True, exist_ok=True)
    if (checkpoint := out / "checkpoint.pt").exists():
        saved, *states = torch.load(checkpoint)
        adapted.load_state_dict(saved, strict=False)
        for part, state in zip((optimizer, schedule), states, strict=True):
            part.load_state_dict(state)
    losses = []
    with disable_input_dtype_casting(adapted), tqdm(range(schedule.last_epoch, steps), mininterval=60) as progress:
        for step in progress:
            packed, batch = PackedDeberta(encoder.model), examples[step * _BATCH_SIZE :][:_BATCH_SIZE]
            for start in range(0, len(batch), _PASS_SIZE):
                loss = _loss(encoder, packed, batch[start : start + _PASS_SIZE])
                loss.backward()
                losses.append(loss.item())
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            progress.set_postfix(loss=sum(losses[-100:]) / len(losses[-100:]), refresh=False)
            if schedule.last_epoch % _SAVE_STEPS == 0:
                torch.save([weights, optimizer.state_dict(), schedule.state_dict()], staged := out / "staged.pt")
                staged.replace(checkpoint)
    adapted.half().save_pretrained(out, save_embedding_layers=False)
    checkpoint.unlink(missing_ok=True)


def _loss(encoder: Encoder, packed: PackedDeberta, batch: Sequence[tuple[Example, float]]) -> torch.Tensor:
    examples, offsets = zip(*batch, strict=True)
    pairs, columns, labels, _ = zip(*examples, strict=True)
    logits = packed(encoder.tokenizer(*map(list, zip(*pairs, strict=True)))["input_ids"]).cpu()
    is_asked = torch.nn.functional.one_hot(torch.tensor(columns), len(LABELS)).bool()
    odds = logits[is_asked] - logits.masked_fill(is_asked, -math.inf).logsumexp(1)
    targets = torch.tensor(labels).float()
    return torch.nn.functional.binary_cross_entropy_with_logits(LOGIT_SCALE * odds + torch.tensor(offsets), targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    train(in_training_order(training_sets(args.data_dir)[0]), args.out)


if __name__ == "__main__":
    main()
