#!/usr/bin/env bash
# The main job through the command line: fit on 1,200 SciQ rows, adapt on 1,200 TriviaQA questions without their
# gold answers, then answer and evaluate 800 others.
# Usage: scripts/sciq_to_triviaqa.sh DATA OUT PRESET, where DATA holds sciq.jsonl and triviaqa.jsonl.
set -euo pipefail
data=$1 out=$2 preset=$3
model=HuggingFaceTB/SmolLM2-135M-Instruct

python - "$data/triviaqa.jsonl" "$out" <<'PYTHON'
import sys

from rapcal_hf.data import ReadOptions, read_table, write_table

rows = read_table(sys.argv[1], ReadOptions(limit=2000))
write_table(({"id": row["id"], "question": row["question"]} for row in rows[:1200]), f"{sys.argv[2]}/unlabelled.jsonl")
write_table(rows[1200:], f"{sys.argv[2]}/test.jsonl")
PYTHON

rapcal fit --preset "$preset" --model $model --data "$data/sciq.jsonl" --limit 1200 --out "$out/source"
rapcal adapt --preset "$preset" --model $model --source "$out/source" --data "$out/unlabelled.jsonl" --out "$out/target"
rapcal answer --model "$out/target" --data "$out/test.jsonl" --out "$out/answers.jsonl"
rapcal evaluate --data "$out/answers.jsonl" --report "$out/report.html"
