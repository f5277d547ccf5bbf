# ACE on the published answers of three language models in three domains: each set against all nine.
#   rapcal benchmark --config recipes/benchmarks/ace_llm_outputs.yaml --data-dir DATA --out runs/ace_llm_outputs
study: ace_confidences

# Files under --data-dir, with `question`, `confidence` and `correct`.
sets:
  gpt-j-6b on nq: llm_outputs/gpt-j-6b__nq.jsonl
  gpt-j-6b on sciq: llm_outputs/gpt-j-6b__sciq.jsonl
  gpt-j-6b on triviaqa: llm_outputs/gpt-j-6b__triviaqa.jsonl
  llama-2-7b on nq: llm_outputs/llama-2-7b-hf__nq.jsonl
  llama-2-7b on sciq: llm_outputs/llama-2-7b-hf__sciq.jsonl
  llama-2-7b on triviaqa: llm_outputs/llama-2-7b-hf__triviaqa.jsonl
  llama-30b on nq: llm_outputs/llama-30b-gptq__nq.jsonl
  llama-30b on sciq: llm_outputs/llama-30b-gptq__sciq.jsonl
  llama-30b on triviaqa: llm_outputs/llama-30b-gptq__triviaqa.jsonl

# Each with its parameters. The temperature's bounds are those of ACE's authors.
calibrators:
  temperature: {bounds: [0.5, 3]}
  vector: {}
  spline: {}
  platt: {}
  isotonic: {}

seeds: [0, 1, 2, 3, 4]  # Each draws the half of the source that calibrates, and ACE's hard set.
n_bins: 25              # For ECE, as on the poster.
n_resamples: 500        # For the paired intervals.
fixed_weights: [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1]
shares: [0.25, 0.5, 0.75]  # Of the calibration rows, for the set-size study.
