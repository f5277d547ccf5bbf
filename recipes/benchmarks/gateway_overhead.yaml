# What the gateway adds to a request, in front of a mock on loopback. It needs no data, and about a minute.
#   rapcal benchmark --config recipes/benchmarks/gateway_overhead.yaml --out runs/gateway_overhead
study: gateway
part: overhead
traffic:
  - {reads: token_probs, task: short, tokens: 8}
  - {reads: top_probs, task: short, tokens: 8}
  - {reads: top_probs, task: chat, tokens: 96}
lone_requests: 200
clients: 32
requests_per_client: 25
