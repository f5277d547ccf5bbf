# `answer --best-of 8` beside the greedy answer and the majority of the same eight replies.
#   rapcal benchmark --config recipes/benchmarks/best_of.yaml --data-dir DATA --cache-dir runs/cache --out runs/best_of
study: best_of
model: HuggingFaceTB/SmolLM2-360M-Instruct
model_options: {dtype: bfloat16}
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  pararel: qa/pararel.jsonl
best_of: 8
# On the training questions, this stops after about half of the replies.
min_confidence: 0.18
train_rows: 1200
test_rows: 800
