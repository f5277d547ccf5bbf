# RAPCal's Table 2 for the methods that ask the model about its answer: in one domain, as there, and on one split.
#   rapcal benchmark --config recipes/benchmarks/paper_baselines_360m.yaml --data-dir DATA --cache-dir runs/cache --out runs/360m_sciq
# For the other column, add: --source triviaqa --target triviaqa
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
sources: [sciq]
targets: [sciq]
train_rows: 800
test_rows: 400
methods: [rapcal, likelihood, p_true, verbalised]
