# RAPCal's Table 3: a target model adapted from a larger source model, beside one adapted from itself. One split.
#   rapcal benchmark --config recipes/benchmarks/paper_other_model.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_other_model
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - {source: HuggingFaceTB/SmolLM2-360M-Instruct, target: HuggingFaceTB/SmolLM2-135M-Instruct}
sources: [sciq, triviaqa]
targets: [sciq, triviaqa]
train_rows: 800
test_rows: 400
methods: [likelihood, rapcal_paper, rapcal]
