"""Compare values of gamma, which the paper leaves open, on held-out source rows.

One short epoch stands in for the paper's three, at a rate that moves LoRA about as far.
"""

import argparse

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.data import ReadOptions, read_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a table of questions with gold answers")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--limit", type=int, default=256)
arguments = parser.parse_args()

model = CalibratedCausalLM.from_pretrained(arguments.model)
rows = workflows.answer(read_table(arguments.data, ReadOptions(limit=arguments.limit)), model=model)
for gamma in (0.001, 0.01, 0.1):
    schedule = {"num_train_epochs": 1, "learning_rate": 1.8e-4, "held_out": 0.375}
    workflows.fit(rows, model=model, preset="paper", gamma=gamma, **schedule)
    held_out, brier = model.head.record.held_out, model.head.config.training["held_out"]["brier"]
    kept = sum(new.text == row["prediction"] for new, row in zip(model.answer(held_out), held_out, strict=True))
    print(f"gamma {gamma}: Brier {100 * brier:.1f}, answers unchanged {kept} of {len(held_out)}", flush=True)
