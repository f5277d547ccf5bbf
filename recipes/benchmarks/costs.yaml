# What scoring, a head, a LoRA, training and long files cost, beside plain transformers. About an hour.
#   rapcal benchmark --config recipes/benchmarks/costs.yaml --data-dir DATA --out runs/costs
# To have LM-Polygraph as a peer, add --set polygraph_python=runs/polygraph/bin/python after:
#   python3 -m venv runs/polygraph && runs/polygraph/bin/pip install torch==2.13.0 lm-polygraph==0.7.0
study: speed
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
source: qa/sciq.jsonl
target: qa/triviaqa.jsonl
passages: reading/squad2.jsonl
parts: [long_row, invariance, shared_prefix, head_cost, longer_call, no_prefix, frozen_training, lora_step, evaluate, scale]
