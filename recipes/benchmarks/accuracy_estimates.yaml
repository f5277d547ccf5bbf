# How well a target's accuracy can be estimated without labels. Only training rows are used.
#   rapcal benchmark --config recipes/benchmarks/accuracy_estimates.yaml --data-dir DATA --cache-dir runs/cache --out runs/estimates
study: accuracy_estimates
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
model_options: {dtype: bfloat16}
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  nq_open: qa/nq_open.jsonl
  pararel: qa/pararel.jsonl
sources: [bundled, sciq, triviaqa, nq_open, pararel]
targets: [sciq, triviaqa, nq_open, pararel]
