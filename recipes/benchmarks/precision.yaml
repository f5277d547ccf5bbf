# What bfloat16 and int8 cost a head of `rapcal calibrate`. The CPU must have the instructions for both.
#   rapcal benchmark --config recipes/benchmarks/precision.yaml --data-dir DATA --cache-dir runs/cache --out runs/precision
study: precision
model: HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  pararel: qa/pararel.jsonl
precisions: [bfloat16, int8]
test_rows: 800
