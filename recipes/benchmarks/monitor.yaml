# False alarms and detections of `rapcal monitor`, and how often its interval holds the accuracy.
#   rapcal benchmark --config recipes/benchmarks/monitor.yaml --data-dir DATA --out runs/monitor
study: monitor
model: HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  nq_open: qa/nq_open.jsonl
  pararel: qa/pararel.jsonl
  webquestions: qa/webquestions.jsonl
seeds: [0, 1, 2]
log_rows: 500
labels: [32, 64, 128]
