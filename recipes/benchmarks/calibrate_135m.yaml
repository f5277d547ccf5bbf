# calibrate.yaml with the smallest model, on five datasets.
#   rapcal benchmark --config recipes/benchmarks/calibrate_135m.yaml --data-dir DATA --cache-dir runs/cache --out runs/calibrate_135m
study: calibrate
model: HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  pararel: qa/pararel.jsonl
  nq_open: qa/nq_open.jsonl
  webquestions: qa/webquestions.jsonl
# Rows, and how many of them have gold answers.
cases: [[20, 0], [1200, 0], [1200, 64], [256, 256], [1200, 1200]]
test_rows: 800
