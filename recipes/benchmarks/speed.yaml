# Generating replies with their confidences, beside llama.cpp and transformers, which give none.
#   rapcal benchmark --config recipes/benchmarks/speed.yaml --data-dir DATA --out runs/speed
# To have llama.cpp as a peer, build it on this machine (a packaged build may use no AVX), convert each model with its
# `convert_hf_to_gguf.py --outtype q8_0`, and add:
#   --set llama_server=build/bin/llama-server 'gguf=models/{model}-q8_0.gguf'
study: speed
models: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
model_options: {dtype: fast}
# Our own default, as a peer. Add the folder of another commit to compare with that.
checkouts: {float32: .}
source: qa/sciq.jsonl
target: qa/triviaqa.jsonl
passages: reading/squad2.jsonl
parts: [short_answers, passages, chat, samples, memory]
threads: 1
rounds: 3
rows: 128
passage_rows: 36
chat_rows: 32
sample_rows: 16
generate_batches: 1

# It takes nearly three times as long a row.
per_model:
  HuggingFaceTB/SmolLM2-360M-Instruct: {rounds: 1, rows: 64, passage_rows: 24, chat_rows: 16, sample_rows: 8}
