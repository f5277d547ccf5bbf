# A source reads the answers of gpt2, which has another tokenizer and no chat template.
#   rapcal benchmark --config recipes/benchmarks/other_tokenizer.yaml --data-dir DATA --cache-dir runs/cache --out runs/other_tokenizer
sets:
  triviaqa: qa/triviaqa.jsonl
models:
  - {source: HuggingFaceTB/SmolLM2-360M-Instruct, target: openai-community/gpt2}
sources: [triviaqa]
targets: [places]
methods: [likelihood, rapcal_source, rapcal, target_head]
