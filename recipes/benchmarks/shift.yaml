# How confidence survives a change of domain, with no target labels and with a few.
#   rapcal benchmark --config recipes/benchmarks/shift.yaml --data-dir DATA --cache-dir runs/cache --out runs/shift
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  nq_open: qa/nq_open.jsonl
  pararel: qa/pararel.jsonl
  webquestions: qa/webquestions.jsonl
  arc_easy: {data: choice/arc_easy.jsonl, limit: 1000}  # Asked without its options.
sources: [sciq, triviaqa]
targets: [sciq, triviaqa, nq_open, pararel, webquestions, arc_easy, places, works]  # The last two are bundled.
groups:
  public sets: [sciq, triviaqa, nq_open, pararel, webquestions, arc_easy]
  bundled sets: [places, works]
seeds: [0, 1]
methods:
  - likelihood
  - rapcal_source
  - rapcal
  - {name: recalibrated, method: recalibrated, sweep: {labels: [16, 64, 256]}, against: rapcal}
  - target_head
diagrams: [rapcal, likelihood]
