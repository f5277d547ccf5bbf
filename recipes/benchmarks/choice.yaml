# Probabilities over options, with no labels and with 200. About 15 minutes on one CPU core.
#   rapcal benchmark --config recipes/benchmarks/choice.yaml --data-dir DATA --out runs/choice
study: choice
model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: bfloat16
learn_from: 200
calibrators: [temperature, default]
sets:
  # The tuning sets.
  TREC: {file: choice/trec.jsonl, rows: 490}
  AG News: {file: choice/agnews.jsonl, rows: 400}
  Yelp: {file: sentiment/yelp.jsonl, rows: 490, classes: [negative, positive]}
  Yelp, mostly positive: {file: sentiment/yelp.jsonl, rows: 490, classes: [negative, positive], mostly: positive}
  SST-2: {file: sentiment/sst2.jsonl, rows: 300, classes: [negative, positive]}
  Banking77: {file: choice/banking77.jsonl, rows: 300}
  Banking77, 30 classes: {file: choice/banking77.jsonl, rows: 300, columns: [question, answers], commonest: 30}
  ARC-Easy: {file: choice/arc_easy.jsonl, rows: 400}
  OpenBookQA: {file: choice/openbookqa.jsonl, rows: 300}
  # No setting was chosen on these.
  SNIPS: {file: extraction/snips.jsonl, rows: 300, columns: [context, intent]}
  IMDb: {file: sentiment/imdb.jsonl, rows: 300, classes: [negative, positive]}
  MMLU: {file: api_models/mmlu.jsonl, rows: 200, lettered: true, learn_from: 100}
  OpenBookQA, other rows: {file: choice/openbookqa.jsonl, rows: 200, skip: 300, learn_from: 100}
