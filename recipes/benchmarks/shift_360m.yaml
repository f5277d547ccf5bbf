# A part of shift.yaml with a larger model, on one split.
#   rapcal benchmark --config recipes/benchmarks/shift_360m.yaml --data-dir DATA --cache-dir runs/cache --out runs/shift_360m
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  pararel: qa/pararel.jsonl
sources: [sciq, triviaqa]
targets: [sciq, pararel]
methods: [likelihood, rapcal_source, rapcal, target_head]
diagrams: [rapcal, likelihood]
