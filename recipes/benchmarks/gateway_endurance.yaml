# 64 clients for ten minutes, with the upstream killed and started again midway. It needs no data.
#   rapcal benchmark --config recipes/benchmarks/gateway_endurance.yaml --out runs/gateway_endurance
study: gateway
part: endurance
clients: 64
seconds: 600
reply_seconds: 4
down_seconds: 5
