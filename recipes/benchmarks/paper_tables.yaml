# RAPCal's Tables 1 and 2, for the methods that need only the cached features.
#   rapcal benchmark --config recipes/benchmarks/paper_tables.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_tables
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
sources: [sciq, triviaqa]
targets: [sciq, triviaqa]
in_domain: true
seeds: [0, 1, 2]
methods: [likelihood, likelihood_normalised, platt, platt_ace, actcab, rapcal_paper_source, rapcal_paper, rapcal_source, rapcal]
diagrams: [rapcal, rapcal_paper, rapcal_paper_source]
