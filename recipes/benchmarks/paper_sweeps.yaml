# RAPCal's Figure 4, and its Table 4 on a frozen backbone, from SciQ to TriviaQA.
#   rapcal benchmark --config recipes/benchmarks/paper_sweeps.yaml --data-dir DATA --cache-dir runs/cache --out runs/paper_sweeps
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
sources: [sciq]
targets: [triviaqa]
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
  - {name: in-domain with EM, method: target_head, preset: paper, against: in-domain without EM}
  - {name: in-domain without EM, method: target_head, preset: paper, fit_settings: {em_cycles: 1}}
  # Every point trains for five epochs, so that only the number of E-steps differs.
  - name: EM
    method: target_head
    preset: paper
    fit_settings: {num_train_epochs: 5}
    against: in-domain without EM
    sweep: {fit_settings.em_cycles: [1, 2, 3, 4, 5]}
  - {name: alpha, method: rapcal_paper, sweep: {adapt_settings.alpha: [1, 2, 3.5, 5, 8]}}
  - {name: lambda, method: rapcal_paper, sweep: {adapt_settings.lam: [0, 0.25, 0.5, 0.75, 0.9, 1]}}
  - {name: tau, method: rapcal_paper, sweep: {adapt_settings.shift: [0, 0.3, 0.6, 1, 2]}}
  - rapcal
