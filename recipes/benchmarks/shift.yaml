# The test bed: how confidence survives a change of domain, with no target labels and with a few.
#   rapcal benchmark --config recipes/benchmarks/shift.yaml --data-dir DATA --cache-dir runs/cache --out runs/shift
models: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  webquestions: qa/webquestions.jsonl
  nq_open: qa/nq_open.jsonl
sources: [sciq, triviaqa]
targets: [sciq, triviaqa, webquestions, nq_open, places, works]  # The last two are bundled.
groups:
  the test bed: [sciq, triviaqa, webquestions, nq_open]
  far targets: [places, works]
seeds: [0, 1, 2]
methods:
  - likelihood
  - rapcal_paper
  - rapcal_source
  - rapcal
  - {name: rapcal against its source, method: rapcal, against: rapcal_source}
  - {name: recalibrated, method: recalibrated, sweep: {labels: [16, 64, 256]}, against: rapcal}
  - target_head
diagrams: [rapcal, likelihood, rapcal_paper]
