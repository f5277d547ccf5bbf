# RAPCal's Table 1 for the methods that run a model again, on one split, and its Figure 3.
#   rapcal benchmark --config recipes/benchmarks/paper_baselines.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_baselines
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
sources: [sciq, triviaqa]
targets: [sciq, triviaqa]
in_domain: true
methods: [rapcal, likelihood, p_true, verbalised, self_consistency, apricot, rapcal_paper_source, rapcal_paper]
diagrams: [apricot, rapcal_paper_source, rapcal_paper, rapcal]
