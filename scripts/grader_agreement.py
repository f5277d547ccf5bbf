"""Measure how often each grader agrees with people.

    python scripts/grader_agreement.py FOLDER [--nli facebook/bart-large-mnli]

FOLDER holds JSONL files with `question`, `answers`, `prediction` and a person's verdict in `correct`.
"""

import argparse
import json
import random
import re
import zlib
from pathlib import Path

from rapcal_hf.evaluation import get_grader
from rapcal_hf.grading.graders import GRADER_NAMES


def held_out(row):
    """The default grader's rules were written on the other half of the questions, the same in every file."""
    return zlib.crc32(re.sub(r"\W", "", row["question"].lower()).encode()) % 2 == 1


def simple_words(text):
    words = re.findall(r"\w+", text.lower())
    return [word for word in words if word not in ("a", "an", "the")]


def half_recall(prediction, answers):
    """The reference to beat: the prediction holds at least half of a gold answer's words."""
    said = set(simple_words(prediction))
    golds = filter(None, map(simple_words, answers))
    return any(2 * sum(word in said for word in gold) >= len(gold) for gold in golds)


def print_agreement(title, rows, graders):
    n_right = sum(row["correct"] for row in rows)
    print(f"\n{title}: {len(rows):,} rows, {sum(map(held_out, rows)):,} held out, {n_right:,} judged correct\n")
    print("| grader | held-out half | all rows | wrong answers passed | correct answers failed |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for grader in graders:
        agreed = [(row, grader(row["prediction"], row["answers"], row["question"]) == row["correct"]) for row in rows]
        columns = (
            [agrees for row, agrees in agreed if held_out(row)],
            [agrees for _, agrees in agreed],
            [not agrees for row, agrees in agreed if not row["correct"]],
            [not agrees for row, agrees in agreed if row["correct"]],
        )
        print(f"| {grader.name} | " + " | ".join(f"{sum(c) / len(c):.1%}" for c in columns) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nli", metavar="MODEL", help="measure this judge, on a sample of the held-out rows")
    parser.add_argument("--sample", type=int, default=75, help="rows of each file for the judge (default: 75)")
    args = parser.parse_args()
    if args.nli:
        graders = [get_grader(), get_grader(f"nli:{args.nli}")]
    else:
        graders = [*map(get_grader, GRADER_NAMES), get_grader(half_recall)]
    paths = sorted(args.folder.glob("*.jsonl"))
    if not paths:
        parser.error(f"{args.folder} holds no .jsonl file")
    for path in paths:
        with path.open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines]
        if args.nli:
            rows = random.Random(0).sample([row for row in rows if held_out(row)], args.sample)
        print_agreement(path.name, rows, graders)


if __name__ == "__main__":
    main()
