# The head that `rapcal calibrate` fits on the bundled questions, on public sets: as it is, and adapted without labels.
#   rapcal benchmark --config recipes/benchmarks/bundled.yaml --data-dir DATA --cache-dir runs/cache --out runs/bundled
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  nq_open: qa/nq_open.jsonl
  pararel: qa/pararel.jsonl
  webquestions: qa/webquestions.jsonl
  arc_easy: {data: choice/arc_easy.jsonl, limit: 1000}  # Asked without its options.
sources: [bundled]
targets: [sciq, triviaqa, nq_open, pararel, webquestions, arc_easy]
seeds: [0, 1]
methods:
  - likelihood
  - {method: rapcal_source, fit_settings: {expect_shift: true}}
  - {method: rapcal, fit_settings: {expect_shift: true}}
