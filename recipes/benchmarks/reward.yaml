# GRPO against a frozen `short` head and against the gold answers, and fixed replies under two heads.
#   rapcal benchmark --config recipes/benchmarks/reward.yaml --data-dir DATA --out runs/reward
study: reward
model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: bfloat16
questions: qa/sciq.jsonl
head_rows: 600
test_rows: 300
passages: reading/squad2.jsonl
passage_rows: 60
template: "Question: {question}\nOne-word answer:"
max_new_tokens: 6
measured_at: [30, 90]
lora: {r: 16, lora_alpha: 32, target_modules: [up_proj, down_proj], layers_to_transform: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29]}
grpo:
  learning_rate: 1.0e-3
  lr_scheduler_type: constant
  per_device_train_batch_size: 16
  num_generations: 4
  activation_checkpointing: false
  bf16: false
  logging_steps: 10
  disable_tqdm: true
