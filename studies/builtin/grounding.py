"""Fit the head of `builtin:grounding`, on groups that its encoder's LoRA never saw.

    python -m studies.builtin.lora DATA --out runs/lora
    python -m studies.builtin.grounding DATA --adapter runs/lora --cache-dir runs/cache --out runs/grounding

To ship a new LoRA, copy its two `adapter_*` files to a new folder of `rapcal_hf/builtin/`, and give that as
`--adapter builtin:NAME`. Users' heads name the LoRA that they were trained with, so a released one never changes.
"""

import argparse
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from rapcal_hf import CalibrationHead
from rapcal_hf.data import Row
from rapcal_hf.grading.encoder import DEFAULT_ENCODER, DEFAULT_REVISION
from rapcal_hf.heads.config import HeadConfig, stored_reader
from rapcal_hf.workflows import fit
from studies.builtin.cache import remember_passes
from studies.builtin.sets import WRITTEN_SETS, training_sets

_PUBLIC = ("RAGTruth, the training rows of its QA part (Niu et al., 2024)", "FactCG's synthetic claims")
# Half of the model-written sentences are altered, and about a tenth of real ones are wrong. This share of the
# altered replies is kept: more would catch more changes, and be too doubtful of real replies.
ALTERED_SHARE = 0.4


def head_rows(sets: Mapping[str, Sequence[Row]], altered_share: float = ALTERED_SHARE) -> list[Row]:
    chooser = random.Random(0)
    return [
        row
        for name, rows in sets.items()
        for row in rows
        if name not in WRITTEN_SETS or row["correct"] or chooser.random() < altered_share
    ]


def build(data_dir: Path, adapter: str) -> CalibrationHead:
    config = {"model": DEFAULT_ENCODER, "revision": DEFAULT_REVISION, "adapter": adapter}
    reader = stored_reader({"type": "entailment", "config": config})
    head = CalibrationHead(HeadConfig(reads="prediction", statistics=(), task="chat", readers=(reader,)))
    fit(head_rows(training_sets(data_dir)[1]), model=head, held_out=0, disable_tqdm=True, save_strategy="no")
    head.config.training["datasets"] = [
        *({"name": name, "license": "MIT"} for name in _PUBLIC),
        {"name": f"Model-written replies and altered copies: {', '.join(WRITTEN_SETS)}", "license": "Apache-2.0"},
    ]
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
