# RAPCal's Table 3: a new model and a new domain. The source head reads the smaller model's answers.
#   rapcal benchmark --config recipes/benchmarks/paper_other_model.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_other_model
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models:
  - {source: HuggingFaceTB/SmolLM2-1.7B-Instruct, target: HuggingFaceTB/SmolLM2-360M-Instruct}
model_options: {dtype: bfloat16}
sources: [triviaqa]
targets: [sciq]
methods: [likelihood, rapcal_paper, rapcal, target_head]
