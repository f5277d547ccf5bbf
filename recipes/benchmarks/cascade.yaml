# Accuracy against cost when a small model's low-confidence answers go to the best model. It needs no model.
# The files hold nine models' answers, from Zellinger and Thomson (2025), mzelling/rational-llm-cascades.
#   rapcal benchmark --config recipes/benchmarks/cascade.yaml --data-dir DATA --out runs/cascade
study: cascade
sets:
  MMLU: api_models/mmlu.jsonl
  TriviaQA: api_models/triviaqa.jsonl
max_cost: 0.5
max_loss: 0.01
n_splits: 200
