# RAPCal's Table 4 with the paper's LoRA, from SciQ to TriviaQA. Its first two rows train on TriviaQA's labels.
#   rapcal benchmark --config recipes/benchmarks/paper_ablations.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_ablations
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
sources: [sciq]
targets: [triviaqa]
train_rows: 500
methods:
  - {name: generalisation, method: rapcal_paper_source, lora: true}
  - {name: full, method: rapcal_paper, lora: true}
  - {name: self-learning, method: rapcal_paper, lora: true, adapt_settings: {lam: 1}, against: full}
  - {name: target EM, method: target_em, lora: true, against: full}
  - {name: without source confidence, method: rapcal_paper, lora: true, adapt_settings: {lam: 0}, against: full}
  - {name: random rank, method: random_rank, lora: true, against: full}
  - {name: in-domain with EM, method: target_head, preset: paper, lora: true, against: in-domain without EM}
  - {name: in-domain without EM, method: target_head, preset: paper, lora: true, fit_settings: {em_cycles: 1}}
  - likelihood
  - rapcal
diagrams: [generalisation, full, in-domain with EM]
