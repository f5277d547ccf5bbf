"""Answers with whichever `rapcal_hf` is on the path, in float32. It reads a line of JSON for each step of a turn."""

import json
import sys

import torch

from rapcal_hf import CalibratedCausalLM, PromptConfig

if __name__ == "__main__":
    name, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    loaded = model = CalibratedCausalLM.from_pretrained(name, dtype="float32")
    for line in sys.stdin:
        asked, answers = json.loads(line), []
        if "prompt" in asked:
            prompt = PromptConfig(**asked["prompt"])
            if model.prompt != prompt:
                model = CalibratedCausalLM(loaded.backbone, loaded.tokenizer, prompt)
            model.backend.clear_cache()
            model.answer([asked["warm_up"]], max_new_tokens=1)
        elif asked["samples"] > 1:
            answers = [own for samples in model.sample(asked["rows"], asked["samples"]) for own in samples]
        else:
            answers = model.answer(asked["rows"])
        print(json.dumps([answer.text for answer in answers]), flush=True)
