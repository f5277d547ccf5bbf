"""Fit the head of `builtin:grounding`, on groups that its encoder's LoRA never saw.

    python -m studies.builtin.lora DATA --out runs/lora
    python -m studies.builtin.grounding DATA --adapter runs/lora --cache-dir runs/cache --out runs/grounding

To ship a new LoRA, copy its two `adapter_*` files to a new folder of `rapcal_hf/builtin/`, and give that as
`--adapter builtin:NAME`. Users' heads name the LoRA that they were trained with, so a released one never changes.
"""

import argparse
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

from rapcal_hf import CalibrationHead
from rapcal_hf.data import Row
from rapcal_hf.grading.encoder import DEFAULT_ENCODER, DEFAULT_REVISION
from rapcal_hf.heads.config import HeadConfig, stored_reader
from rapcal_hf.heads.dependence import fit_dependence
from rapcal_hf.workflows import fit, score
from studies.builtin.cache import remember_passes
from studies.builtin.sets import WRITTEN_SETS, training_sets

_PUBLIC = ("RAGTruth, the training rows of its QA part (Niu et al., 2024)", "FactCG's synthetic claims")
# Of real summaries' sentences about a tenth are wrong, so these sets keep only a share of their altered replies.
_SUMMARIES, _ALTERED_SHARE = ("news", "prose", "summaries"), 0.25


def head_rows(sets: Mapping[str, Sequence[Row]]) -> Iterator[Row]:
    """Outside the summaries, an altered reply keeps only its wrong sentence, so that no right one repeats."""
    chooser = random.Random(0)
    for name, rows in sets.items():
        for row in rows:
            if row["correct"] or name not in WRITTEN_SETS:
                yield row
            elif name not in _SUMMARIES:
                yield {**row, "spans": [span for span in row["spans"] if not span["correct"]]}
            elif chooser.random() < _ALTERED_SHARE:
                yield row


def build(data_dir: Path, adapter: str) -> CalibrationHead:
    config = {"model": DEFAULT_ENCODER, "revision": DEFAULT_REVISION, "adapter": adapter}
    reader = stored_reader({"type": "entailment", "config": config})
    head = CalibrationHead(HeadConfig(reads="prediction", statistics=(), task="chat", readers=(reader,)))
    _, sets = training_sets(data_dir)
    fit(list(head_rows(sets)), model=head, held_out=0, disable_tqdm=True, logging_strategy="no")
    # An altered reply has exactly one error, so only real ones show how errors come together.
    real = [row for row in score(sets["ragtruth_qa"], model=head) if row["confidence"]]
    replies = [[span["confidence"] for span in row["spans"]] for row in real]
    head.dependence.copy_(torch.from_numpy(fit_dependence(replies, [row["correct"] for row in real])))
    written = {"name": f"Model-written replies and altered copies: {', '.join(WRITTEN_SETS)}", "license": "Apache-2.0"}
    datasets = [*({"name": name, "license": "MIT"} for name in _PUBLIC), written]
    head.config.training |= {"datasets": datasets, "domains": []}
    head.record.seen.clear()  # No user's rows are among them.
    return head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--adapter", required=True, help="the LoRA's folder, or builtin:NAME")
    parser.add_argument("--cache-dir", type=Path, required=True, help="for the encoder's passes")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    remember_passes(args.cache_dir, args.adapter)
    build(args.data_dir, args.adapter).save_pretrained(args.out)


if __name__ == "__main__":
    main()
