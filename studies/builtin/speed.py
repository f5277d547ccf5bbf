"""The time and memory of `check` on one thread, beside one float32 pass of ModernBERT-base over the same reply.

python -m studies.builtin.speed DATA [--float32]
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

from rapcal_hf import check
from rapcal_hf.benchmark.results import markdown_table
from rapcal_hf.core.prompt_config import join_passages
from rapcal_hf.data import Row
from rapcal_hf.grading import encoder
from studies.builtin.sets import held_out_rows

RIVAL = "answerdotai/ModernBERT-base"
_FIRST_RESULT = "from rapcal_hf import check; check('It costs 45 euros.', context='It costs 12 euros.')"


def seconds(work: Callable[[Row], object], rows: Sequence[Row]) -> float:
    """The mean for a row, after a first that is not timed."""
    work(rows[0])
    start = time.perf_counter()
    for row in rows[1:]:
        work(row)
    return (time.perf_counter() - start) / (len(rows) - 1)


def checked(row: Row) -> object:
    return check(row["prediction"], context=row["context"], question=row["question"])


def rival_pass() -> Callable[[Row], object]:
    tokenizer, model = AutoTokenizer.from_pretrained(RIVAL), AutoModel.from_pretrained(RIVAL, dtype=torch.float32)

    @torch.inference_mode()
    def read(row: Row) -> object:
        prompt = f"{row['question']}\n{join_passages(row['context'])}"
        return model(**tokenizer(prompt, row["prediction"], return_tensors="pt"))

    return read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--replies", type=int, default=30)
    parser.add_argument("--float32", action="store_true", help="as on a processor without bfloat16 instructions")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.float32:
        encoder.has_bf16_instructions = lambda: False
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", _FIRST_RESULT], check=True)
    found = {"a new process's first result, s": time.perf_counter() - start}
    # One reply to each question, so that no passage has been indexed before.
    by_question: dict[str, list[Row]] = {}
    for row in held_out_rows(args.data_dir, "ragtruth_qa"):
        by_question.setdefault(row["group"], []).append(row)
    rows = [own[number % len(own)] for number, own in enumerate(islice(by_question.values(), args.replies + 1))]
    passages = [join_passages(row["context"]) for row in rows] * 2
    longer = [{**row, "context": passages[number : number + 10]} for number, row in enumerate(rows)]
    found["a reply, s"] = seconds(checked, rows)
    found["with ten times the context, s"] = seconds(checked, longer)
    found["peak memory, GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    found[f"{RIVAL}, s"] = seconds(rival_pass(), rows)
    print(markdown_table([f"{len(rows) - 1} replies", ""], ([name, f"{value:.2f}"] for name, value in found.items())))


if __name__ == "__main__":
    main()
