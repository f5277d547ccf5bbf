# A larger source model reads a smaller target's answers, in a new domain.
#   rapcal benchmark --config recipes/benchmarks/other_model.yaml --data-dir DATA --cache-dir runs/cache --out runs/other_model
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  webquestions: qa/webquestions.jsonl
models:
  - {source: HuggingFaceTB/SmolLM2-360M-Instruct, target: HuggingFaceTB/SmolLM2-135M-Instruct}
sources: [sciq, triviaqa]
targets: [sciq, triviaqa, webquestions]
seeds: [0, 1, 2]
methods: [likelihood, rapcal_paper, rapcal_source, rapcal, target_head]
