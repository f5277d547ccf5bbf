# SmolLM2-1.7B reads the 360M's answers. The training sets are small because the source is slow on a CPU.
#   rapcal benchmark --config recipes/benchmarks/larger_source.yaml --data-dir DATA --cache-dir runs/cache --out runs/larger_source
sets:
  sciq: qa/sciq.jsonl
  webquestions: qa/webquestions.jsonl
models:
  - {source: HuggingFaceTB/SmolLM2-1.7B-Instruct, target: HuggingFaceTB/SmolLM2-360M-Instruct}
  - HuggingFaceTB/SmolLM2-360M-Instruct
sources: [sciq]
targets: [webquestions]
train_rows: 400
test_rows: 1600
methods: [likelihood, rapcal, target_head]
