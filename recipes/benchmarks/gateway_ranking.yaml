# A head on what a server lists, against the head that reads the same model's states.
#   llama-server -m SmolLM2-135M-Instruct-f32.gguf --port 8080 &
#   rapcal benchmark --config recipes/benchmarks/gateway_ranking.yaml --data-dir DATA --cache-dir runs/cache --out runs/gateway_ranking
study: gateway
part: ranking
model: HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  nq_open: qa/nq_open.jsonl
  pararel: qa/pararel.jsonl
rows: 2000
folds: 3
server: {base_url: "http://127.0.0.1:8080/v1", sets: [sciq], rows: 1000}  # Remove it to go without a server.
