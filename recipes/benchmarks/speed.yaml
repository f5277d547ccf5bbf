# Speed and scale, beside plain transformers and LM-Polygraph. Remove `polygraph_python` to do without the latter.
#   python3 -m venv runs/polygraph && runs/polygraph/bin/pip install torch==2.13.0 lm-polygraph==0.7.0
#   rapcal benchmark --config recipes/benchmarks/speed.yaml --data-dir DATA --out runs/speed
study: speed
model: HuggingFaceTB/SmolLM2-135M-Instruct
source: qa/sciq.jsonl
target: qa/triviaqa.jsonl
polygraph_python: runs/polygraph/bin/python
