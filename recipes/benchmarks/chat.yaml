# Chat heads without the encoder (--no-encoder), on replies and their sentences. Leave out `take` for whole sets.
#   rapcal benchmark --config recipes/benchmarks/chat.yaml --data-dir DATA --out runs/chat
study: chat
model: HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  - {file: long/ragtruth_qa.jsonl, take: 55}
  - {file: long/ragtruth_summary.jsonl, take: 30}
  - {file: long/faithbench.jsonl, take: 20}
  - {file: reading/squad2.jsonl, take: 50, by: context, split_by: title, max_new_tokens: 64}
  - file: qa/triviaqa.jsonl
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    take: 400
    by: question
    split_by: question
    temperature: 0.7
    max_new_tokens: 64
    from_bundled: false
cost: {file: long/ragtruth_qa.jsonl, rows: 8, max_new_tokens: 96, rounds: 1}
