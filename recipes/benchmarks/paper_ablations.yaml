# RAPCal's Table 4 with a frozen backbone, both ways. The in-domain rows train on the target's labels.
#   rapcal benchmark --config recipes/benchmarks/paper_ablations.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_ablations
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
model_options: {dtype: bfloat16}
sources: [sciq, triviaqa]
targets: [sciq, triviaqa]
seeds: [0, 1, 2]
methods:
  - {name: generalisation, method: rapcal_paper_source}
  - {name: full, method: rapcal_paper}
  - {name: self-learning, method: rapcal_paper, adapt_settings: {lam: 1}, against: full}
  - {name: target EM, method: target_em, against: full}
  - {name: without source confidence, method: rapcal_paper, adapt_settings: {lam: 0}, against: full}
  - {name: random rank, method: random_rank, against: full}
  # The paper does not say which lambda its random rank has.
  - {name: random rank alone, method: random_rank, adapt_settings: {lam: 0}, against: without source confidence}
  - {name: in-domain without EM, method: target_head, preset: paper, fit_settings: {em_cycles: 1}}
  - {name: in-domain with EM, method: target_head, preset: paper, against: in-domain without EM}
  - {name: lambda, method: rapcal_paper, against: full, sweep: {adapt_settings.lam: [0.5, 0.75]}}
  - likelihood
