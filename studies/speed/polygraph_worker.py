"""LM-Polygraph's cheapest score, as a program for an environment that has it. It imports nothing of ours.

The first line of its input is the job, as JSON. For that line and each later one it writes a line: the scores, first
of one prompt to warm up, and then of all.
"""

import json
import sys
from contextlib import redirect_stdout


def main() -> None:
    job, replies = json.loads(sys.stdin.readline()), sys.stdout
    with redirect_stdout(sys.stderr):
        import torch
        from lm_polygraph import WhiteboxModel
        from lm_polygraph.estimators import MaximumSequenceProbability
        from lm_polygraph.stat_calculators import GreedyProbsCalculator
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.set_num_threads(job["threads"])
        backbone = AutoModelForCausalLM.from_pretrained(job["model"], dtype=getattr(torch, job["dtype"]))
        tokenizer = AutoTokenizer.from_pretrained(job["model"], padding_side="left")
        tokenizer.pad_token = tokenizer.eos_token
        backbone.generation_config.update(eos_token_id=job["stop_ids"], pad_token_id=tokenizer.eos_token_id)
        model = WhiteboxModel(backbone.to(job["device"]), tokenizer, job["model"])
        # By default it also collects attention maps, which this score does not read.
        calculate, estimate = GreedyProbsCalculator(output_attentions=False), MaximumSequenceProbability()
        prompts, size = job["prompts"][:1], job["batch_size"]
        while True:
            batches = (prompts[start : start + size] for start in range(0, len(prompts), size))
            found = [estimate(calculate({}, batch, model, job["max_new_tokens"])).tolist() for batch in batches]
            print(json.dumps([score for scores in found for score in scores]), file=replies, flush=True)
            if not sys.stdin.readline():
                return
            prompts = job["prompts"]


if __name__ == "__main__":
    main()
