# RAPCal's Tables 1 and 2 with a frozen backbone, for the methods that need only one pass.
#   rapcal benchmark --config recipes/benchmarks/paper_tables.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_tables
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
model_options: {dtype: bfloat16}
sources: [sciq, triviaqa]
targets: [sciq, triviaqa]
in_domain: true
methods:
  - likelihood
  - platt
  - platt_ace
  - {name: platt_ace uncapped, method: platt_ace, extrapolate: true}
  - actcab
  - rapcal_paper_source
  - rapcal_paper
  - rapcal_source
  - rapcal
diagrams: [rapcal, rapcal_paper, rapcal_paper_source]
