# Probabilities over options, with no labels and with 200. About 20 minutes on one CPU core.
#   rapcal benchmark --config recipes/benchmarks/choice.yaml --data-dir DATA --out runs/choice
study: choice
model: HuggingFaceTB/SmolLM2-135M-Instruct
learn_from: 200
sets:
  TREC: {file: choice/trec.jsonl, rows: 490}
  AG News: {file: choice/agnews.jsonl, rows: 400}
  Yelp: {file: sentiment/yelp.jsonl, rows: 490, classes: [negative, positive]}
  Yelp, mostly positive: {file: sentiment/yelp.jsonl, rows: 490, classes: [negative, positive], mostly: positive}
  SST-2: {file: sentiment/sst2.jsonl, rows: 300, classes: [negative, positive], source: Yelp}
  Banking77: {file: choice/banking77.jsonl, rows: 300}
  ARC-Easy: {file: choice/arc_easy.jsonl, rows: 400}
  OpenBookQA: {file: choice/openbookqa.jsonl, rows: 300}
