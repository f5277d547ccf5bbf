# `rapcal calibrate` with no data, with unlabelled questions, and with more and more labels.
#   rapcal benchmark --config recipes/benchmarks/calibrate.yaml --data-dir DATA --cache-dir runs/cache --out runs/calibrate
study: calibrate
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
model_options: {dtype: bfloat16}
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  webquestions: qa/webquestions.jsonl
# Rows, and how many of them have gold answers.
cases: [[20, 0], [1200, 0], [1200, 64], [256, 256], [1200, 1200]]
test_rows: 800
